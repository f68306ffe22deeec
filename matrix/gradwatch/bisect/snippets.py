"""Python source that extends a case's reproducer: finite differences, checks and a test."""

import itertools
import json
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from gradwatch.model import Target
from gradwatch_suites.core.case import EAGER, ONES, UPSTREAM, Case, Input
from gradwatch_suites.core.outcome import Outcome
from gradwatch_suites.runner.program import (
    IMPORTS,
    as_script,
    compiled_program,
    program,
    reproducer,
)

LARGEST = 64  # elements that are estimated, or written out
_OUR_NAMES = re.compile(
    r"\b(weighted|along|ramp|differences|expected|slope|shares|strided|\w+_64)\b"
)
_PRINTED = 18  # values; of more, a reproducer prints only those that its check is about
_ZERO_FOR_NONE = re.compile(r"grads = \[torch.zeros_like\(t\) if g is None .*\n")
_REPEATED_WEIGHTS = re.compile(r"torch.tensor\(\(\[.*\] \* result.numel.*\.reshape\(result.shape\)")
_WEIGHTED = """\
def weighted({parameters}):  # the forward pass, in float64
    return (({expr}) * upstream.double()).sum()
{points}"""
_ALONG = """\
def along({names}):  # its slope in the direction that is differentiated again
    ramp = lambda t: 1e-4 * {ramp}
    return (weighted({ahead}) - weighted({behind})) / 2e-4"""
_DIFFERENCES = """\
def differences(f, at, step={step}):
    moves = step * torch.eye(at.numel()).to(at).view(-1, *at.shape)
    return torch.stack([f(at + m) - f(at - m) for m in moves]).view(at.shape) / (2 * step)
expected = [{calls}]"""
_ESTIMATES = """\
import json
def _one_sided(f, at, sign):
    steps = sign * 1e-6 * at.abs().clamp(min=1).reshape(-1)
    return [float((f(at + m.view(at.shape)) - f(at)) / s) for m, s in zip(torch.diag(steps), steps)]
print(json.dumps([
    [v for e in expected for v in e.reshape(-1).tolist()],
    [[v for f, at in [{functions}] for v in _one_sided(f, at, sign)] for sign in (-1, 1)],
    [[float((f(step) - f(0)) / step) for step in (-1e-6, 1e-6)] for f in [{shifts}]],
]))"""


@dataclass(frozen=True)
class SlopeEstimates:
    """The finite differences of a build's forward pass around a case's point."""

    central: list[float]  # flat over the inputs, as a gradient is
    one_sided: list[list[float]]  # from the left, and from the right
    shifts: list[list[float]]  # for each of `groups`: the slope as it falls, and as it rises

    @classmethod
    def read(cls, output: str) -> "SlopeEstimates":
        return cls(*json.loads(output.splitlines()[-1]))


@dataclass(frozen=True)
class GradientCheck:
    """A condition that a right result meets, with the code that prepares the condition."""

    symptom: str  # for the title
    argument: str  # why the result is wrong, in a sentence or two
    code: str
    question: str
    condition: str
    shown: str = ""  # arguments of a `print` that gives the numbers behind the condition
    is_of_the_output: bool = False  # then the reproducer takes no gradient


@dataclass(frozen=True)
class CaseSnippets:
    """The pieces of source for one case on one target."""

    case: Case
    target: Target
    several: bool  # the expression gives several tensors
    outcome: Outcome | None = None  # on the affected build; it lets a reproducer be shorter

    def estimates_script(self) -> str | None:
        """Return a script that prints SlopeEstimates, or None if the case is unsuitable."""
        case, sizes = self.case, [tensor.size for tensor in self._wrt]
        if not self.is_checkable or not (sizes and all(sizes)) or sum(sizes) > LARGEST:
            return None
        functions = ", ".join(f"({self._of_one(name)}, {name}_64)" for name in case.wrt)
        shifts = ", ".join(f"lambda step: {self.shifted(group, 'step')}" for group in self.groups)
        estimates = _ESTIMATES.format(functions=functions, shifts=shifts)
        stages = program(case, self.target.device, self.several)[:-1]
        return "\n".join([IMPORTS, *stages, self.differences, estimates])

    def reproducer(self, check: GradientCheck | None, raises: bool = False) -> str:
        """Return the case's reproducer, followed by code that prints the outcome of a check."""
        case, (device, _, execution) = self.case, self.target
        lines = [self._script(check, execution)]
        if check:
            lines += [check.code] if check.code else []
            lines += [f"print({check.shown})"] if check.shown else []
            lines.append(f'print("{check.question}", {check.condition})\n')
        elif self.target.is_compiled and raises:
            stages = compiled_program(case, device, execution, self.several)[1:]
            lines += ["# Once more, for the traceback.", *stages, ""]
        return "\n".join(lines)

    def regression_test(self, check: GradientCheck) -> str:
        """Return a method for a TestCase in a file that imports torch."""
        case, execution = self.case, self.target.execution
        body = self._script(check, EAGER).rpartition("\nprint(")[0]
        if self.target.is_compiled:
            names = ", ".join(tensor.name for tensor in case.inputs)
            function = f'torch.compile(lambda {names}: {self.expr}, backend="{execution}")'
            body = body.replace(f"result = {self.expr}\n", f"result = {function}({names})\n")
        lines = [line for line in body.splitlines() if line not in ("", "import torch")]
        lines += [*check.code.splitlines(), f"self.assertTrue({check.condition})"]
        name = "_".join(re.findall(r"[A-Za-z0-9]+", case.name))[:60]
        return f"def test_{name}(self):\n" + textwrap.indent("\n".join(lines), " " * 4)

    def in_contiguous_tensors(self, of_the_output: bool) -> str:
        """Return the code that keeps a result as `strided`, and repeats it without the layout."""
        case, stages = self.case, program(self.case, self.target.device, self.several)
        lines = [f"strided = {'[result]' if of_the_output else 'grads'}"]
        for name in (each.name for each in case.inputs if not case.layout.startswith(UPSTREAM)):
            lines.append(f"{name} = {name}.contiguous()")
        lines.append(stages.forward)
        if not of_the_output:
            lines += ["upstream = upstream.contiguous()", stages.backward]
        return "\n".join(lines)

    def _script(self, check: GradientCheck | None, execution: str) -> str:
        """Return what the runner ran, without the parts that this outcome shows to be needless."""
        case, device, outcome = self.case, self.target.device, self.outcome
        script = reproducer(case, device, self.several, execution)
        if case.own or outcome is None or self.target.is_compiled:
            return script
        if check and check.is_of_the_output and not case.is_a_value_case:
            stages = program(case, device, self.several)[:3]
            script = as_script([*stages, "print(torch.__version__, result)"], device)
        if all(map(any, (outcome.grad or {}).values())):
            script = _ZERO_FOR_NONE.sub("", script)
        if case.upstream and outcome.shape is not None and math.prod(outcome.shape) <= LARGEST:
            weights = list(
                itertools.islice(itertools.cycle(case.upstream), math.prod(outcome.shape))
            )
            script = _REPEATED_WEIGHTS.sub(f"result.new_tensor({weights}).view_as(result)", script)
        shows_its_values = check and check.shown and check.code != self.differences
        if shows_its_values and len([*(outcome.output or ()), *outcome.flat_grad]) > _PRINTED:
            script = re.sub(
                r"(?m)^print\(torch.__version__, .*", "print(torch.__version__)", script
            )
        return script.replace(", dtype=torch.float32, device=", ", device=").replace(
            ', device="cpu")', ")"
        )

    @property
    def is_checkable(self) -> bool:
        """Say whether the case is real-valued, and uses no name that a check would overwrite."""
        case = self.case
        words = " ".join([case.expr, case.setup, *(tensor.name for tensor in case.inputs)])
        return not case.is_complex and not _OUR_NAMES.search(words)

    @property
    def groups(self) -> list[Sequence[str]]:
        """Return the groups of inputs to shift: each differentiated input, and all together."""
        wrt = self.case.wrt
        return [*([name] for name in wrt), *([wrt] if len(wrt) > 1 else [])]

    @property
    def expr(self) -> str:
        forward = program(self.case, self.target.device, self.several).forward
        return forward.removeprefix("result = ")

    @property
    def parameters(self) -> str:
        """Return the parameters of the expression as a function, with its constants in float64."""
        case = self.case
        constants = [t.name for t in case.inputs if "float" in case.type_of(t)]
        defaults = [f"{name}={name}.double()" for name in constants if name not in case.wrt]
        return ", ".join([*case.wrt, *defaults])

    @property
    def weighted(self) -> str:
        """Return the code that defines the forward pass and its inputs in float64."""
        points = "\n".join(f"{name}_64 = {name}.detach().double()" for name in self.case.wrt)
        return _WEIGHTED.format(parameters=self.parameters, expr=self.expr, points=points)

    @property
    def differences(self) -> str:
        """Return the code that leaves the central differences in `expected`."""
        case, parts = self.case, [self.weighted]
        if case.order == 2:
            ramp = "torch.arange(1, t.numel() + 1).to(t).view(t.shape)"
            if case.direction == ONES:
                ramp = "torch.ones_like(t)"
            ahead, behind = (", ".join(f"{n} {sign} ramp({n})" for n in case.wrt) for sign in "+-")
            names = ", ".join(case.wrt)
            parts.append(_ALONG.format(names=names, ramp=ramp, ahead=ahead, behind=behind))
        calls = ", ".join(f"differences({self._of_one(name)}, {name}_64)" for name in case.wrt)
        step = "1e-6" if case.order == 1 else "1e-4"
        return "\n".join([*parts, _DIFFERENCES.format(step=step, calls=calls)])

    def shifted(self, group: Sequence[str], step: str) -> str:
        """Return a call of `weighted` with every element of some inputs raised by a step."""
        moved = (f"{name}_64" + (f" + {step}" if name in group else "") for name in self.case.wrt)
        return f"weighted({', '.join(moved)})"

    @property
    def _wrt(self) -> list[Input]:
        return [tensor for tensor in self.case.inputs if tensor.name in self.case.wrt]

    def _of_one(self, name: str) -> str:
        """Return the source of the differentiated function, with all inputs but one fixed."""
        function = "weighted" if self.case.order == 1 else "along"
        if len(self.case.wrt) == 1:
            return function
        arguments = (each if each == name else f"{each}_64" for each in self.case.wrt)
        return f"lambda {name}: {function}({', '.join(arguments)})"
