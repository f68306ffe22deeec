"""A folder of parquet files that is only ever added to."""

import logging
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matrix.errors import BadInput
from matrix.folders import PUBLISHED, data_folder
from matrix.store import files, migration, schema
from matrix.store.rows import Row, case_from, case_row
from matrix.store.run import Run
from suites.benchmarks.case import Case

_BATCH = 50_000  # rows
_set_aside: set[Path] = set()  # each is named once in a process


@dataclass(frozen=True)
class Store:
    folder: Path
    read_only: tuple[Path, ...] = ()
    listed: Mapping[str, list[Path]] | None = None  # by table, once it is frozen

    @classmethod
    def at(cls, results: Path | None) -> "Store":
        """The given folder alone, or else the user's own together with the published history."""
        if results is None:
            return cls(data_folder(), (PUBLISHED,))
        if results.exists() and not results.is_dir():
            raise BadInput(f"--results needs a folder, and {results} is a file.")
        return cls(results.absolute())

    def frozen(self) -> "Store":
        """The store as it is now, whatever arrives later."""
        # Cases are written before their results, so they are listed after them.
        return replace(self, listed={table: self.files(table) for table in reversed(schema.TABLES)})

    def files(self, table: str) -> list[Path]:
        if self.listed is not None:
            return self.listed[table]
        folders = (*self.read_only, self.folder)
        found = (sorted(folder.glob(f"{table}/*.parquet"), key=str) for folder in folders)
        return [path for paths in found for path in paths if not path.name.startswith(".")]

    def read(
        self, table: str, columns: Sequence[str] | None = None, **wanted: Collection[str]
    ) -> pd.DataFrame:
        """Oldest first. Each keyword keeps the rows whose column has one of the given values."""
        frame: pd.DataFrame = self.table(table, columns, **wanted).to_pandas()
        return frame

    def table(
        self, table: str, columns: Sequence[str] | None = None, **wanted: Collection[str]
    ) -> Any:
        """As `read`, but an Arrow table."""
        layout = schema.TABLES[table]
        names = list(dict.fromkeys([*(columns or layout.names), "date"]))
        parts = [layout.empty_table().select(names)]
        parts += [pa.table(batch).select(names) for batch in self.batches(table, names, **wanted)]
        return pa.concat_tables(parts).sort_by("date")

    def batches(
        self, table: str, columns: Sequence[str], **wanted: Collection[str]
    ) -> Iterator[Any]:
        """Arrow record batches, in no order, for a table that may not fit in memory."""
        sets = {name: pa.array(list(values), pa.string()) for name, values in wanted.items()}
        for path in self.files(table) if all(wanted.values()) else ():
            try:
                with files.opened(path) as (its_table, file):
                    if its_table != table:
                        raise ValueError(f"it belongs in {its_table}")
                    yield from _matching(file, list(dict.fromkeys([*columns, *sets])), sets)
            except files.DAMAGE:
                self.set_aside(path)

    def distinct(self, table: str, column: str, **wanted: Collection[str]) -> set[str]:
        batches = self.batches(table, [column], **wanted)
        return {value for batch in batches for value in batch[column].unique().to_pylist()}

    def set_aside(self, path: Path) -> None:
        """The file stays where it is, since someone may yet be able to mend it."""
        if path not in _set_aside:
            logging.warning("%s is damaged or isn't gradwatch's, so it is set aside.", path)
        _set_aside.add(path)

    def damaged(self) -> list[Path]:
        """Of the files that have been read."""
        return [path for table in schema.TABLES for path in self.files(table) if path in _set_aside]

    def cases(self, **wanted: Collection[str]) -> dict[str, Case]:
        """By revision. A user may change what a case expects, and then the newest row stands."""
        rows = self.table("cases", None, **wanted).to_pylist()
        return {row["revision"]: case_from(row) for row in rows}

    def add_cases(self, cases: Collection[Case]) -> None:
        own = Store(self.folder)
        stored = own.distinct("cases", "revision")
        # A user's case is stored again when its expectation changes. repr makes NaN equal NaN.
        edited = own.cases(revision=[case.revision for case in cases if case.own])
        now = datetime.now(UTC)
        rows = [
            {**case_row(case), "date": now}
            for case in cases
            if case.revision not in stored
            or (case.own and repr(case) != repr(edited[case.revision]))
        ]
        self._write("cases", "cases", rows)

    def add(self, table: str, run: Run, rows: Iterable[Row]) -> None:
        details = asdict(run)
        self._write(table, f"{run.version}-{run.device}", [row | details for row in rows])

    def _write(self, table: str, stem: str, rows: list[Row]) -> None:
        if not rows:
            return
        # pandas would write each NaN as null, and here a NaN is the very thing observed.
        self.add_table(table, stem, pa.Table.from_pylist(rows, schema.TABLES[table]))

    def add_table(self, table: str, stem: str, rows: Any, **packing: int) -> None:
        name = f"{stem}-{uuid.uuid4().hex[:12]}.parquet"
        files.write(self.folder / table / name, rows, **packing)


def _matching(file: Any, columns: list[str], sets: Mapping[str, Any]) -> Iterator[Any]:
    """Most files hold one build, and their statistics show at once that it isn't the one."""
    groups = [at for at in range(file.num_row_groups) if _may_hold(file, at, sets)]
    migrates = "hardware" in columns
    read = list(dict.fromkeys([*columns, *migration.NEEDED])) if migrates else columns
    for stored in file.iter_batches(_BATCH, groups, read) if groups else ():
        batch = migration.with_maker(stored) if migrates else stored
        for name, values in sets.items():
            batch = batch.filter(pc.is_in(batch[name], values))
        yield batch


def _may_hold(file: Any, group: int, sets: Mapping[str, Any]) -> bool:
    if "version" not in sets:
        return True
    at = next(at for at in range(len(file.schema)) if file.schema.column(at).path == "version")
    held = file.metadata.row_group(group).column(at).statistics
    return not held or any(held.min <= each <= held.max for each in sets["version"].to_pylist())
