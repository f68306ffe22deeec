"""Check rows that come from elsewhere, before they can spoil a store. Raises ValueError."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from packaging.version import Version

from matrix.builds.dates import date_of
from matrix.history.order import version_of
from matrix.store.rows import Row, case_from
from matrix.timing.estimate import MOST_ROUNDS
from suites.benchmarks.case import Case
from suites.benchmarks.stopwatch import PASSES
from suites.dtypes import FORMATS
from suites.revision import revised

_MAY_BE_EMPTY = {
    *("upstream", "stated", "stage", "error", "shape", "output", "grad", "cudnn", "seconds"),
    *("previous", "base_previous", "gpu", "driver", "cudnn_version", "newest"),
}
_CHOICES = {
    "device": ("cpu", "cuda"),
    "source": ("index", "interpreter"),
    "status": ("ran", "raised", "crashed", "timed-out", "unstable", "unsupported"),
    "dtype": tuple(FORMATS),
    "pass": PASSES,
    "mode": ("backward", "forward"),
    "order": (1, 2),
}
_VERSIONS = ("version", "build", "base_version", "base_build")


def checked_cases(rows: Any) -> dict[str, Case]:
    """By revision. Since that is a hash of what runs, no file can give a known case other code."""
    _check_columns(rows)
    cases = {}
    for row in _each(rows):
        case = case_from(row)
        if revised(case).revision != case.revision:
            raise ValueError(f"the case {case.name!r} isn't what its revision says")
        if not set(case.wrt) <= {tensor.name for tensor in case.inputs}:
            raise ValueError(f"the case {case.name!r} lacks an input")
        cases[case.revision] = case
    return cases


def check_results(table: str, rows: Any, cases: Mapping[str, Case]) -> None:
    _check_columns(rows)
    if table == "nights":
        for night in _each(rows):
            _check_night(night)
        return
    if lacking := set(rows["revision"].unique().to_pylist()) - set(cases):
        raise ValueError(f"{len(lacking):,} of its cases are missing. Import its cases folder too")
    needed = [
        "revision",
        "status",
        "output",
        "shape",
        "wrt",
        "grad",
        "seconds",
        "samples",
        "base_samples",
    ]
    for row in _each(rows.select([name for name in needed if name in rows.column_names])):
        case = cases[row["revision"]]
        if not (_is_outcome(row, case) if table == "observations" else _are_times(row)):
            raise ValueError(f"the values for the case {case.name!r} don't fit it")


def _each(rows: Any) -> Iterator[Row]:
    for batch in rows.to_batches(10_000):
        yield from batch.to_pylist()


def _check_columns(rows: Any) -> None:
    for name in rows.column_names:
        column = rows[name]
        if (column.null_count and name not in _MAY_BE_EMPTY) or _has_holes(column, name):
            raise ValueError(f"the column {name} has empty cells")
        for value in column.unique().to_pylist() if name in (*_CHOICES, *_VERSIONS) else ():
            if name in _VERSIONS:
                Version(value)
            elif value not in _CHOICES[name]:
                raise ValueError(f"the column {name} holds {value!r}")


def _has_holes(column: Any, name: str) -> bool:
    """A null inside a list or a struct. A user's `grad` alone may leave elements open."""
    if name == "stated" or not pa.types.is_nested(column.type):
        return False
    parts = column.flatten() if pa.types.is_struct(column.type) else [pc.list_flatten(column)]
    return any(part.null_count or _has_holes(part, name) for part in parts)


def _is_outcome(row: Row, case: Case) -> bool:
    if row["grad"] is None:
        return bool(row["status"] != "ran")
    sizes = {tensor.name: tensor.size * (1 + case.is_complex) for tensor in case.inputs}
    has_output = row["output"] is not None and row["shape"] is not None
    fits = [len(grad) for grad in row["grad"]] == [sizes[name] for name in case.wrt]
    return has_output and fits and tuple(row["wrt"]) == case.wrt


def _are_times(row: Row) -> bool:
    if "base_samples" not in row:
        times = [*row["samples"], *([] if row["seconds"] is None else [row["seconds"]])]
        return all(0 < time < math.inf for time in times)
    shape, other = ([len(times) for times in row[side]] for side in ("samples", "base_samples"))
    is_paired = shape == other and all(shape) and len(shape) != 1 and len(shape) <= MOST_ROUNDS
    return is_paired and all(
        0 < t < math.inf for ts in row["samples"] + row["base_samples"] for t in ts
    )


def _check_night(night: Row) -> None:
    if night["newest"]:
        date_of(Version(night["newest"]))
    for finding in night["findings"]:
        for side in ("before", "after"):
            version_of(finding[side] or "?")
