"""Findings, states and spans, as several pages show them."""

from collections.abc import Callable

import pandas as pd

from app import markup
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.changes import period
from matrix.history.speed import leading
from matrix.history.timelines import Span, Timeline
from matrix.model import (
    Change,
    Result,
    Series,
    Status,
    Thread,
    TrackedCase,
)
from matrix.render.changes import (
    as_changes,
    intent,
)
from matrix.render.data import records
from matrix.render.timelines import extent, marked

LEGEND = (
    "ok: the right answer. off-rule: a valid subgradient that PyTorch's rule wouldn't pick. "
    "unspecified: no rule gives a value. unsupported: the build lacks it. huge: finite, but "
    "exploding."
)
_MOST = 400  # rows of one table


def changes(
    rows: pd.DataFrame, more: Callable[[Change], str] | None = None, when: bool = False
) -> Html:
    """Return a table of single changes, or of findings with `more` as the link to their cases."""
    told, lines = set(), []
    rows = rows[~rows["repeats"]]
    for change in as_changes(rows[:_MOST]):
        said = [markup.case_link(change.case, change.dtype, change.sentence, change.own)]
        if change.own:
            said.append(markup.faint(f" ({wording.whose(change.own, change.superseded)})"))
        if change.error:
            said.append(tag("div", tag("code", change.error)))
        if change.also_on:
            said.append(tag("div", markup.faint(f"Also seen on {change.also_on}.")))
        if change.thread:
            said.append(thread(change.thread, is_repeated=change.thread.note in told))
            told.add(change.thread.note)
        cells: list[str] = [
            markup.badge(change.kind),
            tag("div", *said),
            more(change) if more else change.case,
        ]
        lines.append([markup.whole(wording.when(change._asdict())), *cells] if when else cells)
    headings = ["Kind", "Change", "Cases" if more else "Case"]
    table = markup.table(["When", *headings] if when else headings, lines)
    if len(rows) <= _MOST:
        return table
    return tag("div", table, markup.remark(f"These are the first {_MOST} of {len(rows):,}."))


def link_to_cases(series: Series) -> Callable[[Change], Html]:
    """Return the function that links a finding in a series to the list of its cases."""

    def link(finding: Change) -> Html:
        release = period(finding.after)
        return markup.link(finding.tally, "", op=finding.op, release=release, device=series.name)

    return link


def link_to(tracked: TrackedCase, text: str) -> Html:
    """Return a link to a case's page, whose text says if the case is the user's."""
    case = tracked.case
    return markup.case_link(case.name, case.dtype, marked(tracked, text), case.own)


def thread(shown: Thread, is_repeated: bool = False) -> Html:
    note = "see above." if is_repeated else shown.note
    name = markup.outside(f"#{shown.url.rpartition('/')[2]}", shown.url)
    return tag("div", markup.faint(f"Upstream, {intent(shown)}: {note} "), name)


def speed(rows: pd.DataFrame, each: bool = False) -> Html:
    """Return a table of the confirmed changes of speed between one pair of builds."""
    lines = [
        [
            markup.badge(row["kind"]),
            markup.link(row["sentence"], "speed", op=row["op"], **{"pass": row["pass"]}),
            row["case" if each else "cases"],
        ]
        for row in records(marked_as_own(rows if each else leading(rows), "sentence"))
    ]
    pythons = markup.remark(wording.pythons(rows.iloc[0]))
    return tag("div", markup.table(["Kind", "Change", "Cases"], lines), pythons)


def marked_as_own(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add to a column of texts, in the rows of the user's cases, that they are the user's."""
    marked_texts = rows[column] + f" ({wording.whose(own=True)})"
    return rows.assign(**{column: marked_texts.where(rows["own"], rows[column])})


def state(result: Result | None) -> Html:
    """Return the badges of a result: how it ended, if that is news, and its verdict."""
    if result is None:
        return markup.badge("not run")
    badges: list[str] = []
    if result.status not in (Status.RAN, Status.RAISED) or not result.verdict:
        badges.append(result.status)
    if result.verdict:
        badges.append(result.verdict)
    if "huge" in result.flags and result.status == Status.RAN:
        badges.append("huge")
    return markup.joined(map(markup.badge, badges), " ")


def brief(result: Result | None) -> Html:
    """Return the badges of a result, and its gradient in a few characters."""
    if result and result.status in (Status.RAN, Status.RAISED):
        return tag("span", state(result), f" {wording.summary(result.outcome)}")
    return state(result)


def values(timeline: Timeline) -> Html:
    """Return a table of a case's exact values in each span."""
    case, expected = timeline.tracked.case, timeline.expected
    usual_reason = expected.reason if expected else ""

    def cells(span: Span) -> list[str]:
        versions = markup.whole(extent(span.builds))
        builds = str(len(span.builds))
        if span.result is None or not span.result.tells:
            error = span.result.outcome.error if span.result and case.own else None
            return [versions, builds, state(span.result), "", error or "", ""]
        outcome, _, reason, flags = span.result
        news = (reason or "").replace(usual_reason, "")
        grads = (f"{name}: {wording.exact(case, g)}" for name, g in (outcome.grad or {}).items())
        return [
            *(versions, builds, tag("div", state(span.result), tag("div", markup.faint(news)))),
            "" if outcome.output is None else wording.exact(case, outcome.output),
            tag("div", *(tag("div", grad) for grad in grads), outcome.error or ""),
            ", ".join(flags),
        ]

    slope = wording.slope_name(case).capitalize()
    headings = ["Versions", "Builds", "Verdict", "Output", slope, "Flags"]
    return markup.table(headings, map(cells, timeline.spans))
