"""Write the simplest check that shows a result to be wrong, as lines after a case's reproducer.

Where the function is smooth, the check is gradcheck or finite differences. At a kink, it tests a
property that every valid gradient has. A check never contradicts the oracle.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gradwatch.analysis import wording
from gradwatch.analysis.departures import is_output_wrong
from gradwatch.bisect.snippets import LARGEST, CaseSnippets, GradientCheck, SlopeEstimates
from gradwatch.model import Result, Status, TrackedCase, Verdict
from gradwatch_suites.core.case import UPSTREAM, Case
from gradwatch_suites.core.expectation import ACCURACY, DIFFERENCES, Expectation, ExpectedValue
from gradwatch_suites.core.finite_differences import KINK
from gradwatch_suites.core.judge import is_within

_SMOOTH = ("differentiable", DIFFERENCES)
_CONVEX_OR_CONCAVE = ("convex", "concave")
_KINKS = (KINK, *_CONVEX_OR_CONCAVE, "convex-concave", "limit")

_ALL_FINITE = "all(torch.isfinite(g).all() for g in grads)"
_ALL_CLOSE = "all(torch.allclose(g.to(e).reshape(e.shape), e, {}) for g, e in zip(grads, expected))"


@dataclass(frozen=True)
class CheckWriter:
    """Writes the checks for one case, given one build's result."""

    snippets: CaseSnippets
    result: Result
    expected: Expectation | None  # with the values of that build's probe

    @property
    def case(self) -> Case:
        return self.snippets.case

    def checks(self, estimates: SlopeEstimates | None) -> Iterator[GradientCheck]:
        """Yield the checks that the result may fail, the simplest first."""
        if not self.snippets.is_checkable or self.result.outcome.grad is None:
            return
        if self.expected and self.result.verdict != Verdict.WRONG:
            return
        if self._is_output_wrong:
            yield from self._layout_checks()
            yield from self._element_checks()
            return
        if self.expected and self.expected.rule in _SMOOTH:
            yield from self._layout_checks()
        if estimates:
            yield from self._smooth_checks(estimates)
        if self.expected and self.expected.rule in _KINKS:
            yield from self._finiteness_checks()
            yield from self._sum_checks(estimates) if estimates else ()
        if self._out_of_range(self.result.outcome.flat_grad, self._expected_gradient):
            yield from self._value_checks()
        yield from self._element_checks()

    def after_an_error(self) -> GradientCheck | None:
        """Return the check for a regression test of a case that raises, crashes or hangs."""
        if not self.snippets.is_checkable or not self.expected or self.expected.grad is None:
            return None
        if self.result.status not in (Status.RAISED, Status.CRASHED, Status.TIMED_OUT):
            return None
        if self.case.is_a_value_case:
            return GradientCheck("", "", "", "", "torch.isfinite(result).all()")
        return next(self._value_checks(), None) or GradientCheck("", "", "", "", _ALL_FINITE)

    def confirms_torch(self, estimates: SlopeEstimates) -> bool:
        """Say whether the function is smooth and finite differences match torch's gradient."""
        given = self.result.outcome.flat_grad
        return (
            _is_smooth(estimates)
            and _agree(given, estimates.central, 1e-4)
            and self.case.order == 1
        )

    def _layout_checks(self) -> Iterator[GradientCheck]:
        """Yield a comparison with the same values in contiguous tensors."""
        case, is_forward = self.case, self._is_output_wrong
        if not case.layout or self.snippets.target.is_compiled:
            return
        what, values = ("output", "[result]") if is_forward else ("gradient", "grads")
        layout = case.layout.removeprefix(UPSTREAM)
        whose = "the upstream gradient is" if layout != case.layout else "the inputs are"
        argument = (
            f"When {whose} {layout}, the {what} isn't what the same values give when contiguous."
        )
        pairs = f"for a, b in zip(strided, {values})"
        yield GradientCheck(
            f"wrong {what}",
            argument + " This is in the forward pass." * is_forward,
            self.snippets.in_contiguous_tensors(is_forward),
            "They agree:",
            f"all(torch.allclose(a, b, atol={self._tolerance:g}) {pairs})",
            f'"They differ by up to", max((a - b).abs().max().item() {pairs})',
            is_forward,
        )

    def _smooth_checks(self, estimates: SlopeEstimates) -> Iterator[GradientCheck]:
        """Yield gradcheck and a comparison with finite differences, for a smooth function."""
        case, tolerance = self.case, self._tolerance
        name, wanted = (
            wording.slope_name(case),
            [each.value for each in self._expected_gradient if each],
        )
        if self.expected is None or self.expected.rule == "user":
            if case.order == 2 or not _is_smooth(estimates):
                return
            is_exact, smooth = False, "The function has one slope along each element here"
        elif self.expected.rule in _SMOOTH and _agree(estimates.central, wanted, tolerance / 4):
            is_exact, smooth = (
                _agree(estimates.central, wanted, 1e-5),
                "The function is smooth here",
            )
        else:
            return
        if _agree(self.result.outcome.flat_grad, estimates.central, tolerance):
            return
        symptom = self._symptom if self.expected else f"the {name} isn't what differences give"
        if (
            is_exact
            and case.way == "reverse"
            and not (case.layout or self.snippets.target.is_compiled)
        ):
            points = ", ".join(f"{each}.detach().double().requires_grad_()" for each in case.wrt)
            code = f"f_64 = lambda {self.snippets.parameters}: {self.snippets.expr}\n"
            code += f"inputs_64 = [{points}]"
            condition = "torch.autograd.gradcheck(f_64, inputs_64, raise_exception=False)"
            argument = f"{smooth}, and its {name} fails `torch.autograd.gradcheck`."
            yield GradientCheck(symptom, argument, code, "gradcheck passes:", condition)
        argument = f"{smooth}, and its {name} isn't what differences of the forward pass give."
        condition = _ALL_CLOSE.format(f"rtol={tolerance:g}, atol={tolerance:g}")
        shown = '"Differences give", expected'
        yield GradientCheck(
            symptom, argument, self.snippets.differences, "They agree:", condition, shown
        )

    def _finiteness_checks(self) -> Iterator[GradientCheck]:
        """Yield a check that the gradient is finite, if it should be and torch's isn't."""
        pairs = zip(self.result.outcome.flat_grad, self._expected_gradient, strict=False)
        is_bounded = all(
            wanted and math.isfinite(wanted.high - wanted.low) for wanted in self._expected_gradient
        )
        if is_bounded and any(not math.isfinite(value) for value, _ in pairs):
            argument = (
                "The function has a kink here, with finite slopes all around it. So every valid "
                f"{wording.slope_name(self.case)} is finite, and this one isn't."
            )
            yield GradientCheck(self._symptom, argument, "", "It is finite:", _ALL_FINITE)

    def _sum_checks(self, estimates: SlopeEstimates) -> Iterator[GradientCheck]:
        """Yield a check for each group of inputs that can rise without meeting the kink."""
        assert self.expected
        case, outcome = self.case, self.result.outcome
        for at, (group, (falling, rising)) in enumerate(
            zip(self.snippets.groups, estimates.shifts, strict=True)
        ):
            slopes = [falling, rising]
            if self.expected.rule == KINK and outcome.probe and len(group) == 1:
                slopes += outcome.probe.shifts[at]  # the slope is the same all around the point
            elif self.expected.rule not in _CONVEX_OR_CONCAVE:
                continue
            shares = sum(sum((outcome.grad or {})[name]) for name in group)
            margin = self._tolerance * max(1, abs(rising))
            if not max(slopes) - min(slopes) <= margin / 2 or not abs(shares - rising) > margin:
                continue
            names = " and ".join(f"`{name}`" for name in group)
            got, wanted, name = _fraction(shares), _fraction(rising), wording.slope_name(case)
            what = "result.sum()" if case.upstream is None else "(result * upstream).sum()"
            argument = (
                f"The {name} for {names} sums to {got}, and every valid one sums to {wanted}, "
                f"however it is shared out. That is the slope of `{what}` when all elements of "
                f"{names} move together, up or down."
            )
            total = " + ".join(f"grads[{case.wrt.index(each)}].sum().item()" for each in group)
            ahead, here = self.snippets.shifted(group, "1e-6"), self.snippets.shifted((), "")
            slope = f"({ahead} - {here}).item() / 1e-6"
            code = f"{self.snippets.weighted}\nslope = {slope}\nshares = {total}"
            yield GradientCheck(
                f"the {name} sums to {got}, not {wanted}",
                argument,
                code,
                "They agree:",
                f"abs(shares - slope) < {margin:.1g}",
                '"The slope is", round(slope, 5), "and the shares sum to", round(shares, 5)',
            )

    def _value_checks(self) -> Iterator[GradientCheck]:
        """Yield a comparison with the expected gradient, if each element has one right value."""
        pinned = [each for each in self._expected_gradient if each and each.low == each.high]
        if not self.expected or not 0 < len(pinned) == len(self._expected_gradient) <= LARGEST:
            return
        values = by_input(self.case, [_number(each.value) for each in pinned])
        tensors = (f"torch.tensor({each}, dtype=torch.float64)" for each in values.values())
        code = f"expected = [{', '.join(tensors)}]"
        tolerance = 1.5 * max(each.tolerance for each in pinned)
        condition = _ALL_CLOSE.format(f"rtol=1e-8, atol={tolerance:.2g}")
        argument = f"The {wording.slope_name(self.case)} isn't the expected one. {self._reason}"
        yield GradientCheck(self._symptom, argument, code, "It is as expected:", condition)

    def _element_checks(self) -> Iterator[GradientCheck]:
        """Yield a check of the first wrong element of the output, and then of each gradient."""
        outcome, name, start = self.result.outcome, wording.slope_name(self.case), 0
        parts = []
        for at, (of, values) in enumerate((outcome.grad or {}).items()):
            wanted = self._expected_gradient[start : start + len(values)]
            parts.append((f"grads[{at}]", f"the {name} for `{of}`", self._symptom, values, wanted))
            start += len(values)
        if self.expected and self.expected.output:
            wanted = [each for each in self.expected.output for _ in range(self.expected.copies)]
            what = name if self.case.is_a_value_case else "output"
            parts.insert(
                0, ("result", f"the {what}", f"wrong {what}", outcome.output or (), wanted)
            )
        for source, what, symptom, values, wanted in parts:
            for at in self._out_of_range(values, wanted)[:1]:
                target = wanted[at]
                assert target
                low, high = target.low - target.tolerance, target.high + target.tolerance
                right = f"lie between {target.low:.4g} and {target.high:.4g}"
                if target.low == target.high:
                    right = f"be {wording.number(target.low)}"
                got = "garbage" if outcome.status == Status.UNSTABLE else wording.number(values[at])
                argument = f"Element {at} of {what} is {got}, and should {right}."
                is_forward = source == "result"
                if is_forward and not self.case.is_a_value_case:
                    basis = "float64 gives" if self.case.probed else "the definition gives"
                    argument += f" That is what {basis}, so the forward pass is at fault."
                else:
                    argument += f" {self._reason}"
                element = f"{source}.reshape(-1)[{at}].item()"
                condition = f"{_number(low)} <= {element} <= {_number(high)}"
                if target.low == target.high and math.isfinite(target.low):
                    condition = f"abs({element} - {_number(target.low)}) <= {target.tolerance:.2g}"
                shown = f'"Element {at} is", {element}, "and should {right}"'
                question = "It is as expected:"
                yield GradientCheck(symptom, argument, "", question, condition, shown, is_forward)

    @staticmethod
    def _out_of_range(values: Sequence[float], wanted: Sequence[ExpectedValue | None]) -> list[int]:
        """Return the indices of the values that lie outside their valid ranges."""
        return [
            at
            for at, (value, each) in enumerate(zip(values, wanted, strict=False))
            if each and not math.isnan(each.low)
            if not is_within(value, each.low, each.high, each.tolerance)
        ]

    @property
    def _is_output_wrong(self) -> bool:
        return is_output_wrong(TrackedCase(0, self.case, self.expected, False), self.result)

    @property
    def _expected_gradient(self) -> list[ExpectedValue | None]:
        return expected_gradient(self.expected)

    @property
    def _reason(self) -> str:
        assert self.expected
        return "That is the reporter's own expectation." if self.case.own else self.expected.reason

    @property
    def _symptom(self) -> str:
        values, name = self.result.outcome.flat_grad, wording.slope_name(self.case)
        if any(map(math.isnan, values)):
            return f"NaN {name}"
        if any(map(math.isinf, values)):
            return f"infinite {name}"
        return f"wrong {name}" if any(values) else f"the {name} is wrongly 0"

    @property
    def _tolerance(self) -> float:
        """Return a tolerance well above the error of finite differences and of rounding."""
        least = max(1e-3 if self.case.order == 1 else 1e-2, 4 * ACCURACY[self.case.dtype])
        allowed = (
            2 * each.tolerance / max(1, abs(each.value)) for each in self._expected_gradient if each
        )
        return float(f"{max([least, *allowed]):.1g}")


def expected_gradient(expected: Expectation | None) -> list[ExpectedValue | None]:
    """Return the expected value of each gradient element, in one flat list over all inputs."""
    if expected is None:
        return []
    return [each for each in expected.grad or () for _ in range(expected.copies)]


def by_input(case: Case, texts: Sequence[str]) -> dict[str, str]:
    """Split a flat gradient's formatted numbers into one nested list for each input."""
    found, start = {}, 0
    shapes = {tensor.name: [*tensor.shape] + [2] * case.is_complex for tensor in case.inputs}
    for name in case.wrt:
        size = math.prod(shapes[name])
        nested = np.array(texts[start : start + size], object).reshape(shapes[name]).tolist()
        found[name], start = str(nested).replace("'", ""), start + size
    return found


def _is_smooth(estimates: SlopeEstimates) -> bool:
    return _agree(estimates.one_sided[0], estimates.one_sided[1], 1e-4) and all(
        _agree(slopes[:1], slopes[1:], 1e-3) for slopes in estimates.shifts
    )


def _agree(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    if len(first) != len(second) or not np.isfinite([*first, *second]).all():
        return False
    return bool(np.allclose(first, second, tolerance, tolerance))


def _number(value: float) -> str:
    return f"{value + 0.0:.10g}" if math.isfinite(value) else f'float("{value}")'


def _fraction(value: float) -> str:
    """Format a number as a fraction such as 1/3 if its decimals don't end, or else as a decimal."""
    near = Fraction(value).limit_denominator(12) if math.isfinite(value) else None
    if near is not None and abs(near - value) < 1e-5:
        return str(near) if 1000 % near.denominator else wording.number(float(near))
    return wording.number(value)
