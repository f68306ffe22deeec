"""Reduce a store to its builds, its distinct results, and which build gave which.

Most cases do the same on most builds, so a million observations hold few results. Only those are
judged, and only those need to fit in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from packaging.version import Version

from matrix.history.order import BUILD, SERIES, placed
from matrix.history.record import NOT_RUN
from matrix.history.row_keys import row_keys
from matrix.store.rows import OUTCOME, outcomes_in
from matrix.store.store import Store
from suites.benchmarks.case import Case
from suites.benchmarks.outcome import Outcome
from suites.oracle.eras import earlier_docs

_DETAILS = [*SERIES, *BUILD, "previous", "python", "cpu", "gpu"]


@dataclass(frozen=True)
class Result:
    case: int  # its position
    outcome: Outcome
    version: Version  # of a build that gave it. All that did are held to the same docs.


@dataclass(frozen=True)
class Gathered:
    builds: pd.DataFrame  # oldest first
    results: list[Result]  # in the order of their cases
    grid: NDArray[np.int32]  # by build and case: the position of the result, or NOT_RUN


@dataclass
class _Column:
    """One build on one device and kind of hardware."""

    details: dict[str, Any]
    results: NDArray[np.int32]
    dates: NDArray[np.int64]

    def add(self, cases: NDArray[Any], results: NDArray[Any], dates: NDArray[Any]) -> None:
        """Where a case was measured twice, the newer row stands."""
        by_date = np.argsort(dates, kind="stable")
        newer = by_date[dates[by_date] >= self.dates[cases[by_date]]]
        self.results[cases[newer]], self.dates[cases[newer]] = results[newer], dates[newer]


@dataclass
class _Gatherer:
    revisions: Any
    eras: list[tuple[int, ...]]
    era_of_case: NDArray[np.intp]
    columns: dict[int, _Column] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    keys: "pd.Index[Any]" = field(default_factory=lambda: pd.Index([], dtype="uint64"))

    def add(self, batch: Any) -> None:
        batch = batch.filter(pc.is_in(batch["revision"], self.revisions))
        if not batch.num_rows:
            return
        cases = pc.index_in(batch["revision"], self.revisions).to_numpy()
        build_keys = row_keys(batch[name] for name in (*SERIES, *BUILD))
        builds, firsts, build_of_row = np.unique(build_keys, True, True)
        described = batch.select(_DETAILS).take(firsts).to_pylist()
        versions = [Version(details["version"]) for details in described]
        results = self._results(batch, cases, versions, build_of_row)
        dates = batch["date"].cast(pa.int64()).to_numpy()
        for at, details in enumerate(described):
            rows = build_of_row == at
            self._column(int(builds[at]), details).add(cases[rows], results[rows], dates[rows])

    def _column(self, key: int, details: dict[str, Any]) -> _Column:
        if key not in self.columns:
            size = len(self.revisions)
            empty = np.full(size, NOT_RUN, np.int32), np.zeros(size, np.int64)
            self.columns[key] = _Column(details, *empty)
        held = self.columns[key].details
        held["previous"] = held["previous"] or details["previous"]
        return self.columns[key]

    def _results(
        self, batch: Any, cases: NDArray[Any], versions: list[Version], build_of_row: NDArray[Any]
    ) -> NDArray[np.intp]:
        is_early = np.array([[v.release < since for since in self.eras] for v in versions])
        subject = 2 * cases + is_early[build_of_row, self.era_of_case[cases]]
        keys = row_keys([pa.array(subject), *(batch[name] for name in OUTCOME)])
        distinct, firsts = np.unique(keys, return_index=True)
        is_new = self.keys.get_indexer(pd.Index(distinct)) < 0
        if is_new.any():
            rows = firsts[is_new]
            self.keys = self.keys.append(pd.Index(distinct[is_new]))
            self.results += [
                Result(int(cases[row]), outcome, versions[build_of_row[row]])
                for row, outcome in zip(rows, outcomes_in(batch.take(rows)), strict=True)
            ]
        return self.keys.get_indexer(pd.Index(keys))


def gather(store: Store, cases: Sequence[Case]) -> Gathered:
    since = [earlier_docs(case)[0] for case in cases]
    eras = sorted(set(since))
    revisions = pa.array([case.revision for case in cases], pa.string())
    found = _Gatherer(revisions, eras, np.array([eras.index(each) for each in since], np.intp))
    for batch in store.batches("observations", ["revision", "date", *_DETAILS, *OUTCOME]):
        found.add(batch)

    columns = sorted(found.columns.values(), key=lambda column: column.dates.max())
    builds = pd.DataFrame([column.details for column in columns], columns=_DETAILS, dtype="str")
    builds["date"] = pd.to_datetime([c.dates.max() for c in columns], unit="us", utc=True)
    builds["observed"] = [np.count_nonzero(column.results != NOT_RUN) for column in columns]
    builds = placed(builds.assign(column=range(len(columns))))
    grid = np.array([columns[at].results for at in builds.pop("column")], np.int32)
    grid = grid.reshape(len(columns), len(cases))

    is_used = np.zeros(len(found.results) + 1, bool)  # the spare last place stands for NOT_RUN
    is_used[grid] = True
    used = sorted(np.flatnonzero(is_used[:-1]).tolist(), key=lambda at: found.results[at].case)
    renumbered = np.full(len(is_used), NOT_RUN, np.int32)
    renumbered[used] = range(len(used))
    return Gathered(builds, [found.results[at] for at in used], renumbered[grid])
