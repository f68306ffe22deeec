"""A case is an expression, its inputs, and how it is differentiated, in one dtype."""

from __future__ import annotations

from typing import Any, NamedTuple

# The ways of differentiating, by a case's mode and order.
WAYS = {
    ("backward", 1): "reverse",
    ("forward", 1): "forward",
    ("backward", 2): "reverse-over-reverse",
    ("forward", 2): "reverse-over-forward",
    ("vmap", 1): "vmap-of-grad",
    ("checkpoint", 1): "checkpoint",
}
LAYOUTS = ("transposed", "channels-last", "expanded", "sliced")
UPSTREAM = "upstream-"  # before a layout, this gives it to the output's gradient
# How likely training is to meet a case, the likeliest first. docs/verdicts.md defines them.
IMPACTS = ORDINARY, BOUNDARY, EXTREME = ("ordinary", "boundary", "extreme")


class Input(NamedTuple):
    """An input is a named tensor.

    `values` is flat, with a complex number as its two parts. It repeats to fill the shape.
    """

    name: str
    shape: tuple[int, ...]
    values: tuple[float, ...]

    @property
    def size(self) -> int:
        size = 1
        for length in self.shape:
            size *= length
        return size


class Case(NamedTuple):
    """The fields from `dtype` to `packages`, and from `input_types` to `probed`, decide what runs.

    `revision` is their hash.
    """

    name: str
    op: str
    dtype: str
    expr: str
    inputs: tuple[Input, ...]
    wrt: tuple[str, ...]
    setup: str = ""
    upstream: tuple[float, ...] | None = None  # flat and real; a built-in case's repeats
    order: int = 1
    mode: str = "backward"  # with `order`, this decides the `way` of differentiating
    own: bool = False  # from a user's case file
    packages: str = ""  # a digest of what `--with` installed
    revision: str = ""
    stated: tuple[float | None, ...] | None = None  # the user's own `grad`, flat over `wrt`
    where: str = ""  # the boundary, in words: "at a constant input"
    title: str = ""
    advice: str = ""
    safe_form: str = ""  # the name of the case that shows how to write this safely
    founding: bool = False
    cuda_only: bool = False
    timed: bool = False
    # For each input, its own type or "" for the case's dtype. It is empty if none has its own.
    input_types: tuple[str, ...] = ()
    layout: str = ""  # one of LAYOUTS, for the inputs or after UPSTREAM; empty if contiguous
    probed: bool = False  # differences of the forward pass are taken too, to judge it by
    impact: str = ""  # one of IMPACTS
    condition: str = ""  # when a live call is like this case: conditions.py says how to test that

    @property
    def way(self) -> str:
        """Return how the case is differentiated, such as `reverse-over-forward`."""
        return WAYS[self.mode, self.order]

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    def type_of(self, tensor: Input) -> str:
        """Return the dtype of one of the inputs."""
        names = [each.name for each in self.inputs]
        return dict(zip(names, self.input_types)).get(tensor.name) or self.dtype

    @classmethod
    def from_json(cls, fields: list[Any]) -> Case:
        name, op, dtype, expr, inputs, *rest = fields
        return cls(name, op, dtype, expr, tuple(map(Input._make, inputs)), *rest)
