"""`gradwatch export`."""

import itertools
import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import typer

from matrix.cli import options
from matrix.cli.histories import stored_operators
from matrix.errors import BadInput
from matrix.history.history import History
from matrix.questions.observations import COLUMNS, observations
from matrix.store.rows import Row
from matrix.store.store import Store
from matrix.writing import formats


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
    batches = observations(history, stored_operators(history, op) or None)
    rows = itertools.chain.from_iterable(batches)
    if form == Format.jsonl:
        ordered = ({name: row[name] for name in COLUMNS} for row in rows)
        sys.stdout.writelines(formats.as_json(row) + "\n" for row in ordered)
    elif form == Format.csv:
        formats.write_csv(rows, list(COLUMNS), sys.stdout)
    else:
        _write_parquet(batches)


def _write_parquet(batches: Iterable[list[Row]]) -> None:
    layout = pa.schema(COLUMNS)
    with pq.ParquetWriter(sys.stdout.buffer, layout, compression="zstd") as writer:
        for batch in batches:
            writer.write_table(pa.Table.from_pylist(batch, layout))
