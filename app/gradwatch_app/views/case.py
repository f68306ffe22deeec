"""This page shows one case: the blame, the right answer, each version's values and next steps."""

import difflib
import shlex

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.fault_groups import Fault
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.analysis.timelines import Timeline
from gradwatch.analysis.wording import extent
from gradwatch.model import RIGHT, Series, Status, Target, Verdict
from gradwatch.render import faults
from gradwatch.render.blame import case_blame_text
from gradwatch.render.changes import intent_for_a_case
from gradwatch.render.data import records
from gradwatch.render.disagreements import direction, explanation
from gradwatch.render.timelines import (
    BY_CPU,
    advice,
    culprits,
    depends_on_the_cpu,
    heading,
    impact_text,
    right_answer,
    safe_form_of,
    safety,
    weighting,
)
from gradwatch_app import charts, markup, source, tables
from gradwatch_app.choice import choose
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_app.views import wrong
from gradwatch_app.views.speed import absolute_times
from gradwatch_suites.core.case import COMPILED, EAGER, LARGE, Case
from gradwatch_suites.generators.curves import curve
from gradwatch_suites.runner.program import may_give_several, reproducer

_DEFAULT_CASE = "std-constant"  # for a link that names no case


def show(history: History) -> None:
    cases = history.observed_cases
    has_default = (cases["name"] == _DEFAULT_CASE).any()
    name = surface().parameters.get("case", _DEFAULT_CASE if has_default else cases["name"].iloc[0])
    namesakes = cases[cases["name"] == name]
    if namesakes.empty:
        _unknown_case(name, cases)
        return
    # A built-in case and a user's can share a name. The user's case has `own` in its link.
    own = bool(namesakes["own"].all() or ("own" in surface().parameters and namesakes["own"].any()))
    named = namesakes[namesakes["own"] == own]
    title = surface().slot()
    left, right = surface().columns([2, 1])
    with left:
        is_sibling = (cases["op"] == named["op"].iloc[0]) & (cases["own"] == own)
        siblings = cases["name"][is_sibling].unique().tolist()
        choose("Case", "case", siblings, name)
    with right:
        dtype = choose("dtype", "dtype", sorted(set(named["dtype"])), "float32")
    # An edited case keeps its name, but its revisions are never compared.
    revisions = named[named["dtype"] == dtype].sort_values("date", ascending=False)
    newest, *earlier = history.tracked(revisions.index.tolist())
    listed, name_of_the_page = _fault_with(history, newest.case), heading(newest)
    if (
        listed
        and listed[1].case.revision == newest.case.revision
        and not newest.case.description.title
    ):
        name_of_the_page = faults.title(*listed)
    with title:
        op = newest.case.op
        links = [markup.link(f"All cases of {op}", "grid", op=op, dtype=dtype)]
        if newest.case.probed:
            text = "This call at other points, in other layouts and ways"
            links.append(markup.onward(text, "grid", op=op, call=newest.case.expr, dtype=dtype))
        if len(named) < len(namesakes):
            other = "The built-in case of this name" if own else "Your case of this name"
            links.append(markup.case_link(name, dtype, other, own=not own))
        markup.show(markup.title(name_of_the_page), markup.joined(links, " · "))
    if listed:
        markup.show(_fault(*listed, newest.case))
    _show_revision(history, newest.id)
    for tracked in earlier:
        markup.show(tag("h2", "An earlier revision of this case"))
        _show_revision(history, tracked.id)


def _fault_with(history: History, case: Case) -> tuple[StillWrong, Fault] | None:
    """Return the fault of the newest build that a case shows, if it shows one."""
    for listing in StillWrong.in_newest_builds(history):
        if fault := listing.fault_with(case):
            return listing, fault
    return None


def _fault(listing: StillWrong, fault: Fault, case: Case) -> Html:
    title = faults.title(listing, fault)
    if fault.case.revision != case.revision:
        link = markup.case_link(fault.case.name, fault.case.dtype, title)
        return tag("p", "A simpler case seems to show the same fault: ", link)
    link = markup.link(f"the faults of {listing.label}", "wrong", device=listing.series.name)
    lead = tag("p", "This is the simplest case of one of ", link, f". {faults.spread(fault)}")
    return tag("div", lead, wrong.threads(fault), *[wrong.members(fault)] * (len(fault.cases) > 1))


def _unknown_case(name: str, cases: pd.DataFrame) -> None:
    candidates = cases.loc[cases["name"].str.startswith(name[:2]), "name"].unique()
    nearest = [
        markup.link(n, "case", case=n) for n in difflib.get_close_matches(name[:200], candidates)
    ]
    markup.show(
        markup.title("No such case"),
        tag("p", f"No measured case is called {name}. The link may be for another store."),
        *([tag("p", "The nearest names: ", markup.joined(nearest))] if nearest else []),
        markup.link("Search for it", "search", q=name.replace("-", " ")),
    )


def _show_revision(history: History, case_id: int) -> None:
    ((main,),) = history.best_timelines([case_id])
    case, exact = main.tracked.case, history.distinct_timelines(case_id)
    compiled = history.under(COMPILED)
    disagreements = compiled.disagreements(cases=[case_id])
    execution = _execution_at_fault(main, disagreements)
    blame = case_blame_text(blame_of(main))
    markup.show(
        tag(
            "p",
            markup.joined(
                (tag("code", each) for each in (case.expr, wording.inputs(case)) if each), " at "
            ),
        ),
        markup.remark(wording.method(case) * (case.description.topic == LARGE), weighting(case)),
        markup.notice(tag("b", f"In eager mode: {blame}" if len(disagreements) else blame)),
        tag("p", faults.last_evidence(main)),
        _disagreements(compiled, case_id),
        _right_answer(main),
        tag("p", f"{culprits(main)} {advice(main)}".strip()),
        markup.remark(impact_text(case), f" {BY_CPU}" * depends_on_the_cpu(case)),
        *(tables.issue(each, intent_for_a_case(each)) for each in history.issues_of(main.tracked)),
    )
    for timeline in exact:
        markup.show(tag("h2", f"Values on {timeline.series.name}"), tables.values(timeline))
    markup.show(*_compiled(compiled, case_id))
    markup.show(
        _cuda(history, case_id, [each.series for each in exact]), *_safe_form(history, main)
    )
    plot = surface().slot()
    markup.show(tag("h2", "Reproducer"), markup.remark("It needs only torch, and is what was run."))
    several = may_give_several(case, (result.outcome for result in main.results))
    script = reproducer(case, main.series.target.device, several, execution)
    surface().code(script, "python")
    markup.show(tag("h2", "Bisect it, and draft a report"))
    surface().code(_bisect_command(case, execution))
    markup.show(*absolute_times(history.timings[history.timings["revision"] == case.revision]))
    with plot:  # last, since it is the slowest
        _plot(main)


def _execution_at_fault(eager: Timeline, disagreements: pd.DataFrame) -> str:
    """Return the execution that a reader would report: eager mode, unless only a compiler errs."""
    is_right = disagreements["verdict_after"].isin(RIGHT)
    suspects = disagreements["execution"][~is_right]
    was_wrong = any(result.verdict == Verdict.WRONG for result in eager.results)
    is_blamed = (disagreements["verdict_after"] == Verdict.WRONG).any()
    if (
        suspects.empty
        or eager.results[-1].verdict == Verdict.WRONG
        or (was_wrong and not is_blamed)
    ):
        return EAGER
    return str(suspects.iloc[-1])


def _right_answer(timeline: Timeline) -> Html:
    case, expected = timeline.tracked.case, timeline.expected
    if expected is None:
        return markup.remark("There is no expected value, so results are only tracked.")
    lead = tag("b", "Your expectation. " if case.own else "The right answer. ")
    if not any(
        result.verdict != Verdict.UNSPECIFIED for result in timeline.results if result.verdict
    ):
        lead = tag("b", "For reference, since no build is held to it. ")
    return tag("p", lead, " ".join(right_answer(timeline)).strip())


def _cuda(history: History, case_id: int, series: list[Series]) -> Html:
    if not any(each.target.device == "cuda" for each in series):
        return tag(
            "p", "CUDA: ", markup.badge("not run"), " ", markup.link("How to run it", "cuda")
        )
    return _disagreements(history, case_id)


def _disagreements(history: History, case_id: int) -> Html:
    sentences = [
        f"In {row['version']}, {direction(Target.of(row))}: {row['sentence']}. {explanation(row)}"
        for row in records(history.disagreements(cases=[case_id])[-4:])
    ]
    return tag("div", *map(markup.notice, sentences))


def _compiled(compiled: History, case_id: int) -> list[Html]:
    """Return a case's values under each of torch.compile's backends that ran it."""
    parts = []
    for timeline in compiled.distinct_timelines(case_id):
        parts += [tag("h2", f"Values on {timeline.series.name}"), tables.values(timeline)]
    link = markup.link("What was compiled", "compiled")
    return parts or [tag("p", "torch.compile: ", markup.badge("not run"), " ", link)]


def _safe_form(history: History, main: Timeline) -> list[Html]:
    case, name = main.tracked.case, safe_form_of(main)
    if not name:
        return []
    by_dtype = history.in_each_dtype(name)
    if not by_dtype:
        return [tag("h2", "The safe form"), tag("p", markup.badge("not run"), f" {name}")]
    if name == case.name:
        return [tag("h2", "Where it is safe"), tag("p", safety(by_dtype))]
    timeline = max(by_dtype, key=lambda each: each.tracked.case.dtype == case.dtype)
    safe = timeline.tracked.case
    link = markup.onward("Its own page", "case", case=safe.name, dtype=safe.dtype)
    return [
        tag("h2", "The safe form, as measured"),
        tag("p", tag("code", safe.expr), " ", link),
        tag("p", safety(by_dtype)),
        tables.values(timeline),
    ]


def _plot(timeline: Timeline) -> None:
    ran = [
        (extent(span.builds), span.result.outcome.flat_grad)
        for span in timeline.spans
        if span.result and span.result.status == Status.RAN
    ]
    if ran and (drawn := curve(timeline.tracked.case, [grad for _, grad in ran])):
        markup.show(
            tag("h2", "The function, and the slope that each version returned"),
            markup.remark(f"The function is the exact one, with only {drawn.variable} moving."),
        )
        charts.slopes(drawn, [(builds, grad[drawn.element]) for builds, grad in ran])


def _bisect_command(case: Case, execution: str) -> str:
    words = ["bisect"]
    if case.dtype != "float32":
        words.append(f"--dtype={case.dtype}")
    if execution != EAGER:
        words.append(f"--execution={execution}")
    if case.own:
        words += ["--cases", "FILE"]
    name = ["--", case.name] if case.name.startswith("-") else [case.name]
    return f"{source.command(*words)} {shlex.join(name)}"
