"""The formats of a store's parquet files. A file of any format is read as the newest format.

docs/store.md describes the columns, which are part of the public interface. A released format is
never edited. A new column goes into a new format, and is null in the rows of older formats, except
that their `execution` is eager.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gradwatch.errors import BadInput
from gradwatch.folders import atomic
from gradwatch.model import AMD
from gradwatch_suites.core.case import EAGER

VERSION_KEY = b"gradwatch.schema"
# What reading a file raises if the file is truncated, corrupt, or not gradwatch's.
DAMAGE = (pa.ArrowException, OSError, ValueError)
# A comparison describes its baseline build in these columns, and the other build in a run's
# columns.
BASE = {name: f"base_{name}" for name in ("version", "build", "commit", "previous", "python")}

_BATCH = 50_000  # rows
_TEXT, _NUMBERS = pa.string(), pa.list_(pa.float64())
_SHAPE, _NAMES = pa.list_(pa.int64()), pa.list_(pa.string())
_DATE = pa.timestamp("us", "UTC")
_CASE = dict.fromkeys(("revision", "case", "op", "dtype"), _TEXT)
_INPUT = {"name": _TEXT, "shape": _SHAPE, "values": _NUMBERS}
_RUN = {
    **dict.fromkeys(("version", "build", "commit", "source", "previous", "python"), _TEXT),
    **dict.fromkeys(("packages", "device", "hardware", "machine", "cpu", "gpu", "driver"), _TEXT),
    "cudnn_version": _TEXT,
    "threads": pa.int32(),
    "tf32": pa.bool_(),
    "date": _DATE,
}
_ANNOUNCEMENT = {
    **dict.fromkeys(("kind", "device", "hardware", "before", "after", "case", "dtype"), _TEXT),
    "sentence": _TEXT,
    **dict.fromkeys(("ops", "revisions"), _NAMES),
    **dict.fromkeys(("recovery", "confirmed"), pa.bool_()),
}

_FORMAT_1 = {
    "cases": {
        **dict.fromkeys(("revision", "name", "op", "dtype", "expr", "setup"), _TEXT),
        "inputs": pa.list_(pa.struct(_INPUT)),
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
        "findings": pa.list_(pa.struct(_ANNOUNCEMENT)),
    },
}

_ATTEMPT = {
    **dict.fromkeys(("status", "stage", "error"), _TEXT),
    **dict.fromkeys(("output", "grad"), _NUMBERS),
}
_FORMAT_2 = _FORMAT_1 | {
    "cases": _FORMAT_1["cases"] | {"input_types": _NAMES},
    "observations": _FORMAT_1["observations"] | {"attempts": pa.list_(pa.struct(_ATTEMPT))},
}

_PROBE = {
    **dict.fromkeys(("output", "slopes"), _NUMBERS),
    **dict.fromkeys(("lines", "shifts"), pa.list_(_NUMBERS)),
}
_FORMAT_3 = _FORMAT_2 | {
    "cases": _FORMAT_2["cases"]
    | {"layout": _TEXT, "probed": pa.bool_(), "impact": _TEXT, "condition": _TEXT},
    "observations": _FORMAT_2["observations"]
    | {"probe": pa.struct(_PROBE), "first_nan": _TEXT, "first_inf": _TEXT},
    "names": {"module": _TEXT, "names": _NAMES, "open_ended": pa.bool_(), **_RUN},
}

_EXECUTION = {"execution": _TEXT}
_FORMAT_4 = _FORMAT_3 | {
    **{table: _FORMAT_3[table] | _EXECUTION for table in ("timings", "comparisons", "names")},
    "observations": _FORMAT_3["observations"] | _EXECUTION | {"compiled": pa.bool_()},
    "nights": _FORMAT_3["nights"] | {"findings": pa.list_(pa.struct(_ANNOUNCEMENT | _EXECUTION))},
}

_FORMAT_5 = _FORMAT_4 | {"observations": _FORMAT_4["observations"] | {"kernel": _TEXT}}

_FORMAT_6 = _FORMAT_5 | {"observations": _FORMAT_5["observations"] | {"probe_direction": _TEXT}}

_FORMAT_7 = _FORMAT_6 | {"names": _FORMAT_6["names"] | {"only_raise": _NAMES}}

_JOB = {"began": _DATE, "devices": _NAMES, "partial": _NAMES}
_FORMAT_8 = _FORMAT_7 | {"nights": _FORMAT_7["nights"] | _JOB}

_PAIRING = {"cpu_model": _TEXT, "fallback": pa.bool_(), "stopped": _TEXT}
_FORMAT_9 = _FORMAT_8 | {"comparisons": _FORMAT_8["comparisons"] | _PAIRING}

_FORMAT_10 = _FORMAT_9 | {
    "observations": _FORMAT_9["observations"] | {"output_type": _TEXT},
    "names": _FORMAT_9["names"] | {"signatures": _NAMES},
}

_FORMAT_11 = _FORMAT_10 | {"cases": _FORMAT_10["cases"] | {"topic": _TEXT}}

_EXAMPLE = {"point": pa.int32(), "part": pa.int32(), "got": pa.float64()}
_FORMAT_12 = _FORMAT_11 | {
    "accuracy": {
        **dict.fromkeys(("revision", "op", "expr", "dtype", "error", "levels"), _TEXT),
        "order": pa.int32(),
        "upstream": pa.float64(),
        "examples": pa.list_(pa.struct(_EXAMPLE)),
        **_RUN,
        **_EXECUTION,
    }
}

# By version and table, the schema of a file.
FORMATS = {
    version: {
        table: pa.schema(columns, metadata={VERSION_KEY: str(version)})
        for table, columns in tables.items()
    }
    for version, tables in enumerate(
        [
            _FORMAT_1,
            _FORMAT_2,
            _FORMAT_3,
            _FORMAT_4,
            _FORMAT_5,
            _FORMAT_6,
            _FORMAT_7,
            _FORMAT_8,
            _FORMAT_9,
            _FORMAT_10,
            _FORMAT_11,
            _FORMAT_12,
        ],
        1,
    )
}
VERSION = max(FORMATS)
TABLES = FORMATS[VERSION]


@dataclass(frozen=True)
class StoredFile:
    """An open file of a store, which gives its rows in the newest format."""

    table: str
    version: int
    parquet: Any

    @property
    def size(self) -> int:
        """Return the number of rows."""
        return int(self.parquet.metadata.num_rows)

    def read(self) -> Any:
        """Return all the rows as an Arrow table."""
        file_schema = TABLES[self.table]
        return pa.Table.from_batches(self.batches(file_schema.names), file_schema)

    def batches(self, columns: Sequence[str], versions: Sequence[str] = ()) -> Iterator[Any]:
        """Yield the columns in Arrow batches. Row groups with none of `versions` may be skipped."""
        groups = range(self.parquet.num_row_groups)
        wanted = [group for group in groups if not versions or self._may_hold(group, versions)]
        if not wanted:
            return
        needed = set(columns)
        if "hardware" in needed:
            needed |= {"device", "cpu"}  # for _with_cpu_maker
        stored = [name for name in FORMATS[self.version][self.table].names if name in needed]
        for batch in self.parquet.iter_batches(_BATCH, wanted, stored):
            yield upgraded(batch, self.table, self.version, columns)

    def _may_hold(self, group: int, versions: Sequence[str]) -> bool:
        """Say whether the statistics of a group of rows allow it to hold one of the versions."""
        file_schema = self.parquet.schema
        at = next(at for at in range(len(file_schema)) if file_schema.column(at).path == "version")
        statistics = self.parquet.metadata.row_group(group).column(at).statistics
        return not statistics or any(
            statistics.min <= version <= statistics.max for version in versions
        )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[StoredFile]:
    """Open a store's file in the format that it names, or raise one of the errors in DAMAGE."""
    with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
        file_schema = parquet.schema_arrow
        version = int((file_schema.metadata or {}).get(VERSION_KEY, 1))
        if version > VERSION:
            raise BadInput(
                f"{path} was written by a newer gradwatch. Upgrade gradwatch to read it."
            )
        types = {field.name: field.type for field in file_schema}
        for table, schema in FORMATS.get(version, {}).items():
            if all(types.get(field.name) == field.type for field in schema):
                yield StoredFile(table, version, parquet)
                return
        raise ValueError("its columns aren't those of a gradwatch store")


def write(path: Path, rows: Any, **settings: Any) -> None:
    """Write an Arrow table to a file, whole or not at all."""
    with atomic(path) as draft:
        pq.write_table(rows, draft, compression="zstd", write_page_checksum=True, **settings)


def upgraded(batch: Any, table: str, version: int, columns: Sequence[str]) -> Any:
    """Return the given columns of a batch from an older format, as the newest format has them."""
    if version == 1 and "hardware" in columns:
        batch = _with_cpu_maker(batch)
    fields = [TABLES[table].field(name) for name in columns]
    arrays = []
    for field in fields:
        if field.name == "findings" and version < 4:
            nights = batch["findings"].to_pylist()
            findings = [[each | {"execution": EAGER} for each in night] for night in nights]
            arrays.append(pa.array(findings, field.type))
        elif field.name in batch.schema.names:
            arrays.append(batch[field.name].cast(field.type))
        elif field.name == "execution":
            arrays.append(pa.repeat(EAGER, batch.num_rows))
        else:
            arrays.append(pa.nulls(batch.num_rows, field.type))
    return pa.record_batch(arrays, schema=pa.schema(fields))


def _with_cpu_maker(batch: Any) -> Any:
    """Add AMD to the kind of hardware in the early rows of format 1, which leave it out."""
    kinds = batch["hardware"]
    on_amd = pc.and_(pc.equal(batch["device"], "cpu"), pc.starts_with(batch["cpu"], AMD))
    lacks = pc.and_not(on_amd, pc.ends_with(kinds, AMD)).fill_null(False)
    if not lacks.true_count:
        return batch
    named = pc.if_else(lacks, pc.binary_join_element_wise(kinds, AMD, " "), kinds)
    return batch.set_column(batch.schema.get_field_index("hardware"), "hardware", named)
