"""The parquet schema. docs/store.md describes it, and it is part of the public interface."""

import pyarrow as pa

from matrix.store.run import Run

VERSION = 1
VERSION_KEY = b"gradwatch.schema"

_TEXT, _NUMBERS = pa.string(), pa.list_(pa.float64())
_SHAPE, _NAMES = pa.list_(pa.int64()), pa.list_(pa.string())
_DATE = pa.timestamp("us", "UTC")
_RUN_TYPES = {"threads": pa.int32(), "tf32": pa.bool_(), "date": _DATE}
_RUN = {name: _RUN_TYPES.get(name, _TEXT) for name in Run.__annotations__}
# A comparison describes its baseline build in these columns, and the other in those of a run.
BASE = {name: f"base_{name}" for name in ("version", "build", "commit", "previous", "python")}
_CASE = dict.fromkeys(("revision", "case", "op", "dtype"), _TEXT)
_FINDING = {
    **dict.fromkeys(("kind", "device", "hardware", "before", "after", "case", "dtype"), _TEXT),
    "sentence": _TEXT,
    **dict.fromkeys(("ops", "revisions"), _NAMES),
    **dict.fromkeys(("recovery", "confirmed"), pa.bool_()),
}

_COLUMNS = {
    "cases": {
        **dict.fromkeys(("revision", "name", "op", "dtype", "expr", "setup"), _TEXT),
        "inputs": pa.list_(pa.struct({"name": _TEXT, "shape": _SHAPE, "values": _NUMBERS})),
        "wrt": _NAMES,
        "upstream": _NUMBERS,
        "order": pa.int32(),
        "stated": _NUMBERS,
        **dict.fromkeys(("mode", "packages", "where", "title", "advice", "safe_form"), _TEXT),
        **dict.fromkeys(("own", "founding", "cuda_only", "timed"), pa.bool_()),
        "date": _DATE,
    },
    "observations": {
        **_CASE,
        **dict.fromkeys(("status", "stage", "error"), _TEXT),
        "shape": _SHAPE,
        "output": _NUMBERS,
        "wrt": _NAMES,
        "grad": pa.list_(_NUMBERS),
        "nodes": _NAMES,
        "cudnn": pa.bool_(),
        "runs": pa.int32(),
        **_RUN,
    },
    "timings": {**_CASE, "pass": _TEXT, "seconds": pa.float64(), "samples": _NUMBERS, **_RUN},
    "comparisons": {
        **_CASE,
        "pass": _TEXT,
        **dict.fromkeys(("base_samples", "samples"), pa.list_(_NUMBERS)),
        **dict.fromkeys(BASE.values(), _TEXT),
        **_RUN,
    },
    "nights": {
        "date": _DATE,
        **dict.fromkeys(("measured", "left", "failures", "against_release"), _NAMES),
        "newest": _TEXT,
        "findings": pa.list_(pa.struct(_FINDING)),
    },
}
RESULTS = ("cases", "observations", "timings", "comparisons")  # what a history follows from

TABLES = {
    table: pa.schema(columns, metadata={VERSION_KEY: str(VERSION)})
    for table, columns in _COLUMNS.items()
}
