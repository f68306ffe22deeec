"""Turn a declared answer into the expectation that the judge takes, with its tolerances."""

import math
from collections.abc import Iterable

import numpy as np

from gradwatch_suites.core.case import AUTOCAST, ORDINARY, Case, Input
from gradwatch_suites.core.dtypes import FORMATS
from gradwatch_suites.core.expectation import (
    ACCURACY,
    ALGORITHM,
    DIFFERENCES,
    Expectation,
    ExpectedValue,
)
from gradwatch_suites.oracle.analysis import Analysis, GradientProblem, analyse
from gradwatch_suites.oracle.answers import Answer, Computed, Derived, FiniteDifferences, Stated
from gradwatch_suites.oracle.rules import REASONS, NoGradient

_RANGE = (
    "A value or an intermediate result may leave this dtype's range here, which PyTorch's note on "
    "numerical accuracy allows."
)
_INFINITE = (
    "An input is infinite. No rule gives a value, and this isn't the limit on the way there."
)
_EMPTY = "An operator may refuse an empty tensor."
_ZERO_TANGENT = "Forward mode multiplies an infinite slope by the zeros of the tangent."
_BY_DIFFERENCES = "Each build is judged by differences of its own forward pass, in float64."
_REFUSAL = "An operator may refuse a dtype, a layout or a value in its forward pass."
_ANOTHER_FUNCTION = (
    "In this dtype the forward pass itself overflows here, or loses its digits. So its differences "
    "in float64 don't say what the gradient should be."
)
_NO_GRAPH = (
    "Differentiating in this way gives only zeros where a build has no derivative to take. That is "
    "a gap, and a wrong formula can't be told from it."
)
_CANCELLATION = 100  # a formula that loses two more digits is inaccurate, and not yet wrong
_LARGEST_TOLERANCE = 0.05  # of the scale: a larger error is never called ok


def expect(case: Case, answer: Answer) -> Expectation:
    """Return what a case's output and gradient should be, with the tolerances of its dtype."""
    if isinstance(answer, FiniteDifferences):
        return _differenced(case, answer)
    if isinstance(answer, Computed):
        return _computed(case, answer)
    return _stated(case, answer) if isinstance(answer, Stated) else _derived(case, answer)


def problem_of(case: Case, answer: Derived) -> GradientProblem:
    """Return the problem to analyse for a case, with the inputs rounded to the case's dtype."""
    inputs = tuple(_rounded(tensor, case, answer.elementwise) for tensor in case.inputs)
    return GradientProblem(
        answer.reference, inputs, case.wrt, case.upstream, case.order, case.is_complex
    )


def _differenced(case: Case, answer: FiniteDifferences) -> Expectation:
    """Return an expectation without values, which each build's finite differences fill in."""
    # At an ordinary point, or with other strides, nothing excuses a wrong output.
    may_overflow = (case.impact != ORDINARY and not case.layout) or case.mode == AUTOCAST
    rows = [
        tensor.shape[0] if tensor.shape else 1 for tensor in case.inputs if tensor.name in case.wrt
    ]
    return Expectation(
        DIFFERENCES,
        _BY_DIFFERENCES,
        excuse=answer.excuse,
        overflow=_ANOTHER_FUNCTION if may_overflow else "",
        refusal=_REFUSAL,
        dtype=case.dtype,
        order=case.order,
        is_moderate=True,
        no_graph=_NO_GRAPH
        if case.mode == "vmap" or (case.way, case.impact) == ("reverse-over-reverse", ORDINARY)
        else "",
        rows=rows if case.layout == "expanded" else (),
    )


def _computed(case: Case, answer: Computed) -> Expectation:
    """Run an algorithm on the inputs as their dtype holds them. Nothing else is rounded."""
    arrays = [np.reshape(_rounded(each, case, False).values, each.shape) for each in case.inputs]
    with np.errstate(all="ignore"):
        values = np.ravel(answer.algorithm(*arrays)).tolist()
    return Expectation(
        ALGORITHM,
        answer.reason,
        output=[
            _expected_value(case.dtype, (value, value, value), least_accuracy=answer.accuracy)
            for value in values
        ],
        grad=(),
        excuse=answer.excuse,
        refusal=answer.refusal,
    )


def _stated(case: Case, answer: Stated) -> Expectation:
    def target(value: float) -> ExpectedValue:
        return _expected_value(case.dtype, (value, value, value))

    output, grad = answer.output, answer.grad
    return Expectation(
        "documented",
        answer.reason,
        None if output is None else list(map(target, output)),
        None if grad is None else [None if value is None else target(value) for value in grad],
        excuse=answer.excuse,
        raises=answer.raises,
    )


def _derived(case: Case, answer: Derived) -> Expectation:
    copies = case.inputs[0].size if answer.elementwise else 1
    problem = problem_of(case, answer)
    inputs = problem.inputs
    values = [value for tensor in inputs for value in tensor.values]
    try:
        analysis = analyse(problem)
        if analysis.slopes.on_edge and any(str(value) == "-0.0" for value in values):
            raise NoGradient("signed-zero")
    except NoGradient as no_gradient:
        (rule,) = no_gradient.args
        return Expectation(rule, f"{REASONS[rule]} {answer.excuse}".strip(), copies=copies)

    slopes = analysis.slopes
    size = sum(len(tensor.values) for tensor in inputs if tensor.name in case.wrt)
    grad: list[ExpectedValue | None] = [None] * size
    for at, free in enumerate(analysis.free):
        scale = max(answer.scale, analysis.magnitude[at])
        valid = (slopes.pick[at], slopes.low[at], slopes.high[at])
        grad[free] = _expected_value(
            case.dtype, valid, scale, slopes.sensitivity[:, at], answer.accuracy
        )
    by_convention = bool(answer.convention) and slopes.rule != "differentiable"
    operands = list(values)
    if 0 in values:  # the operator's eps takes the zero's place, so it too must be in range
        operands.append(answer.eps)
    return Expectation(
        rule="documented" if by_convention else slopes.rule,
        reason=answer.convention if by_convention else REASONS[slopes.rule],
        output=[
            _expected_value(case.dtype, (value, value, value), 1, (sensitivity, 0), answer.accuracy)
            for value, sensitivity in zip(analysis.output, analysis.output_sensitivity, strict=True)
        ],
        grad=grad,
        cuts=[(_spread(d.tolist(), analysis.free, size), limit) for d, limit in slopes.cuts],
        any_valid=by_convention or slopes.rule == "limit",
        excuse=answer.excuse or _excuse(case, operands, analysis),
        overflow=_RANGE if answer.saturates or _square_leaves_range(case, values) else "",
        refusal=answer.refusal or ("" if all(tensor.size for tensor in inputs) else _EMPTY),
        copies=copies,
        is_moderate=not _square_leaves_range(case, values),
    )


def _rounded(tensor: Input, case: Case, elementwise: bool) -> Input:
    values = tuple(map(FORMATS[case.dtype].round, tensor.values))
    if elementwise:
        return Input(tensor.name, (), values)
    length = tensor.size * (2 if case.is_complex else 1)
    return tensor._replace(values=values * (length // len(values)) if values else ())


def _square_leaves_range(case: Case, values: list[float]) -> bool:
    """Say whether the square of some value underflows or overflows in the case's dtype."""
    float_format = FORMATS[case.dtype]
    squares = (value * value for value in values if value and math.isfinite(value))
    return any(
        not float_format.smallest_normal <= square <= float_format.largest for square in squares
    )


def _excuse(case: Case, values: list[float], analysis: Analysis) -> str:
    """Return why another result than the true one is unspecified here, or "" if it is wrong."""
    float_format = FORMATS[case.dtype]
    if analysis.slopes.rule == "infinity":
        return _INFINITE
    if _square_leaves_range(case, values):
        return _RANGE
    results = [*analysis.output, *(analysis.slopes.pick if analysis.slopes.rule != "limit" else ())]
    if any(abs(value) > float_format.largest for value in results):
        return _RANGE
    is_steep = not all(map(math.isfinite, analysis.slopes.pick))
    return _ZERO_TANGENT if case.mode == "forward" and is_steep and len(analysis.free) > 1 else ""


def _expected_value(
    dtype: str,
    valid: tuple[float, float, float],
    scale: float = 1,
    sensitivity: Iterable[float] = (0, 0),
    least_accuracy: float = 0,
) -> ExpectedValue:
    """Return one element's expected value, from its `valid` pick, lowest and highest values."""
    float_format = FORMATS[dtype]
    value, low, high = (
        float(v) * math.inf if abs(v) > float_format.largest else float(v) for v in valid
    )
    if math.isinf(value):
        return ExpectedValue(value, low, high, ACCURACY[dtype], ACCURACY[dtype])
    scale = min(max(scale, abs(value)), float_format.largest)
    accuracy = max(ACCURACY[dtype], least_accuracy) * scale
    is_half = float_format.digits < 16
    # The result for an input that is off by a few eps is as good as can be asked for.
    step = (2 if is_half else 8) * float_format.eps
    linear, quadratic = map(float, sensitivity)
    conditioning = linear * step + quadratic * step**2
    tolerance = accuracy + min(conditioning, _LARGEST_TOLERANCE * scale)
    doubt = accuracy * (1 if is_half else _CANCELLATION) + conditioning
    return ExpectedValue(*(float(number) for number in (value, low, high, tolerance, doubt)))


def _spread(direction: list[float], free: list[int], size: int) -> list[float]:
    """Extend a direction over the free coordinates to all `size` coordinates, with zeros."""
    steps = dict(zip(free, direction, strict=True))
    return [steps.get(at, 0.0) for at in range(size)]
