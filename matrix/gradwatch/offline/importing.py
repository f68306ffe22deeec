"""Import another store's files, or a pack's results, into a store: all files, or none.

Every row is checked first, so that a file from elsewhere can't spoil the store. A check that fails
raises ValueError.
"""

import gzip
import hashlib
import json
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from packaging.version import Version

from gradwatch.analysis.accuracy import maps_in
from gradwatch.analysis.speed import MOST_ROUNDS
from gradwatch.builds.index import date_of
from gradwatch.errors import BadInput
from gradwatch.model import Row, Status, version_of
from gradwatch.offline import host
from gradwatch.store import formats
from gradwatch.store.formats import TABLES
from gradwatch.store.rows import case_from
from gradwatch.store.store import Store
from gradwatch_suites.accuracy.functions import FUNCTIONS
from gradwatch_suites.accuracy.grids import DTYPES
from gradwatch_suites.accuracy.levels import UPSTREAMS
from gradwatch_suites.core.benchmark import PASSES, is_benchmark
from gradwatch_suites.core.case import EXECUTIONS, LAYOUTS, ONES, UPSTREAM, WAYS, Case
from gradwatch_suites.core.dtypes import FORMATS
from gradwatch_suites.core.revision import revised
from gradwatch_suites.own_cases import casefile

MAX_BYTES = 200_000_000  # of one file, and of a pack's file once it is unpacked
MAX_ROWS = 5_000_000
_DAMAGE = (OSError, EOFError, zlib.error, pa.ArrowException, RecursionError, OverflowError)

_MAY_BE_EMPTY = {
    "only_raise",  # in the formats before 7
    *("began", "devices", "partial"),  # before 8
    *("cpu_model", "fallback", "stopped"),  # before 9
    *("output_type", "signatures"),  # before 10
    "topic",  # before 11
    *("levels", "examples"),  # where a sweep gave an error
    *("upstream", "stated", "stage", "error", "shape", "output", "grad", "cudnn", "seconds"),
    "probe_direction",
    *("previous", "base_previous", "gpu", "driver", "cudnn_version", "newest"),
    *("input_types", "attempts", "layout", "probed", "impact", "condition"),
    *("probe", "first_nan", "first_inf", "names", "compiled", "kernel"),
}
_CHOICES = {
    "device": ("cpu", "cuda"),
    "execution": EXECUTIONS,
    "source": ("index", "interpreter"),
    "status": tuple(Status),
    "dtype": tuple(FORMATS),
    "probe_direction": (None, ONES),
    "pass": PASSES,
    "stopped": (None, "before", "after"),
    "layout": (None, "", *LAYOUTS, *(UPSTREAM + layout for layout in LAYOUTS)),
}
_VERSIONS = ("version", "build", "base_version", "base_build")


@dataclass(frozen=True)
class FileTable:
    """The rows of one table in a file that is being imported."""

    path: Path
    table: str
    rows: Any


def import_into(store: Store, paths: Sequence[Path]) -> tuple[int, int]:
    """Import files and folders. Return how many files of results were new, and their total."""
    sources = [file for path in paths for file in _files(path)]
    cases = store.cases()
    for wants_cases in (True, False):  # results are checked against their cases
        for loaded in (loaded for file in sources for loaded in _tables_in(file, wants_cases)):
            try:
                if loaded.table == "cases":
                    cases |= _checked_cases(loaded.rows)
                else:
                    _check_results(loaded.table, loaded.rows, cases)
            except (ValueError, IndexError) as error:
                raise _refusal(loaded.path, error) from error
    stored = {_digest(path) for table in TABLES for path in store.files(table)}
    new = {digest: file for file in sources if (digest := _digest(file)) not in stored}
    for wants_cases in (True, False):
        for digest, file in new.items():
            for loaded in _tables_in(file, wants_cases):
                if loaded.table == "cases":
                    for date in sorted(loaded.rows["date"].unique().to_pylist()):
                        rows = loaded.rows.filter(pc.field("date") == date)
                        store.add_cases(list(_checked_cases(rows).values()), date)
                else:
                    formats.write(
                        store.folder / loaded.table / f"imported-{digest}.parquet", loaded.rows
                    )
    added = [digest for digest, file in new.items() if any(_tables_in(file, False))]
    return len(added), sum(any(_tables_in(file, False)) for file in sources)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise BadInput(f"{path}: there is no such file or folder.")
    if not path.is_dir():
        return [path]
    found = [file for table in TABLES for file in path.rglob(f"{table}/*.parquet")]
    found += [*path.glob("*.parquet"), *path.rglob(f"*{host.SUFFIX}")]
    found = [file for file in found if not file.name.startswith(".")]  # macOS leaves ._ files
    if not found:
        raise BadInput(f"{path} holds no results of gradwatch.")
    return sorted(set(found))


def _digest(path: Path) -> str:
    """Return a file's digest. An imported file keeps the digest of its source."""
    if named := re.fullmatch(r"imported-([0-9a-f]{16})", path.stem):
        return named[1]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _tables_in(path: Path, wants_cases: bool) -> Iterator[FileTable]:
    """Yield a file's cases if `wants_cases`, and otherwise its results."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        if zipfile.is_zipfile(path) or tarfile.is_tarfile(path):
            raise ValueError("it is an archive. Unpack it, and import the folder")
        read = _from_pack if path.name.endswith(".gz") else _from_parquet
        yield from read(path, wants_cases)
    except (*_DAMAGE, ValueError, TypeError, KeyError) as error:
        raise _refusal(path, error) from error


def _from_parquet(path: Path, wants_cases: bool) -> Iterator[FileTable]:
    with formats.opened(path) as file:
        if file.size > MAX_ROWS:
            raise ValueError(f"it has more than the limit of {MAX_ROWS:,} rows")
        if (file.table == "cases") == wants_cases:
            yield FileTable(path, file.table, file.read())


def _from_pack(path: Path, wants_cases: bool) -> Iterator[FileTable]:
    with gzip.open(path) as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise ValueError(f"unpacked, it is larger than the limit of {MAX_BYTES:,} bytes")
    document = json.loads(text)
    if document["format"] > formats.VERSION:
        raise ValueError("it was written by a newer gradwatch. Upgrade gradwatch to read it")
    run = document["run"] | {"date": datetime.fromisoformat(document["run"]["date"])}
    table, rows = (
        ("cases", document["cases"]) if wants_cases else (document["table"], document["rows"])
    )
    if rows:
        version, layout = document["format"], TABLES[table]
        batch = pa.RecordBatch.from_pylist(
            [row | run for row in rows], formats.FORMATS[version][table]
        )
        batch = formats.upgraded(batch, table, version, layout.names)
        yield FileTable(path, table, pa.Table.from_batches([batch], layout))


def _refusal(path: Path, error: Exception) -> BadInput:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    if isinstance(error, UnicodeDecodeError):
        cause = "it is neither a store's parquet file nor the results of a pack"
    return BadInput(f"{path} can't be imported: {cause}. Nothing was imported.")


def _checked_cases(rows: Any) -> dict[str, Case]:
    """Check cases and return them by revision. A revision is a hash, so altered code fails."""
    _check_columns(rows)
    cases = {}
    for row in _python_rows(rows):
        case = case_from(row)
        if revised(case).revision != case.revision:
            raise ValueError(f"the case {case.name!r} isn't what its revision says")
        if (case.mode, case.order) not in WAYS and not is_benchmark(case):
            raise ValueError(
                f"the case {case.name!r} has the mode {case.mode!r} at order {case.order}"
            )
        if not set(case.wrt) <= {tensor.name for tensor in case.inputs}:
            raise ValueError(f"the case {case.name!r} lacks an input")
        if not all(casefile.fits(case.type_of(tensor), tensor) for tensor in case.inputs):
            raise ValueError(f"the case {case.name!r} has an input that doesn't fit its type")
        cases[case.revision] = case
    return cases


def _check_results(table: str, rows: Any, cases: Mapping[str, Case]) -> None:
    _check_columns(rows)
    if table == "nights":
        for night in _python_rows(rows):
            _check_night(night)
        return
    if table == "names":
        return
    if table == "accuracy":
        _check_maps(list(_python_rows(rows)))
        return
    if lacking := set(rows["revision"].unique().to_pylist()) - set(cases):
        raise ValueError(f"{len(lacking):,} of its cases are missing. Import its cases folder too")
    needed = ["revision", "status", "output", "shape", "wrt", "grad", "probe"]
    needed += ["seconds", "samples", "base_samples"]
    for row in _python_rows(rows.select([name for name in needed if name in rows.column_names])):
        case = cases[row["revision"]]
        if not (_fits_the_case(row, case) if table == "observations" else _has_valid_times(row)):
            raise ValueError(f"the values for the case {case.name!r} don't fit it")


def _check_maps(rows: Sequence[Row]) -> None:
    for row in rows:
        is_known = row["revision"] in FUNCTIONS and row["dtype"] in DTYPES
        if not is_known or row["order"] not in (1, 2) or row["upstream"] not in UPSTREAMS:
            raise ValueError(f"this gradwatch has no such sweep of {row['expr'][:200]!r}")
    for key, error_map in maps_in(rows).items():
        parts = range(len(key.function.parts(key.order)))
        if not error_map.levels.size or any(
            each["part"] not in parts for each in error_map.examples
        ):
            raise ValueError(f"the examples for {key.function.expr} don't fit it")


def _python_rows(rows: Any) -> Iterator[Row]:
    for batch in rows.to_batches(10_000):
        yield from batch.to_pylist()


def _check_columns(rows: Any) -> None:
    for name in rows.column_names:
        column = rows[name]
        if (column.null_count and name not in _MAY_BE_EMPTY) or _has_nested_nulls(column, name):
            raise ValueError(f"the column {name} has empty cells")
        for value in column.unique().to_pylist() if name in (*_CHOICES, *_VERSIONS) else ():
            if name in _VERSIONS:
                Version(value)
            elif value not in _CHOICES[name]:
                raise ValueError(f"the column {name} holds {value!r}")


def _has_nested_nulls(column: Any, name: str) -> bool:
    """Say whether a list or a struct holds a null. Only a user's `grad` may leave elements open."""
    if name == "attempts":  # an attempt's fields may be empty, like an observation's
        attempts = pc.list_flatten(column)
        statuses, outputs, grads = (
            pc.struct_field(attempts, each) for each in ("status", "output", "grad")
        )
        has_gaps = statuses.null_count or grads.null_count
        return (
            bool(has_gaps)
            or _has_nested_nulls(outputs, "output")
            or _has_nested_nulls(grads, "grad")
        )
    if name == "probe" and pa.types.is_struct(column.type):
        column = column.drop_null()
    if name == "stated" or not pa.types.is_nested(column.type):
        return False
    parts = column.flatten() if pa.types.is_struct(column.type) else [pc.list_flatten(column)]
    return any(loaded.null_count or _has_nested_nulls(loaded, name) for loaded in parts)


def _fits_the_case(row: Row, case: Case) -> bool:
    if row["probe"] and not _is_valid_probe(row["probe"], case):
        return False
    if row["grad"] is None:
        return bool(row["status"] != Status.RAN)
    parts = 2 if case.is_complex else 1
    sizes = {tensor.name: tensor.size * parts for tensor in case.inputs}
    has_output = row["output"] is not None and row["shape"] is not None
    fits = [len(grad) for grad in row["grad"]] == [sizes[name] for name in case.wrt]
    return has_output and fits and tuple(row["wrt"]) == case.wrt


def _is_valid_probe(probe: Row, case: Case) -> bool:
    size = sum(tensor.size for tensor in case.inputs if tensor.name in case.wrt)
    has_lines = all(len(line) == 5 for line in probe["lines"])
    return len(probe["slopes"]) == size and has_lines and all(len(s) == 2 for s in probe["shifts"])


def _has_valid_times(row: Row) -> bool:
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
