"""Grade a build's derivative at each point of a sweep, and write the grades as a short text."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwatch_suites.accuracy.functions import SweptFunction
from gradwatch_suites.accuracy.grids import Values
from gradwatch_suites.core.dtypes import FORMATS

Levels = NDArray[np.uint8]

UPSTREAMS = (1.0, 2.0**-10, 2.0**10)
# The levels of error, the worst last, and the letter that each has in a stored text.
SOUND, ROUGH, ZERO, OFF, INFINITE, NAN = range(6)
_LETTERS = "srzoin"
NOT_FINITE, LOST = "not-finite", "lost"
KINDS = {NOT_FINITE: (INFINITE, NAN), LOST: (ZERO, OFF)}

_ROUGH, _NO_DIGIT = 0.1, 0.5  # of the true value
_NUDGE = 2  # eps, by which an input may be moved to explain a result


def graded(
    function: SweptFunction, dtype: str, points: tuple[Values, ...], order: int, got: Any, true: Any
) -> Levels:
    """Return the level of each derivative, in an array by upstream gradient, part and point.

    A point without a derivative, or whose derivative the dtype can't hold, counts as sound. A
    result that is true at an input within rounding is only rough. That excuses a kink, and the
    place where a derivative passes through 0.
    """
    form = FORMATS[dtype]
    with np.errstate(all="ignore"):
        scaled = np.array([(true * each).astype(float) for each in UPSTREAMS])
        sizes = abs(scaled)
        fits = sizes <= form.largest * (1 - 8 * form.eps)
        error = np.where(fits & (sizes >= form.smallest_normal), abs(got / scaled - 1), 0)
    levels = (error > _ROUGH).astype(np.uint8)
    is_lost = (error > _NO_DIGIT) & np.isfinite(got)
    if len(at := np.flatnonzero(is_lost.any(axis=(0, 1)))):
        nearby = np.array([true[:, at], *_nudged(function, dtype, points, order, at)])
        with np.errstate(all="ignore"):
            low, high = np.fmin.reduce(nearby), np.fmax.reduce(nearby)
            plain = got[:, :, at] / np.array(UPSTREAMS, np.longdouble)[:, None, None]
            is_lost[:, :, at] &= (plain < low - _NO_DIGIT * abs(low)) | (
                plain > high + _NO_DIGIT * abs(high)
            )
    levels[is_lost] = np.where(got[is_lost] == 0, ZERO, OFF)
    levels[fits & np.isinf(got)] = INFINITE
    levels[fits & np.isnan(got)] = NAN
    return levels


def _nudged(
    function: SweptFunction, dtype: str, points: tuple[Values, ...], order: int, at: Any
) -> Iterator[Any]:
    """Yield the true derivatives at some points, with each input in turn moved down and up."""
    form, values = FORMATS[dtype], [each[at].astype(np.longdouble) for each in points]
    for moved, value in enumerate(values):
        step = np.where(value == 0, form.smallest_normal, _NUDGE * abs(value)) * form.eps
        for nudged in (value - step, value + step):
            yield function.derivatives(*values[:moved], nudged, *values[moved + 1 :])[order]


def as_text(levels: Levels) -> str:
    """Return the runs of equal levels, each as its length and its letter: `31000s120z`."""
    ends = np.append(np.flatnonzero(np.diff(levels)), len(levels) - 1)
    runs = zip(np.diff(ends, prepend=-1).tolist(), levels[ends].tolist(), strict=True)
    return "".join(f"{length}{_LETTERS[level]}" for length, level in runs)


def from_text(text: str, size: int) -> Levels:
    """Return the levels in a text, and raise ValueError unless it has one for each point."""
    *counts, rest = re.split(f"[{_LETTERS}]", text)
    lengths = list(map(int, counts))
    if rest or sum(lengths) != size or min(lengths) < 1:
        raise ValueError(f"its levels aren't those of {size:,} points")
    levels = np.array(list(map(_LETTERS.index, re.sub(r"\d", "", text))), np.uint8)
    return np.repeat(levels, lengths)
