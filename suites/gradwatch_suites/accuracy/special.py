"""Special functions on arrays of long doubles, to about eight digits and far into their tails.

A double can't stand in for the truth about float64, since its own results overflow and underflow
at the same places. scipy has no functions on long doubles.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

Array = Any  # of long doubles
WithSlopes = tuple[Array, Array, Array]  # a function, and its first and second derivatives

# On Apple's own chips a long double is only a double, and nothing is swept.
HAS_A_WIDE_RANGE = np.finfo(np.longdouble).maxexp > np.finfo(float).maxexp

ROOT_PI, ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)


def through_doubles(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.astype(float).tolist()), np.longdouble, len(x))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def bell(x: Array) -> Array:
    """Return the slope of the sigmoid."""
    small = np.exp(-abs(x))
    return small / (1 + small) ** 2


def bell_slope(x: Array) -> Array:
    return -bell(x) * np.tanh(x / 2)


def normal_density(x: Array) -> Array:
    return np.exp(-x * x / 2) / (ROOT_2 * ROOT_PI)


def normal_distribution(x: Array) -> Array:
    tail = erfcx(abs(x) / ROOT_2)[0] * np.exp(-x * x / 2) / 2
    return np.where(x < 0, tail, 1 - tail)


def normal_quantile(p: Array) -> Array:
    inside = (p > 0) & (p < 1)
    return np.where(inside, through_doubles(NormalDist().inv_cdf, np.where(inside, p, 0.5)), np.nan)


def erfinv(x: Array) -> Array:
    far = -np.sign(x) * normal_quantile((1 - abs(x)) / 2) / ROOT_2
    return np.where(abs(x) < 1e-5, x * ROOT_PI / 2, far)


def erfcx(x: Array) -> WithSlopes:
    """Return exp(x²) erfc(x) with its derivatives."""
    value = np.exp(x * x) * through_doubles(math.erfc, np.clip(x, -30, 30))
    slope = 2 * x * value - 2 / ROOT_PI
    terms = np.cumprod([1 / ROOT_PI, *(0.5 - k for k in range(1, 10))])
    far = _asymptotic(x, terms, 1, 2)
    return _chosen(x > 8, far, (value, slope, 2 * value + 2 * x * slope))


def scaled_bessel(n: int, x: Array) -> WithSlopes:
    """Return exp(-x) Iₙ(x) with its derivatives, for x ≥ 0."""
    near = np.minimum(x, 30)
    here, above, below, two_above, two_below = (
        _bessel_series(abs(n + step), near) * np.exp(-near) for step in (0, 1, -1, 2, -2)
    )
    first, second = (above + below) / 2, (two_above + 2 * here + two_below) / 4
    ratios = (((2 * k - 1) ** 2 - 4 * n * n) / (8 * k) for k in range(1, 9))
    far = _asymptotic(x, np.cumprod([1 / (ROOT_2 * ROOT_PI), *ratios]), 0.5, 1)
    return _chosen(x > 30, far, (here, first - here, second - 2 * first + here))


def bessel_slopes(n: int, x: Array) -> tuple[Array, Array]:
    """Return the two derivatives of Iₙ(x), for x ≥ 0."""
    value, slope, curvature = scaled_bessel(n, x)
    near = [_bessel_series(abs(n + step), np.minimum(x, 30)) for step in (-2, -1, 0, 1, 2)]
    return (
        np.where(x > 30, (value + slope) * np.exp(x), (near[1] + near[3]) / 2),
        np.where(
            x > 30,
            (value + 2 * slope + curvature) * np.exp(x),
            (near[0] + 2 * near[2] + near[4]) / 4,
        ),
    )


def sin_and_cos_of_pi_times(x: Array) -> tuple[Array, Array]:
    """Return sin(πx) and cos(πx), which are exactly 0 where they should be."""
    whole = np.rint(x)
    rest, sign = x - whole, np.where(whole % 2, -1, 1)
    return sign * np.sin(np.pi * rest), sign * np.sin(np.pi * (0.5 - abs(rest)))


def polygamma(n: int, x: Array) -> Array:
    """Return the nth derivative of digamma, for n up to 3."""
    positive = np.where(x > 0, x, 1 - x)
    shifted = 1 / (positive + 8)
    total = sum(_power(1 / (positive + k), n + 1) for k in range(8)) + _power(shifted, n + 1) / 2
    total *= math.factorial(n)
    for k, number in enumerate(_BERNOULLI, 1):
        factor = number * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        total += factor * _power(shifted, 2 * k + n)
    total += math.factorial(n - 1) * _power(shifted, n) if n else np.log(shifted)
    sin, cos = sin_and_cos_of_pi_times(x)
    of_cotangent = [cos, -1, 2 * cos, -2 - 4 * cos * cos][n] * _power(np.pi / sin, n + 1)
    return np.where(x > 0, (-1) ** (n + 1) * total, -total - of_cotangent)


def _bessel_series(n: int, x: Array) -> Array:
    quarter, total = (x * x / 4).astype(float), np.ones(len(x))
    for k in range(50, 0, -1):
        total = 1 + total * quarter / (k * (k + n))
    return total * _power(x / 2, n) / math.factorial(n)


def _asymptotic(x: Array, terms: Sequence[float] | Array, first: float, step: int) -> WithSlopes:
    """Return the sum of terms[k] / x^(first + step × k), with its derivatives."""
    powers = first + step * np.arange(len(terms))
    small, leading = _power(1 / x, step).astype(float), 1 / (np.sqrt(x) if first == 0.5 else x)
    value, slope, curvature = (
        np.polyval(np.multiply(terms, factors)[::-1], small) * leading
        for factors in (1, -powers, powers * (powers + 1))
    )
    return value, slope / x, curvature / (x * x)


def _power(x: Array, n: int) -> Array:
    """Return a whole power by multiplying, which is twenty times as quick as numpy's."""
    return math.prod([x] * n, start=np.ones_like(x))


def _chosen(condition: Array, first: WithSlopes, second: WithSlopes) -> WithSlopes:
    value, slope, curvature = (
        np.where(condition, a, b) for a, b in zip(first, second, strict=True)
    )
    return value, slope, curvature
