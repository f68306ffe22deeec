"""The values at which a function is swept. Stored levels refer to them, so they must not change.

A function of one argument gets every finite value of a half type, and a logarithmic grid of a wider
type. A function of two gets every pair from a coarser grid, with the first argument down the rows.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from gradwatch_suites.core.dtypes import FORMATS

Values = NDArray[np.float64]

DTYPES = ("float16", "bfloat16", "float32", "float64")
HALVES = DTYPES[:2]
_SIZES_IN_A_PAIR = 127


@functools.cache
def axis(dtype: str, arguments: int) -> Values:
    """Return the values of one argument, in rising order and with one zero."""
    if arguments == 2:
        sizes = _coarse_sizes(dtype)
    elif dtype == "float16":
        sizes = np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    elif dtype == "bfloat16":
        sizes = (np.arange(1, 0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(float)
    else:
        sizes = _dense_sizes(dtype)
    return np.concatenate([-sizes[::-1], [0.0], sizes])


@functools.cache
def points(dtype: str, arguments: int) -> tuple[Values, ...]:
    """Return each argument's value at every point, flat."""
    values = axis(dtype, arguments)
    return tuple(each.ravel() for each in np.meshgrid(*[values] * arguments, indexing="ij"))


def _dense_sizes(dtype: str) -> Values:
    """Return 128 sizes for each doubling near 1, and 16 or 4 further out.

    There are more next to 1, and where exp and exp2 overflow, since ranges are narrow there.
    """
    form = FORMATS[dtype]
    steps = 16 if dtype == "float32" else 4
    exponents = np.arange(_least_exponent(dtype), form.max_exponent + 1)
    far = np.ldexp(1 + np.arange(steps) / steps, exponents[:, None])
    near = np.ldexp(1 + np.arange(128) / 128, np.arange(-8, 12)[:, None])
    gaps = np.ldexp(1.0, -np.arange(8, form.digits + 1))
    top = form.max_exponent + 1
    edges = np.add.outer([top, round(top * math.log(2))], np.arange(-32, 33) / 16)
    # The sizes are moved off the short binary fractions, at which many results are exact.
    return _held(dtype, far * 1.0013, near * 1.0013, 1 - gaps, 1 + gaps, edges, [1, form.largest])


def _coarse_sizes(dtype: str) -> Values:
    """Return sizes from the least to the greatest, of which most lie within float16's range."""
    form, least = FORMATS[dtype], _least_exponent(dtype)
    if dtype == "float16":
        exponents = np.linspace(least + 1, 15.9, _SIZES_IN_A_PAIR)
    else:
        below = -np.geomspace(13, -least - 1, 34)
        above = np.geomspace(13, form.max_exponent + 0.9, 33)
        exponents = np.concatenate([below, np.linspace(-12, 12, 60), above])
    # Rounding to eight digits gives the same values whatever the machine's pow.
    sizes = [FORMATS["bfloat16"].round(2 ** (each % 1)) for each in exponents.tolist()]
    return _held(dtype, np.ldexp(sizes, np.floor(exponents).astype(int)), [1])


def _least_exponent(dtype: str) -> int:
    return 2 - FORMATS[dtype].max_exponent - FORMATS[dtype].digits


def _held(dtype: str, *sizes: Values | list[float]) -> Values:
    """Return the distinct sizes, as the dtype holds them."""
    rounded = np.unique(
        [FORMATS[dtype].round(v) for each in sizes for v in np.ravel(each).tolist()]
    )
    return rounded[(rounded > 0) & (rounded < math.inf)]
