"""Bring another store's files, or a pack's results, into a store: all of them, or none."""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from matrix.errors import BadInput
from matrix.offline import host
from matrix.offline.checking import check_results, checked_cases
from matrix.store import files
from matrix.store.schema import TABLES
from matrix.store.store import Store

MAX_BYTES = 200_000_000  # of one file, and of a pack's file once it is unpacked
MAX_ROWS = 5_000_000
_DAMAGE = (OSError, EOFError, zlib.error, pa.ArrowException, RecursionError, OverflowError)


@dataclass(frozen=True)
class Part:
    path: Path
    table: str
    rows: Any


def import_into(store: Store, paths: Sequence[Path]) -> tuple[int, int]:
    """Gives how many files were new, and how many there were."""
    sources = [file for path in paths for file in _files(path)]
    cases = store.cases()
    for wants_cases in (True, False):  # results are checked against their cases
        for part in (part for file in sources for part in _parts(file, wants_cases)):
            try:
                if part.table == "cases":
                    cases |= checked_cases(part.rows)
                else:
                    check_results(part.table, part.rows, cases)
            except (ValueError, IndexError) as error:
                raise _refusal(part.path, error) from error
    held = {_digest(path) for table in TABLES for path in store.files(table)}
    new = {digest: file for file in sources if (digest := _digest(file)) not in held}
    for wants_cases in (True, False):
        for digest, file in new.items():
            for part in _parts(file, wants_cases):
                if part.table == "cases":
                    store.add_cases(list(checked_cases(part.rows).values()))
                else:
                    files.write(store.folder / part.table / f"imported-{digest}.parquet", part.rows)
    added = [digest for digest, file in new.items() if any(_parts(file, False))]
    return len(added), sum(any(_parts(file, False)) for file in sources)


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
    """An imported file keeps that of its source, however many stores it passes through."""
    if named := re.fullmatch(r"imported-([0-9a-f]{16})", path.stem):
        return named[1]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _parts(path: Path, wants_cases: bool) -> Iterator[Part]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        read = _from_pack if path.name.endswith(".gz") else _from_parquet
        yield from read(path, wants_cases)
    except (*_DAMAGE, ValueError, TypeError, KeyError) as error:
        raise _refusal(path, error) from error


def _from_parquet(path: Path, wants_cases: bool) -> Iterator[Part]:
    with files.opened(path) as (table, file):
        if file.metadata.num_rows > MAX_ROWS:
            raise ValueError(f"it has more than the limit of {MAX_ROWS:,} rows")
        if (table == "cases") == wants_cases:
            yield Part(path, table, file.read())


def _from_pack(path: Path, wants_cases: bool) -> Iterator[Part]:
    with gzip.open(path) as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise ValueError(f"unpacked, it is larger than the limit of {MAX_BYTES:,} bytes")
    document = json.loads(text)
    if document["format"] > host.FORMAT:
        raise ValueError("it was written by a newer gradwatch. Upgrade gradwatch to read it")
    run = document["run"] | {"date": datetime.fromisoformat(document["run"]["date"])}
    table, rows = (
        ("cases", document["cases"]) if wants_cases else (document["table"], document["rows"])
    )
    if rows:
        yield Part(path, table, pa.Table.from_pylist([row | run for row in rows], TABLES[table]))


def _refusal(path: Path, error: Exception) -> BadInput:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return BadInput(f"{path} can't be imported: {cause}. Nothing was imported.")
