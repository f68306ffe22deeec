"""This page answers: What is still wrong today?"""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.fault_groups import Fault
from gradwatch.analysis.faults import EXPLOSIONS, OWN, FaultyCase
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong, builds_along
from gradwatch.model import Verdict
from gradwatch.render import faults as words
from gradwatch.render.timelines import BY_CPU, depends_on_the_cpu
from gradwatch.store.hidden import without_hidden
from gradwatch_app import markup, tables
from gradwatch_app.choice import a_version, an_operator, choose_series, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.core.case import EXECUTIONS

_ALL = "all operators"
_ON_A_PAGE = 30
_WRONG = "Mathematics, PyTorch's docs or the build's own forward pass give another value."
_NO_FAULT_OF_TORCH = {
    EXPLOSIONS: "From ordinary inputs, a finite gradient of 1e5 or more, which isnan and isinf "
    "both miss. These aren't blamed on torch: it is often the true slope of the formula.",
    OWN: "These miss the grad or the differences that your case files ask for, end the process, or "
    "explode. Nothing here says that torch is at fault.",
}


def show(history: History) -> None:
    history, title = history.under(EXECUTIONS), surface().slot()
    left, middle, right = surface().columns(3)
    with right:
        series = choose_series(history, history.series(), resets=["build"])
    labels = list(dict.fromkeys(build.label for build in builds_along(history, series)))
    with left:
        default = StillWrong.in_newest(history, series).label
        label = choose_subject("Build", "build", labels[::-1], a_version, default)
    with middle:
        op = choose_subject("Operator", "op", [_ALL, *history.operators], an_operator)
    with title:
        markup.show(markup.title(f"What is still wrong in {label or 'a build'}"))
    if label is None or op is None:
        return
    listing, ops = StillWrong(history, series, label), None if op == _ALL else [op]
    parts = [tag("p", words.tally(listing, ops)), markup.remark(f"{_WRONG} {words.GROUPING}")]
    for at, heading in enumerate(words.SECTIONS):
        if faults := [each for each in listing.faults_of(ops) if words.section(each) == heading]:
            parts += _section(listing, heading, faults, f"page{at or ''}", op if ops else None)
    cases = without_hidden(listing.cases, history.store)
    for at, (heading, meaning) in enumerate(_NO_FAULT_OF_TORCH.items()):
        rows = cases[(cases["heading"] == heading) & (cases["op"] == op if ops else True)]
        if heading != OWN or len(rows):
            count = wording.count(len(rows), "case")
            parts += [tag("h2", f"{heading}: {count}"), markup.remark(meaning)]
            parts += _cases(listing, rows, f"page-cases{at}", each=bool(ops))
    markup.show(*parts)


def _section(
    listing: StillWrong, heading: str, faults: Sequence[Fault], parameter: str, op: str | None
) -> list[Html]:
    listed = markup.paged(
        len(faults), _ON_A_PAGE, parameter, lambda at: table(listing, faults[at], op)
    )
    if heading != words.AT_EXTREMES:
        return [tag("h2", f"{heading}: {len(faults)}"), listed]
    is_open = bool(op) or parameter in surface().parameters
    return [markup.folded(f"{heading}: {len(faults)}", listed, is_open=is_open)]


def table(listing: StillWrong, faults: Sequence[Fault], op: str | None = None) -> Html:
    """Return a table of faults. With `op`, each row also lists the fault's cases of it."""

    def cells(fault: Fault) -> list[str]:
        lead = fault.lead
        description = [
            tables.link_to(lead.tracked, words.title(listing, fault)),
            tag("div", tag("code", fault.case.expr * (not fault.case.description.topic))),
            tag("div", words.evidence(lead.tracked, lead.result)),
            tag("div", markup.faint(BY_CPU * depends_on_the_cpu(fault.case))),
            tag("div", markup.faint(words.spread(fault))),
            *([members(fault, op)] if op else []),
        ]
        return [tag("div", *description), words.began(fault), threads(fault)]

    return markup.table(["Fault", "Began", "Upstream"], map(cells, faults), "gw-faults")


def threads(fault: Fault) -> Html:
    links = (
        tag("div", markup.faint(f"{words.relation(each)} "), tables.issue_link(each))
        for each in fault.issues
    )
    return tag("div", *links) if fault.issues else markup.faint(words.NO_THREAD)


def members(fault: Fault, op: str | None = None) -> Html:
    """Return a folded list of a fault's cases, or of those of one operator."""
    cases = [each.tracked for each in fault.cases if op in (None, each.tracked.case.op)]
    links = (tag("div", tables.link_to(each, wording.subject(each.case))) for each in cases)
    return markup.folded(f"Its cases{f' of {op}' if op else ''}: {len(cases):,}", *links)


def _cases(listing: StillWrong, rows: pd.DataFrame, parameter: str, each: bool) -> list[Html]:
    """List cases that aren't torch's faults. Unless `each`, one stands for its operator."""
    rows = rows.assign(others=0 if each else rows.groupby("op")["op"].transform("size") - 1)
    rows = rows if each else rows.drop_duplicates("op")

    def page(at: slice) -> Html:
        lines = map(partial(_cells, listing), listing.traced(rows[at]), rows["others"][at])
        return markup.table(["Operator", "Impact", "Case", "torch gives", "Since"], lines)

    return [markup.paged(len(rows), _ON_A_PAGE, parameter, page)] if len(rows) else []


def _cells(listing: StillWrong, faulty: FaultyCase, others: int) -> list[str]:
    tracked, case, result = faulty.tracked, faulty.tracked.case, faulty.result
    description = [tables.link_to(tracked, wording.subject(case))]
    if others:
        where = {"op": case.op, "build": listing.label, "device": listing.series.name}
        description.append(tag("div", markup.link(f"and {others:,} more", "wrong", **where)))
    gives = wording.gives(case, tracked.expected, result)
    if result.verdict == Verdict.WRONG:  # no other verdict vouches for the expected value
        right = wording.right(result.resolved_expectation(tracked.expected))
        gives += f", and you expect {right}" * bool(right)
    op = markup.link(case.op, "grid", op=case.op, dtype=case.dtype)
    return [op, case.impact, tag("div", *description), gives, words.since(faulty)]
