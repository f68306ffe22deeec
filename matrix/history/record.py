"""The cases, the builds, the judged results, and which build gave which.

Cases and results are known by their positions. They are kept as JSON and decoded when they are
asked for, since a command or a page needs few of them.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation
from suites.benchmarks.outcome import Outcome

NOT_RUN = -1

Positions = NDArray[np.integer] | list[int]


class Subject(NamedTuple):
    case: Case
    expected: Expectation | None


class Judged(NamedTuple):
    outcome: Outcome
    verdict: str | None
    reason: str | None
    flags: list[str]


@dataclass(frozen=True)
class Record:
    cases: pd.DataFrame  # one row for each revision; a workload is timed, and not `observed`
    builds: pd.DataFrame  # one row for each build, device and kind of hardware; oldest first
    results: pd.DataFrame  # case, status, verdict, flags, text
    grid: NDArray[np.int32]  # by build and case: a result, or NOT_RUN

    def subjects(self, cases: Positions) -> list[Subject]:
        return [
            Subject(Case.from_json(case), expected and Expectation.from_json(expected))
            for case, expected in map(json.loads, self.cases["text"].take(cases).tolist())
        ]

    def judged(self, results: Positions) -> list[Judged]:
        return [
            Judged(Outcome(*outcome), *judgement)
            for outcome, *judgement in map(json.loads, self.results["text"].take(results).tolist())
        ]

    def where(self, holds: "pd.Series[bool]") -> NDArray[np.bool_]:
        """Index this with any part of the grid, to learn where the results have a property."""
        return np.append(holds.to_numpy(bool), False)  # NOT_RUN is the last place
