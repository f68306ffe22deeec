"""Turn a case into Python source. The runner executes its stages, and a reproducer prints them."""

from __future__ import annotations

import re
import textwrap
from typing import Iterable, NamedTuple, Sequence

from gradwatch_suites.core.benchmark import is_benchmark
from gradwatch_suites.core.case import (
    AUTOCAST,
    DRAWS,
    EAGER,
    ONES,
    TRANSFORMS,
    UPSTREAM,
    Case,
    Computation,
    Input,
)
from gradwatch_suites.core.outcome import Outcome

IMPORTS = "from math import inf, nan\n\nimport torch\nimport torch.nn.functional as F"

# A case's input can't take a name that the program itself uses.
RESERVED = ("torch", "F", "inf", "nan", "result", "upstream", "grads")

_SECOND_ORDER = """\
grads = torch.autograd.grad(result, [{wrt}], upstream, create_graph=True, allow_unused=True)
grads = [{total} for g in grads if g is not None and g.requires_grad]
grads = torch.autograd.grad(grads, [{wrt}], allow_unused=True) if grads else [None] * {count}"""

_ALONG_THE_RAMP = (
    "(g.reshape(-1) * torch.tensor(range(1, g.numel() + 1), dtype=g.dtype, device=g.device)).sum()"
)

_FORWARD_MODE = """\
from torch.autograd import forward_ad

def slopes(function, at):
    found = []
    for step in torch.eye(at.numel(), dtype=at.dtype, device=at.device):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(at.detach(), step.view_as(at).clone())
            tangent = forward_ad.unpack_dual(function(dual))[1]
            if tangent is None:  # for which jvp gives zeros
                tangent = torch.zeros_like(upstream)
            found.append((tangent * upstream).sum())
    return torch.stack(found)

grads = [{calls}]"""

_REVERSE_OVER_FORWARD = """\
from torch.autograd import forward_ad

def dual(at):
    return forward_ad.make_dual(at, at.new_tensor(range(1, at.numel() + 1)).view(at.shape))

with forward_ad.dual_level():
    tangent = forward_ad.unpack_dual((lambda {wrt}: {expr})({duals}))[1]
grads = [None] * {count}
if tangent is not None and tangent.requires_grad:
    grads = torch.autograd.grad(tangent, [{wrt}], upstream, allow_unused=True)"""

_TOTAL = """\
def total({wrt}):
    return (({expr}) * upstream).sum()
"""
_RAMP = """\
def ramp(t):
    return torch.tensor(range(1, t.numel() + 1), dtype=t.dtype, device=t.device).view(t.shape)
"""
_THROUGH_TORCH_FUNC = {
    "func-grad": _TOTAL + "grads = torch.func.grad(total, {positions})({wrt})",
    "func-hessian": _TOTAL
    + _RAMP
    + """\
hessian = torch.func.hessian(total, {positions})({wrt})
grads = [sum(torch.tensordot(h, ramp(t), t.dim()) for h, t in zip(row, [{wrt}])) for row in hessian]
""",
    "forward-over-forward": _TOTAL
    + _RAMP
    + """\
def along_the_ramp(*at):
    return torch.func.jvp(total, at, tuple(map(ramp, at)))[1]
grads = torch.func.jacfwd(along_the_ramp, {positions})({wrt})""",
}

# The point is the second of the batch, so that a gradient from the wrong member shows.
_VMAP_OF_GRAD = """\
grads = torch.func.grad(lambda {wrt}: (({expr}) * upstream).sum(), tuple(range({count})))
grads = [g[1] for g in torch.func.vmap(grads)(*[torch.stack([t / 2, t]) for t in [{wrt}]])]"""

_CHECKPOINT = """\
from torch.utils.checkpoint import checkpoint

result = checkpoint(lambda {wrt}: {expr}, {wrt}, use_reentrant=False)
grads = torch.autograd.grad(result, [{wrt}], upstream, allow_unused=True)"""

# Each expression gives `t` other strides. An expanded case's rows are all equal, to allow that.
_LAYOUTS = {
    "transposed": "t.transpose(-1, -2).contiguous().transpose(-1, -2) if t.dim() > 1 else t",
    "channels-last": "t.permute(0, *range(2, t.dim()), 1).contiguous()"
    ".permute(0, t.dim() - 1, *range(1, t.dim() - 1)) if t.dim() > 2 else t",
    "expanded": "t[:1].expand_as(t) if t.dim() else t",
    "sliced": "torch.stack([torch.zeros_like(t), t], -1)[..., 1]",
}
# This is the upstream gradient that `result.sum().backward()` gives.
_ONE_EXPANDED = "result.new_ones(()).expand_as(result)"

# A user's expression may give several tensors, in any nesting. They are differentiated as one.
JOINING = """\
def _joined(value):
    def tensors_in(value):
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, (tuple, list)):
            return [tensor for item in value for tensor in tensors_in(item)]
        return [value] if torch.is_tensor(value) and value.is_floating_point() else []

    tensors = tensors_in(value)
    if torch.is_tensor(value) or not tensors:
        return value
    return torch.cat([tensor.reshape(-1).to(tensors[0].dtype) for tensor in tensors])"""

_COMPILING = """\
def _function({names}):
    return {expr}
_compiled = torch.compile(_function, backend="{backend}", fullgraph={is_whole})"""

_SIDE_BY_SIDE = """\
for _name, _run in [("eager", _function), ("{execution}", _compiled)]:
    try:
{stages}
        print(torch.__version__, _name, result, grads)
    except Exception as error:
        print(torch.__version__, _name, "raises", repr(error))"""

# A build that lacks autocast to float16 on the CPU would only warn, and run without it.
_WITH_AUTOCAST_OR_NOT_AT_ALL = """\
import warnings
warnings.filterwarnings("error", "(?s).*Disabling autocast")"""

# The runner stores 0 for an input that the result doesn't depend on, where torch gives None.
_ZERO_FOR_NONE = "grads = [torch.zeros_like(t) if g is None else g for g, t in zip(grads, [{wrt}])]"
# The runner turns TF32 off through its environment. By default cuDNN would use it.
_WITHOUT_TF32 = "torch.backends.cudnn.allow_tf32 = False"


class Program(NamedTuple):
    """The Python source of a case's stages, in the order in which they run."""

    setup: str
    inputs: str
    forward: str
    upstream: str
    backward: str


def program(case: Computation, device: str, several: bool = False) -> Program:
    """Return a case's stages. With `several`, they cope with an expression of several tensors."""
    if is_benchmark(case):
        setup = f'device = "{device}"\ntorch.manual_seed(0)\n\n{case.setup}'
        return Program(setup, inputs="", forward=case.expr, upstream="", backward="")
    if case.is_a_value_case:
        return _value_program(case, device)
    setup, expr = case.setup, enclosed(case.expr)
    if several:
        setup, expr = f"{setup}\n{JOINING}", f"_joined(({expr}))"
    if case.layout and case.layout != f"{UPSTREAM}expanded":
        strided = _LAYOUTS[case.layout.replace(UPSTREAM, "")]
        setup = f"{setup}\ndef {_layout_function(case)}(t):\n    return {strided}"
    if case.mode == AUTOCAST and case.dtype == "float16":
        setup = f"{setup}\n{_WITH_AUTOCAST_OR_NOT_AT_ALL}"
    return Program(
        setup=setup,
        inputs="\n".join(_input(case, tensor, device) for tensor in case.inputs),
        forward=_forward(case, device, expr),
        upstream=f"upstream = {_upstream(case)}",
        backward=_backward(case),
    )


def _forward(case: Computation, device: str, expr: str) -> str:
    if case.mode == AUTOCAST:
        return f'with torch.autocast("{device}", dtype=torch.{case.dtype}):\n    result = {expr}'
    return f"result = {expr}"


def _value_program(case: Computation, device: str) -> Program:
    """Return the stages of a value case, whose code may use the names `device` and `dtype`."""
    names = {"device": f'"{device}"', "dtype": f"torch.{case.dtype}"}
    used = re.findall(r"(?<![.\w])\w+\b(?!=)", f"{case.setup} {case.expr}")
    lines = [f"{name} = {value}" for name, value in names.items() if name in used]
    seeding = "torch.manual_seed(0)\n" if case.mode == DRAWS else ""
    return Program(
        setup="\n".join([*lines, case.setup]),
        inputs="\n".join(_input(case, tensor, device) for tensor in case.inputs),
        forward=f"{seeding}result = {case.expr}",
        upstream="",
        backward="",
    )


def compiled_program(
    case: Computation, device: str, backend: str, several: bool = False, is_whole: bool = True
) -> Program:
    """Return a case's stages with its expression compiled. Unless `is_whole`, graphs may break."""
    stages, names = program(case, device, several), ", ".join(each.name for each in case.inputs)
    compiling = _COMPILING.format(
        names=names, expr=enclosed(case.expr), backend=backend, is_whole=is_whole
    )
    call = f"_compiled({names})"
    return stages._replace(
        setup=f"{stages.setup}\n{compiling}",
        forward=_forward(case, device, f"_joined({call})" if several else call),
    )


def function_source(case: Computation) -> str:
    """Return the expression as a lambda that takes all the inputs."""
    return f"lambda {', '.join(each.name for each in case.inputs)}: ({enclosed(case.expr)})"


def graph_key(case: Case) -> str:
    """Return a text that is equal for cases that differ only in values, and share a graph."""
    if case.own:
        return case.revision  # a user's code may do anything, so it shares nothing
    inputs = [(each.name, list(each.shape), case.type_of(each)) for each in case.inputs]
    return repr((case.expr, case.setup, inputs, list(case.wrt), case.layout, case.mode))


def may_give_several(case: Case, outcomes: Iterable[Outcome]) -> bool:
    """Say whether an expression may give several tensors, whose joining leaves a CatBackward."""
    return case.own and any("CatBackward" in node for each in outcomes for node in each.nodes)


def reproducer(case: Case, device: str, several: bool = False, execution: str = EAGER) -> str:
    """Return a script that needs only torch, and runs what the runner ran.

    For a compiled execution, the script prints eager mode's result too.
    """
    stages = program(case, device, several)
    if case.is_a_value_case:
        return as_script([*stages, "print(torch.__version__, result.tolist())"], device)
    if execution != EAGER:
        stages = compiled_program(case, device, execution, several)
        stages = stages._replace(forward=stages.forward.replace("_compiled(", "_run(", 1))
    setup, *each_time = [*stages, _ZERO_FOR_NONE.format(wrt=", ".join(case.wrt))]
    if execution == EAGER:
        shown = "result.dtype, result" if case.mode == AUTOCAST else "result"
        return as_script([setup, *each_time, f"print(torch.__version__, {shown}, grads)"], device)
    indented = textwrap.indent("\n".join(each_time), " " * 8)
    return as_script([setup, _SIDE_BY_SIDE.format(execution=execution, stages=indented)], device)


def as_script(stages: Sequence[str], device: str) -> str:
    """Join stages into a script, with only the imports that the script uses."""
    if device == "cuda":
        stages = [_WITHOUT_TF32, *stages]
    body = "\n".join(stage.strip() for stage in stages if stage.strip())
    constants = [name for name in ("inf", "nan") if re.search(rf"\b{name}\b", body)]
    imports = []
    if constants:
        imports.append(f"from math import {', '.join(constants)}")
    if "timeit.Timer" in body:
        imports.append("import timeit")
    imports.append("import torch")
    if re.search(r"\bF\b", body):
        imports.append("import torch.nn.functional as F")
    return "\n".join([*imports, "", body, ""])


def literal(tensor: Input, dtype: str) -> str:
    """Return an input's values as Python source: nested lists, or a list times a count."""
    numbers = _numbers(tensor.values, dtype)
    if not numbers:
        return "[]"
    if len(numbers) < tensor.size:
        return f"{_nested(numbers, [len(numbers)])} * {tensor.size // len(numbers)}"
    return _nested(numbers, tensor.shape)


def _input(case: Computation, tensor: Input, device: str) -> str:
    dtype = case.type_of(tensor)
    values = literal(tensor, dtype)
    source = f'torch.tensor({values}, dtype=torch.{dtype}, device="{device}")'
    is_flat = not tensor.values or not values.endswith("]")
    if is_flat and len(tensor.shape) > 1:
        source += f".reshape{tuple(tensor.shape)}"
    is_differentiated = tensor.name in case.wrt
    # A constant keeps its values, which an expanded tensor couldn't hold.
    if case.layout in _LAYOUTS and (is_differentiated or case.layout != "expanded"):
        source = f"{_layout_function(case)}({source})"
    if is_differentiated and case.way not in ("forward", *TRANSFORMS):
        source += ".requires_grad_()"
    return f"{tensor.name} = {source}"


def _layout_function(case: Computation) -> str:
    return case.layout.replace(UPSTREAM, "").replace("-", "_")


def _upstream(case: Computation) -> str:
    if case.layout == f"{UPSTREAM}expanded":
        return _ONE_EXPANDED
    if case.upstream is None:
        return "torch.ones_like(result)"
    values = repr(list(case.upstream))
    if len(case.upstream) == 1:
        values += " * result.numel()"
    elif not case.own:
        values = f"({values} * result.numel())[: result.numel()]"
    source = f"torch.tensor({values}, dtype=result.dtype, device=result.device)"
    source += ".reshape(result.shape)"
    return f"{_layout_function(case)}({source})" if case.layout.startswith(UPSTREAM) else source


def _backward(case: Computation) -> str:
    wrt = ", ".join(case.wrt)
    parts = {"wrt": wrt, "expr": enclosed(case.expr), "count": len(case.wrt)}
    if case.way == "reverse-over-forward":
        duals = ", ".join(f"dual({name})" for name in case.wrt)
        return _REVERSE_OVER_FORWARD.format(duals=duals, **parts)
    if case.way == "vmap-of-grad":
        return _VMAP_OF_GRAD.format(**parts)
    if case.way in _THROUGH_TORCH_FUNC:
        return _THROUGH_TORCH_FUNC[case.way].format(positions=tuple(range(len(case.wrt))), **parts)
    if case.way == "checkpoint":
        return _CHECKPOINT.format(**parts)
    if case.way == "forward":
        calls = (f"slopes(lambda {name}: {parts['expr']}, {name})" for name in case.wrt)
        return _FORWARD_MODE.format(calls=", ".join(calls))
    if case.order == 2:
        total = "g.sum()" if case.direction == ONES else _ALONG_THE_RAMP
        return _SECOND_ORDER.format(total=total, **parts)
    return f"grads = torch.autograd.grad(result, [{wrt}], upstream, allow_unused=True)"


def enclosed(expr: str) -> str:
    """Put brackets around an expression that has several lines, or may end in a comment."""
    return f"(\n{expr}\n)" if "\n" in expr or "#" in expr else expr


def _numbers(values: Sequence[float], dtype: str) -> list[str]:
    if dtype == "bool":
        return [repr(bool(value)) for value in values]
    if "int" in dtype:
        return [repr(int(value)) for value in values]
    if "complex" not in dtype:
        return [repr(value) for value in values]
    return [f"complex({real!r}, {imag!r})" for real, imag in zip(values[::2], values[1::2])]


def _nested(numbers: list[str], shape: Sequence[int]) -> str:
    if not shape:
        return numbers[0]
    step = len(numbers) // shape[0]
    rows = (_nested(numbers[at : at + step], shape[1:]) for at in range(0, len(numbers), step))
    return "[" + ", ".join(rows) + "]"
