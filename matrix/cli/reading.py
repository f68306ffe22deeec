"""`gradwatch changes`, `gradwatch diff` and `gradwatch export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from packaging.version import Version

from matrix.builds import specs
from matrix.cli import formats, listing, options
from matrix.cli.terminal import Terminal, printable
from matrix.errors import BadInput
from matrix.history import wording
from matrix.history.built_in import built_in_cases
from matrix.history.diff import diff as diff_of
from matrix.history.diff import measured_versions
from matrix.history.history import History
from matrix.store.store import Store

_EMPTY = "Nothing has been measured yet. Start with `gradwatch run 1.6.0 1.7.0 --op std`."
_FIRST = ["case", "op", "expr", "version", "device", "dtype", "status", "verdict", "output", "grad"]


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


def changes(
    op: options.Ops = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what changed between neighbouring measured builds."""
    history = _history(results, op)
    if not _show(history.changes, history.speed_changes, each, bool(op), as_json):
        builds = ", ".join(history.observations["label"].unique())
        Terminal().say(f"No changes among the measured builds: {builds}." if builds else _EMPTY)


def diff(
    first: Annotated[str, typer.Argument(metavar="BUILD")],
    second: Annotated[str, typer.Argument(metavar="BUILD")],
    op: options.Ops = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what differs from one measured build to another."""
    history, say = _history(results, op), Terminal().say
    builds = [_measured(spec, measured_versions(history)) for spec in (first, second)]
    found = diff_of(history, *builds)
    for warning in found.warnings:
        say(warning)
    if not found.compared and found.speed_changes.empty:
        raise BadInput(f"No case was measured on both. Run `gradwatch run {first} {second}`.")
    _show(found.changes, found.speed_changes, each, bool(op), as_json)
    compared = wording.count(found.compared, "observation")
    say(f"{len(found.changes):,} of {compared} that both builds have differ.")


def export(
    op: options.Ops = None,
    form: Annotated[Format, typer.Option("--format")] = Format.jsonl,
    results: options.Results = None,
) -> None:
    """Write every observation, with its verdict, to standard output."""
    if form == Format.parquet and sys.stdout.isatty():
        raise BadInput("Parquet is binary. Send it to a file: ... > observations.parquet")
    frame = _history(results, op).observations.drop(columns=["rank", "label"])
    columns = [*_FIRST, *(column for column in frame.columns if column not in (*_FIRST, "wrt"))]
    rows = formats.records(frame)
    for row in rows:
        row["grad"] = (
            None if row["grad"] is None else dict(zip(row["wrt"], row["grad"], strict=True))
        )
    if form == Format.jsonl:
        sys.stdout.writelines(formats.as_json({c: row[c] for c in columns}) + "\n" for row in rows)
    elif form == Format.csv:
        formats.write_csv(rows, columns, sys.stdout)
    else:
        types = {"grad": pa.map_(pa.string(), pa.list_(pa.float64()))}
        arrays = {c: pa.array([row[c] for row in rows], types.get(c)) for c in columns}
        pq.write_table(pa.table(arrays), sys.stdout.buffer, compression="zstd")


def _history(results: Path | None, given: list[str] | None) -> History:
    store = Store.at(results)
    if not given:
        return History(store)
    known = set(store.read("cases", ["op"])["op"])
    if not known.issuperset(given):
        known |= {case.op for case in built_in_cases()}
    return History(store, options.operators(given, known))


def _measured(spec: str, versions: list[Version]) -> specs.Build:
    if not versions:
        raise BadInput(_EMPTY)
    try:
        return specs.only(spec, specs.resolve(spec, lambda: versions))
    except specs.NoSuchRelease as error:
        hint = f"Nearest: {error.nearest}. To measure it, run `gradwatch run {spec}`."
        raise BadInput(f"torch {spec} hasn't been measured. {hint}") from error


def _show(
    found: pd.DataFrame, speed: pd.DataFrame, each: bool, in_full: bool, as_json: bool
) -> bool:
    """False if there was nothing to print."""
    if as_json:
        rows = [*formats.records(found.drop(columns="rank")), *formats.records(speed)]
        text = formats.as_json(rows)
    else:
        text = printable(listing.changes_text(found, speed, each, in_full))
    if text:
        print(text)
    return bool(text)
