"""Find where a wrong result departs from the right answer: one element, or one property."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gradwatch.model import Result, TrackedCase
from gradwatch_suites.core.case import Case
from gradwatch_suites.core.expectation import Expectation, ExpectedValue
from gradwatch_suites.core.finite_differences import KINK, has_right_sums_at_kink
from gradwatch_suites.core.judge import is_within
from gradwatch_suites.core.outcome import Outcome


@dataclass(frozen=True)
class WrongElement:
    """The first element of an output or of a gradient that lies outside its valid range."""

    of: str | None  # the input whose gradient it is; None for the output
    index: tuple[int, ...]
    got: float
    right: ExpectedValue
    is_only_bounded: bool = False  # at a kink, where any finite value may be valid


@dataclass(frozen=True)
class WrongSum:
    """At a kink, an input's gradient doesn't sum to the slope as all of that input rises."""

    of: str
    got: float
    right: float


@dataclass(frozen=True)
class TooSteep:
    """Along some direction, a gradient has a slope that no valid subgradient has."""

    direction: Sequence[float]  # flat over the differentiated inputs
    got: float
    most: float


@dataclass(frozen=True)
class WrongCount:
    """An output has another number of elements than it should."""

    got: int
    right: int


Departure = WrongElement | WrongSum | TooSteep | WrongCount


def departure(tracked: TrackedCase, result: Result) -> Departure | None:
    """Return a wrong result's first departure, in the output before the gradient.

    Return None if the case gave no values, or if no rule says what they should be.
    """
    expected, outcome = result.resolved_expectation(tracked.expected), result.outcome
    if expected is None or outcome.grad is None:
        return None
    return next(_departures(tracked.case, expected, outcome), None)


def is_output_wrong(tracked: TrackedCase, result: Result) -> bool:
    found = departure(tracked, result)
    return isinstance(found, WrongCount) or (isinstance(found, WrongElement) and found.of is None)


def _departures(case: Case, expected: Expectation, outcome: Outcome) -> Iterator[Departure]:
    def copied(targets: Sequence[ExpectedValue | None] | None) -> list[ExpectedValue | None]:
        return [each for each in targets or () for _ in range(expected.copies)]

    output, grads = outcome.output or (), outcome.grad or {}
    if expected.output is not None and len(output) != len(copied(expected.output)):
        yield WrongCount(len(output), len(copied(expected.output)))
    shapes = {each.name: each.shape for each in case.inputs}
    parts = [(None, outcome.shape or (), output, copied(expected.output))]
    targets = copied(expected.grad)
    for name, values in grads.items():
        parts.append((name, shapes[name], values, targets[: len(values)]))  # type: ignore[arg-type]
        targets = targets[len(values) :]
    # Rounding may put an element just outside its tolerance, beside one that is really wrong.
    for allowance in ("doubt", "tolerance"):
        for of, shape, values, wanted in parts:
            for at, (value, target) in enumerate(zip(values, wanted, strict=False)):
                if target and not is_within(
                    value, target.low, target.high, getattr(target, allowance)
                ):
                    is_bounded = expected.rule == KINK and of is not None
                    yield WrongElement(
                        of, _index(at, shape, len(values)), value, target, is_bounded
                    )
    if expected.rule == KINK and (probe := outcome.probe):
        for shift, (name, shares) in zip(probe.shifts, grads.items(), strict=False):
            if not has_right_sums_at_kink(probe._replace(shifts=[shift]), [shares], case.dtype):
                yield WrongSum(name, sum(shares), shift[0])
    grad = outcome.flat_grad[:: expected.copies]
    slopes = [
        TooSteep(np.round(direction, 3).tolist(), float(np.dot(direction, grad)), most)
        for direction, most in expected.cuts
    ]
    worst = max((each.got - each.most for each in slopes), default=0)
    clear = [each for each in slopes if each.got - each.most >= worst / 2 > 0]
    yield from sorted(clear, key=lambda each: len(set(each.direction)))  # the plainest first


def _index(at: int, shape: Sequence[int], count: int) -> tuple[int, ...]:
    """Return an element's index. The last index of a complex number tells its two parts."""
    if count == 2 * math.prod(shape):
        shape = [*shape, 2]
    return tuple(map(int, np.unravel_index(at, shape))) if count == math.prod(shape) else (at,)
