"""The expectation for a user's own case: its `grad`, as stated."""

import math

from suites.benchmarks.case import Case
from suites.benchmarks.judge import ACCURACY, Expectation, Target
from suites.dtypes import FORMATS


def stated_by_user(case: Case) -> Expectation | None:
    if case.stated is None:
        return None
    rounded = FORMATS[case.dtype].round
    values = [None if value is None else rounded(value) for value in case.stated]
    scale = max((abs(value) for value in values if value and math.isfinite(value)), default=1)
    # People type 0.333333 for a third, so no dtype asks for more digits than float32 does.
    tolerance = max(ACCURACY[case.dtype], ACCURACY["float32"]) * scale
    return Expectation(
        "user",
        "This is the gradient that the case file expects.",
        grad=[None if v is None else Target(v, v, v, tolerance, tolerance) for v in values],
    )
