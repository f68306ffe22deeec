"""Group the cases that are wrong in a build into faults, each led by its simplest case.

Nothing here reads torch's source. Cases are taken for one fault on the evidence in the store: the
call, the error, the backward functions, and the releases in which the cases went wrong.
docs/faults.md gives the rules, with examples.
"""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from packaging.version import Version

from gradwatch.analysis import upstream_issues
from gradwatch.analysis.departures import is_output_wrong
from gradwatch.analysis.faults import FaultyCase
from gradwatch.model import RIGHT, Status, UpstreamIssue
from gradwatch_suites.core.case import (
    AUTOCAST,
    ENGINE,
    EXTREME,
    GRADIENTS,
    IMPACTS,
    LARGE,
    NO_DERIVATIVE,
    ORDINARY,
    Case,
)

# The ways of differentiating, the plainest first.
_FIRST_ORDER = (NO_DERIVATIVE, "reverse", "checkpoint", AUTOCAST, "func-grad", "vmap-of-grad")
_SECOND_ORDER = (
    *("reverse-over-reverse", "reverse-over-forward", "func-hessian", "forward-over-forward"),
)
_WAYS = (*_FIRST_ORDER, "forward", *_SECOND_ORDER)
_IN_TRAINING = _FIRST_ORDER[:4]  # a program meets these by calling backward() or step()
_RUN_THE_BACKWARD_PASS = (*_FIRST_ORDER, "reverse-over-reverse", "func-hessian")
# What an error says of one call alone: a tensor's type and shape, a dtype, a number or a hint.
_OF_A_TENSOR = re.compile(r"\[.*\]|Hint:.*|\(Batch element \d+\): ")
_PARTICULARS = re.compile(rf"{_OF_A_TENSOR.pattern}|BFloat16|Half|-?\d+")
_SQUARED = re.compile(r"\((.*)\)\.pow\(2\)", re.DOTALL)


class FailureMode(IntEnum):
    """How a wrong case fails. The failure that is hardest to notice comes first."""

    SILENT = 0
    NOT_FINITE = 1
    ERROR = 2
    CRASH = 3  # or a hang


@dataclass(frozen=True)
class Fault:
    """Cases that seem to be wrong for one cause, the simplest first."""

    cases: Sequence[FaultyCase]

    @property
    def lead(self) -> FaultyCase:
        return self.cases[0]

    @property
    def case(self) -> Case:
        return self.lead.tracked.case

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(each.tracked.case.op for each in self.cases))

    @cached_property
    def issues(self) -> list[UpstreamIssue]:
        """Return the reports of any of the cases, then the issues on the change that began it."""
        lead, began = self.lead, self.lead.builds[0].version
        before = lead.before.version if lead.before and not lead.is_new_there else began
        changes = upstream_issues.between(self.case, [], before, began)
        by_url: dict[str, UpstreamIssue] = {}
        for issue in itertools.chain(*map(_reports, self.cases), changes):
            by_url.setdefault(issue.url, issue)
        return list(by_url.values())

    @cached_property
    def is_output_wrong(self) -> bool:
        return is_output_wrong(self.lead.tracked, self.lead.result)

    @property
    def first_pass(self) -> str:
        """Return "forward" if the simplest case's output is wrong or missing, else "backward"."""
        if self.case.is_a_value_case:
            is_of_autograd = (self.case.mode, self.case.description.topic) == (GRADIENTS, ENGINE)
            return "backward" if is_of_autograd else "forward"
        has_no_output = self.lead.result.outcome.shape is None
        return "forward" if has_no_output or self.is_output_wrong else "backward"

    @property
    def failure(self) -> FailureMode:
        return failure_of(self.lead)

    @property
    def is_in_training(self) -> bool:
        """Say whether a plain backward pass or step meets the fault, at an input of training."""
        return way_of(self.case) in _IN_TRAINING and self.case.impact != EXTREME

    def in_the_call_of(self, case: Case) -> "Fault":
        """Return the fault as far as the cases with one case's call show it."""
        return Fault([each for each in self.cases if _call(each.tracked.case) == _call(case)])

    def holds(self, case: Case) -> bool:
        return any(each.tracked.case.revision == case.revision for each in self.cases)


def grouped(cases: Iterable[FaultyCase]) -> list[Fault]:
    """Return the faults that some wrong cases of one build show, the most serious first."""
    groups = [[case] for case in sorted(cases, key=_simplicity)]
    groups = _merged(groups, _call_and_point, _is_a_variant)
    groups = _merged(groups, lambda case: _call(case.tracked.case), _is_a_special_point)
    groups = _merged(groups, _operator_and_symptom, _is_at_another_point)
    groups = _merged(groups, _symptom, _is_in_another_operator)
    groups = _merged(groups, lambda case: failure_of(case) >= FailureMode.ERROR, _shares_a_thread)
    faults = [Fault(sorted(group, key=_simplicity)) for group in groups]
    return sorted(faults, key=_seriousness)


def failure_of(case: FaultyCase) -> FailureMode:
    result = case.result
    if result.status in (Status.CRASHED, Status.TIMED_OUT):
        return FailureMode.CRASH
    if result.status == Status.RAISED:
        return FailureMode.ERROR
    is_not_finite = result.status == Status.RAN and {"nan", "inf"} & set(result.flags)
    return FailureMode.NOT_FINITE if is_not_finite else FailureMode.SILENT


def way_of(case: Case) -> str:
    """Return a case's way, allowing for an expression that takes a derivative by itself."""
    if case.way == "reverse" and "torch.func.jvp(" in case.expr:
        return "reverse-over-forward"
    if case.way == "reverse" and "torch.autograd.grad(" in case.expr:
        return "reverse-over-reverse"
    return case.way


Group = list[FaultyCase]


def _merged(
    groups: Sequence[Group],
    key: Callable[[FaultyCase], Hashable],
    belongs: Callable[[Group, Group], bool],
) -> list[Group]:
    """Add each group to the first simpler group that it belongs to, among those of equal `key`.

    A group joins only one other. So a case that is built on two faults doesn't make them one.
    """
    kept: dict[Hashable, list[Group]] = {}
    for group in groups:
        simpler = kept.setdefault(key(group[0]), [])
        if host := next((each for each in simpler if belongs(group, each)), None):
            host.extend(group)
        else:
            simpler.append([*group])
    return sorted(itertools.chain(*kept.values()), key=lambda group: _simplicity(group[0]))


def _call(case: Case) -> Hashable:
    """Return a case's call, without the square that the suite adds for a second derivative."""
    squared = _SQUARED.fullmatch(case.expr) if case.probed and case.order == 2 else None
    return case.op, squared[1] if squared else case.expr, case.setup


def _call_and_point(faulty: FaultyCase) -> Hashable:
    case = faulty.tracked.case
    # An expanded input has other values. One that is merely rounded to a half type doesn't.
    values = [(each.shape, [f"{v:.1g}" for v in each.values]) for each in case.inputs]
    return _call(case), repr(values)


def _is_a_variant(group: Group, simpler: Group) -> bool:
    """Say whether a case fails as a simpler case of the same call, at the same point, does."""
    case, other = group[0], simpler[0]
    if failure_of(case) < FailureMode.ERROR:
        # Whatever is built on a wrong first derivative may be wrong, or NaN.
        is_first_order = way_of(other.tracked.case) not in _SECOND_ORDER
        is_built_on_it = is_first_order and failure_of(other) < FailureMode.ERROR
        return is_built_on_it or failure_of(case) == failure_of(other)
    # Under vmap, an error in the backward pass may have other words.
    is_inherited = (
        way_of(other.tracked.case) == "reverse" and failure_of(other) >= FailureMode.ERROR
    )
    is_inherited &= way_of(case.tracked.case) in _RUN_THE_BACKWARD_PASS
    return is_inherited or _error(case) == _error(other)


def _is_a_special_point(group: Group, simpler: Group) -> bool:
    """Say whether a call that fails at some point fails so at an ordinary point too."""
    case, other = group[0].tracked.case, simpler[0].tracked.case
    is_alike = (failure_of(group[0]), case.way) == (failure_of(simpler[0]), other.way)
    is_plain = other.impact == ORDINARY and not other.layout and other.dtype == case.dtype
    return is_alike and is_plain and case.impact != EXTREME and _is_a_variant(group, simpler)


def _error(case: FaultyCase) -> str:
    return _PARTICULARS.sub("", case.result.outcome.error or "")[:170]


def _symptom(faulty: FaultyCase) -> Hashable:
    """Return how a case fails: in which way, with which error or from which function."""
    case, outcome = faulty.tracked.case, faulty.result.outcome
    first_to_fail = re.sub(r"\d+$", "", outcome.first_nan or outcome.first_inf or "")
    way = "second" if way_of(case) in _SECOND_ORDER else way_of(case)
    is_forward = is_output_wrong(faulty.tracked, faulty.result)
    return failure_of(faulty), way, is_forward, _error(faulty), first_to_fail


def _operator_and_symptom(case: FaultyCase) -> Hashable:
    return re.sub(r"[123]d$", "", case.tracked.case.op), _symptom(case)


def _is_at_another_point(group: Group, simpler: Group) -> bool:
    """Say whether one operator's like failures began together, or under one condition."""
    case, other = group[0].tracked.case, simpler[0].tracked.case
    # An expanded input has tied values. Any other layout has the values of the plain case.
    is_by_layout = case.layout not in (other.layout, "expanded")
    if is_by_layout and failure_of(group[0]) < FailureMode.ERROR:
        return False
    is_identical = case.inputs == other.inputs and _values(group[0]) == _values(simpler[0])
    if is_identical or (case.condition and case.condition == other.condition):
        return True
    is_both_or_neither_extreme = (case.impact == EXTREME) == (other.impact == EXTREME)
    return _may_have_begun_together(group[0], simpler[0]) and (
        is_both_or_neither_extreme or other.impact == ORDINARY
    )


def _is_in_another_operator(group: Group, simpler: Group) -> bool:
    """Say whether like failures of two operators have one cause."""
    first, second = group[0], simpler[0]
    case, other = first.tracked.case, second.tracked.case
    outcome, theirs = first.result.outcome, second.result.outcome
    # A large case fails by the rounding of one kernel's sum, whatever else is in its graph.
    is_alike = (
        case.op != other.op and case.layout == other.layout and case.description.topic != LARGE
    )
    if not (is_alike and _may_have_begun_together(first, second)):
        return False
    is_at_like_points = other.impact == ORDINARY or any(
        _point(each.tracked.case) == _point(case) for each in simpler
    )
    own_functions = {name for each in simpler for name in _own_functions(each)}
    if is_at_like_points and own_functions & _functions(first):
        return True  # it is built on the other operator
    if _function(outcome.first_nan or outcome.first_inf or "") in own_functions:
        return True
    is_in_one_release = first.builds[0].version == second.builds[0].version
    if case.is_a_value_case:  # it has no graph, so only the scenario can be alike
        return _point(case) == _point(other) and (is_in_one_release or bool(outcome.error))
    if failure_of(first) == FailureMode.ERROR:
        # Many errors have one wording, so here their numbers must agree too.
        errors = {_OF_A_TENSOR.sub("", str(each.error)) for each in (outcome, theirs)}
        return is_in_one_release and way_of(case) == way_of(other) and len(errors) == 1
    # Two formulas may well share a 0 or a NaN, but hardly the same misreading of strides.
    return is_in_one_release and bool(case.layout) and _values(first) == _values(second)


def _values(case: FaultyCase) -> str:
    return repr((case.result.outcome.output, case.result.outcome.grad))


def _shares_a_thread(group: Group, simpler: Group) -> bool:
    """Say whether two groups fail alike, and one upstream issue reports both."""
    case, other = group[0], simpler[0]
    is_alike = (failure_of(case), _error(case)) == (failure_of(other), _error(other))
    return is_alike and any(each in _reports(other) for each in _reports(case))


def _reports(case: FaultyCase) -> list[UpstreamIssue]:
    """Return the issues about a case's lasting behaviour."""
    return upstream_issues.lasting(case.tracked.case)


def _last_right(case: FaultyCase) -> Version | None:
    is_right = case.result_before is not None and case.result_before.verdict in RIGHT
    return case.before.version if case.before and is_right else None


def _may_have_begun_together(first: FaultyCase, second: FaultyCase) -> bool:
    """Say whether neither case was still right once the other had gone wrong."""
    return all(
        (last_right := _last_right(one)) is None or last_right < other.builds[0].version
        for one, other in ((first, second), (second, first))
    )


def _point(case: Case) -> str:
    """Return the words for a case's point, without the call's arguments."""
    return re.sub(r"^\(.*\) ", "", case.description.where)


def _function(node: str) -> str:
    """Return the operator in a name such as NativeBatchNormBackward0, as "batchnorm"."""
    return re.sub(r"^(Native|Linalg|Special|Safe)|Backward\d*$", "", node).lower()


def _functions(faulty: FaultyCase) -> set[str]:
    """Return the operators in a case's graph, without the square that the suite added."""
    case, names = faulty.tracked.case, set(map(_function, faulty.result.outcome.nodes))
    return names - {"pow"} if case.order == 2 and _SQUARED.fullmatch(case.expr) else names


def _own_functions(case: FaultyCase) -> set[str]:
    return _functions(case) & {case.tracked.case.op.replace("_", "").lower()}


def _simplicity(faulty: FaultyCase) -> tuple[object, ...]:
    """Return a key that is lowest for the case that needs the least to show a fault."""
    case = faulty.tracked.case
    is_of_floats = [each.name for each in case.inputs if "float" in case.type_of(each)]
    return (
        case.impact == EXTREME,
        _WAYS.index(way_of(case)),
        bool(case.layout),
        case.dtype != "float32",
        IMPACTS.index(case.impact),
        len(_functions(faulty) - _own_functions(faulty)) if case.probed else 0,
        faulty.builds[0].version,
        case.probed,  # a written case has round numbers, and no weights on its output
        len(case.wrt) < len(is_of_floats),
        sum(math.prod(each.shape) for each in case.inputs),
        len(case.expr) + len(case.setup),
        len(case.name),
        case.name,
        case.dtype,
    )


def _seriousness(fault: Fault) -> tuple[object, ...]:
    case = fault.case
    is_garbage = fault.lead.result.status == Status.UNSTABLE or (
        fault.is_output_wrong and not case.is_a_value_case
    )
    return (
        case.impact == EXTREME,
        not fault.is_in_training,
        fault.failure,
        not is_garbage,
        IMPACTS.index(case.impact),
        -len(fault.cases),
        case.name,
    )
