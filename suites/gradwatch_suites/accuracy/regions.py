"""Turn levels into ranges of values, and find where two builds' levels differ beyond rounding.

A mask has one dimension for each argument. A box has a slice of the grid for each.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwatch_suites.accuracy import grids
from gradwatch_suites.accuracy.levels import KINDS, LOST, ROUGH, Levels

Mask = NDArray[np.bool_]
Box = tuple[slice, ...]

_MOST_BOXES = 16  # for one kind in one map
_DENSE = 0.8  # of a box of pairs that fails, beyond which it isn't split
_GAP = 1.25  # failures of one argument that lie within this factor share a range
_EDGE = 1.1  # an edge that moves by less than this factor has only been rounded
_FEWEST_LOST = 8  # points, since single ones come and go where digits cancel


def failing(levels: Levels, kind: str) -> Mask:
    least, greatest = KINDS[kind]
    return (levels >= least) & (levels <= greatest)


def boxes(mask: Mask, dtype: str) -> list[Box]:
    """Cover the marked points with a few tight boxes."""
    if not mask.any():
        return []
    return _intervals(mask, dtype) if mask.ndim == 1 else _rectangles(mask, dtype)


def _intervals(mask: Mask, dtype: str) -> list[Box]:
    """Split at the widest gaps, measured by the ratio of their ends."""
    at = np.flatnonzero(mask)
    values = grids.axis(dtype, 1)[at]
    with np.errstate(all="ignore"):
        ratios = np.where(values[1:] * np.sign(values[:-1]) > 0, values[1:] / values[:-1], math.inf)
        widths = np.where(np.diff(at) > 2, np.maximum(ratios, 1 / ratios), 1)
    widest = np.argsort(-widths, kind="stable")[: _MOST_BOXES - 1]
    cuts = np.sort(widest[widths[widest] > _GAP]) + 1
    return [(slice(int(part[0]), int(part[-1]) + 1),) for part in np.split(at, cuts)]


def _rectangles(mask: Mask, dtype: str) -> list[Box]:
    """Keep splitting the box with the most points that don't fail. Ordinary points count most."""
    far = remoteness(grids.axis(dtype, 2))
    waste = ~mask / (4 + np.maximum.outer(far, far)) ** 2
    found = [bounding_box(mask)]
    while len(found) < _MOST_BOXES:
        loose = [box for box in found if mask[box].mean() < _DENSE or _hides_one(mask, box, far)]
        if not loose:
            break
        box = max(loose, key=lambda each: float(waste[each].sum()))
        found.remove(box)
        _, axis, cut = min(
            _best_cut(mask[box], axis) for axis in (0, 1) if mask[box].shape[axis] > 1
        )
        cut += box[axis].start
        for side in (slice(box[axis].start, cut), slice(cut, box[axis].stop)):
            half = (side, box[1]) if axis == 0 else (box[0], side)
            tight = zip(half, bounding_box(mask[half]), strict=True)
            found.append(tuple(slice(a.start + b.start, a.start + b.stop) for a, b in tight))
    return found


def _hides_one(mask: Mask, box: Box, far: Any) -> bool:
    """Say whether a box holds a pair near 1 that doesn't fail."""
    return bool((~mask[box] & (np.maximum.outer(far[box[0]], far[box[1]]) < 2)).any())


def _best_cut(mask: Mask, axis: int) -> tuple[float, int, int]:
    """Return the least area that two boxes can have, with the axis and the place of their cut."""

    def areas(rows: Mask) -> Any:
        """Return the area of the box around the first row, the first two rows, and so on."""
        reached = np.logical_or.accumulate(rows)
        widths = rows.shape[1] - reached[:, ::-1].argmax(1) - reached.argmax(1)
        return widths * np.maximum.accumulate(rows.any(1) * np.arange(1, len(rows) + 1))

    rows = mask.T if axis else mask
    totals = areas(rows)[:-1] + areas(rows[::-1])[-2::-1]
    # Where no cut gains anything, as in a ring, the middle of the longer side opens it.
    totals = totals + abs(np.arange(1, len(rows)) / len(rows) - 0.5) + 1 / len(rows)
    return float(totals.min()), axis, int(totals.argmin()) + 1


def bounding_box(mask: Mask) -> Box:
    along = [
        np.flatnonzero(each) for each in ([mask] if mask.ndim == 1 else [mask.any(1), mask.any(0)])
    ]
    return tuple(slice(int(each[0]), int(each[-1]) + 1) for each in along)


def appearing(before: Levels, after: Levels, kind: str, dtype: str) -> Mask:
    """Mark the points at which a kind of failure is new, and not just by rounding."""
    # Where digits cancel, each build is off in its own way, and rough results lie all around.
    was_near = failing(before, kind) | ((before == ROUGH) & (kind == LOST))
    is_new: Mask = failing(after, kind) & ~was_near
    if is_new.any():
        is_new &= ~widened(was_near, dtype)
    if kind == LOST and is_new.sum() < _FEWEST_LOST:
        is_new[:] = False
    return is_new


def widened(mask: Mask, dtype: str) -> Mask:
    """Mark the points that lie next to a marked one, or for one argument within a tenth of it."""
    wide = mask.copy()
    for rows in [wide] if mask.ndim == 1 else [wide, wide.T]:
        marked = rows.copy()
        rows[1:] |= marked[:-1]
        rows[:-1] |= marked[1:]
    if mask.ndim == 1:
        values = grids.axis(dtype, 1)
        edges = values[np.flatnonzero(np.diff(mask))]
        with np.errstate(over="ignore"):
            ends = np.searchsorted(values, np.sort([edges / _EDGE, edges * _EDGE], axis=0))
        for low, high in ends.T.tolist():
            wide[low:high] = True
    return wide


def remoteness(values: Any, of_zero: int = 4) -> Any:
    """Return how many doublings some values lie from 1. A zero counts as `of_zero`."""
    return abs(np.log2(abs(np.where(values == 0, 2.0**of_zero, values))))


def example(mask: Mask, box: Box, dtype: str) -> int:
    """Return the flat position of the most ordinary marked point in a box, away from its edge."""
    inner = (mask & ~widened(~mask, dtype))[box]
    places = np.nonzero(inner if inner.any() else mask[box])
    places = tuple(at + side.start for at, side in zip(places, box, strict=True))
    best = np.argmin(sum(remoteness(grids.axis(dtype, mask.ndim)[at], 2**10 - 1) for at in places))
    return int(np.ravel_multi_index([at[best] for at in places], mask.shape))


def sound_sizes(levels: Levels, dtype: str) -> tuple[float, float] | None:
    """Return the widest range of sizes around 1 in which no point fails, whatever the signs."""
    values, fails = grids.axis(dtype, levels.ndim), levels > ROUGH
    middle = len(values) // 2
    for axis in range(levels.ndim):
        below, _, above = np.split(fails, [middle, middle + 1], axis)
        fails = np.flip(below, axis) | above
    sizes = values[middle + 1 :]
    one = int(np.searchsorted(sizes, 1))
    places = np.array(np.nonzero(fails))
    # A failure rules out each range that holds both its least and its greatest size.
    least, greatest = places.min(axis=0), places.max(axis=0)
    starts = np.arange(one + 1)
    ends = np.full(one + 1, len(sizes))
    np.minimum.at(ends, np.minimum(least, one), greatest)
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    if ends[one] <= one:
        return None
    best = int(np.argmax(np.where(ends > one, ends - starts, 0)))
    return float(sizes[best]), float(sizes[ends[best] - 1])
