"""Rows as strict JSON, as CSV that a spreadsheet won't run, and as parquet."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, BinaryIO, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from matrix.model import Row
from matrix.render.text import printable

# Arrow arrays of one length, by name. Each distinct value of a column is encoded only once.
Columns = Mapping[str, Any]

_AT_ONCE = 10_000  # lines


def records(frame: pd.DataFrame) -> list[Row]:
    """Return the rows of a table. A missing cell becomes None, and a NaN within a list stays."""
    cells, names = frame.to_numpy(object, copy=True), frame.columns.tolist()
    cells[pd.isna(cells)] = None
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def strict(value: Any) -> Any:
    """Return a value as strict JSON can hold it, with NaN and the infinities as texts."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    return json.dumps(strict(value), allow_nan=False)


def write_csv(rows: Iterable[Row], columns: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_cell(strict(row[column])) for column in columns] for row in rows)


def write_json_lines(batches: Iterable[Columns], file: TextIO) -> None:
    """Write each row of the batches as a JSON object on a line of its own."""
    for columns in batches:
        line = "{" + ", ".join(f"{json.dumps(name)}: %s" for name in columns) + "}\n"
        for rows in _encoded(columns, as_json):
            file.write("".join([line % row for row in rows]))


def write_csv_batches(batches: Iterable[Columns], names: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(names)
    for columns in batches:
        for rows in _encoded(columns, lambda value: _cell(strict(value))):
            writer.writerows(rows)


def write_parquet(batches: Iterable[Columns], schema: Any, file: BinaryIO) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for columns in batches:
            arrays = [
                array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
                for array in columns.values()
            ]
            writer.write_table(pa.table(arrays, schema=schema))


def _encoded(columns: Columns, encode: Callable[[Any], Any]) -> Iterator[Iterable[tuple[Any, ...]]]:
    """Yield the rows with each cell encoded, a limited number of them at a time."""
    coded = []
    for array in columns.values():
        if not pa.types.is_dictionary(array.type):
            array = pc.dictionary_encode(array, null_encoding="encode")
        values = array.dictionary.to_pylist(maps_as_pydicts="strict")
        coded.append((np.array(list(map(encode, values)), object), array.indices.to_numpy()))
    for start in range(0, len(coded[0][1]), _AT_ONCE):
        cells = (values[at[start : start + _AT_ONCE]].tolist() for values, at in coded)
        yield zip(*cells, strict=True)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{printable(value)}"
    return printable(value)
