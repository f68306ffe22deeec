"""Choose the points to try for the inputs that a case file gives only as shapes."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gradwatch_suites.core.case import BOUNDARY, ORDINARY
from gradwatch_suites.runner.projection import Generated

_DEFAULT_RANGE = (-2.0, 2.0)

Values = dict[str, list[float]]  # flat, by the name of an input


@dataclass(frozen=True)
class ShapedInput:
    """An input that is given as a shape and perhaps a range, whose values gradwatch chooses."""

    shape: tuple[int, ...]
    range: tuple[float, float] | None
    is_whole: bool = False  # it holds labels, indices or a mask

    @property
    def ends(self) -> tuple[float, float]:
        return self.range or _DEFAULT_RANGE

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Point(NamedTuple):
    """One choice of values for all the shaped inputs of a case."""

    suffix: str  # of the case's name
    where: str
    values: Values


class LargePoint(NamedTuple):
    """One choice of generated tensors for all the shaped inputs of a large case."""

    suffix: str
    where: str
    tensors: dict[str, Generated]


def impact_of(point: Point | LargePoint) -> str:
    return ORDINARY if point.suffix == "ordinary" else BOUNDARY


def points(inputs: Mapping[str, ShapedInput]) -> list[Point]:
    """Return the distinct points for some inputs, the ordinary one first.

    The values decide a case's revision, so a change here cuts users' histories in two.
    """
    ordinary = {name: _ordinary(name, each) for name, each in inputs.items()}
    distinct: dict[str, Point] = {}
    for suffix, where, changed in [
        ("ordinary", "at ordinary values", {}),
        *_edges(inputs, ordinary),
    ]:
        values = ordinary | changed
        distinct.setdefault(repr(values), Point(suffix, where, values))
    return list(distinct.values())


def _edges(
    inputs: Mapping[str, ShapedInput], ordinary: Values
) -> Iterator[tuple[str, str, Values]]:
    """Yield each boundary, with the inputs that it changes. Whole numbers move only to the ends."""
    floating = {name: each for name, each in inputs.items() if not each.is_whole}
    with_zero = {name: each for name, each in floating.items() if each.ends[0] <= 0 <= each.ends[1]}
    zeros = {name: [0.0] * each.size for name, each in with_zero.items()}
    yield "at-zeros", "at zeros", zeros
    for name in zeros:
        yield f"at-zeros-in-{name}", f"where {name} is all zeros", {name: zeros[name]}
    some = {name: _with_some_zeros(ordinary[name], each) for name, each in with_zero.items()}
    yield "at-some-zeros", "where some elements are 0", some
    tied = {name: _with_ties(ordinary[name], each) for name, each in floating.items()}
    yield "at-ties", "at ties", tied
    yield "at-equal-inputs", "where inputs are equal", _equal_inputs(floating)
    constant = {name: ordinary[name][:1] * each.size for name, each in floating.items()}
    yield "at-constants", "at constant inputs", constant
    for side, word in enumerate(("low", "high")):
        ends = {name: [each.range[side]] * each.size for name, each in inputs.items() if each.range}
        yield f"at-{word}-end", f"at the {word} end of the range", ends


def _ordinary(name: str, given: ShapedInput) -> list[float]:
    """Return values from all over the range, shuffled by the input's name, with no tie or zero."""
    low, high = given.ends
    generator = random.Random(name)  # of its methods, only `random` is the same in every Python
    if given.is_whole:
        return [low + math.floor(generator.random() * (high - low + 1)) for _ in range(given.size)]
    shares = [(at + 0.2 + 0.6 * generator.random()) / given.size for at in range(given.size)]
    shares.sort(key=lambda _: generator.random())
    # The values keep few digits, so that a reproducer can be read.
    step = (high / 2 - low / 2) / max(given.size, 1)
    digits = 2 - math.floor(math.log10(step)) if step > 0 else 17
    return [round(low * (1 - share) + high * share, digits) for share in shares]


def _with_some_zeros(values: list[float], given: ShapedInput) -> list[float]:
    """Put zeros in the first slice along the first dimension, and in the last element."""
    count = _slice_size(given)
    changed = [0.0] * count + values[count:]
    return [*changed[:-1], 0.0] if len(values) > count + 1 else changed


def _with_ties(values: list[float], given: ShapedInput) -> list[float]:
    """Repeat each row's greatest and least element, and copy the first slice to the second."""
    width, tied = given.shape[-1] if given.shape else 1, list(values)
    for start in range(0, len(values) if width > 1 else 0, max(width, 1)):
        order = sorted(range(start, start + width), key=values.__getitem__)
        tied[order[-2]] = values[order[-1]]
        if width > 3:
            tied[order[1]] = values[order[0]]
    if len(given.shape) > 1 and given.shape[0] > 1:
        count = _slice_size(given)
        tied[count : 2 * count] = tied[:count]
    return tied


def _equal_inputs(inputs: Mapping[str, ShapedInput]) -> Values:
    """Give equal rows to the inputs whose rows have one length, from the range that they share."""
    equal = {}
    for name, given in inputs.items():
        alike = [each for each in inputs.values() if each.shape[-1:] == given.shape[-1:]]
        ends = max(each.ends[0] for each in alike), min(each.ends[1] for each in alike)
        if len(alike) > 1 and ends[0] <= ends[1]:
            largest = max(alike, key=lambda each: each.size)
            equal[name] = _ordinary("", ShapedInput(largest.shape, ends))[: given.size]
    return equal


def _slice_size(given: ShapedInput) -> int:
    """Count the elements under one index of the first dimension."""
    return min(given.size, math.prod(given.shape[1:]))


def generated_points(inputs: Mapping[str, ShapedInput], levels: int) -> list[LargePoint]:
    """Return the distinct points for inputs that are too large to store, the ordinary one first."""
    ordinary = {
        name: Generated.whole(each.shape, *each.ends)
        if each.is_whole
        else Generated(each.shape, *each.ends, levels)
        for name, each in inputs.items()
    }
    floating = {name: ordinary[name] for name, each in inputs.items() if not each.is_whole}
    with_zero = {name: each for name, each in floating.items() if each.low <= 0 <= each.high}

    def filled(name: str, value: float) -> Generated:
        return Generated(inputs[name].shape, value, value)

    zeros = {name: filled(name, 0.0) for name in with_zero}
    some = {
        name: each._replace(zeros=_slice_size(inputs[name])) for name, each in with_zero.items()
    }
    tied = {name: each._replace(levels=4) for name, each in floating.items()}
    ranges = {name: each.range for name, each in inputs.items() if each.range}
    constants = {name: filled(name, (t.low + 3 * t.high) / 4) for name, t in floating.items()}
    equal = {
        name: each._replace(seed=1)
        for name, each in floating.items()
        if list(floating.values()).count(each) > 1
    }
    distinct: dict[str, LargePoint] = {}
    for suffix, where, changed in [
        ("ordinary", "at ordinary values", {}),
        ("at-zeros", "at zeros", zeros),
        *((f"at-zeros-in-{n}", f"where {n} is all zeros", {n: zeros[n]}) for n in zeros),
        ("at-some-zeros", "where some elements are 0", some),
        ("at-ties", "at ties", tied),
        ("at-equal-inputs", "where inputs are equal", equal),
        ("at-constants", "at constant inputs", constants),
        *(
            (
                f"at-{word}-end",
                f"at the {word} end of the range",
                {name: filled(name, ends[side]) for name, ends in ranges.items()},
            )
            for side, word in enumerate(("low", "high"))
        ),
    ]:
        tensors = ordinary | changed
        distinct.setdefault(repr(tensors), LargePoint(suffix, where, tensors))
    return list(distinct.values())
