"""Everything that follows from one store, derived once and cached."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from matrix.history import derived
from matrix.history.built_in import built_in_cases
from matrix.history.changes import changes_in
from matrix.history.expectations import expectations
from matrix.history.speed import confirmed, ratios
from matrix.history.verdicts import judged, placed
from matrix.quiet import busy
from matrix.store.schema import TABLES
from matrix.store.store import Store
from suites import catalog
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation
from suites.workloads import workloads


def fingerprint(store: Store) -> str:
    """Changes whenever the history would. Files never change, so their names and sizes suffice."""
    files = [path for table in TABLES for path in store.files(table)]
    found = hashlib.sha256(repr([(path.name, path.stat().st_size) for path in files]).encode())
    found.update(catalog.digest().encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        found.update(source.read_bytes())
    return found.hexdigest()[:16]


class History:
    """Of the given operators, or of all."""

    def __init__(self, store: Store, ops: Sequence[str] = ()) -> None:
        self._store = store
        self._wanted = {"op": sorted(ops)} if ops else {}
        self._key = hashlib.sha256(f"{fingerprint(store)} {self._wanted}".encode()).hexdigest()[:16]

    @cached_property
    def cases(self) -> dict[str, Case]:
        """By revision. A built-in case takes its name and its prose from today's suite."""
        stored = self._store.cases(**self._wanted)
        if all(case.own for case in stored.values()):
            return stored
        today = (*workloads(), *built_in_cases())
        return stored | {case.revision: case for case in today if case.revision in stored}

    @cached_property
    def expected(self) -> dict[str, Expectation | None]:
        return expectations(self.cases.values())

    @cached_property
    def observations(self) -> pd.DataFrame:
        return self._cached(
            "observations", lambda: judged(self._read("observations"), self.cases, self.expected)
        )

    @cached_property
    def changes(self) -> pd.DataFrame:
        return self._cached(
            "changes", lambda: changes_in(self.observations, self.cases, self.expected)
        )

    @cached_property
    def timings(self) -> pd.DataFrame:
        return placed(self._read("timings").dropna(subset="seconds"))

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return self._read("comparisons")

    @cached_property
    def speed_changes(self) -> pd.DataFrame:
        return self._cached(
            "speed", lambda: confirmed(ratios(self.comparisons, self.cases, by_age=True))
        )

    def _read(self, table: str) -> pd.DataFrame:
        """Rows that arrived after their cases were read wait for the next History."""
        return self._store.read(table, revision=list(self.cases))

    def _cached(self, name: str, derive: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        frame = derived.recall(f"{name}-{self._key}")
        if frame is None:
            with busy():
                frame = derive()
            derived.keep(f"{name}-{self._key}", frame)
        return frame
