"""Classify a case: work out its impact, and the condition under which a live call is like it.

Both follow from what the case runs, so a user's case has them too.
"""

import ast
import functools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from gradwatch_suites.core.case import (
    AUTOCAST,
    BOUNDARY,
    EXTREME,
    LAYOUTS,
    ORDINARY,
    UPSTREAM,
    Case,
)
from gradwatch_suites.core.conditions import (
    EXTREMES,
    FAR,
    MASKED,
    Clause,
    Fact,
    PlainCall,
    PlainTensor,
    holds,
    parse,
)

# For these operators an input of -inf is a mask, which training uses on purpose.
_TAKES_MASKS = re.compile(r"softm|logsumexp|logcumsumexp|logaddexp|attention|^cross_entropy|_distr")
_IN_PLACE = re.compile(r"\w_\(|inplace=True")
_TAKES_MATRICES = re.compile(r"det$|inv|solve|cholesky|^cond$|^lu|^qr$|svd|lstsq")
_SMALL = 1e-2


def classified(case: Case, is_elementwise: bool = False) -> Case:
    """Return a case with its impact and condition. Declared values override inferred ones."""
    if case.is_a_value_case:
        return replace(case, impact=case.impact or ORDINARY)
    call = call_of(case)
    is_elementwise = is_elementwise or all(tensor.size == 1 for tensor in case.inputs)
    plain = tuple(PlainTensor(each.shape, each.values, each.dtype) for each in call.operands)
    boundary = _boundary_clauses(PlainCall(plain, call.arguments), is_elementwise)
    impact = case.impact or _impact(case, {fact[0] for fact in boundary})
    # A live call doesn't show whether autocast is on, and no clause describes a topic.
    if case.mode == AUTOCAST or case.description.topic:
        return replace(case, impact=impact)
    if case.condition:
        boundary = parse(case.condition)
    elif impact == ORDINARY:
        boundary = []
    elif impact == BOUNDARY:
        boundary = _whole_input_clauses(case, call) or boundary or _near_clause(case, call)
    return replace(
        case, impact=impact, condition=json.dumps([*boundary, *_form_clauses(case, call)])
    )


def call_of(case: Case) -> PlainCall:
    """Return the call that a case makes."""
    layout = case.layout if case.layout in LAYOUTS else ""
    operands = []
    for tensor in case.inputs:
        dtype = case.type_of(tensor)
        length = tensor.size * (2 if "complex" in dtype else 1)
        values = tuple(tensor.values) * (length // len(tensor.values)) if tensor.values else ()
        operands.append(
            PlainTensor(tuple(tensor.shape), values, dtype, layout, tensor.name in case.wrt)
        )
    upstream = "" if layout else case.layout.removeprefix(UPSTREAM)
    in_place = _IN_PLACE.search(case.expr) is not None
    return PlainCall(tuple(operands), _arguments(case.expr, case.op), case.way, upstream, in_place)


def _impact(case: Case, facts: set[Fact]) -> str:
    values = {value for tensor in case.inputs for value in tensor.values} | {*(case.upstream or ())}
    if _TAKES_MASKS.search(case.op):
        values.discard(-math.inf)
    if facts.intersection(EXTREMES) or not all(map(math.isfinite, values)):
        return EXTREME
    if case.own and facts <= {Fact.EQUALS} and 0 not in values:
        return ORDINARY
    return BOUNDARY


@functools.lru_cache(maxsize=256)  # the cases of one point are declared together
def _boundary_clauses(call: PlainCall, is_elementwise: bool) -> list[Clause]:
    """Return the facts that say what is special about a call's values."""

    def holding(*facts: Fact) -> list[Clause]:
        """Return the first of some facts that holds, since it implies the rest."""
        return [(fact,) for fact in facts if holds(call, fact)][:1]

    values = set(call.values())
    if extreme := holding(*EXTREMES):
        return extreme
    if min(values, default=0) <= MASKED and len(values) > 1:
        return holding(Fact.MASKED_ROW, Fact.MASKED)
    if is_elementwise:
        return [*map(_clause_for_value, sorted(values)), *holding(Fact.BOUND), *holding(Fact.MEET)]
    if 0 in values:
        found = holding(Fact.ZERO_ROW) or [_clause_for_value(0)]
    else:
        found = holding(Fact.CONSTANT, Fact.TIE) + holding(Fact.MEET) + holding(Fact.BOUND)
    if abs(farthest := max(values, key=abs, default=0)) >= FAR:
        found.append(_clause_for_value(farthest))
    return found


def _whole_input_clauses(case: Case, call: PlainCall) -> list[Clause]:
    """Return the clause for a boundary of a whole input: a singular matrix, or a single element."""
    if _TAKES_MATRICES.search(case.op) and holds(call, Fact.SINGULAR):
        return [(Fact.SINGULAR,)]
    return (
        [(Fact.SINGLE,)]
        if "one element" in case.description.where and holds(call, Fact.SINGLE)
        else []
    )


def _near_clause(case: Case, call: PlainCall) -> list[Clause]:
    """Return a clause that asks for nearly the case's values, for a boundary that no fact names."""
    has_mask = case.probed and "-control" in case.name  # the arguments say what is special
    return [] if has_mask else [(Fact.NEAR, *call.values())]


def _clause_for_value(value: float) -> Clause:
    """Return the clause that asks for an element at this value, or in its range if far or tiny."""
    if FAR <= abs(value) < math.inf:
        return Fact.BEYOND, value
    if 0 < abs(value) < _SMALL:
        return Fact.WITHIN, value
    return Fact.EQUALS, repr(value + 0.0).removesuffix(".0")  # as text, since JSON has no infinity


def _form_clauses(case: Case, call: PlainCall) -> Iterator[Clause]:
    """Yield the clauses that tell a case's form of the call from its operator's plainest form."""
    yield from ((Fact.ARGUMENT, *argument) for argument in call.arguments)
    for kind in ("int", "bool", "complex", "float16", "bfloat16"):
        if holds(call, Fact.DTYPE, kind):
            yield Fact.DTYPE, kind
    if case.probed and any(not each.shape for each in call.floating()):
        yield Fact.DIMENSIONS, 0
    yield from (
        (name,) for name in (Fact.BROADCAST, Fact.IN_PLACE, Fact.FROZEN) if holds(call, name)
    )
    if case.layout in LAYOUTS:
        yield Fact.LAYOUT, case.layout
    elif case.layout:
        yield Fact.UPSTREAM, call.upstream_layout
    if case.way != "reverse":
        yield Fact.WAY, case.way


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
