"""Turn the `grad` that a user states in a case file into the expectation for that case."""

import math

from suites.benchmarks.case import Case
from suites.benchmarks.expectation import ACCURACY, Expectation, ExpectedValue
from suites.dtypes import FORMATS


def stated_by_user(case: Case) -> Expectation | None:
    """Return an expectation of the gradient that the user stated, or None if there is none."""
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
        grad=[None if v is None else ExpectedValue(v, v, v, tolerance, tolerance) for v in values],
    )
