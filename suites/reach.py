"""Work out when a program reaches a case: its impact, and the condition that a call has to meet.

Both follow from what the case runs, so a user's case has them too. conditions.py tests a condition.
"""

import ast
import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from suites.benchmarks.case import BOUNDARY, EXTREME, LAYOUTS, ORDINARY, UPSTREAM, Case
from suites.benchmarks.conditions import FACTS, FAR, MASKED, Call, Operand

_Facts = list[tuple[Any, ...]]

# For these operators an input of -inf is a mask, which training uses on purpose.
_TAKES_MASKS = re.compile(r"softm|logsumexp|logcumsumexp|logaddexp|attention|^cross_entropy|_distr")
_IN_PLACE = re.compile(r"\w_\(|inplace=True")
_TAKES_MATRICES = re.compile(r"det$|inv|solve|cholesky|^cond$|^lu|^qr$|svd|lstsq")
_EXTREMES = {"empty", "nan", "overflow", "underflow"}
_SMALL = 1e-2


def with_reach(case: Case, is_elementwise: bool = False) -> Case:
    """Return a case with its impact and its whole condition. What it declares of them stands."""
    call = call_of(case)
    is_elementwise = is_elementwise or all(tensor.size == 1 for tensor in case.inputs)
    plain = tuple(Operand(each.shape, each.values, each.dtype) for each in call.operands)
    boundary = _boundary(Call(plain, call.arguments), is_elementwise)
    impact = case.impact or _impact(case, {fact[0] for fact in boundary})
    if case.condition:
        boundary = json.loads(case.condition)
    elif impact == ORDINARY:
        boundary = []
    elif impact == BOUNDARY:
        boundary = _of_whole_inputs(case, call) or boundary or _nearness(case, call)
    return case._replace(impact=impact, condition=json.dumps([*boundary, *_form(case, call)]))


def call_of(case: Case) -> Call:
    """Return the call that a case makes."""
    layout = case.layout if case.layout in LAYOUTS else ""
    operands = []
    for tensor in case.inputs:
        dtype = case.type_of(tensor)
        length = tensor.size * (2 if "complex" in dtype else 1)
        values = tuple(tensor.values) * (length // len(tensor.values)) if tensor.values else ()
        operands.append(
            Operand(tuple(tensor.shape), values, dtype, layout, tensor.name in case.wrt)
        )
    upstream = "" if layout else case.layout.removeprefix(UPSTREAM)
    in_place = _IN_PLACE.search(case.expr) is not None
    return Call(tuple(operands), _arguments(case.expr, case.op), case.way, upstream, in_place)


def _impact(case: Case, facts: set[str]) -> str:
    values = {value for tensor in case.inputs for value in tensor.values} | {*(case.upstream or ())}
    if _TAKES_MASKS.search(case.op):
        values.discard(-math.inf)
    if facts & _EXTREMES or not all(map(math.isfinite, values)):
        return EXTREME
    if case.own and facts <= {"equals"} and 0 not in values:
        return ORDINARY
    return BOUNDARY


@functools.lru_cache(maxsize=256)  # the cases of one point are declared together
def _boundary(call: Call, is_elementwise: bool) -> _Facts:
    """Return the facts that say what is special about a call's values."""

    def holding(*names: str) -> _Facts:
        """Return the first of some facts that holds, since it implies the rest."""
        return [(name,) for name in names if FACTS[name].holds(call)][:1]

    values = set(call.values())
    if extreme := holding("empty", "nan", "overflow", "underflow"):
        return extreme
    if min(values, default=0) <= MASKED and len(values) > 1:
        return holding("masked-row", "masked")
    if is_elementwise:
        return [*map(_place, sorted(values)), *holding("bound"), *holding("meet")]
    if 0 in values:
        found = holding("zero-row") or [_place(0)]
    else:
        found = holding("constant", "tie") + holding("meet") + holding("bound")
    if abs(farthest := max(values, key=abs, default=0)) >= FAR:
        found.append(_place(farthest))
    return found


def _of_whole_inputs(case: Case, call: Call) -> _Facts:
    """Return the fact for a boundary that lies in no element, if the case has one."""
    if _TAKES_MATRICES.search(case.op) and FACTS["singular"].holds(call):
        return [("singular",)]
    return [("single",)] if "one element" in case.where and FACTS["single"].holds(call) else []


def _nearness(case: Case, call: Call) -> _Facts:
    """Return the last resort for a boundary without a name: a call with much the same values."""
    has_mask = case.probed and "-control" in case.name  # the arguments say what is special
    return [] if has_mask else [("near", *call.values())]


def _place(value: float) -> tuple[Any, ...]:
    """Return the fact that puts an element where this one is."""
    if FAR <= abs(value) < math.inf:
        return "beyond", value
    if 0 < abs(value) < _SMALL:
        return "within", value
    return "equals", repr(value + 0.0).removesuffix(".0")  # as text, since JSON has no infinity


def _form(case: Case, call: Call) -> Iterator[tuple[Any, ...]]:
    """Yield the facts that tell a case's form of the call from its operator's plainest one."""
    yield from (("argument", *argument) for argument in call.arguments)
    for kind in ("int", "bool", "complex", "float16", "bfloat16"):
        if FACTS["dtype"].holds(call, kind):
            yield "dtype", kind
    if case.probed and any(not each.shape for each in call.floating()):
        yield "dimensions", 0
    yield from ((name,) for name in ("broadcast", "in-place", "frozen") if FACTS[name].holds(call))
    if case.layout in LAYOUTS:
        yield "layout", case.layout
    elif case.layout:
        yield "upstream", call.upstream_layout
    if case.way != "reverse":
        yield "way", case.way


@functools.lru_cache(maxsize=256)
def _arguments(expr: str, op: str) -> tuple[tuple[str, str], ...]:
    """Return the literal arguments that an expression passes to the operator."""
    calls = [node for node in ast.walk(ast.parse(f"(\n{expr}\n)")) if isinstance(node, ast.Call)]
    found = []
    for call in calls:
        if isinstance(call.func, ast.Attribute) and call.func.attr.removesuffix("_") == op:
            given = [("", node) for node in call.args]
            given += [(keyword.arg or "", keyword.value) for keyword in call.keywords]
            found += [(name, ast.unparse(node)) for name, node in given if _is_literal(node)]
    return tuple(dict.fromkeys(found))


def _is_literal(node: ast.expr) -> bool:
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return names <= {"inf", "nan"} and not any(isinstance(n, ast.Call) for n in ast.walk(node))
