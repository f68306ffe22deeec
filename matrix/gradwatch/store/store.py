"""A folder of parquet files that is only ever added to."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from packaging.version import Version

from gradwatch import progress
from gradwatch.errors import BadInput
from gradwatch.folders import PUBLISHED, data_folder
from gradwatch.model import BUILD, TARGET, BuildId, Row
from gradwatch.store import formats
from gradwatch.store.rows import Run, case_from, case_row
from gradwatch_suites.core.case import Case
from gradwatch_suites.core.revision import revision_without_dtype

# Only `gradwatch publish` writes files whose names start with this.
PUBLISHED_STEM = "packed"
# These columns say what was timed, and where.
SAME_TIMING = ["revision", "pass", "device", "machine"]
# These name the two builds of a comparison.
PAIRED_BUILDS = [*BUILD, *(formats.BASE[name] for name in BUILD)]
# By table: rows that agree in these columns measure the same thing.
SAME_MEASUREMENT = {
    "cases": ["revision"],
    "observations": ["revision", *TARGET, *BUILD],
    "timings": [*SAME_TIMING, *BUILD],
    "comparisons": [*SAME_TIMING, "hardware", "cpu_model", *PAIRED_BUILDS],
    "names": ["module", *BUILD],
    "accuracy": ["revision", "dtype", "order", "upstream", "hardware", *BUILD],
}

_warned_of: set[Path] = set()  # so that each file is warned of only once


def newest(rows: pd.DataFrame, same: Sequence[str]) -> pd.DataFrame:
    """Keep the newest of the rows that agree in the columns `same`, and put the oldest first.

    This is the one rule for anything that was measured twice.
    """
    return rows.sort_values("date", kind="stable").drop_duplicates(same, keep="last")


def is_build(
    rows: pd.DataFrame, requested: Version | BuildId, prefix: str = ""
) -> "pd.Series[bool]":
    """Say which rows belong to a build. The prefix `base_` tests a comparison's baseline."""
    columns = [prefix + name for name in BUILD]
    version = requested.version if isinstance(requested, BuildId) else str(requested)
    found = pd.Series(False, rows.index)
    candidates = rows.loc[rows[prefix + "version"] == version, columns].drop_duplicates()
    for identity in map(BuildId._make, candidates.to_numpy().tolist()):
        if identity.stands_for(requested):
            found |= (rows[columns] == list(identity)).all(axis=1)
    return found


def is_published(path: Path) -> bool:
    """Say whether a file is one of the published history's, wherever it has been copied to."""
    return path.name.startswith(f"{PUBLISHED_STEM}-")


@dataclass(frozen=True)
class Store:
    """A store writes to `folder`, and reads `folder` together with the `read_only` folders.

    In its reading methods, each keyword keeps the rows whose column has one of the given values.
    """

    folder: Path
    read_only: tuple[Path, ...] = ()
    listed: Mapping[str, Sequence[Path]] | None = None  # by table, if the files are fixed
    # The files that the store has failed to read.
    damaged: set[Path] = field(default_factory=set, compare=False)

    @classmethod
    def at(cls, results: Path | None) -> "Store":
        """Return the store of `--results`, or else the user's own with the published history."""
        if results is None:
            return cls(data_folder(), (PUBLISHED,))
        if results.exists() and not results.is_dir():
            raise BadInput(f"--results needs a folder, and {results} is a file.")
        return cls(results.absolute())

    def own(self) -> "Store":
        """Return the store without the folders that it only reads."""
        return Store(self.folder)

    def frozen(self) -> "Store":
        """Return a view of the files that the store has now, without any that arrive later."""
        # Cases are written before their results, so they are listed after them.
        listed = {table: self.files(table) for table in reversed(formats.TABLES)}
        return replace(self, listed=listed, damaged=set())

    def only(self, paths: Collection[Path]) -> "Store":
        """Return a view of some of the store's files."""
        listed = {
            table: [path for path in self.files(table) if path in paths] for table in formats.TABLES
        }
        return replace(self, listed=listed)

    def of_origin(self, published: bool) -> "Store":
        """Return a view of either the published or the unpublished files, except damaged ones."""
        paths = {path for table in formats.TABLES for path in self.files(table)} - self.damaged
        return self.only({path for path in paths if is_published(path) == published})

    def files(self, table: str) -> Sequence[Path]:
        """Return the paths of a table's files."""
        if self.listed is not None:
            return self.listed[table]
        folders = (*self.read_only, self.folder)
        found = (sorted(folder.glob(f"{table}/*.parquet"), key=str) for folder in folders)
        return [path for paths in found for path in paths if not path.name.startswith(".")]

    def read(
        self, table: str, columns: Sequence[str] | None = None, **wanted: Collection[str]
    ) -> pd.DataFrame:
        """Return rows with their dates, oldest first."""
        frame: pd.DataFrame = self.table(table, columns, **wanted).to_pandas()
        return frame

    def table(
        self, table: str, columns: Sequence[str] | None = None, **wanted: Collection[str]
    ) -> Any:
        """Return the rows of `read` as an Arrow table, in which NaN and null stay apart."""
        layout = formats.TABLES[table]
        names = list(dict.fromkeys([*(columns or layout.names), "date"]))
        parts = [layout.empty_table().select(names)]
        parts += [pa.table(batch).select(names) for batch in self.batches(table, names, **wanted)]
        return pa.concat_tables(parts).sort_by("date")

    def current(
        self, table: str, columns: Sequence[str] | None = None, **wanted: Collection[str]
    ) -> Any:
        """Return the rows of `table`, except any that a newer measurement has replaced."""
        same = SAME_MEASUREMENT[table]
        rows = self.table(table, columns and [*columns, *same], **wanted)
        kept = newest(rows.select([*same, "date"]).to_pandas(), same)
        return rows.take(kept.index.to_numpy())

    def batches(
        self, table: str, columns: Sequence[str], **wanted: Collection[str]
    ) -> Iterator[Any]:
        """Yield Arrow record batches in no order, for a table that may not fit in memory."""
        if not all(wanted.values()):
            return
        sets = {name: pa.array(list(values), pa.string()) for name, values in wanted.items()}
        names, versions = list(dict.fromkeys([*columns, *sets])), list(wanted.get("version", ()))
        for path in self.files(table):
            try:
                with formats.opened(path) as file:
                    if file.table != table:
                        raise ValueError(f"it belongs in {file.table}")
                    for batch in file.batches(names, versions):
                        for name, values in sets.items():
                            batch = batch.filter(pc.is_in(batch[name], values))
                        yield batch
            except formats.DAMAGE:
                self._set_aside(path)

    def distinct(self, table: str, column: str, **wanted: Collection[str]) -> set[str]:
        """Return the distinct values in a column."""
        batches = self.batches(table, [column], **wanted)
        return {value for batch in batches for value in batch[column].unique().to_pylist()}

    def cases(self, **wanted: Collection[str]) -> dict[str, Case]:
        """Return the stored cases by revision, each with its latest expectation."""
        rows = self.current("cases", None, **wanted).to_pylist()
        return {row["revision"]: case_from(row) for row in rows}

    def add_cases(self, cases: Collection[Case], date: datetime | None = None) -> None:
        """Store the cases that are new, as of now or of the given date.

        A user's case is stored again if its expectation has changed, or if the user has gone back
        to it from another revision. So the newest row of a name is always the revision in use.
        """
        own, date = self.own(), date or datetime.now(UTC)
        stored = own.distinct("cases", "revision")
        rows = own.current(
            "cases", None, name={case.name for case in cases if case.own}
        ).to_pylist()
        known = {row["revision"]: (case_from(row), row["date"]) for row in rows if row["own"]}
        in_use = {case.name: revision_without_dtype(case) for case, _ in known.values()}

        def needs_storing(case: Case) -> bool:
            if case.revision not in known:
                return case.revision not in stored
            earlier, when = known[case.revision]
            is_edited = repr(case) != repr(earlier)  # repr makes NaN equal NaN
            return when < date and (is_edited or revision_without_dtype(case) != in_use[case.name])

        self.add_rows(
            "cases", "cases", [case_row(c) | {"date": date} for c in cases if needs_storing(c)]
        )

    def add(self, table: str, run: Run, rows: Iterable[Row]) -> None:
        """Store the results of one run."""
        details = asdict(run)
        self.add_rows(table, f"{run.version}-{run.device}", [row | details for row in rows])

    def add_rows(self, table: str, stem: str, rows: list[Row]) -> None:
        """Write the rows, if there are any, to a new file whose name starts with `stem`."""
        if rows:
            # pandas would write each NaN as null, and here a NaN is the very thing observed.
            self.add_table(table, stem, pa.Table.from_pylist(rows, formats.TABLES[table]))

    def add_table(self, table: str, stem: str, rows: Any, **settings: Any) -> None:
        """Write an Arrow table to a new file whose name starts with `stem`."""
        name = f"{stem}-{uuid.uuid4().hex[:12]}.parquet"
        formats.write(self.folder / table / name, rows, **settings)

    def _set_aside(self, path: Path) -> None:
        """Warn of a damaged file, and skip it. The file stays, since someone may yet repair it."""
        self.damaged.add(path)
        if path not in _warned_of:
            progress.warn(f"{path} is damaged or isn't gradwatch's, so it is set aside.")
            _warned_of.add(path)
