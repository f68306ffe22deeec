"""Find the cases that are still at fault in a build, and the build where each fault began."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gradwatch.analysis.grid import Ids
from gradwatch.analysis.record import Record
from gradwatch.analysis.symptoms import Symptom, Symptoms
from gradwatch.model import MeasuredBuild, Result, Status, TrackedCase
from gradwatch_suites.core.case import IMPACTS, PLAIN_WAYS

WRONG, EXPLOSIONS, CRASHES = "Wrong results", "Silent explosions", "Crashes and hangs"
OWN = "Your own cases"
AT_FAULT = Symptom.WRONG | Symptom.HUGE | Symptom.CRASHED


@dataclass(frozen=True)
class FaultyCase:
    """A case that is at fault in a build, with the consecutive builds in which it fails so."""

    tracked: TrackedCase
    result: Result
    builds: Sequence[MeasuredBuild]
    before: MeasuredBuild | None  # the last build in which it didn't, or failed in another way
    result_before: Result | None

    @property
    def is_new_there(self) -> bool:
        """Say whether the fault is as old as the operator: `before` couldn't run the case."""
        return self.result_before is not None and self.result_before.status == Status.UNSUPPORTED


def faulty_cases(record: Record, symptoms: Symptoms, build: MeasuredBuild) -> pd.DataFrame:
    """Return the cases at fault in a build, each with its `heading`, the likeliest first."""
    case_symptoms = symptoms[record.row(build)]
    is_chosen = (case_symptoms & AT_FAULT != 0) & ~record.cases["superseded"].to_numpy()
    cases, case_symptoms = record.cases[is_chosen], case_symptoms[is_chosen]
    conditions = [
        cases["own"],
        case_symptoms & Symptom.CRASHED != 0,
        case_symptoms & Symptom.WRONG != 0,
    ]
    headings = np.select(conditions, [OWN, CRASHES, WRONG], EXPLOSIONS)
    order = {
        "rank": pd.Index(IMPACTS).get_indexer(pd.Index(cases["impact"])),
        "is_rarely_taken": ~cases["way"].isin(PLAIN_WAYS),
        "is_untitled": cases["title"] == "",
        "is_strided": cases["layout"] != "",
        "is_unusual": cases["dtype"] != "float32",
        "length": cases["name"].str.len(),
    }
    keyed = cases.assign(**order, is_extreme=order["rank"] == len(IMPACTS) - 1, heading=headings)
    first = ["is_extreme", "is_rarely_taken", "is_untitled"]
    keyed = keyed.sort_values([*dict.fromkeys([*first, *order]), "op", "name", "dtype"])
    faulty: pd.DataFrame = keyed[[*cases.columns, "heading"]]
    return faulty


def lasting(
    record: Record, symptoms: Symptoms, builds: Sequence[MeasuredBuild], cases: Ids
) -> list[FaultyCase]:
    """Trace each case back from the last build, for as long as it has had the same symptoms."""
    cells = record.cells(builds, cases)
    is_steady = record.is_steady[cells]
    rows = np.arange(len(builds))[:, None]
    # For each cell, the row of the last steady result above it, or -1.
    above = np.roll(np.maximum.accumulate(np.where(is_steady, rows, -1)), 1, axis=0)
    above[0] = -1
    earlier = np.take_along_axis(cells, above, axis=0)
    is_new = is_steady & (above >= 0)
    # A wrong value may be of any size, and garbage may be NaN by chance.
    lasts = np.where(symptoms & Symptom.WRONG, symptoms & ~Symptom.HUGE, symptoms)
    lasts[record.has_status(Status.UNSTABLE) & (lasts & Symptom.WRONG != 0)] = Symptom.WRONG
    is_new[is_new] = lasts[earlier[is_new]] != lasts[cells[is_new]]
    starts, columns = (rows * is_new).max(axis=0), np.arange(len(cases))
    results = record.decoded([*cells[-1], *earlier[starts, columns][starts > 0]])
    return [
        FaultyCase(
            tracked,
            results[cells[-1, at]],
            [builds[row] for row in np.flatnonzero(is_steady[:, at]).tolist() if row >= start],
            builds[above[start, at]] if start else None,
            results[earlier[start, at]] if start else None,
        )
        for at, (tracked, start) in enumerate(zip(record.tracked(cases), starts, strict=True))
    ]
