"""Mathematics that the references of several families share, on arrays of mpmath numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpmath import mp

exp, log, sqrt = (np.frompyfunc(function, 1, 1) for function in (mp.exp, mp.log, mp.sqrt))


def mean(x: Any) -> Any:
    return mp.fsum(x.flat) / x.size


def var(x: Any, correction: int = 1) -> Any:
    if x.size <= correction:
        raise ValueError("too few elements")
    return mp.fsum(((x - mean(x)) ** 2).flat) / (x.size - correction)


def std(x: Any, correction: int = 1) -> Any:
    return mp.sqrt(var(x, correction))


def norm(x: Any, p: float = 2) -> Any:
    sizes = [abs(value) for value in x.flat]
    if p in (mp.inf, -mp.inf):
        return max(sizes) if p > 0 else min(sizes)
    if p == 0:
        return sum(size != 0 for size in sizes)
    if p < 0 and 0 in sizes:
        return 0
    return mp.fsum(size**p for size in sizes) ** (1 / mp.mpf(p))


def normalize(x: Any, p: float = 2, eps: float = 1e-12) -> Any:
    return x / max(norm(x, p), mp.mpf(eps))


def standardize(x: Any, eps: float = 1e-5) -> Any:
    return (x - mean(x)) / mp.sqrt(var(x, 0) + eps)


def logsumexp(x: Any) -> Any:
    top = x.max()
    return top + mp.log(mp.fsum(exp(x - top).flat))


def softmax(x: Any) -> Any:
    return exp(x - logsumexp(x))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def softplus(x: Any) -> Any:
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def clamp(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def along(axis: int, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Apply a function of a vector along one axis. A vector result takes that axis's place."""

    def applied(x: Any) -> Any:
        moved = np.moveaxis(x, axis, -1)
        found = np.array([function(moved[at]) for at in np.ndindex(moved.shape[:-1])], dtype=object)
        if found.ndim == 1:
            return found
        return np.moveaxis(found.reshape(*moved.shape[:-1], found.shape[-1]), -1, axis)

    return applied
