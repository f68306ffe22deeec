"""One build's levels of error for one swept function, with the ranges and changes that follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradwatch.analysis.wording import number
from gradwatch.model import Row
from gradwatch_suites.accuracy import grids, levels, regions
from gradwatch_suites.accuracy.functions import FUNCTIONS, SweptFunction
from gradwatch_suites.accuracy.levels import KINDS, LOST
from gradwatch_suites.accuracy.regions import Box, Mask
from gradwatch_suites.core.dtypes import FORMATS

_SYMPTOMS = {levels.ZERO: "0", levels.OFF: "far off", levels.INFINITE: "inf", levels.NAN: "NaN"}
# What makes a range less likely to be met, each as so many doublings of the input away from 1.
_SECOND_ORDER, _SCALED, _HARMLESS = 12, 4, 4


class MapKey(NamedTuple):
    """What was swept."""

    revision: str
    dtype: str
    order: int
    upstream: float

    @property
    def function(self) -> SweptFunction:
        return FUNCTIONS[self.revision]

    @property
    def axis(self) -> grids.Values:
        return grids.axis(self.dtype, len(self.function.inputs))

    @property
    def derivative(self) -> str:
        """Name the derivative, with its upstream gradient unless that is 1."""
        name = "gradient" if self.order == 1 else "second derivative"
        return name if self.upstream == 1 else f"{name} under an upstream {self.upstream:.4g}"

    def values_at(self, point: int) -> dict[str, float]:
        inputs = self.function.inputs
        places = np.unravel_index(point, [len(self.axis)] * len(inputs))
        return {name: float(self.axis[at]) for name, at in zip(inputs, places, strict=True)}

    def true_at(self, at: dict[str, float]) -> list[float]:
        """Return the true derivative in each part, times the upstream gradient."""
        with np.errstate(over="ignore"):
            return list(self._true_at(at).astype(float).tolist())

    def _true_at(self, at: dict[str, float]) -> Any:
        true = self.function.derivatives(*([value] for value in at.values()))[self.order]
        return true[:, 0] * self.upstream

    def true_text(self, at: dict[str, float]) -> str:
        """Format the true derivative, of which a part may lie beyond a double's range."""
        true = ", ".join(
            number(value)
            if value == wide or 0 < abs(value) < math.inf
            else np.format_float_scientific(wide, 3, trim="-")
            for value, wide in zip(self.true_at(at), self._true_at(at), strict=True)
        )
        return f"[{true}]" if len(self.function.wrt) > 1 else true

    def bounds(self, box: Box) -> dict[str, list[float]]:
        sides = zip(self.function.inputs, box, strict=True)
        return {name: self.axis[[side.start, side.stop - 1]].tolist() for name, side in sides}

    def remoteness(self, kind: str, at: dict[str, float], points: int) -> float:
        """Say how unlikely training is to meet a failure, or to suffer from it.

        A few points are less likely than many, and a tiny gradient is no great loss.
        """
        far = float(regions.remoteness(np.array([*at.values()])).max()) - math.log2(points) / 2
        far += _SECOND_ORDER * (self.order == 2) + _SCALED * (self.upstream != 1)
        if kind == LOST:
            sizes = [abs(each) / self.upstream for each in self.true_at(at) if abs(each) > 0]
            far += _HARMLESS + max(0, -math.log2(min(sizes, default=1)) / 2)
        return far


@dataclass(frozen=True)
class ErrorMap:
    """A build's level of error at each point, as it is stored."""

    key: MapKey
    text: str
    examples: Sequence[Row]  # what torch gave at one point of each range

    @cached_property
    def levels(self) -> levels.Levels:
        shape = [len(self.key.axis)] * len(self.key.function.inputs)
        return levels.from_text(self.text, math.prod(shape)).reshape(shape)

    def ranges(self, kind: str) -> list[tuple[Box, Row]]:
        """Return each range of one kind as a box, and as a row without its builds."""
        mask = regions.failing(self.levels, kind)
        return [(box, self._row(kind, mask, box)) for box in regions.boxes(mask, self.key.dtype)]

    def _row(self, kind: str, mask: Mask, box: Box) -> Row:
        key, point = self.key, regions.example(mask, box, self.key.dtype)
        example = next((each for each in self.examples if each["point"] == point), {})
        at, part = key.values_at(point), example.get("part", 0)
        return {
            **_columns(key),
            "kind": kind,
            "bounds": key.bounds(box),
            "upstream": key.upstream,
            "at": at,
            "wrt": key.function.parts(key.order)[part],
            "got": example.get("got"),
            "true": key.true_at(at)[part],
            "share": float(mask[box].mean()),
            "symptom": _symptom(self.levels[box][mask[box]]),
            "remoteness": key.remoteness(kind, at, int(mask[box].sum())),
        }

    def range_around(self, values: Sequence[float]) -> Row | None:
        """Return the range that holds some values, if the grid's points around them all fail."""
        axis, held = self.key.axis, list(map(FORMATS[self.key.dtype].round, values))
        if not all(map(math.isfinite, held)):
            return None
        near = tuple(
            slice(max(int(axis.searchsorted(value, "right")) - 1, 0), axis.searchsorted(value) + 1)
            for value in held
        )
        for kind in KINDS:
            if regions.failing(self.levels[near], kind).all():
                for box, row in self.ranges(kind):
                    if all(
                        b.start < n.stop and n.start < b.stop
                        for b, n in zip(box, near, strict=True)
                    ):
                        return row
        return None

    def moved(self, other: "ErrorMap", kind: str) -> Mask:
        """Mark the points at which only one of two maps has a kind of failure, beyond rounding."""
        pairs = (self.levels, other.levels), (other.levels, self.levels)
        first, second = (regions.appearing(*pair, kind, self.key.dtype) for pair in pairs)
        return first | second


def changes_between(before: ErrorMap, after: ErrorMap) -> Iterator[Row]:
    """Yield a row for each kind of failure that appears somewhere, and for each that goes."""
    key = after.key
    for kind in KINDS if before.text != after.text else ():
        for sound, failing in ((before, after), (after, before)):
            mask = regions.appearing(sound.levels, failing.levels, kind, key.dtype)
            if not mask.any():
                continue
            at = key.values_at(regions.example(mask, regions.bounding_box(mask), key.dtype))
            appears = failing is after
            symptom = f"{'now' if appears else 'no longer'} {_symptom(failing.levels[mask])}"
            yield {
                **_columns(key),
                "revision": key.revision,
                "failure": kind,
                "appears": appears,
                "upstream_gradient": key.upstream,
                "sentence": f"{key.function.expr} in {key.dtype}: the {key.derivative} is "
                f"{symptom} {_where(key, mask)}. At {point_text(at, key.dtype)} the true one is "
                + key.true_text(at),
                "remoteness": key.remoteness(kind, at, int(mask.sum())),
                **{f"at_{name}": at.get(name) for name in "xy"},
            }


def point_text(at: dict[str, float], dtype: str) -> str:
    return ", ".join(f"{name} = {_exact(value, dtype)}" for name, value in at.items())


def span_text(least: float, greatest: float, dtype: str) -> str:
    """Name an interval by four digits of its ends, or by all where those would mislead."""
    if least == greatest:
        return f"at {_exact(least, dtype)}"
    is_narrow = number(least) == number(greatest)
    ends = (
        _exact(end, dtype) if is_narrow or number(abs(end)) == "1" else number(end)
        for end in (least, greatest)
    )
    return f"from {' to '.join(ends)}"


def _exact(value: float, dtype: str) -> str:
    """Return a value with enough digits for the dtype to hold the same value again."""
    held = FORMATS[dtype].round
    return next(text for n in range(4, 18) if held(float(text := number(value, n))) == held(value))


def _where(key: MapKey, mask: Mask) -> str:
    if mask.ndim == 2:
        return f"at {int(mask.sum()):,} of {mask.size:,} pairs"
    boxes = regions.boxes(mask, key.dtype)
    spans = [_span_of(key, box) for box in boxes]
    if len(boxes) <= 2 and all(mask[box].mean() > 0.99 for box in boxes):
        return " and ".join(spans)
    return f"at {int(mask.sum()):,} values {_span_of(key, regions.bounding_box(mask))}"


def _span_of(key: MapKey, box: Box) -> str:
    least, greatest = key.bounds(box)["x"]
    return span_text(least, greatest, key.dtype)


def _symptom(found: levels.Levels) -> str:
    return " or ".join(_SYMPTOMS[level] for level in np.unique(found).tolist()[::-1])


def _columns(key: MapKey) -> Row:
    return {
        "op": key.function.op,
        "expr": key.function.expr,
        "dtype": key.dtype,
        "order": key.order,
    }
