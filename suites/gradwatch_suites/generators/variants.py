"""Make the cases of one form of a call: its points, layouts and ways of differentiating.

The full cross product would be millions of cases. So the points run in reverse mode, and each other
layout and way runs once for each form, and at zeros once for each operator. The ways of torch.func
and the dimensions of size 1 are for each operator's first form alone.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gradwatch_suites.core.case import (
    AUTOCAST,
    BOUNDARY,
    EXTREME,
    FUNC_WAYS,
    LAYOUTS,
    ORDINARY,
    PLAIN_WAYS,
    UNIT,
    UPSTREAM,
    WAYS,
    Case,
    Input,
)
from gradwatch_suites.generators.declare import add, slug
from gradwatch_suites.generators.families import UNEVEN
from gradwatch_suites.generators.operands import Operand, given
from gradwatch_suites.generators.points import CONTROL
from gradwatch_suites.oracle.answers import FiniteDifferences


@dataclass(frozen=True)
class Form:
    """A form is one way to call an operator: an expression, and the tensors that it takes."""

    op: str
    expr: str
    operands: Mapping[str, Operand]
    literals: Mapping[str, str]  # the other arguments that the declaration chose, as source
    remark: str = ""  # such as "in place"
    key: str = ""

    @property
    def wrt(self) -> tuple[str, ...]:
        return tuple(name for name, operand in self.operands.items() if operand.is_differentiated)


@dataclass(frozen=True)
class Treatment:
    """The extra points, dtypes and excuses that some forms need, beyond what every form gets."""

    # Further points by their descriptions, each with the values of the operands that differ there.
    at: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    saturates: bool = False  # the operator has an exponential, and so also runs far from 0
    halves: bool = False  # the form also runs in float16 and bfloat16
    strided: bool = False  # the result depends on the input's strides, so inputs get no layouts
    excuse: str = ""  # why a result that departs from finite differences is never wrong
    boundary_excuse: str = ""  # such an excuse, for every point but the ordinary one
    excused_if: str = ""  # limits `boundary_excuse` to the forms whose expression has this text
    setup: str = ""
    advice: str = ""


@dataclass(frozen=True)
class _Point:
    word: str  # in a case's name
    where: str
    inputs: tuple[Input, ...]
    impact: str = BOUNDARY


_AUTOGRAD_WAYS = [way for way in WAYS.values() if way not in (*PLAIN_WAYS, *FUNC_WAYS, AUTOCAST)]
# An operator, and a size in its first form that the other arguments or the operator itself ask for.
_SIZES_THAT_MUST_STAY = """
affine_grid:2 affine_grid:3 as_strided:2 as_strided:3 as_strided_scatter:2 as_strided_scatter:3
avg_pool1d:5 avg_pool2d:3 avg_pool2d:4 avg_pool3d:2 avg_pool3d:3 batch_norm:2 channel_shuffle:6
conv1d:5 conv2d:3 conv3d:3 cross:3 diagonal_scatter:2 diagonal_scatter:3 dsplit:3 fold:4 glu:4
gradient:3 grid_sample:2 group_norm:2 gru:3 gru_cell:2 gru_cell:6 hfft:3 hfft2:3 hfftn:3
householder_product:3 hsplit:3 im2col:3 instance_norm:2 irfft:3 irfft2:3 irfftn:3 istft:3
layer_norm:3 lp_pool1d:5 lp_pool2d:3 lp_pool2d:4 lp_pool3d:2 lp_pool3d:3 lstm:4 lstm_cell:2
lstm_cell:8 max_pool1d:5 max_pool2d:3 max_pool2d:4 max_pool3d:2 max_pool3d:3 multi_head_attention:2
multi_head_attention:6 narrow:3 narrow_copy:3 ormqr:3 pack_padded_sequence:2 pack_padded_sequence:3
pixel_shuffle:4 pixel_unshuffle:2 pixel_unshuffle:4 reshape:2 reshape:3 reshape_as:2 reshape_as:3
rms_norm:3 select:3 select_scatter:3 slice_scatter:2 slice_scatter:3 split_with_sizes:3 stft:6
sum_to_size:2 tensorinv:4 tensorsolve:2 tensorsolve:4 topk:3 unflatten:3 unfold:5
unsafe_split_with_sizes:3 vander:3 view:2 view:3 view_as:2 view_as:3 view_as_complex:2 vsplit:2
"""
_operators_with_a_form: set[str] = set()


def declare(form: Form, treatment: Treatment) -> None:
    """Declare all the cases of a form."""
    is_first = form.op not in _operators_with_a_form
    _operators_with_a_form.add(form.op)
    ordinary, zeros, *others = _points(form, treatment)
    plain = _Cases(form, treatment, ordinary)
    for dtype in ("float32", "float64", *(("float16", "bfloat16") if treatment.halves else ())):
        plain.add(dtype=dtype)
    plain.add_layouts()
    plain.add_ways([*_AUTOGRAD_WAYS, *FUNC_WAYS] if is_first else _AUTOGRAD_WAYS)
    if is_first or treatment.halves:
        plain.add_autocast(in_full=is_first)
    if len(form.wrt) > 1:
        for name in form.wrt:
            plain.add(f"only-{name}", f"with only {name} requiring a gradient", wrt=(name,))
    for point in (zeros, *others):
        if point.inputs == ordinary.inputs:
            continue
        cases = _Cases(form, treatment, point)
        cases.add()
        if is_first and point is zeros:
            cases.add_layouts()
        if is_first and point.word in ("zeros", "far"):
            cases.add_ways(_AUTOGRAD_WAYS)
        if is_first:
            cases.add_ways(FUNC_WAYS if point.word in ("zeros", "ties", "far") else ["func-grad"])
    if is_first and (empty := _emptied(ordinary, form)):
        _Cases(form, treatment, empty).add()
    if is_first:
        _declare_with_unit_dimensions(form, treatment)


def _declare_with_unit_dimensions(form: Form, treatment: Treatment) -> None:
    """Declare a form with each of its sizes in turn shrunk to 1, wherever an operand has it.

    An index or a mask may not fit the smaller shape, so a form with given values is left out.
    """
    operands = form.operands
    if any(each.given is not None for each in operands.values()):
        return
    for size in sorted({size for each in operands.values() for size in each.shape if size > 1}):
        if f"{form.op}:{size}" in _SIZES_THAT_MUST_STAY.split():
            continue
        shrunk = {
            name: replace(each, shape=tuple(1 if n == size else n for n in each.shape))
            for name, each in operands.items()
        }
        smaller = replace(form, operands=shrunk)
        inputs = next(_points(smaller, treatment)).inputs
        point = _Point(f"1-for-{size}", "with a dimension of size 1", inputs)
        _Cases(smaller, treatment, point).add(topic=UNIT)


def _points(form: Form, treatment: Treatment) -> Iterator[_Point]:
    """Yield the ordinary point, the point of zeros, and then the other boundaries."""
    operands = list(enumerate(form.operands.items()))

    def inputs(values: Sequence[Sequence[float]]) -> tuple[Input, ...]:
        pairs = zip(form.operands.items(), values, strict=True)
        return tuple(Input(name, operand.shape, tuple(each)) for (name, operand), each in pairs)

    ordinary = inputs([operand.ordinary(name) for _, (name, operand) in operands])
    has_mask = "fill" in form.literals
    yield _Point("control", CONTROL, ordinary, BOUNDARY if has_mask else ORDINARY)
    yield _Point("zeros", "at zeros", inputs([each.zeros(name) for _, (name, each) in operands]))
    some_zeros = [operand.some_zeros(name, position) for position, (name, operand) in operands]
    yield _Point("some-zeros", "with some zeros", inputs(some_zeros))
    yield _Point("ties", "at ties", inputs([each.ties(name) for _, (name, each) in operands]))
    if treatment.saturates:
        far = [operand.far(name, position) for position, (name, operand) in operands]
        yield _Point("far", "far from 0", inputs(far))
    for where, values in treatment.at.items():
        if values.keys() <= form.operands.keys():
            moved = (_filled(each, values.get(each.name)) for each in ordinary)
            yield _Point(slug(where), where, tuple(moved))


def _filled(tensor: Input, values: Any) -> Input:
    """Return a tensor with `values` repeated to fill its shape, or unchanged if they are None."""
    if values is None:
        return tensor
    flat = given(values).ordinary(tensor.name)
    return tensor._replace(values=tuple(flat[at % len(flat)] for at in range(tensor.size)))


def _emptied(ordinary: _Point, form: Form) -> _Point | None:
    """Return the point at which every operand of the first operand's shape has no rows."""
    shape = next(iter(form.operands.values())).shape
    if not shape:
        return None
    inputs = tuple(
        Input(tensor.name, (0, *shape[1:]), ()) if tensor.shape == shape else tensor
        for tensor in ordinary.inputs
    )
    return _Point("empty", "on an empty tensor", inputs, EXTREME)


@dataclass(frozen=True)
class _Cases:
    """Declares the cases of one form at one point."""

    form: Form
    treatment: Treatment
    point: _Point

    def add(self, word: str = "", words: str = "", **fields: Any) -> None:
        """Declare one case. `word` goes into its name, and `words` into its description."""
        form, treatment, point = self.form, self.treatment, self.point
        types = tuple(operand.dtype for operand in form.operands.values())
        call = ", ".join(filter(None, [self._arguments(), form.remark]))
        plain: dict[str, Any] = {
            "name": "-".join(filter(None, [form.op, form.key, point.word, word])),
            "op": form.op,
            "dtype": "float32",
            "expr": form.expr,
            "inputs": point.inputs,
            "input_types": types if any(types) else (),
            "wrt": form.wrt,
            "setup": treatment.setup,
            "upstream": tuple(map(float, UNEVEN)),
            "probed": True,
            "where": ", ".join(filter(None, [f"({call}) {point.where}", words])),
            "impact": point.impact,
            "advice": treatment.advice,
        }
        case = Case.from_columns(**plain | fields)
        is_ordinary = point.word == "control" and case.layout != "expanded"
        is_excused = not is_ordinary and treatment.excused_if in form.expr
        excuse = treatment.excuse or (treatment.boundary_excuse if is_excused else "")
        if case.mode == AUTOCAST and form.op.endswith("_distribution"):
            excuse = (
                excuse or "A distribution's formulas are composed, and lose digits in a half type."
            )
        add(case, FiniteDifferences(excuse))

    def add_layouts(self) -> None:
        """Declare the case with other strides for its inputs, and for its upstream gradient."""
        for layout in LAYOUTS:
            if not self._allows(layout):
                continue
            # The rows of an expanded tensor are tied, which is a boundary.
            tied = {"inputs": self._expanded(), "impact": BOUNDARY} if layout == "expanded" else {}
            if not self.treatment.strided:
                self.add(layout, f"with {layout} inputs", layout=layout, **tied)
        for layout in LAYOUTS:
            if layout == "expanded":
                words = "with an expanded upstream gradient"
                self.add(UPSTREAM + layout, words, layout=UPSTREAM + layout, upstream=None)
            elif self._allows(layout):
                words = f"with a {layout} upstream gradient"
                self.add(UPSTREAM + layout, words, layout=UPSTREAM + layout)

    def add_ways(self, ways: Sequence[str]) -> None:
        """Declare the case in some other ways of differentiating than reverse mode."""
        for (mode, order), way in WAYS.items():
            if way not in ways:
                continue
            words, expr = "", self.form.expr
            if order == 2 and self.point.word == "control":
                # A linear operator's second derivative is 0. Squaring the result brings in the
                # derivative of the backward pass with respect to the upstream gradient.
                words, expr = "squared", f"({expr}).pow(2)"
            self.add(way, words, mode=mode, order=order, expr=expr)

    def add_autocast(self, in_full: bool) -> None:
        """Declare the case under autocast, as a layer in the middle of a model meets it.

        Its first operand then has the half type, and its weights are float32. `in_full` adds
        float16, and the call with half types alone. Together the two calls show whether autocast
        takes the operator down, up, or to its widest operand's type.
        """
        operands = self.form.operands
        first = next(word for word in re.findall(r"\w+", self.form.expr) if word in self.form.wrt)
        mixed = tuple(each.dtype or "float32" * (name != first) for name, each in operands.items())
        for dtype in ("bfloat16", "float16") if in_full else ("bfloat16",):
            if "float32" in mixed:
                words = "with its other operands in float32"
                self.add("autocast-mixed", words, mode=AUTOCAST, dtype=dtype, input_types=mixed)
            if in_full or "float32" not in mixed:
                self.add(AUTOCAST, mode=AUTOCAST, dtype=dtype)

    def _allows(self, layout: str) -> bool:
        """Say whether a layout would give some operand other strides."""
        operands = self.form.operands.values()
        if layout == "transposed":
            return any(len(each.shape) > 1 and min(each.shape[-2:]) > 1 for each in operands)
        if layout == "channels-last":
            return any(len(each.shape) > 3 for each in operands)
        if layout == "expanded":
            differentiated = [each for each in operands if each.is_differentiated]
            would_be_singular = any(
                each.is_matrix and len(each.shape) == 2 for each in differentiated
            )
            has_rows = any(each.shape and each.shape[0] > 1 for each in differentiated)
            return has_rows and not would_be_singular
        return True

    def _expanded(self) -> tuple[Input, ...]:
        """Return the inputs, with each differentiated input's first row copied to all its rows."""
        found = []
        for tensor in self.point.inputs:
            if tensor.name in self.form.wrt and tensor.shape and tensor.size:
                row = tensor.values[: tensor.size // tensor.shape[0]]
                tensor = tensor._replace(values=row * tensor.shape[0])
            found.append(tensor)
        return tuple(found)

    def _arguments(self) -> str:
        """Return the form's shapes and arguments in words, such as "x: 2 × 3, dim=0"."""
        tensors = [
            f"{name}: {operand.dtype} {' × '.join(map(str, operand.shape)) or '0-d'}"
            for name, operand in self.form.operands.items()
        ]
        literals = [f"{name}={text}" for name, text in self.form.literals.items()]
        return ", ".join([*tensors, *literals]).replace(":  ", ": ")
