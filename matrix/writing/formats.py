"""Rows as strict JSON, or as CSV that a spreadsheet won't run."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

import pandas as pd

from matrix.writing.text import printable


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A missing cell becomes None. A NaN within a list stays, since it was observed."""
    cells, names = frame.to_numpy(object, copy=True), frame.columns.tolist()
    cells[pd.isna(cells)] = None
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def strict(value: Any) -> Any:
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


def write_csv(rows: Iterable[dict[str, Any]], columns: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_cell(strict(row[column])) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_formula + printable(value)
