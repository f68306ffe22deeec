"""Describe what a case did over the builds, in words and in tables."""

import itertools
import math
import re
from collections.abc import Sequence

from gradwatch.analysis import wording
from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.departures import is_output_wrong
from gradwatch.analysis.timelines import Span, Timeline
from gradwatch.analysis.wording import extent
from gradwatch.model import RIGHT, MeasuredBuild, Row, Status, TrackedCase, UpstreamIssue, Verdict
from gradwatch.render.blame import case_blame_text
from gradwatch.render.changes import intent_for_a_case
from gradwatch.render.text import aligned
from gradwatch_suites.core.case import EXTREME, IMPACTS, LARGE, ONES, Case
from gradwatch_suites.core.conditions import Fact, in_words, parse
from gradwatch_suites.core.finite_differences import KINK
from gradwatch_suites.core.judge import differ
from gradwatch_suites.core.outcome import Outcome
from gradwatch_suites.oracle.advice import advice_on_failure

# The suffixes in the names of a point's variants.
_VARIED = re.compile(r"-(in-long|forward|second)$")
BY_CPU = "At a singular matrix the result depends on rounding, so another CPU may give another."


def story(timeline: Timeline) -> str:
    """List a case's gradients, such as "NaN in 1.0.0 to 1.6.0, then 0 in 1.7.0 to 2.16.0"."""
    runs: list[tuple[str, list[MeasuredBuild]]] = []
    for span in timeline.spans:
        if span.result and span.result.is_conclusive:
            summary = gradient_in_brief(span.result.outcome)
            if not runs or runs[-1][0] != summary:
                runs.append((summary, []))
            runs[-1][1].extend(span.builds)
    return ", then ".join(f"{gradient} in {extent(builds)}" for gradient, builds in runs)


def hidden_changes(timeline: Timeline) -> list[str]:
    """Say for each span what changed, if its gradient in brief reads as the last span's does."""
    case, expected, remarks = timeline.tracked.case, timeline.tracked.expected, [""]
    for before, after in itertools.pairwise(span.result for span in timeline.spans):
        remark = ""
        if before and after and before.status == after.status == Status.RAN:
            first, second = before.outcome, after.outcome
            is_hidden = gradient_in_brief(first) == gradient_in_brief(second)
            if is_hidden and differ(first, second, expected, case.dtype):
                sentence = wording.sentence(case, expected, first, second)
                remark = f", with {sentence.removeprefix(f'{wording.subject(case)}: ')}"
        remarks.append(remark)
    return remarks


def right_answer(timeline: Timeline) -> list[str]:
    """Return the sentences that give a case's right answer, and the reason for it."""
    tracked, expected = timeline.tracked, timeline.expected
    if expected is None:
        return []
    case, wrong = tracked.case, [each for each in timeline.results if each.verdict == Verdict.WRONG]
    sentences = [wording.right_answer(case, expected), expected.reason]
    if wrong and not case.is_a_value_case and is_output_wrong(tracked, wrong[-1]):
        output = wording.listed([each.value for each in expected.output or ()], 7, 24)
        is_beside_the_point = expected.rule == KINK
        return [f"The expected output is {output}.", *sentences * (not is_beside_the_point)]
    return sentences


def weighting(case: Case) -> str:
    """Say of which sum a case's gradient is, unless that is the plain sum of the output."""
    if case.is_a_value_case or case.description.topic == LARGE:
        return ""
    total = "the sum of the output"
    is_weighted = case.upstream is not None and set(case.upstream) != {1}
    if is_weighted:
        weights = wording.listed(case.upstream or (), 7, 12) + " in turn" * (not case.own)
        total = f"a weighted sum of the output, with the weights {weights}"
    if case.order == 2:
        vector = "ones" if case.direction == ONES else "1, 2, 3 and so on"
        return f"The second derivative is a vector of {vector}, times the Hessian of {total}."
    return f"The {wording.slope_name(case)} is that of {total}." * is_weighted


def gradient_in_brief(outcome: Outcome) -> str:
    """Return the gradient in a few characters, and the output too if only that isn't finite."""
    summary = wording.summary(outcome)
    if outcome.output_type and outcome.status == Status.RAN:
        summary += f" with a {outcome.output_type} output"
    non_finite = [value for value in outcome.output or () if not math.isfinite(value)]
    if non_finite and outcome.status == Status.RAN and all(map(math.isfinite, outcome.main_values)):
        return f"{summary} with an output of {wording.brief(non_finite)}"
    return summary


def heading(tracked: TrackedCase) -> str:
    """Return a case's title, marked if the case is the user's."""
    return marked(tracked, wording.title(tracked.case))


def marked(tracked: TrackedCase, name: str) -> str:
    """Add "(your case)" or the like to a text that names a user's case."""
    whose = wording.whose(tracked.case.own, tracked.superseded)
    return f"{name} ({whose})" if whose else name


def depends_on_the_cpu(case: Case) -> bool:
    return (Fact.SINGULAR,) in parse(case.condition)


def advice(timeline: Timeline) -> str:
    """Return a case's own advice, or its operator's advice if the newest build fails the case."""
    case = timeline.tracked.case
    fails = any({"nan", "inf", "huge"} & set(result.flags) for result in timeline.results[-1:])
    if fails and case.condition and not (case.description.title and case.description.advice):
        return advice_on_failure(case) or case.description.advice
    return case.description.advice if _has_trouble(timeline) else ""


def _has_trouble(timeline: Timeline) -> bool:
    """Say whether any build gave a case something other than a result that is right and finite."""
    conclusive = (each for each in timeline.results if each.is_conclusive)
    return any(each.flags or each.verdict not in RIGHT for each in conclusive)


def safe_form_of(timeline: Timeline) -> str:
    """Return the name of the safe form to show with a case, which may be the case itself."""
    case = timeline.tracked.case
    is_safe_form = case.name.endswith("-safe") and not case.own
    if is_safe_form:
        return case.name
    return case.description.safe_form if _has_trouble(timeline) else ""


def safety(timelines: Sequence[Timeline]) -> str:
    """Say in which dtypes and builds a safe form gives NaN or inf, given a timeline per dtype."""
    unsafe, safe, lacking = [], [], []
    for timeline in timelines:
        dtype = timeline.tracked.case.dtype
        runs = itertools.groupby(timeline.spans, _gives_nan_or_inf)
        failing = [[b for span in spans for b in span.builds] for fails, spans in runs if fails]
        if failing:
            unsafe.append(f"in {dtype} on {' and '.join(map(extent, failing))}")
        elif timeline.has_run:
            safe.append(dtype)
        else:
            lacking.append(dtype)
    sentences = []
    if unsafe:
        sentences.append(f"It isn't safe everywhere: it gives NaN or inf {'; '.join(unsafe)}.")
    if safe:
        sentences.append(f"In {', '.join(safe)}, no measured build gives NaN or inf for it.")
    if lacking:
        sentences.append(f"No measured build runs it in {', '.join(lacking)}.")
    return " ".join(sentences)


def _gives_nan_or_inf(span: Span) -> bool:
    return span.result is not None and bool({"nan", "inf"} & set(span.result.flags))


def impact_text(case: Case) -> str:
    """Give a case's impact, and the condition under which a call is like the case."""
    condition = in_words(case.condition)
    calls = f"A call of {case.op} is like it if {condition}." if condition else ""
    return f"Impact: {case.impact}. {calls}".strip()


def culprits(timeline: Timeline) -> str:
    """Name the backward functions that first return an inf and a NaN, in the last span with any."""
    for span in reversed(timeline.spans):
        outcome = span.result and span.result.outcome
        if outcome and (outcome.first_inf or outcome.first_nan):
            named = [(outcome.first_inf, "an inf"), (outcome.first_nan, "a NaN")]
            clauses = [f"{name} is the first to return {value}" for name, value in named if name]
            return f"On {span.builds[-1].label}, {', and '.join(clauses)}."
    return ""


def case_text(
    timelines: Sequence[Timeline],
    issues: Sequence[UpstreamIssue],
    safe_form: Sequence[Timeline],
    evidence: str,
    width: int,
) -> str:
    """Lay out one case for a terminal: its right answer, and its exact values in each series."""
    tracked = timelines[0].tracked
    case = tracked.case
    lines = [heading(tracked), " at ".join(filter(None, [case.expr, wording.inputs(case)]))]
    lines += filter(None, [wording.method(case), weighting(case), *right_answer(timelines[0])])
    for timeline in timelines:
        table = [["version", "verdict", *value_headings(case), "flags"]]
        table += [[extent(span.builds), *_exact_cells(case, span)] for span in timeline.spans]
        blame = case_blame_text(blame_of(timeline))
        lines += ["", f"On {timeline.series.name}, in {case.dtype}. {blame}"]
        lines.append(aligned(table, width))
    lines += ["", evidence] * bool(evidence)
    for issue in issues:
        lines += ["", f"Upstream, {intent_for_a_case(issue)}: {issue.url}", issue.note]
    notes = [BY_CPU * depends_on_the_cpu(case), culprits(timelines[0]), advice(timelines[0])]
    if safe_form:
        safe = safe_form[0].tracked.case
        lead = "" if safe.name == case.name else f"The safe form, {safe.name}, is {safe.expr}. "
        notes.append(lead + safety(safe_form))
    if any(notes):
        lines += ["", *filter(None, notes)]
    return "\n".join(lines)


def value_headings(case: Case) -> list[str]:
    """Return the headings of a table's two columns of values, of which a value case needs one."""
    name = wording.slope_name(case)
    return [name, "error"] if case.is_a_value_case else ["output", name]


def _exact_cells(case: Case, span: Span) -> list[str]:
    if span.result is None:
        return ["not run", "", "", ""]
    outcome, verdict, _, flags = span.result
    if not span.result.is_conclusive:
        # Why a build lacks a built-in case is no news. A user has to see what stops their case.
        return [outcome.status, "", (outcome.error or "") if case.own else "", ""]
    if outcome.status == Status.UNSTABLE:
        runs = " or ".join(wording.summary(each.as_outcome()) for each in outcome.attempts[:3])
        return [f"{verdict}, {outcome.status}", "", runs, ""]
    output = wording.exact_output(case, outcome)
    grads = [f"{name}: {wording.exact(case, g)}" for name, g in (outcome.grad or {}).items()]
    return [verdict or outcome.status, output, outcome.error or ", ".join(grads), " ".join(flags)]


def cases_text(timelines: Sequence[Timeline], each: bool) -> str:
    """Lay out several cases of one series. Unless `each`, unremarkable cases are only counted."""
    wanted = [t for t in timelines if each or t.is_notable or t.tracked.case.own]
    extreme = [t for t in wanted if t.tracked.case.impact == EXTREME and not t.tracked.case.own]
    folded = {t.tracked.id for t in extreme if not (each or t.tracked.case.description.title)}
    shown = sorted((t for t in wanted if t.tracked.id not in folded), key=_prominence)
    variants = [] if each else _variants(shown)
    has_values = any(each.tracked.case.is_a_value_case for each in shown)
    lines = [f"On {timelines[0].series.name}, in {timelines[0].tracked.case.dtype}."]
    if shown:
        lines[0] += (
            f" Each line has the verdict and the {'result' if has_values else 'derivative'}."
        )
    for timeline in (each for each in shown if each.tracked.id not in variants):
        case = timeline.tracked.case
        lines += [marked(timeline.tracked, case.name), *[f"  {case.expr}"] * case.probed]
        for span, remark in zip(timeline.spans, hidden_changes(timeline), strict=True):
            verdict, brief = _brief_cells(span)
            lines.append(f"  {extent(span.builds):<17} {verdict:<12} {brief}{remark}".rstrip())
    if variants:
        count = wording.count(len(variants), "more case")
        lines.append(f"{count} of those calls had the same verdicts. --each lists them.")
    if folded:
        count = wording.count(len(folded), "case")
        lines.append(
            f"{count} with NaN, inf, overflow or an empty tensor as input changed or went amiss. "
            "--each lists them."
        )
    listed = {timeline.tracked.id for timeline in wanted}
    rest = [timeline for timeline in timelines if timeline.tracked.id not in listed]
    if steady := sum(timeline.has_run for timeline in rest):
        count = wording.count(steady, "case")
        lines.append(f"{count} never changed, went wrong or gave NaN or inf. --each lists them.")
    if steady < len(rest):
        lines.append(f"{wording.count(len(rest) - steady, 'case')} couldn't run on any build.")
    return "\n".join(lines)


def _prominence(timeline: Timeline) -> tuple[bool, bool, bool, int]:
    case = timeline.tracked.case
    return (
        case.impact == EXTREME,
        not case.description.title,
        case.probed,
        IMPACTS.index(case.impact),
    )


def _variants(timelines: Sequence[Timeline]) -> list[int]:
    """Return the ids of the cases that repeat the verdicts of an earlier case of the same form."""
    keys, repeating = set[tuple[object, ...]](), []
    for timeline in timelines:
        case = timeline.tracked.case
        judged = [span for span in timeline.spans if span.result and span.result.is_conclusive]
        verdicts = {(span.builds[-1], span.result and span.result.verdict) for span in judged}
        form = case.name.split("-")[:2]  # a case's name starts with the name of its form
        key: tuple[object, ...] = (*form, frozenset(verdicts))
        if not (case.probed and case.condition):
            key = (_VARIED.sub("", case.name), frozenset(verdicts))
        if key in keys and not case.own:
            repeating.append(timeline.tracked.id)
        keys.add(key)
    return repeating


def _brief_cells(span: Span) -> list[str]:
    if span.result is None:
        return ["not run", ""]
    outcome = span.result.outcome
    if not span.result.is_conclusive:
        return [outcome.status, ""]
    return [span.result.verdict or outcome.status, gradient_in_brief(outcome)]


def public_rows(timeline: Timeline) -> list[Row]:
    """Return the rows of `history --json`: one for each span in which the case was run."""
    case = timeline.tracked.case
    return [
        {
            "case": case.name,
            **{name: getattr(case, name) for name in ("op", "dtype", "expr", "revision")},
            **{name: getattr(case, name) for name in ("impact", "way", "layout")},
            **timeline.series.target.columns(),
            "first": span.builds[0].label,
            "last": span.builds[-1].label,
            "status": span.result.status,
            "error": span.result.outcome.error,
            "output": span.result.outcome.output,
            "grad": span.result.outcome.grad,
            "output_type": span.result.outcome.output_type,
            "verdict": span.result.verdict,
            "flags": span.result.flags,
            "own": case.own,
            "superseded": timeline.tracked.superseded,
        }
        for span in timeline.spans
        if span.result
    ]
