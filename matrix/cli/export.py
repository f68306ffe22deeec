"""The command `gradwatch export`."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from matrix.cli import options
from matrix.errors import BadInput, Unavailable
from matrix.history.history import History
from matrix.history.observations import SCHEMA
from matrix.render import data
from matrix.render.terminal import say
from matrix.store.store import Store

_WORTH_A_WORD = 100_000  # rows


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


def export(
    op: options.Ops = None,
    form: Annotated[Format, typer.Option("--format")] = Format.jsonl,
    results: options.Results = None,
) -> None:
    """Write every observation, with its verdict, to standard output.

    Example: gradwatch export --op std --format csv > std.csv
    """
    if form == Format.parquet and sys.stdout.isatty():
        raise BadInput("Parquet is binary. Send it to a file: ... > observations.parquet")
    history = History(Store.at(results))
    batches = _with_progress(history, options.stored_operators(history, op))
    if form == Format.jsonl:
        data.write_json_lines(batches, sys.stdout)
    elif form == Format.csv:
        data.write_csv_batches(batches, SCHEMA.names, sys.stdout)
    else:
        data.write_parquet(batches, SCHEMA, sys.stdout.buffer)
    if history.gaps:
        raise Unavailable("\n  ".join(["The export is incomplete:", *history.gaps]))


def _with_progress(history: History, ops: list[str] | None) -> Iterator[data.Columns]:
    """Yield the observations, and say how far a long export has got."""
    total, done = history.count_observations(ops), 0
    for batch in history.observations(ops):
        yield batch
        done += len(batch["case"])
        if total >= _WORTH_A_WORD:
            say(f"Exported {done:,} of {total:,} observations.")
