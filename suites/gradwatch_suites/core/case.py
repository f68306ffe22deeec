"""A case is an expression, its inputs, and how it is differentiated, in one dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

# A case in one of these modes takes no derivative, and is called a value case. The mode says what
# its output holds.
VALUE_MODES = PARAMETERS, RATES, GRADIENTS, DRAWS, BUFFERS, OUTPUT = (
    "parameters",
    "rates",
    "gradients",
    "draws",
    "buffers",
    "output",
)
NO_DERIVATIVE = "none"
# In this mode the forward pass runs under torch.autocast, to the case's dtype.
AUTOCAST = "autocast"
# The ways of differentiating, by a case's mode and order.
WAYS = {
    ("backward", 1): "reverse",
    ("forward", 1): "forward",
    ("backward", 2): "reverse-over-reverse",
    ("forward", 2): "reverse-over-forward",
    ("vmap", 1): "vmap-of-grad",
    ("checkpoint", 1): "checkpoint",
    ("func", 1): "func-grad",
    ("func", 2): "func-hessian",
    ("jacfwd", 2): "forward-over-forward",
    (AUTOCAST, 1): AUTOCAST,
    **{(mode, 1): NO_DERIVATIVE for mode in VALUE_MODES},
}
FUNC_WAYS = ("func-grad", "func-hessian", "forward-over-forward")
TRANSFORMS = ("vmap-of-grad", *FUNC_WAYS)  # the ways that go through torch.func
PLAIN_WAYS = ("reverse", NO_DERIVATIVE)  # which any training meets
LAYOUTS = ("transposed", "channels-last", "expanded", "sliced")
UPSTREAM = "upstream-"  # before a layout, this gives it to the output's gradient
# How likely training is to meet a case, the likeliest first. docs/verdicts.md defines them.
IMPACTS = ORDINARY, BOUNDARY, EXTREME = ("ordinary", "boundary", "extreme")
# What a case is about, where that lies around one small call of its operator.
ENGINE, CHAIN, COMPOSITION, LARGE, UNIT = (
    "engine",  # hooks, custom Functions, checkpoints and other parts of autograd's machinery
    "chain",  # a few steps of indexing, viewing and writing in place
    "composition",  # a few operators that a compiler would fuse
    "large",  # tensors that are generated, and judged along a few directions
    "unit",  # a dimension of size 1
)
# How a case's expression is executed. Each of the compiled ones is named for its backend.
EXECUTIONS = EAGER, AOT_EAGER, INDUCTOR = ("eager", "aot_eager", "inductor")
COMPILED = (AOT_EAGER, INDUCTOR)
# A second derivative is a Hessian-vector product. Its vector is 1, 2, 3 and so on, or all ones.
RAMP, ONES = "ramp", "ones"


class Input(NamedTuple):
    """A named input tensor of a case.

    `values` is flat, and holds a complex number as its real and imaginary parts. The values repeat
    to fill the shape.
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


@dataclass(frozen=True)
class Computation:
    """The fields of a case that decide what torch runs."""

    dtype: str
    expr: str
    inputs: tuple[Input, ...]
    wrt: tuple[str, ...]  # the names of the inputs that are differentiated
    setup: str = ""
    upstream: tuple[float, ...] | None = None  # flat and real; a built-in case's repeats
    order: int = 1
    mode: str = "backward"  # with `order`, this decides the `way` of differentiating
    # Each input's own dtype, or "" for the case's. The tuple is empty if all take the case's.
    input_types: tuple[str, ...] = ()
    layout: str = ""  # one of LAYOUTS, for the inputs or after UPSTREAM; empty if contiguous
    probed: bool = False  # whether the gradient is judged by finite differences
    own: bool = False  # whether the case is a user's, whose code may do anything to its process
    packages: str = ""  # a digest of what `--with` installed

    @property
    def way(self) -> str:
        """Return how the expression is differentiated, such as `reverse-over-forward`."""
        return WAYS[self.mode, self.order]

    @property
    def direction(self) -> str:
        """Return the vector of the case's Hessian-vector product: RAMP or ONES.

        A built-in case takes the ramp, because a vector of ones gives 0 for std, softmax and every
        other shift-invariant function. A user's case takes ones, which are easy to work out by
        hand. A first-order case has no such product, and gives RAMP.
        """
        return ONES if self.own and self.way == "reverse-over-reverse" else RAMP

    @property
    def is_a_value_case(self) -> bool:
        return self.mode in VALUE_MODES

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def can_be_compiled(self) -> bool:
        """Say whether the case is a first derivative in reverse mode, as torch.compile needs."""
        return self.way in ("reverse", AUTOCAST)

    def type_of(self, tensor: Input) -> str:
        """Return the dtype of one of the inputs."""
        names = [each.name for each in self.inputs]
        return dict(zip(names, self.input_types)).get(tensor.name) or self.dtype


class Description(NamedTuple):
    """The prose that tells a reader about a case."""

    where: str = ""  # the boundary, in words: "at a constant input"
    title: str = ""
    advice: str = ""
    safe_form: str = ""  # the name of the case that shows how to write this safely
    topic: str = ""  # such as ENGINE, or empty


class Scheduling(NamedTuple):
    """The flags that decide which runs include a case."""

    founding: bool = False  # whether it is one of the well-known cases, which are listed first
    cuda_only: bool = False
    timed: bool = False


_NO_DESCRIPTION, _DEFAULT_SCHEDULING = Description(), Scheduling()


@dataclass(frozen=True)
class Case(Computation):
    """A computation with a name and an operator, under which its results are filed."""

    name: str = ""
    op: str = ""
    revision: str = ""  # a hash of the computation, by which stored results are keyed
    stated: tuple[float | None, ...] | None = None  # the user's own `grad`, flat over `wrt`
    impact: str = ""  # one of IMPACTS
    # The clauses that a call must meet to be like this case; see conditions.py. It is empty if no
    # single call can be, as with several steps of an optimizer.
    condition: str = ""
    description: Description = _NO_DESCRIPTION
    scheduling: Scheduling = _DEFAULT_SCHEDULING

    @classmethod
    def from_columns(cls, **columns: Any) -> Case:
        """Make a case from flat keywords, which include those of its description and scheduling."""
        description, scheduling = (
            {name: columns.pop(name) for name in part._fields if name in columns}
            for part in (Description, Scheduling)
        )
        return cls(
            description=Description(**description), scheduling=Scheduling(**scheduling), **columns
        )

    def columns(self) -> dict[str, Any]:
        """Return the case's fields as a store's flat columns, which `from_columns` takes back."""
        flat = {**vars(self), **self.description._asdict(), **self.scheduling._asdict()}
        del flat["description"], flat["scheduling"]
        return flat

    @classmethod
    def from_json(cls, fields: list[Any]) -> Case:
        """Make a case from the decoded JSON of `to_json`."""
        dtype, expr, inputs, *others, description, scheduling = fields
        parts: list[Any] = [*others, Description(*description), Scheduling(*scheduling)]
        return cls(dtype, expr, tuple(map(Input._make, inputs)), *parts)

    def to_json(self) -> list[Any]:
        """Return the fields in order. Pass this method as the `default` of `json.dumps`."""
        return list(vars(self).values())
