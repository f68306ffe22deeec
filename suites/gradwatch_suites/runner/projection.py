"""Write a large case as a small one, so that it is run, judged and stored like any other.

Its setup generates each large tensor with integer arithmetic, which is the same on every build. The
case's input of that name then has only three numbers, all 0, which move the tensor along three
fixed directions of length 1. So the gradient that is stored is the real one's projection on these
directions. The output is kept as a weighted sum, which is differentiated, and as its norm.

This source decides the revisions of large cases, so a change here cuts their histories in two.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from gradwatch_suites.core.case import Input

DIRECTIONS = 3
UPSTREAM = (1.0, 0.0)  # for the weighted sum, and the norm
# So many levels give each element a value of its own, which float32 holds exactly in -2 to 2.
DISTINCT = 2**22
COARSE = 2**8  # the half types hold these exactly too
MOST_ELEMENTS = 4_000_000  # under the modulus, past which the values would repeat

# Cubing permutes the numbers under this prime, since it is 2 more than a multiple of 3.
_SETUP = """\
torch.set_num_threads(2)

def _scattered(count, seed, low, high, levels):
    at = torch.arange(1, count + 1) * (48271 + 7919 * seed) % 4194287
    level = ((at * at % 4194287 * at % 4194287).double() * levels / 4194287).floor()
    return low + (level + 0.5) * ((high - low) / levels)

def _movable(place, shape, seed, low, high, levels, zeros=0):
    count = torch.Size(shape).numel()
    values = _scattered(count, seed, low, high, levels)
    values[:zeros] = 0
    directions = [_scattered(count, 100 * place + at, -1, 1, 4096) for at in range(3)]
    directions = torch.stack(directions) * (3 / max(count, 1)) ** 0.5
    return lambda by: (
        values.to(by.device) + by.double() @ directions.to(by.device)
    ).view(shape).to(by.dtype)

def _summary(output, elements=0):
    flat = output.double().reshape(-1)
    count = max(flat.numel(), 1)
    flat = flat * min(max(elements // count, 1), 8192)  # or a mean's gradient would be tiny
    weights = _weights.to(flat.device).repeat(count // 10007 + 1)[: flat.numel()]
    return torch.stack([(flat * weights).sum(), flat.detach().norm()])

_weights = _scattered(10007, 0, -2, 2, 8)
"""


class Generated(NamedTuple):
    """A tensor whose values lie at the middles of `levels` equal steps from `low` to `high`."""

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    levels: int = COARSE
    seed: int = 0  # tensors with one seed have equal values; with 0, it has values of its own
    zeros: int = 0  # how many of its first elements are 0

    @classmethod
    def whole(cls, shape: tuple[int, ...], least: float, greatest: float) -> Generated:
        """Return a tensor of whole numbers, such as labels."""
        return cls(shape, least - 0.5, greatest + 0.5, int(greatest - least + 1))


def coordinates(name: str) -> Input:
    """Return the small input that stands for a generated tensor."""
    return Input(name, (DIRECTIONS,), (0.0,) * DIRECTIONS)


def projected(expr: str, tensors: Mapping[str, Generated], elements: int = 0) -> tuple[str, str]:
    """Return the small case's setup and expression, for an expression of generated tensors.

    If the output has fewer than `elements`, its summary is scaled up by the ratio.
    """
    lines = [_SETUP]
    for place, (name, (shape, low, high, levels, seed, zeros)) in enumerate(tensors.items(), 1):
        arguments = [place, shape, seed or place, low, high, levels, *([zeros] if zeros else [])]
        lines.append(f"_large_{name} = _movable({', '.join(map(repr, arguments))})")
    moved = ", ".join(f"_large_{name}({name})" for name in tensors)
    scaling = f", {elements}" if elements else ""
    return (
        "\n".join(lines),
        f"_summary((lambda {', '.join(tensors)}: {expr})({moved}){scaling})",
    )
