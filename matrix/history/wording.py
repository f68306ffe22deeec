"""Values, outcomes and changes in a few words."""

import itertools
import math
from collections.abc import Sequence

from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, values_differ
from suites.benchmarks.outcome import Outcome

_SHOWN = 6  # values, or runs of equal ones
_ENDINGS = {
    "raised": "an error",
    "crashed": "a crash",
    "timed-out": "a hang",
    "unsupported": "unsupported",
    "unstable": "unstable",
}


def number(value: float, digits: int = 4) -> str:
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def brief(values: Sequence[float], digits: int = 4) -> str:
    """One number where all are equal, else a list with long runs folded."""
    texts = [number(value, digits) for value in values]
    if len(set(texts)) == 1:
        return texts[0]
    if len(texts) > _SHOWN:
        runs = [(text, len(list(run))) for text, run in itertools.groupby(texts)]
        texts = [text if length == 1 else f"{text} ×{length}" for text, length in runs]
    return f"[{', '.join(texts[:_SHOWN] + ['…'] * (len(texts) > _SHOWN))}]"


def slope_name(case: Case) -> str:
    if case.order == 2:
        return "second derivative"
    return "forward-mode slope" if case.mode == "forward" else "gradient"


def summary(outcome: Outcome) -> str:
    """The gradient, or what happened in its place."""
    return _ENDINGS.get(outcome.status) or brief(outcome.flat_grad)


def subject(case: Case) -> str:
    named = f"{case.op} {case.where}" if case.where else case.name
    return named if case.dtype == "float32" else f"{named}, in {case.dtype}"


def sentence(case: Case, expected: Expectation | None, before: Outcome, after: Outcome) -> str:
    """Such as "std at a constant input: gradient NaN → 0"."""
    parts = []
    if before.status != after.status:
        ends = (_ENDINGS.get(o.status) or f"{slope_name(case)} {summary(o)}" for o in (before, after))
        parts.append(" → ".join(ends))
    else:
        outputs = (before.output or (), after.output or ())
        grads = (before.flat_grad, after.flat_grad)
        if values_differ(*grads, expected and expected.grad, case.dtype):
            parts.append(f"{slope_name(case)} {_from_to(*grads)}")
        if before.shape != after.shape:
            parts.append(f"output shape {before.shape} → {after.shape}")
        elif values_differ(*outputs, expected and expected.output, case.dtype):
            parts.append(f"output {_from_to(*outputs)}")
    return f"{subject(case)}: {', '.join(parts)}"


def _from_to(before: Sequence[float], after: Sequence[float]) -> str:
    for digits in (4, 9):
        if brief(before, digits) != brief(after, digits):
            return f"{brief(before, digits)} → {brief(after, digits)}"
    pairs = enumerate(zip(before, after, strict=False))
    at = next((at for at, (a, b) in pairs if number(a, 7) != number(b, 7)), None)
    if at is None:
        return f"of {len(before)} elements → {len(after)}"
    return f"{number(before[at], 7)} → {number(after[at], 7)} at element {at}"


def when(before: str, after: str, adjacent: bool) -> str:
    return f"in {after} (after {before})" if adjacent else f"between {before} and {after}"
