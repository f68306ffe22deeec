"""Word a build's faults: their titles and evidence, their JSON, and the text of `wrong`."""

import math
import re
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gradwatch.analysis import wording
from gradwatch.analysis.departures import TooSteep, WrongCount, WrongElement, WrongSum, departure
from gradwatch.analysis.fault_groups import FailureMode, Fault, way_of
from gradwatch.analysis.faults import FaultyCase
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.analysis.timelines import Timeline
from gradwatch.analysis.wording import number
from gradwatch.model import RIGHT, Result, Row, Status, TrackedCase, UpstreamIssue, Verdict
from gradwatch.render.timelines import BY_CPU, depends_on_the_cpu
from gradwatch_suites.core.case import AUTOCAST, EXTREME, RATES, Case
from gradwatch_suites.generators.points import CONTROL

SILENT, LOUD = "Silently wrong in training", "A NaN, an error or a crash in training"
ADVANCED = "Only in forward mode, torch.func or a second derivative"
AT_EXTREMES = "Only at NaN, inf, overflow or empty inputs"
SECTIONS = (SILENT, LOUD, ADVANCED, AT_EXTREMES)
NO_THREAD = "No thread is linked."
GROUPING = (
    "Cases are grouped by their errors, backward functions and releases, and not by reading "
    "torch's source. So one fault may need two fixes, and one fix may mend two faults."
)

WRITTEN_SUBJECTS: dict[str, str] = tomllib.loads(
    Path(__file__).with_name("fault_subjects.toml").read_text(encoding="utf-8")
)

_NAMED = 8  # operators, for one fault
_IN_PLACE = "modified by an inplace operation"
_WAYS = {
    "forward": "in forward mode",
    "reverse-over-reverse": "in double backward",
    "reverse-over-forward": "in backward through a forward-mode tangent",
    "vmap-of-grad": "under vmap of grad",
    "func-grad": "through torch.func.grad",
    "func-hessian": "through torch.func.hessian",
    "forward-over-forward": "in nested forward mode",
    "checkpoint": "under checkpointing",
}
# The suite has names of its own for some positional arguments, and `part` for one of two results.
_PLACEHOLDER = re.compile(r"^(how|limit|x|y)=")
_CALL_AND_POINT = re.compile(r"(?:\((.*)\) )?(.*)", re.DOTALL)


def section(fault: Fault) -> str:
    if fault.case.impact == EXTREME:
        return AT_EXTREMES
    if not fault.is_in_training:
        return ADVANCED
    return SILENT if fault.failure == FailureMode.SILENT else LOUD


def title(listing: StillWrong, fault: Fault) -> str:
    """Return a title such as "hardshrink(lambd=0) at 0: gradient wrongly 0"."""
    target, key = listing.series.target, f"{fault.case.name} {fault.lead.builds[0].label}"
    under = f"[{target.execution}] " * target.is_compiled + "[CUDA] " * (target.device == "cuda")
    return f"{under}{WRITTEN_SUBJECTS.get(key) or _subject(listing, fault)}: {_symptom(fault)}"


def _subject(listing: StillWrong, fault: Fault) -> str:
    """Name a fault's operator, and what its simplest case needs in order to fail."""
    case = fault.case
    form = _Form.of(case)
    needed = _needed(listing, fault) if case.probed else form.arguments
    keywords = ", ".join(_PLACEHOLDER.sub("", each) for each in needed if "=" in each)
    name = public_name(case) + f"({keywords})" * bool(keywords)
    words = [each for each in needed if "=" not in each]
    if words and not re.match(r"(of|on|in|with) ", words[0]):
        name, words = f"{name} ({', '.join(words)})", []
    point = form.point.replace(CONTROL, "").replace(", squared", "").strip(", ")
    way = _WAYS.get(case.way)
    dtype = "" if case.dtype == "float32" or case.mode == RATES else f"in {case.dtype}"
    if case.mode == AUTOCAST:
        way, dtype = f"under autocast to {case.dtype}", ""
    where = ", ".join(filter(None, [*words, point, way, dtype]))
    return f"{name} {where}".strip()


def public_name(case: Case) -> str:
    """Name a case's operator as torch's docs do: linalg.cond is another thing than torch.cond."""
    if in_module := re.search(rf"\b(linalg|special|fft)\.{re.escape(case.op)}\b", case.expr):
        return in_module[0]
    distribution = re.search(r"distributions\.([A-Z]\w+)\(", case.expr)
    if not (distribution and case.op.endswith("_distribution")):
        return case.op
    if "kl_divergence(" in case.expr:
        return f"kl_divergence of {distribution[1]}"
    method = re.search(r"\)\.(log_prob|entropy|i?cdf|rsample|mean|variance)\b", case.expr)
    return f"{distribution[1]}.{method[1]}" if method else distribution[1]


class _Form(NamedTuple):
    """The parts of a description such as "(x: 2 × 3, dim=0) at zeros"."""

    shapes: dict[str, str]  # by operand
    arguments: list[str]
    point: str

    @classmethod
    def of(cls, case: Case) -> "_Form":
        match = _CALL_AND_POINT.fullmatch(case.description.where)
        assert match
        parts = re.split(r", (?=\w+(?:=|: )|in place$|on complex numbers$)", match[1] or "")
        shapes = dict(part.split(": ", 1) for part in parts if ": " in part)
        others = [part for part in parts if part and ": " not in part and part[:5] != "part="]
        return cls(shapes, others, match[2])

    @property
    def operands(self) -> set[str]:
        return set(self.shapes)

    @property
    def keywords(self) -> set[str]:
        return {each.partition("=")[0] for each in self.arguments}


def _needed(listing: StillWrong, fault: Fault) -> list[str]:
    """Return what the simplest case's call has or lacks that sets it apart from the sound calls."""
    form = _Form.of(fault.case)
    like = (_Form.of(each) for each in listing.sound_forms(fault) if each.probed)
    sound = [each for each in like if each.point == form.point]
    cases = (each.tracked.case for each in fault.cases)
    failing = [_Form.of(each) for each in cases if each.op == fault.case.op and each.probed]
    in_all = [each for each in form.arguments if all(each in f.arguments for f in failing)]
    if not sound:
        return in_all
    keywords = set.intersection(*(each.keywords for each in failing))
    in_no_sound = [
        each
        for each in form.arguments
        if each.partition("=")[0] in keywords and not any(each in f.arguments for f in sound)
    ]
    for name, shape in form.shapes.items():
        is_telling = all(each.shapes.get(name) != shape for each in sound)
        here = (each for each in failing if each.point == form.point)
        if is_telling and shape.endswith("× 1") and all(f.shapes.get(name) == shape for f in here):
            return [f"with {name} of shape {shape}"]
    telling = [each for each in in_all if not all(each in f.arguments for f in sound)]
    shared = set.intersection(*(each.operands for each in failing))
    if only_here := shared.difference(*(each.operands for each in sound)):
        return [f"with {' and '.join(sorted(only_here))}"]
    if always := [each for each in in_all if each in in_no_sound]:
        return always
    fuller = [each.operands for each in sound if each.operands >= shared]
    lacking = set.intersection(*fuller or [set()]).difference(*(f.operands for f in failing))
    optional = shared - set.intersection(*(each.operands for each in sound))
    if lacking and optional:
        return [f"with {' and '.join(sorted(optional))} and no {' or '.join(sorted(lacking))}"]
    return telling or in_no_sound


def _symptom(fault: Fault) -> str:
    case, result = fault.case, fault.lead.result
    if fault.failure == FailureMode.CRASH:
        return "hang" if result.status == Status.TIMED_OUT else "crash"
    if fault.failure == FailureMode.ERROR:
        message = (result.outcome.error or "").partition(": ")[2]
        words = textwrap.shorten(re.split(r"\. | \(or ", message)[0], 64, placeholder=" …")
        error = "in-place modification error" if _IN_PLACE in message else f'error "{words}"'
        is_plain = fault.first_pass == "backward" and way_of(case) == "reverse"
        return f"{error} in backward" if is_plain else error
    name, values = wording.slope_name(case), result.outcome.main_values
    if fault.is_output_wrong and not case.is_a_value_case:
        name, values = "output", result.outcome.output or ()
    elif way_of(case) != case.way:
        name = "second derivative"
    name = "derivative" if name == "forward-mode slope" else name
    if result.status == Status.UNSTABLE:
        return f"wrong and unrepeatable {name}"
    found = departure(fault.lead.tracked, result)
    if isinstance(found, WrongElement) and not math.isfinite(found.got):
        return f"{'NaN' if math.isnan(found.got) else 'infinite'} {name}"
    return f"wrong {name}" if any(values) or not values else f"{name} wrongly 0"


def evidence(tracked: TrackedCase, result: Result) -> str:
    """Say what is wrong with a result, in numbers: its first wrong element, or what else fails."""
    case, outcome = tracked.case, result.outcome
    if result.status == Status.RAISED:
        return f"It raises {re.sub(r' Hint:.*', '', outcome.error or 'an error')}"
    if result.status in (Status.CRASHED, Status.TIMED_OUT):
        return f"It ends in {wording.what_happened(outcome)}. Which pass that is in isn't recorded."
    name = wording.slope_name(case)
    varies = " Other runs give other values." * (result.status == Status.UNSTABLE)
    match departure(tracked, result):
        case WrongElement(of=None) as found if case.is_a_value_case:
            return f"{_element(found, f'the {name}')}{varies}"
        case WrongElement(of=None) as found:
            return f"The forward pass is wrong already. {_element(found, 'the output')}{varies}"
        case WrongElement(of) as found:
            return f"{_element(found, f'the {name} for {of}')}{varies}"
        case WrongSum(of, got, right):
            return (
                f"The {name} for {of} sums to {number(got)}. At this kink every valid one sums to "
                f"{number(right)}, which is the slope as all of {of} rises."
            )
        case TooSteep(direction, got, most) if len(set(direction)) == 1:
            step, bound = direction[0], "at most" if direction[0] > 0 else "at least"
            return (
                f"The elements of the {name} sum to {number(got / step)}. At this kink every "
                f"valid one sums to {bound} {number(round(most / step, 4), 3)}."
            )
        case TooSteep(direction, got, most):
            return (
                f"Along {wording.listed(direction, 3, 12)} the {name} has a slope of "
                f"{number(got)}. At this kink no valid one has more than {number(most, 3)}."
            )
        case WrongCount(got, right):
            return f"The output has {wording.count(got, 'value')}, and should have {right:,}."
    return f"It gives {wording.gives(case, tracked.expected, result)}. {result.reason}"


def last_evidence(timeline: Timeline) -> str:
    """Give the evidence against the last build in which a built-in case gave wrong values."""
    for span in reversed(timeline.spans):
        if span.result and span.result.verdict == Verdict.WRONG and not timeline.tracked.case.own:
            if span.result.outcome.grad is None:
                return ""
            return f"On {span.builds[-1].label}: {evidence(timeline.tracked, span.result)}"
    return ""


def _element(found: WrongElement, of_what: str) -> str:
    target, digits = found.right, 4
    while digits < 17 and number(found.got, digits) == number(target.value, digits):
        digits += 3

    def shown(value: float) -> str:  # differences leave a little noise where the truth is 0
        is_noise = abs(value) < min(target.tolerance * 1e-3, abs(found.got) * 1e-3 or math.inf)
        return number(0 if is_noise else value, digits)

    right = f"should be {shown(target.value)}"
    if found.is_only_bounded:
        is_finite = math.isfinite(found.got)
        right = (
            "is far steeper than any slope around this kink" if is_finite else "should be finite"
        )
    elif target.low < target.high:
        right = f"should lie between {shown(target.low)} and {shown(target.high)}"
    subject = f"element {list(found.index)} of {of_what}" if found.index else of_what
    return f"{subject[0].upper()}{subject[1:]} is {number(found.got, digits)}, and {right}."


def since(case: FaultyCase) -> str:
    """Say when a case began to fail as it does, as exactly as the measured builds allow."""
    first = case.builds[0]
    if case.before is None or case.result_before is None:
        return f"{first.label}, the oldest build that ran it"
    when = first.label
    if not first.follows(case.before):
        when = f"some build after {case.before.label}, up to {first.label}"
    if case.is_new_there:
        return f"{when}, where it first ran"
    if case.result_before.verdict == Verdict.WRONG:
        return f"{when}; before that it was wrong in another way"
    return f"{when}; {case.before.label} is right" if case.result_before.verdict in RIGHT else when


def began(fault: Fault) -> str:
    """Say when a fault began in its simplest case, and in any case that shows it earlier."""
    earliest = min((each.builds[0] for each in fault.cases), key=lambda build: build.version)
    is_older = earliest.version < fault.lead.builds[0].version
    older = f" Another of its cases fails since {earliest.label}." * is_older
    return f"Since {since(fault.lead)}.{older}"


def spread(fault: Fault) -> str:
    """Say how many cases show a fault, and in which other operators."""
    others = fault.ops[1:]
    named = ", ".join(others[:_NAMED]) + f" and {len(others) - _NAMED} more" * (
        len(others) > _NAMED
    )
    return f"{wording.count(len(fault.cases), 'case')}{f', also of {named}' * bool(others)}."


def relation(issue: UpstreamIssue) -> str:
    """Say whether an issue reports a fault, or is only about the change that began it."""
    return f"A related change in {issue.release}" if issue.release else "Thread"


def tally(listing: StillWrong, ops: Sequence[str] | None) -> str:
    """Count a build's faults, in all operators or in some, and the cases that could show one."""
    where = f"{listing.label} on {listing.series.target.on_any_hardware}"
    of = f" of {', '.join(ops)}" if ops else ""
    if not listing.history.count_run(listing.builds, ops):
        return f"{where}: no case{of} was run, so nothing is known."
    judged = listing.history.count_judged(listing.builds, ops)
    if not judged:
        return f"{where}: no built-in case{of} could be judged right or wrong, so nothing is known."
    count = len(listing.faults_of(ops))
    found = wording.count(count, "fault") if count else "no fault"
    eager = " What is wrong in eager mode too is left out." * listing.series.target.is_compiled
    cases = wording.count(judged, "case")
    return f"{where}: {found} in the {cases}{of} that could be judged right or wrong.{eager}"


def public_row(listing: StillWrong, fault: Fault) -> Row:
    """Return a fault's row of `wrong --json`."""
    lead, case = fault.lead, fault.case
    return {
        "title": title(listing, fault),
        "ops": fault.ops,
        "pass": fault.first_pass,
        "since": lead.builds[0].label,
        "case": case.name,
        "cases": list(dict.fromkeys(each.tracked.case.name for each in fault.cases)),
        "upstream": fault.issues[0].url if fault.issues else None,
        "threads": [issue.url for issue in fault.issues],
        "evidence": evidence(lead.tracked, lead.result),
        "failure": fault.failure.name.lower().replace("_", "-"),
        "before": lead.before and lead.before.label,
        "verdict_before": lead.result_before and lead.result_before.verdict,
        **{name: getattr(case, name) for name in ("dtype", "expr", "way", "layout", "impact")},
        "version": listing.label,
        **lead.builds[-1].target.columns(),
    }


def text(listing: StillWrong, ops: Sequence[str] | None) -> str:
    """Lay out some of a build's faults for a terminal, under a heading for each section."""
    blocks, last_section = [tally(listing, ops)], None
    for place, fault in enumerate(listing.faults_of(ops), 1):
        if section(fault) != last_section:
            last_section = section(fault)
            blocks.append(last_section)
        case = fault.case
        dtype = f" --dtype {case.dtype}" * (case.dtype != "float32")
        lines = [
            case.expr * (not case.description.topic),
            evidence(fault.lead.tracked, fault.lead.result),
            BY_CPU * depends_on_the_cpu(case),
            f"{began(fault)} {spread(fault)}",
            f"Simplest case: {case.name}{dtype}",
            *([f"{relation(issue)}: {issue.url}" for issue in fault.issues] or [NO_THREAD]),
        ]
        details = (f"     {line}" for line in lines if line)
        blocks.append("\n".join([f"{place:>3}  {title(listing, fault)}", *details]))
    return "\n\n".join(blocks)
