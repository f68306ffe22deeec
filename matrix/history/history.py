"""Everything that follows from one store, derived once and cached."""

import functools
import hashlib
import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import pandas as pd

from matrix.history import derived
from matrix.history.changes import between_neighbours
from matrix.history.devices import disagreements
from matrix.history.moves import grid_from, moves_in
from matrix.history.record import Record
from matrix.history.speed import all_ratios, confirmed, median_times
from matrix.quiet import busy
from matrix.store.schema import RESULTS
from matrix.store.store import Store
from suites import catalog

_RECORD = ("cases", "builds", "results", "moves")
_DERIVING = ("history/*.py", "store/*.py", "timing/estimate.py")  # under matrix/
_WORTH_A_WORD = 1_000_000  # bytes of observations


def fingerprint(store: Store) -> str:
    """Changes whenever the history would. Files never change, so their names and sizes suffice."""
    files = [(path.name, path.stat().st_size) for table in RESULTS for path in store.files(table)]
    return hashlib.sha256(f"{files} {catalog.digest()} {_code()}".encode()).hexdigest()[:16]


@functools.cache
def _code() -> str:
    sources = [path for each in _DERIVING for path in sorted(Path(__file__).parents[1].glob(each))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class History:
    """Each table is read, or worked out, when it is first needed."""

    def __init__(self, store: Store) -> None:
        self.store = store.frozen()
        self.key = fingerprint(self.store)
        self.tables: dict[str, pd.DataFrame] = {}  # those used so far, by their names in the cache

    @cached_property
    def record(self) -> Record:
        cases, builds, results, moves = map(self._of_record, _RECORD)
        return Record(cases, builds, results, grid_from(moves, builds, len(cases)))

    @cached_property
    def builds(self) -> pd.DataFrame:
        return self._of_record("builds")

    @cached_property
    def changes(self) -> pd.DataFrame:
        return self._table("changes", lambda: between_neighbours(self.record))

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        return self._table("disagreements", lambda: disagreements(self.record))

    @cached_property
    def timings(self) -> pd.DataFrame:
        return self._table("timings", lambda: median_times(self.store, self.record))

    @cached_property
    def ratios(self) -> pd.DataFrame:
        return self._table("ratios", lambda: all_ratios(self.store, self.record))

    @cached_property
    def speed_changes(self) -> pd.DataFrame:
        return self._table("speed", lambda: confirmed(self.ratios))

    def complete(self) -> "History":
        _ = self.record, self.changes, self.disagreements
        _ = self.timings, self.ratios, self.speed_changes
        return self

    def _of_record(self, part: str) -> pd.DataFrame:
        return self._table(part, lambda: self._judged[part])

    @cached_property
    def _judged(self) -> dict[str, pd.DataFrame]:
        from matrix.history.judging import record_of  # slow to import, and seldom needed

        if sum(path.stat().st_size for path in self.store.files("observations")) > _WORTH_A_WORD:
            logging.info("Judging the results. This is done once after new ones arrive.")
        record = record_of(self.store)
        tables = record.cases, record.builds, record.results, moves_in(record.grid, record.builds)
        parts = dict(zip(_RECORD, tables, strict=True))
        for part, frame in parts.items():  # they refer to each other by position
            self._hold(part, frame)
        return parts

    def _table(self, part: str, derive: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        name = f"{part}-{self.key}"
        if name not in self.tables and (frame := derived.recall(name)) is not None:
            self.tables[name] = frame
        if name not in self.tables:
            with busy():
                frame = derive()
            if name not in self.tables:
                self._hold(part, frame)
        return self.tables[name]

    def _hold(self, part: str, frame: pd.DataFrame) -> None:
        self.tables[f"{part}-{self.key}"] = frame
        # With a damaged file, every command reads the store again, and so names that file again.
        if not self.store.damaged():
            derived.keep(f"{part}-{self.key}", frame)
