"""What is worth knowing about an outcome, whatever its verdict."""

import math

from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, elements, values_differ
from suites.benchmarks.outcome import Outcome

_HUGE = 1e5
_ORDINARY = 1e3  # an input is ordinary if it is 0, or within this factor of 1


def flags(case: Case, expected: Expectation | None, outcome: Outcome) -> list[str]:
    values = [*(outcome.output or ()), *outcome.flat_grad]
    found = {
        "nan": any(map(math.isnan, values)),
        "inf": any(map(math.isinf, values)),
        "huge": _is_huge(case, outcome),
        "position-dependent": _depends_on_position(case, expected, outcome),
    }
    return [flag for flag, applies in found.items() if applies]


def _is_huge(case: Case, outcome: Outcome) -> bool:
    """exp(20) has a large gradient too, but its output shows that."""
    steepest = max((abs(value) for value in outcome.flat_grad if math.isfinite(value)), default=0)
    if steepest < _HUGE or any(abs(v) * _ORDINARY > steepest for v in outcome.output or ()):
        return False
    given = [*(value for tensor in case.inputs for value in tensor.values), *(case.upstream or ())]
    return all(value == 0 or 1 / _ORDINARY <= abs(value) <= _ORDINARY for value in given)


def _depends_on_position(case: Case, expected: Expectation | None, outcome: Outcome) -> bool:
    if expected is None or expected.copies == 1 or outcome.status != "ran":
        return False
    (output, grad), *others = elements(expected, outcome)
    return any(
        values_differ(output, other_output, expected.output, case.dtype)
        or values_differ(grad, other_grad, expected.grad, case.dtype)
        for other_output, other_grad in others
    )
