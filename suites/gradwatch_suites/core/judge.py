"""Compare an outcome with its expectation, or with another outcome.

This one judge serves both asv's benchmarks and the host, so it needs only the standard library.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

from .expectation import ACCURACY, DIFFERENCES, Expectation, ExpectedValue
from .finite_differences import (
    KINK,
    NOISE,
    OPEN_KINK,
    has_right_sums_at_kink,
    redistributed_over_rows,
    resolved,
)
from .outcome import SHORTEST_HANG, Outcome
from .support import is_deliberate, is_internal

INACCURATE = "This is off, but by no more than rounding and cancellation can explain here."
_TOO_SMALL = (
    "This is far from what differences give. But the gradient is so small that larger terms may "
    "have cancelled to it. Scale the expression up, or try float32, to tell that from a fault."
)
_SHARED_MEMORY = (
    "The rows of an expanded input are the same memory. This gradient is right in its sum over "
    "them, and no rule says how that is shared out."
)
_UNLIKE_EAGER = (
    "The compiled output isn't what eager mode gives in float64. Away from an ordinary point, the "
    "dtype's range or rounding may be the cause, so it isn't blamed."
)
_DELIBERATE = "torch refuses this on purpose, and its error says why."


class Judgement(NamedTuple):
    """A verdict with its reason. Both are None if no verdict can be given."""

    verdict: str | None
    reason: str | None = None


_SEVERITY = ("ok", "off-rule", "unspecified", "wrong")


def judge(expected: Expectation | None, outcome: Outcome) -> Judgement:
    """Return the verdict on an outcome with its reason, or no verdict if none can be given."""
    if expected is None or outcome.gave_up_before(SHORTEST_HANG):
        return Judgement(None)
    if outcome.status == "unstable":
        verdicts = {judge(expected, run).verdict for run in outcome.each_run()}
        if verdicts != {"wrong"}:
            return Judgement(None)
        return Judgement("wrong", f"The runs disagree, and none is right. {expected.reason}")
    if outcome.status not in ("ran", "raised", "crashed", "timed-out"):
        return Judgement(None)
    if expected.rule == DIFFERENCES:
        return _judge_by_finite_differences(resolved(expected, outcome.probe), outcome)
    return _judge_by_values(expected, outcome)


def _judge_by_finite_differences(expected: Expectation, outcome: Outcome) -> Judgement:
    """Judge an outcome by an expectation that was filled in from finite differences."""
    if outcome.status in ("crashed", "timed-out"):
        return Judgement("wrong", "A value or an error is due here, and never a crash or a hang.")
    if is_internal(outcome.error or ""):
        expected = expected._replace(refusal="")
    judgement = _judge_by_values(expected, outcome)
    excuse = _excuse_for(expected, outcome) if judgement.verdict == "wrong" else ""
    if excuse:
        return Judgement("unspecified", excuse)
    if judgement.reason == INACCURATE and expected.sizes and _has_no_digit(expected, outcome):
        return Judgement("unspecified", _TOO_SMALL)
    if expected.rule != KINK or judgement.verdict == "wrong" or outcome.status != "ran":
        return judgement
    assert outcome.probe and outcome.grad
    if has_right_sums_at_kink(outcome.probe, list(outcome.grad.values()), expected.dtype):
        return Judgement("unspecified", expected.excuse or OPEN_KINK)
    if expected.excuse:
        return Judgement("unspecified", expected.excuse)
    return Judgement("wrong", expected.reason)


def _has_no_digit(expected: Expectation, outcome: Outcome) -> bool:
    """Say whether a gradient is off by a large part of a true one that isn't just noise."""
    pairs = [(got, each.value) for got, each in zip(outcome.flat_grad, expected.grad or ()) if each]
    size = max((abs(true) for _, true in pairs), default=0)
    return size > 16 * NOISE[1] and any(abs(got - true) > size / 4 for got, true in pairs)


def _excuse_for(expected: Expectation, outcome: Outcome) -> str:
    """Return the excuse for a result that departs from its finite differences, or "" if none."""
    if expected.overflow and _output_is_off(expected, outcome):
        return _UNLIKE_EAGER if outcome.compiled else expected.overflow
    if not (outcome.probe and outcome.grad):
        return ""
    if expected.no_graph and not any(outcome.flat_grad):
        return expected.no_graph
    if expected.rows:
        spread = redistributed_over_rows(outcome.probe, outcome.grad, expected.rows)
        if _judge_values(expected, outcome.output or (), spread) != "wrong":
            return _SHARED_MEMORY
    return ""


def _output_is_off(expected: Expectation, outcome: Outcome) -> bool:
    pairs = zip(outcome.output or (), expected.output or ())
    return not all(
        is_within(value, target.value, target.value, target.tolerance) for value, target in pairs
    )


def _judge_by_values(expected: Expectation, outcome: Outcome) -> Judgement:
    if expected.raises:
        return _judge_anomaly_mode(expected, outcome)
    if expected.grad is None:
        return Judgement("unspecified", expected.reason)
    if outcome.status == "raised":
        excuse = (outcome.stage == "forward" and expected.refusal) or expected.excuse
        if excuse:
            return Judgement("unspecified", excuse)
        if expected.rule != "user" and is_deliberate(outcome.error or ""):
            return Judgement("unspecified", _DELIBERATE)
    if outcome.status != "ran":
        return Judgement("wrong", f"A value is due here. {expected.reason}")
    of_copies = {_judge_values(expected, *values) for values in elements(expected, outcome)}
    verdict = max(of_copies, key=_SEVERITY.index)
    if verdict in ("wrong", "unspecified") and expected.excuse:
        return Judgement("unspecified", expected.excuse)
    may_overflow = [*(outcome.output or ()), *([] if expected.is_moderate else outcome.flat_grad)]
    if verdict == "wrong" and expected.overflow and not all(map(math.isfinite, may_overflow)):
        return Judgement("unspecified", expected.overflow)
    return Judgement(verdict, INACCURATE if verdict == "unspecified" else expected.reason)


def elements(
    expected: Expectation, outcome: Outcome
) -> set[tuple[tuple[float, ...], tuple[float, ...]]]:
    """Return the distinct pairs of output and gradient in an outcome.

    An elementwise case holds many copies of one point, and each copy gives a pair. Any other case
    gives one pair.
    """
    output, grad, copies = outcome.output or (), outcome.flat_grad, expected.copies
    return {(tuple(output[at::copies]), tuple(grad[at::copies])) for at in range(copies)}


def differ(first: Outcome, second: Outcome, expected: Expectation | None, dtype: str) -> bool:
    """Say whether two outcomes differ by more than rounding. An error's wording is ignored."""
    if first.status != second.status:
        return True
    if first.status != "ran":
        return False
    if first.output_type and second.output_type and first.output_type != second.output_type:
        return True
    if first.output == second.output and first.grad == second.grad and first.shape == second.shape:
        return False
    if list(first.shape or ()) != list(second.shape or ()):
        return True
    if any(differing_parts(first, second, expected, dtype)):
        return True
    # However close their values are, a wrong result differs from a result that isn't wrong.
    is_wrong = [judge(expected, each).verdict == "wrong" for each in (first, second)]
    return is_wrong[0] != is_wrong[1]


def combined(first: Outcome, again: Outcome, expected: Expectation | None, dtype: str) -> Outcome:
    """Merge two runs of one case on one build. If the runs disagree, the outcome is unstable."""
    first = first._replace(runs=first.runs + again.runs)
    if first.status != "unstable" and not differ(first, again, expected, dtype):
        return first
    return first._replace(status="unstable", attempts=(*first.as_attempts(), *again.as_attempts()))


def differing_parts(
    first: Outcome, second: Outcome, expected: Expectation | None, dtype: str
) -> tuple[bool, bool]:
    """Say whether the outputs differ by more than rounding, and whether the gradients do."""
    expected = expected and resolved(expected, second.probe or first.probe)
    parts = [
        (first.output or (), second.output or (), expected and expected.output),
        (first.flat_grad, second.flat_grad, expected and expected.grad),
    ]
    # Past the dtype's range, only the order of a sum decides between inf and NaN.
    overflows = bool(expected and expected.overflow)
    output, grad = (values_differ(*part, dtype, overflows) for part in parts)
    if expected is None:
        # Nothing says how large this gradient should be, so it can't be taken for a rounded 0.
        pairs = zip(first.flat_grad, second.flat_grad)
        grad = grad or any(
            abs(a - b) > max(ACCURACY[dtype], abs(a) / 2, abs(b) / 2) for a, b in pairs
        )
    elif expected.rule == "user":
        # The user's own `grad` says how large it should be, however far below 1 that is.
        triples = zip(first.flat_grad, second.flat_grad, expected.grad or ())
        for a, b, target in triples:
            if target and abs(a - b) > 2 * max(
                target.tolerance, ACCURACY[dtype] * max(abs(a), abs(b))
            ):
                grad = True
    return output, grad


def values_differ(
    first: Sequence[float],
    second: Sequence[float],
    targets: Sequence[ExpectedValue | None] | None,
    dtype: str,
    overflows: bool = False,
) -> bool:
    """Say whether two lists of values differ by more than the rounding of a dtype."""
    if len(first) != len(second):
        return True
    for at, (a, b) in enumerate(zip(first, second)):
        if a == b or (math.isnan(a) and math.isnan(b)):
            continue
        if not (math.isfinite(a) and math.isfinite(b)):
            if overflows and not (math.isfinite(a) or math.isfinite(b)):
                continue
            return True
        rounding = ACCURACY[dtype] * max(1, abs(a), abs(b))
        target = targets[at * len(targets) // len(first)] if targets else None
        if target and math.isfinite(target.value):
            if _is_cancellation(a, b, target):
                continue
            # Two results that share an error, to two digits, differ only by its rounding.
            rounding = max(rounding, target.tolerance, abs(a - target.value) / 200)
        if abs(a - b) > 2 * rounding:  # each side may be off by the tolerance
            return True
    return False


def _is_cancellation(a: float, b: float, target: ExpectedValue) -> bool:
    """Say whether two values differ only because digits cancel at this point.

    Both values must lie within the error that cancellation can explain. Besides that, either both
    are outside the tolerance, or they agree to two digits.
    """
    errors = abs(a - target.value), abs(b - target.value)
    alike = min(errors) > target.tolerance or abs(a - b) < abs(target.value) / 100
    return alike and max(errors) <= target.doubt


def _judge_anomaly_mode(expected: Expectation, outcome: Outcome) -> Judgement:
    """Judge a case of anomaly mode, whose right answer is an error in place of a NaN."""
    if expected.raises in (outcome.error or ""):
        return Judgement("ok", expected.reason)
    if any(map(math.isnan, outcome.flat_grad)):
        return Judgement("wrong", expected.reason)
    return Judgement("unspecified", "No NaN came out of the backward pass.")


def _judge_values(expected: Expectation, output: Sequence[float], grad: Sequence[float]) -> str:
    """Return the verdict on a flat output and gradient, before any excuse is applied."""
    targets = list(expected.grad or ())
    values = list(grad)
    if expected.output is not None:
        targets += expected.output
        values += output
    if len(values) != len(targets):
        return "wrong"
    pairs = [(value, target) for value, target in zip(values, targets) if target]
    if all(is_within(value, t.value, t.value, t.tolerance) for value, t in pairs):
        return "ok"
    for allowance in ("tolerance", "doubt"):
        margins = [getattr(target, allowance) if target else 0 for target in targets]
        inside = all(is_within(value, t.low, t.high, getattr(t, allowance)) for value, t in pairs)
        if inside and all(_satisfies(cut, grad, margins) for cut in expected.cuts):
            if allowance == "doubt":
                return "unspecified"
            return "ok" if expected.any_valid else "off-rule"
    return "wrong"


def is_within(value: float, low: float, high: float, margin: float) -> bool:
    if math.isnan(low):  # a user may expect NaN
        return math.isnan(value)
    return low - margin <= value <= high + margin


def _satisfies(
    cut: tuple[Sequence[float], float], grad: Sequence[float], margins: Sequence[float]
) -> bool:
    """Say whether a gradient obeys one of `Expectation.cuts`, within each element's margin."""
    direction, limit = cut
    return sum(d * g - abs(d) * m for d, g, m in zip(direction, grad, margins) if d) <= limit
