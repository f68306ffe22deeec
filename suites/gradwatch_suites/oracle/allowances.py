"""The excuses for a compiled result that departs from eager mode's finite differences."""

import re

from gradwatch_suites.core.case import Case
from gradwatch_suites.core.expectation import Expectation
from gradwatch_suites.core.judge import INACCURATE

_SHORTCUT = (
    "This scale keeps or doubles a size. Eager mode then goes by the sizes and the compiled "
    "graph by the scale, and the docs don't rule that out."
)
_SAME_AS_FORWARD = (
    "By its docs, torch.compile assumes that the backward pass runs under the same autocast as the "
    "compiled function was called under."
)
AUTOCAST_IN_BACKWARD = (
    "A function that is compiled and called under autocast has its backward pass traced under "
    "autocast too, even where it turns that off. Enter autocast inside the compiled function, or "
    "set torch._functorch.config.backward_pass_autocast to 'off' where the build has it."
)


def when_compiled(case: Case, expected: Expectation | None) -> Expectation | None:
    """Return a case's expectation, with any excuse that applies under torch.compile."""
    if expected is None or not case.probed or expected.excuse:
        return expected
    # The gradient is a difference of terms near 1 / scale, and fusing them rounds it anew.
    if "rsample" in case.expr and case.name.endswith("-at-tiny-scale"):
        return expected._replace(excuse=INACCURATE)
    if case.description.advice == AUTOCAST_IN_BACKWARD:
        return expected._replace(excuse=_SAME_AS_FORWARD)
    if case.op == "interpolate" and _takes_a_shortcut(case):
        return expected._replace(excuse=_SHORTCUT)
    return expected


def _takes_a_shortcut(case: Case) -> bool:
    """Say whether a scale that isn't whole gives a size for which eager mode has a special path."""
    given = re.search(r"\bscale_factor=(\d+\.\d+)", case.expr)
    if given is None or "recompute_scale_factor" in case.expr:
        return False
    factors = (1, 2) if "mode='nearest'" in case.expr else (1,)
    sizes = case.inputs[0].shape[2:]
    return any(int(size * float(given[1])) == size * each for size in sizes for each in factors)
