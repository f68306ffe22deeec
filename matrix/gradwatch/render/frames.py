"""The rows of `--json` and of `export` as DataFrames, in which NaN and inf are floats."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gradwatch.analysis import changes, speed
from gradwatch.model import Row
from gradwatch.render.accuracy import CHANGE_FIELDS
from gradwatch.render.data import Columns

# A frame has these columns even if it has no rows.
_UPSTREAM = ("upstream", "intended", "upstream_note", "threads")
_SIGNATURES = ("signature_before", "signature_after")
CHANGE_COLUMNS = tuple(
    dict.fromkeys([*changes.PUBLIC, *_UPSTREAM, *speed.PUBLIC, *_SIGNATURES, *CHANGE_FIELDS])
)
HISTORY_COLUMNS = (
    *("case", "op", "dtype", "expr", "revision", "impact", "way", "layout"),
    *("device", "hardware", "execution", "first", "last", "status", "error", "output", "grad"),
    *("verdict", "flags", "own", "superseded", "output_type"),
)
SEARCH_COLUMNS = (
    *("case", "op", "dtype", "expr", "impact", "own", "title", "match", "story", "verdict"),
    *("advice", "safe_form", "safe_code", "similar"),
)
# Every other column holds text. These types allow empty cells, since a row may lack a field.
_DTYPES = {
    **dict.fromkeys(("adjacent", "founding", "own", "superseded", "repeats"), "boolean"),
    **dict.fromkeys(("intended", "significant", "fallback", "appears"), "boolean"),
    **dict.fromkeys(("ratio", "low", "high", "seconds_before", "seconds_after"), "float64"),
    **dict.fromkeys(("bytes_before", "bytes_after", "upstream_gradient"), "float64"),
    **dict.fromkeys(("rounds", "similar", "order"), "Int64"),
    **dict.fromkeys(("threads", "output", "grad", "flags"), "object"),
}


def from_rows(rows: Sequence[Row], columns: Sequence[str]) -> pd.DataFrame:
    """Return a frame with the given columns, followed by any other fields that the rows have."""
    names = dict.fromkeys([*columns, *(name for row in rows for name in row)])
    cells = {name: [_plain(row.get(name)) for row in rows] for name in names}
    return pd.DataFrame(
        {name: pd.Series(cells[name], dtype=_DTYPES.get(name, "str")) for name in names}
    )


def from_arrow(columns: Columns) -> pd.DataFrame:
    """Return a frame of Arrow dictionary arrays. Each distinct value is held in memory once."""
    return pd.DataFrame({name: _column(array) for name, array in columns.items()}, copy=False)


def _column(array: Any) -> Any:
    """Convert a dictionary array: text to a categorical, and nested values to lists and dicts."""
    values, positions = array.dictionary, array.indices.to_numpy()
    if pa.types.is_nested(values.type):
        listed = values.to_pylist(maps_as_pydicts="strict")
        return pd.Series(np.fromiter(listed, object, len(listed))[positions], dtype=object)
    if pa.types.is_string(values.type):
        return pd.Categorical(values.to_pandas()).take(positions).remove_unused_categories()
    if pa.types.is_boolean(values.type) or pa.types.is_integer(values.type):
        dtype = "boolean" if pa.types.is_boolean(values.type) else "Int64"
        return pd.Series(values.to_pylist(), dtype=dtype).array.take(positions)
    return values.to_pandas().array.take(positions)


def _plain(value: Any) -> Any:
    """Return a cell as plain Python data: an enum as its text, and any sequence as a list."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
