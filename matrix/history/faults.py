"""What is still wrong at the end of a series of builds, and since when."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matrix.history.changes import Comparer
from matrix.history.grid import Cells, Ids
from matrix.history.record import Mask, Record
from matrix.history.symptoms import Symptom, Symptoms
from matrix.model import MeasuredBuild, Result, Status, TrackedCase
from suites.benchmarks.case import IMPACTS

WRONG, EXPLOSIONS, CRASHES = "Wrong results", "Silent explosions", "Crashes and hangs"
OWN = "Your own cases"
AT_FAULT = Symptom.WRONG | Symptom.HUGE | Symptom.CRASHED


@dataclass(frozen=True)
class LastingFault:
    """A case that is at fault in a build, and the unbroken run of builds that give that result."""

    tracked: TrackedCase
    result: Result
    builds: Sequence[MeasuredBuild]
    before: MeasuredBuild | None  # the last build that did otherwise
    result_before: Result | None

    @property
    def is_new_there(self) -> bool:
        """Say whether the build before couldn't run the case at all."""
        return self.result_before is not None and self.result_before.status == Status.UNSUPPORTED


def faulty_cases(record: Record, symptoms: Symptoms, build: MeasuredBuild) -> pd.DataFrame:
    """Return the cases at fault in a build, each with its `heading`, the likeliest to be met first.

    A gradient that is wrong without a sign of it comes before a NaN or an error.
    """
    shown = symptoms[record.row(build)]
    is_chosen = (shown & AT_FAULT != 0) & ~record.cases["superseded"].to_numpy()
    cases, shown = record.cases[is_chosen], shown[is_chosen]
    conditions = [cases["own"], shown & Symptom.CRASHED != 0, shown & Symptom.WRONG != 0]
    headings = np.select(conditions, [OWN, CRASHES, WRONG], EXPLOSIONS)
    order = {
        "rank": pd.Index(IMPACTS).get_indexer(pd.Index(cases["impact"])),
        "is_rarely_taken": cases["way"] != "reverse",
        "is_untitled": cases["title"] == "",
        "shows": shown & (Symptom.NAN | Symptom.INF | Symptom.RAISED) != 0,
        "is_strided": cases["layout"] != "",
        "is_unusual": cases["dtype"] != "float32",
        "length": cases["name"].str.len(),
    }
    keyed = cases.assign(**order, is_extreme=order["rank"] == len(IMPACTS) - 1, heading=headings)
    first = ["is_extreme", "is_rarely_taken", "is_untitled"]
    keyed = keyed.sort_values([*dict.fromkeys([*first, *order]), "op", "name", "dtype"])
    found: pd.DataFrame = keyed[[*cases.columns, "heading"]]
    return found


def lasting(comparer: Comparer, builds: Sequence[MeasuredBuild], cases: Ids) -> list[LastingFault]:
    """Trace what the last of some builds does with each case back to where it began."""
    record = comparer.record
    cells = record.cells(builds, cases)
    found = []
    for tracked, results in zip(record.tracked(cases), cells.T, strict=True):
        rows = np.flatnonzero(record.is_steady[results])
        moves = np.flatnonzero(_differs_from_the_next(comparer, results[rows]))
        start = int(moves[-1]) + 1 if len(moves) else 0
        found.append((tracked, results, rows, start))
    ends = (results[rows[[start - 1, -1]]] for _, results, rows, start in found)
    decoded = record.decoded(at for pair in ends for at in pair)
    return [
        LastingFault(
            tracked,
            decoded[results[rows[-1]]],
            [builds[row] for row in rows[start:]],
            builds[rows[start - 1]] if start else None,
            decoded[results[rows[start - 1]]] if start else None,
        )
        for tracked, results, rows, start in found
    ]


def _differs_from_the_next(comparer: Comparer, results: Cells) -> Mask:
    states = comparer.record.states[results]
    found: Mask = comparer.differ(results[:-1], results[1:]) | (states[:-1] != states[1:])
    return found
