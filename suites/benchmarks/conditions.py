"""The facts that make a live call of an operator like one of its cases.

A case's `condition` is a list of facts as JSON, each a name from FACTS followed by its parameters:
[["zero"], ["argument", "mode", "'nearest'"]]. A call meets it if they all hold. This module needs
only the standard library, so that it can run inside any program.
"""

from __future__ import annotations

import json
import math
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

MASKED = -1e4  # a value from here down is taken for a mask
FAR = 10  # from here on, exponentials and their like saturate

# By dtype, the sizes beyond which a square underflows and overflows.
_SQUARABLE = {"float16": (7.8e-3, 255.0), "float64": (1.5e-154, 1.3e154)}
_SQUARABLE_OTHERWISE = (1.1e-19, 1.8e19)


class Operand(NamedTuple):
    """A tensor that a call takes. Its values are flat, with a complex number as its two parts."""

    shape: Sequence[int]
    values: Sequence[float]
    dtype: str
    layout: str = ""  # as in a case; empty if it is contiguous
    requires_grad: bool = True


class Call(NamedTuple):
    """One call of an operator, in a case or in a running program."""

    operands: Sequence[Operand]
    # The other arguments as Python source, each under its keyword, or under "" if it has none.
    arguments: Sequence[tuple[str, str]] = ()
    way: str = "reverse"
    upstream_layout: str = ""
    in_place: bool = False

    def values(self) -> Iterator[float]:
        """Yield the elements of all the operands that aren't indices or masks of booleans."""
        for operand in self.floating():
            yield from operand.values

    def floating(self) -> list[Operand]:
        return [each for each in self.operands if "float" in each.dtype or "complex" in each.dtype]

    def numbers(self) -> set[float]:
        """Return the other arguments that are plain numbers, such as a bound or a threshold."""
        return {number for _, text in self.arguments for number in _as_number(text)}


class Fact(NamedTuple):
    words: str  # with a {} for each parameter
    holds: Callable[..., bool]  # takes a Call, and then the parameters


def _any(test: Callable[..., bool]) -> Callable[..., bool]:
    return lambda call, *parameters: any(test(value, *parameters) for value in call.values())


def _has_tie(call: Call) -> bool:
    return any(len(set(map(abs, each.values))) < len(each.values) for each in call.floating())


def _is_constant(call: Call) -> bool:
    return any(len(set(each.values)) == 1 < len(each.values) for each in call.floating())


def _operands_meet(call: Call) -> bool:
    operands = [set(each.values) for each in call.floating()]
    return sum(map(len, operands)) > len(set().union(*operands))


def _has_row(call: Call, test: Callable[[float], bool]) -> bool:
    rows = (row for each in call.floating() for row in _rows(each))
    return any(all(map(test, row)) for row in rows)


def _leaves_range(call: Call, end: int) -> bool:
    """Say whether some element's square underflows, at end 0, or overflows, at end 1."""
    for operand in call.floating():
        limit = _SQUARABLE.get(operand.dtype, _SQUARABLE_OTHERWISE)[end]
        low, high = (limit, math.inf) if end else (0, limit)
        if any(low < abs(value) < high for value in operand.values):
            return True
    return False


def _is_singular(call: Call) -> bool:
    """Say whether a matrix, or the first of a batch, has rows that depend on each other."""
    for operand in call.floating():
        if len(operand.shape) > 1 and operand.values:
            rows = _rows(operand)[: operand.shape[-2]]
            if _rank(rows) < min(operand.shape[-2:]):
                return True
    return False


def _broadcasts(call: Call) -> bool:
    return len({tuple(each.shape) for each in call.floating()}) > 1


def _has_argument(call: Call, keyword: str, source: str) -> bool:
    """Say whether a call has an argument. Either side may have passed it without its keyword."""
    numbers = _as_number(source)
    for name, text in call.arguments:
        is_alike = text == source or bool(numbers and numbers == _as_number(text))
        if is_alike and (name == keyword or not (name and keyword)):
            return True
    return False


def _is_near(call: Call, *values: float) -> bool:
    given = list(call.values())
    return len(given) == len(values) and all(
        math.isclose(a, b, rel_tol=1e-2) for a, b in zip(given, values)
    )


FACTS: Mapping[str, Fact] = {
    # The boundary
    "empty": Fact("an input is empty", lambda call: not all(each.values for each in call.operands)),
    "nan": Fact("an element is NaN", _any(math.isnan)),
    "equals": Fact("an element is {}", _any(lambda value, at: value == float(at))),
    "overflow": Fact("the square of an element overflows", lambda call: _leaves_range(call, 1)),
    "underflow": Fact("the square of an element underflows", lambda call: _leaves_range(call, 0)),
    "zero-row": Fact("a whole row is 0", lambda call: _has_row(call, lambda value: value == 0)),
    "masked": Fact("an element is masked", _any(lambda value: value <= MASKED)),
    "masked-row": Fact("a whole row is masked", lambda call: _has_row(call, lambda v: v <= MASKED)),
    "beyond": Fact("an element lies at or beyond {}", _any(lambda value, at: value / at >= 1)),
    "within": Fact("an element lies between 0 and {}", _any(lambda value, at: 0 < value / at <= 1)),
    "negative": Fact("an element is negative", _any(lambda value: value < 0)),
    "single": Fact("the first input has one element", lambda c: len(c.operands[0].values) == 1),
    "bound": Fact(
        "an element equals a scalar argument",
        lambda call: not call.numbers().isdisjoint(call.values()),
    ),
    "constant": Fact("all the elements of an input are equal", _is_constant),
    "tie": Fact("two elements of an input are equal in size", _has_tie),
    "meet": Fact("two inputs have an element in common", _operands_meet),
    "singular": Fact("a matrix is singular", _is_singular),
    "near": Fact("the inputs lie within 1% of this case's", _is_near),
    # The form of the call
    "argument": Fact("it has the argument {}={}", _has_argument),
    "dimensions": Fact(
        "an input has {} dimensions",
        lambda call, count: any(len(each.shape) == count for each in call.floating()),
    ),
    "dtype": Fact(
        "an input is {}", lambda call, kind: any(t.dtype.startswith(kind) for t in call.operands)
    ),
    "broadcast": Fact("its inputs have different shapes", _broadcasts),
    "in-place": Fact("it works in place", lambda call: call.in_place),
    "frozen": Fact(
        "an input requires no gradient",
        lambda call: not all(each.requires_grad for each in call.floating()),
    ),
    "layout": Fact(
        "an input is {}", lambda call, layout: any(each.layout == layout for each in call.operands)
    ),
    "upstream": Fact(
        "the upstream gradient is {}", lambda call, layout: call.upstream_layout == layout
    ),
    "way": Fact("it is differentiated by {}", lambda call, way: call.way == way),
}


def meets(call: Call, condition: str) -> bool:
    """Say whether a call of a case's operator is like that case."""
    return all(FACTS[name].holds(call, *parameters) for name, *parameters in json.loads(condition))


def in_words(condition: str) -> str:
    """Return a condition as a clause, such as "an element is 0, and it works in place"."""
    facts: list[list[Any]] = json.loads(condition)
    said = [FACTS[name].words.format(*parameters) for name, *parameters in facts]
    return ", and ".join(said).replace("argument =", "argument ")


def _as_number(source: str) -> list[float]:
    """Return the number that some source is, in a list, or else an empty list."""
    try:
        return [float(source)]
    except ValueError:
        return []


def _rows(operand: Operand) -> list[Sequence[float]]:
    length = (operand.shape[-1] if operand.shape else 1) * (2 if "complex" in operand.dtype else 1)
    return [operand.values[at : at + length] for at in range(0, len(operand.values), length or 1)]


def _rank(rows: list[Sequence[float]]) -> int:
    """Count the rows that have something left once the ones before them are projected out."""
    basis: list[list[float]] = []
    for row in rows:
        rest = list(row)
        for unit in basis:
            along = sum(a * b for a, b in zip(rest, unit))
            rest = [a - along * b for a, b in zip(rest, unit)]
        length = math.sqrt(sum(value * value for value in rest))
        if length > 1e-6 * max(map(abs, row)):
            basis.append([value / length for value in rest])
    return len(basis)
