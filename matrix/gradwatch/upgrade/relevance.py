"""Decide whether a changed case applies to a call, from what the user's code plainly shows.

When in doubt, the case applies. A rule that clears a call gives its reason, in words that can
follow "left out, since".
"""

import ast
import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import pandas as pd

from gradwatch import operators
from gradwatch.analysis.history import History
from gradwatch.upgrade.data_flow import is_literal, number, why_no_gradient, why_no_tensor
from gradwatch.upgrade.scenarios import ScenarioRules, is_a_scenario
from gradwatch.upgrade.uses import Usage, Use
from gradwatch_suites.core.case import AUTOCAST, COMPOSITION, EXTREME, NO_DERIVATIVE, Case

_FORWARD = "forward mode", "jvp|jacfwd|forward_ad|hessian|linearize|hvp"
_SECOND = "second derivatives", r"create_graph|hessian|hvp|vhp|^torch\.func$|gradgradcheck"
# By way of differentiating: its name, and what shows in an identifier if some code uses it. That
# may be a library's switch, such as gradient_checkpointing_enable.
_WAYS = {
    "forward": _FORWARD,
    "reverse-over-forward": _FORWARD,
    "reverse-over-reverse": _SECOND,
    "vmap-of-grad": ("vmap", "vmap|jacrev|jacfwd|hessian|vectorize"),
    "func-grad": ("torch.func", r"^torch\.func$|functorch"),
    "func-hessian": ("a Hessian through torch.func", "hessian|jacfwd|jvp"),
    "forward-over-forward": _FORWARD,
    AUTOCAST: ("autocast", r"(?i)autocast|(^|_)amp(_|$)|precision|^(fp|bf)16"),
    "checkpoint": (
        "checkpointing",
        "^checkpoint(_seq|_wrap|$)|checkpointing|(use|grad)_checkpoint|with_cp",
    ),
}
_COMPLEX = re.compile(r"complex|cfloat|cdouble|fft|stft|^polar$|^imag$|^eig(vals)?$")
# These numeric arguments select a formula. Any other, such as a bound, is only an example.
_CHOOSES = ("p", "ord", "exponent")
_OFF_BY_DEFAULT = (
    *("antialias", "ceil_mode", "scale_grad_by_freq", "sparse", "is_causal", "enable_gqa"),
    *("log_target", "include_last_offset", "hermitian", "unitriangular", "accumulate"),
)
_WHOLE_NUMBERS = re.compile(r"torch\.tensor\([\[\]\d, -]+(, device=[\w.]+)?\)$")
_MAKES_FLOATS = re.compile(
    r"\.(float|double|half|bfloat16)\(\)$|torch\.(b?float|double|half|rand\(|randn)"
)


@dataclass(frozen=True)
class CallShape:
    """The arguments that are written in a call of an operator."""

    operands: list[ast.expr]  # the arguments that may be tensors, in order, and a method's object
    choices: Mapping[str, object] = field(default_factory=dict)  # the literals that pick a formula
    is_complete: bool = True  # the call has no * or **, and no module adds weights of its own
    can_hide_a_choice: bool = False  # an option may be set by position, or by a variable


class RelevanceRules:
    """Decides which changes of one diff apply to each use in one body of code."""

    def __init__(self, history: History, changes: pd.DataFrame, usage: Usage) -> None:
        self._history, self._usage = history, usage
        tracked = history.tracked(changes["case_id"].unique().tolist())
        self._cases = {each.id: each.case for each in tracked}
        # A change of the output shows under no_grad too.
        usual = changes[(changes["impact"] != EXTREME) | (changes["way"] == NO_DERIVATIVE)]
        passes = zip(usual["case_id"], history.passes(usual), strict=True)
        self._in_forward = {at for at, name in passes if name == "forward"}
        self._has_complex = any(map(_COMPLEX.search, usage.words))
        self._unused_ways = {
            way
            for way, (_, sign) in _WAYS.items()
            if not any(re.search(sign, w) for w in usage.words)
        }
        self._scenarios = ScenarioRules(usage)
        self._unchanged: dict[str, set[tuple[str, object]]] = {}

    def reasons(self, op: str, use: Use, cases: Collection[int]) -> dict[int, str | None]:
        """Return for each changed case why it doesn't apply to a use, or None if it may apply."""
        if no_tensor := why_no_tensor(use):
            return dict.fromkeys(cases, no_tensor)
        no_gradient, shape = why_no_gradient(use), _shape_of_use(op, use)
        cleared = self._cleared_by_a_choice(op, shape) if shape else None
        found: dict[int, str | None] = {}
        for at in cases:
            case = self._cases[at]
            found[at] = None if at in self._in_forward else no_gradient
            if found[at] or case.own:
                continue
            if _only_fuses(case) and not self._usage.compiles:
                found[at] = "the case is of several operators, which only a compiler would fuse"
            elif is_a_scenario(case):
                found[at] = self._unused_feature(case) or self._scenarios.why_unlike(case, use)
            else:
                found[at] = cleared or self._unused_feature(case) or _missing_from_call(case, shape)
        return found

    def _unused_feature(self, case: Case) -> str | None:
        """Name a feature that a case needs and the code never uses, such as forward mode."""
        if case.way in self._unused_ways:
            return f"the code doesn't use {_WAYS[case.way][0]}"
        if (case.is_complex or "complex(" in case.expr) and not self._has_complex:
            return "the code has no complex numbers"
        return None

    def _cleared_by_a_choice(self, op: str, shape: CallShape) -> str | None:
        """Name an argument's value that a call shares with built-in cases of which none changed."""
        if op not in self._unchanged:
            known = self._history.observed_cases  # a benchmark may be no expression
            exprs = known["expr"][(known["op"] == op) & ~known["own"]].unique()
            changed = [case.expr for case in self._cases.values() if case.op == op]
            shapes = [_shape_of_expr(op, expr) for expr in changed]
            # A changed case that doesn't spell a keyword out may have any value for it.
            spelt = set.intersection(*(set(each.choices if each else ()) for each in shapes))
            unchanged = _choices_in(op, exprs) - _choices_in(op, changed)
            self._unchanged[op] = {(key, value) for key, value in unchanged if key in spelt}
        for key, value in shape.choices.items():
            if (key, value) in self._unchanged[op]:
                return f"no case with {key}={value!r} changed"
        return None


def _only_fuses(case: Case) -> bool:
    """Say whether a case just composes operators. In eager mode their own cases tell its change."""
    is_plain = not case.setup and "torch.func" not in case.expr
    return case.description.topic == COMPOSITION and is_plain


def _missing_from_call(case: Case, shape: CallShape | None) -> str | None:
    """Name something that a case's call has and that the user's call plainly lacks."""
    theirs = _shape_of_expr(case.op, case.expr)
    if theirs is None or shape is None or not shape.is_complete:
        return None
    types = {tensor.name: case.type_of(tensor) for tensor in case.inputs}
    tensors = [each for each in theirs.operands if _is_a_tensor(each, types)]
    if len(tensors) > len(shape.operands):
        return "the change needs a further tensor as an argument"
    for given, used in zip(tensors, shape.operands, strict=False):
        is_whole = isinstance(given, ast.Name) and "int" in types[given.id]
        is_whole = is_whole or _WHOLE_NUMBERS.match(ast.unparse(given)) is not None
        if is_whole and len(tensors) == len(shape.operands) and _is_floating(used):
            return "the change needs an argument of integers"
    for key in _OFF_BY_DEFAULT:
        if theirs.choices.get(key) and key not in shape.choices and not shape.can_hide_a_choice:
            return f"the change needs {key}=True"
    return None


def _is_a_tensor(operand: ast.expr, inputs: Collection[str]) -> bool:
    return ast.unparse(operand).startswith("torch.tensor(") or not _names(operand).isdisjoint(
        inputs
    )


def _is_floating(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        sides = (node.left, node.right)
        return isinstance(node.op, ast.Div) or any(map(_is_floating, sides))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, float)
    text = ast.unparse(node)
    if re.match(r"(\w+\.)?(as_)?tensor\([\[\]\d\s,.e-]*\.[\[\]\d\s,.e-]*\)$", text):
        return True
    return _MAKES_FLOATS.search(text) is not None and not re.search(
        r"\.(long|int)\(|torch\.(int|long)", text
    )


def _shape_of_use(op: str, use: Use) -> CallShape | None:
    if isinstance(use.node, ast.BinOp):
        return _shape(op, [use.node.left, use.node.right], [])
    call, name = use.call, use.written.strip(".()").rpartition(".")[2]
    if call is None or operators.operators_of(name) != [op]:  # the operator is only a part of it
        return None
    is_method = use.written.startswith(".") and isinstance(call.func, ast.Attribute)
    given = [call.func.value] if is_method and isinstance(call.func, ast.Attribute) else []
    return _shape(op, [*given, *call.args], call.keywords, is_module=name[0].isupper())


@functools.lru_cache(maxsize=4096)
def _shape_of_expr(op: str, expr: str) -> CallShape | None:
    """Return the shape of an operator's call in an expression, unless there are none or several."""
    found = []
    for node in ast.walk(ast.parse(f"(\n{expr}\n)")):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and op == "pow":
            found.append(_shape(op, [node.left, node.right], []))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            is_function = re.match(r"(torch|F)(\.\w+)*$", ast.unparse(node.func.value))
            given = node.args if is_function else [node.func.value, *node.args]
            if operators.operators_of(node.func.attr) == [op]:
                found.append(_shape(op, given, node.keywords))
    return found[0] if len(found) == 1 else None


def _shape(
    op: str, given: list[ast.expr], keywords: list[ast.keyword], is_module: bool = False
) -> CallShape:
    named = {str(keyword.arg): keyword.value for keyword in keywords}
    if op == "pow" and len(given) == 2:
        named["exponent"] = given[1]
    choices: dict[str, object] = {}
    for key, node in named.items():
        if key in _CHOOSES and number(node) is not None:
            choices[key] = number(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
            choices[key] = node.value
    every = [*given, *(keyword.value for keyword in keywords)]
    is_open = "None" in named or any(isinstance(each, ast.Starred) for each in given)
    is_undecided = any(key in named and key not in choices for key in _OFF_BY_DEFAULT)
    return CallShape(
        operands=[each for each in every if not is_literal(each)],
        choices=choices,
        is_complete=not (is_open or is_module),
        can_hide_a_choice=len(given) > 3 or is_undecided,
    )


def _choices_in(op: str, exprs: Collection[str]) -> set[tuple[str, object]]:
    shapes = (_shape_of_expr(op, expr) for expr in exprs)
    return {choice for shape in shapes if shape for choice in shape.choices.items()}


def _names(node: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
