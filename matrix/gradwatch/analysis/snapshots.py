"""Keep derived tables as snapshots, so that a command has to derive only what is new.

A snapshot holds the tables that follow from some of a store's files. The published history's
snapshots ship with the product, and other snapshots lie in the cache. When files arrive, the
fullest valid snapshot is extended. A snapshot is valid only for the code that made it, comments and
docstrings aside.
"""

import contextlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gradwatch.code_digest import SUMMARIES, code_digest, summaries_as_json
from gradwatch.folders import PUBLISHED, atomic, cache_folder, shared_lock
from gradwatch.model import Row
from gradwatch.store.store import Store, is_published

# The modules that fill each kind of snapshot. Whatever they import counts too.
ORACLE_CODE = ("gradwatch_suites.oracle.expect",)
SUITE_CODE = (*ORACLE_CODE, "gradwatch_suites.generators.catalog")
HISTORY_CODE = (
    "gradwatch.analysis.deriving",
    "gradwatch.analysis.speed",
    "gradwatch.analysis.signatures",
)
_MANIFEST = "manifest.json"
# These columns rarely repeat a value, so a dictionary would only make them larger.
_MOSTLY_UNIQUE = ("key", "sentence", "case", "name", "block")
_KEPT, _STEPS_KEPT = 20, 3  # cached snapshots of one name: in all, and for one store


class OutOfOrder(Exception):
    """A snapshot can't be extended, since the new files hold rows older than the snapshot's."""


@dataclass(frozen=True)
class Snapshot:
    """A set of named tables. A table is decoded from parquet when it is first asked for."""

    name: str
    code: str  # a digest of the code that made it
    files: frozenset[str] = frozenset()  # the store's files that it follows from
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    encoded: dict[str, bytes] = field(default_factory=dict)
    is_whole: bool = True  # as in DerivedTables; only a whole snapshot is cached

    def __getitem__(self, table: str) -> pd.DataFrame:
        if table not in self.frames:
            # Arrow gets a copy of its own. If one of its threads lets go of Python's bytes while
            # the interpreter is ending, the process aborts.
            copy = pa.BufferOutputStream()
            copy.write(self.encoded[table])
            # pandas.read_parquet would first import Arrow's datasets, which takes longer than this.
            file = pq.ParquetFile(pa.BufferReader(copy.getvalue()))
            self.frames[table] = file.read().to_pandas()
        return self.frames[table]

    def decode(self, *tables: str) -> None:
        """Decode several tables side by side, which is quicker than asking for each in turn."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.__getitem__, tables))

    @property
    def tables(self) -> list[str]:
        return sorted({*self.frames, *self.encoded})


@dataclass(frozen=True)
class DerivedTables:
    """The tables that result from extending a snapshot."""

    frames: dict[str, pd.DataFrame]
    is_whole: bool = True  # if not, rows were passed over that a later file may make sense of


# Takes a snapshot, or None, and a view of the files that it lacks.
Extend = Callable[[Snapshot | None, Store], DerivedTables]


def up_to_date(
    name: str,
    store: Store,
    tables: Sequence[str],
    extend: Extend,
    modules: Sequence[str] = HISTORY_CODE,
) -> Snapshot:
    """Return the snapshot that follows from all the readable files of some of a store's tables."""
    files = {file_identity(path): path for table in tables for path in store.files(table)}
    code = code_digest(*modules)
    for base in recall(name, code, files):
        with contextlib.suppress(OutOfOrder):
            return _extended(base, store, files, extend)
    return _extended(Snapshot(name, code), store, files, extend)


def _extended(base: Snapshot, store: Store, files: Mapping[str, Path], extend: Extend) -> Snapshot:
    """Add the files that `base` lacks. A damaged file is left out, and is tried again next time."""
    readable = {key: path for key, path in files.items() if path not in store.damaged}
    new = {path for key, path in readable.items() if key not in base.files}
    if base.tables and not new:
        return base
    with shared_lock():
        derived = extend(base if base.tables else None, store.only(new))
    if new & store.damaged:  # none of its rows may stay, even those before the damage
        return _extended(base, store, files, extend)
    unchanged = {
        table: content
        for table, content in base.encoded.items()
        if derived.frames[table] is base.frames.get(table)
    }
    snapshot = Snapshot(
        base.name, base.code, frozenset(readable), derived.frames, unchanged, derived.is_whole
    )
    if new and derived.is_whole:
        keep(snapshot)
    return snapshot


def file_identity(path: Path) -> str:
    """Return a key that changes when a store's file does.

    The time of a published file doesn't count, since an install resets it.
    """
    stat = path.stat()
    identity = f"{path.parent.name}/{path.name} {stat.st_size}"
    return identity if is_published(path) else f"{identity} {stat.st_mtime_ns}"


def recall(name: str, code: str, files: Collection[str] = ()) -> Iterator[Snapshot]:
    """Yield the stored snapshots that follow from a subset of `files`, the fullest first."""
    for folder, manifest in _usable(code, files, [*_cached(name), PUBLISHED / "derived" / name]):
        checksums = manifest["tables"]
        try:
            encoded = {table: (folder / f"{table}.parquet").read_bytes() for table in checksums}
        except OSError:  # another process has just cleaned it away
            continue
        if {table: zlib.crc32(content) for table, content in encoded.items()} == checksums:
            if PUBLISHED not in folder.parents:
                with contextlib.suppress(OSError):
                    os.utime(folder)
            yield Snapshot(name, code, frozenset(manifest["files"]), encoded=encoded)


def _usable(code: str, files: Collection[str], folders: list[Path]) -> list[tuple[Path, Row]]:
    """Return the folder and the manifest of each snapshot that follows from a subset of `files`."""
    usable = []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError, KeyError):
            manifest = json.loads((folder / _MANIFEST).read_text())
            if manifest["code"] == code and all(file in files for file in manifest["files"]):
                usable.append((folder, manifest))
    return sorted(usable, key=lambda each: -len(each[1]["files"]))


def keep(snapshot: Snapshot) -> None:
    """Put a snapshot in the cache. If the cache can't be written, the work is done again later."""
    with contextlib.suppress(OSError):
        _write(snapshot, _cache() / f"{snapshot.name}-{uuid.uuid4().hex}", compression_level=1)
        # This store's earlier snapshots go first, or a busy store would push out the other stores'.
        steps = _usable(snapshot.code, snapshot.files, _cached(snapshot.name))
        for stale, _ in steps[_STEPS_KEPT:]:
            shutil.rmtree(stale)
        for stale in _cached(snapshot.name)[_KEPT:]:
            shutil.rmtree(stale)
        for earlier_form in _cache().glob(f"*-{'[0-9a-f]' * 16}.parquet"):
            earlier_form.unlink()


def ship(snapshots: Sequence[Snapshot], published: Path) -> None:
    """Write snapshots beside a published history. An unchanged table keeps its exact bytes."""
    for snapshot in snapshots:
        frames = {table: snapshot[table] for table in snapshot.tables}
        afresh = Snapshot(snapshot.name, snapshot.code, snapshot.files, frames)
        _write(afresh, published / "derived" / snapshot.name, compression_level=17)
    with atomic(published / SUMMARIES) as draft:
        draft.write_text(summaries_as_json())


def _write(snapshot: Snapshot, folder: Path, compression_level: int) -> None:
    """Write a snapshot's tables, and then its manifest, without which no table is read."""
    checksums = {}
    for table in snapshot.tables:
        content = snapshot.encoded.get(table)
        if content is None:
            content = _encoded(snapshot[table], compression_level)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{table}.parquet").write_bytes(content)
        checksums[table] = zlib.crc32(content)
    manifest = {"code": snapshot.code, "files": sorted(snapshot.files), "tables": checksums}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _encoded(frame: pd.DataFrame, compression_level: int) -> bytes:
    """Return a table as parquet. Its integers are mostly ascending ids, so deltas are stored."""
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    ids = [field.name for field in rows.schema if pa.types.is_signed_integer(field.type)]
    buffer = pa.BufferOutputStream()
    pq.write_table(
        rows,
        buffer,
        compression="zstd",
        compression_level=compression_level,
        use_dictionary=[name for name in rows.column_names if name not in (*ids, *_MOSTLY_UNIQUE)],
        column_encoding=dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
    )
    return bytes(buffer.getvalue().to_pybytes())


def _cache() -> Path:
    return cache_folder() / "derived"


def _cached(name: str) -> list[Path]:
    """Return the folders of the cached snapshots of one name, the most recently used first."""
    used = {}
    with contextlib.suppress(OSError):
        for folder in _cache().glob(f"{name}-{'[0-9a-f]' * 32}"):
            with contextlib.suppress(FileNotFoundError):
                used[folder] = folder.stat().st_mtime_ns
    return sorted(used, key=used.__getitem__, reverse=True)
