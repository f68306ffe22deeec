"""Lay out the findings, results and spans that several pages show."""

from collections.abc import Callable

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.changes import period
from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.speed import leading
from gradwatch.analysis.timelines import Span, Timeline
from gradwatch.analysis.wording import extent
from gradwatch.model import Change, Kind, Result, Row, Status, TrackedCase, UpstreamIssue
from gradwatch.render.changes import as_changes, dated_intent, intent, note
from gradwatch.render.data import records
from gradwatch.render.faults import AT_EXTREMES
from gradwatch.render.timelines import gradient_in_brief, marked, value_headings
from gradwatch_app import markup
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.core.case import EXTREME

LEGEND = (
    "ok: the right answer. off-rule: a valid subgradient that PyTorch's rule wouldn't pick. "
    "unspecified: no rule gives a value. unsupported: the build lacks it. huge: finite, but "
    "exploding."
)
ON_A_PAGE = 40  # rows

CasesLink = Callable[[Change], str]  # gives the link from a finding to its cases


def findings(
    rows: pd.DataFrame, cases_link: CasesLink | None, key: str = "", when: bool = False
) -> Html:
    """Return a table of changes, with the extreme inputs and the added cases folded below it.

    `key` tells this list's URL parameters from those of another list on the same page.
    """
    is_added = (rows["kind"] == Kind.ADDED) & ~rows["own"]
    is_extreme = (rows["impact"] == EXTREME) & ~is_added & ~rows["own"]
    main = rows[~is_added & ~is_extreme]
    parts = [_paged(main, cases_link, f"page{key}", when)] if len(main) else []
    counted = "Operators with cases" if cases_link else "Cases"
    for summary, name, folded in (
        (AT_EXTREMES, "extreme", rows[is_extreme]),
        (f"{counted} that now run", "added", rows[is_added]),
    ):
        if len(folded):
            parameter = f"page{key}-{name}"
            listed = _paged(folded, cases_link, parameter, when)
            is_open = parameter in surface().parameters
            parts.append(markup.folded(f"{summary}: {len(folded):,}", listed, is_open=is_open))
    return tag("div", *parts)


def _paged(rows: pd.DataFrame, cases_link: CasesLink | None, parameter: str, when: bool) -> Html:
    return markup.paged(
        len(rows), ON_A_PAGE, parameter, lambda at: changes(rows[at], cases_link, when)
    )


def changes(rows: pd.DataFrame, cases_link: CasesLink | None = None, when: bool = False) -> Html:
    """Return a table of single changes, or of findings if `cases_link` is given."""
    cited, lines = set[tuple[str, UpstreamIssue]](), []
    fates = rows["fate"].tolist() if "fate" in rows else [""] * len(rows)
    places = rows["elsewhere"].tolist() if "elsewhere" in rows else [""] * len(rows)
    for change, fate, place in zip(as_changes(rows), fates, places, strict=True):
        description = [markup.case_link(change.case, change.dtype, change.sentence, change.own)]
        if change.own:
            description.append(markup.faint(f" ({wording.whose(change.own, change.superseded)})"))
        if change.error:
            description.append(tag("div", tag("code", change.error)))
        if fate:
            description.append(tag("div", tag("b", f"{fate[0].upper()}{fate[1:]}.")))
        if place:
            description.append(tag("div", markup.faint(f"On {place}.")))
        if change.also_on:
            description.append(tag("div", markup.faint(f"Also seen on {change.also_on}.")))
        for each in change.issues:
            description.append(
                issue(each, dated_intent(each, change), (change.op, each) not in cited)
            )
            cited.add((change.op, each))
        cells: list[str] = [
            markup.badge(change.kind),
            tag("div", *description),
            cases_link(change) if cases_link else change.case,
        ]
        lines.append([markup.whole(wording.when(change._asdict())), *cells] if when else cells)
    headings = ["Kind", "Change", "Cases" if cases_link else "Case"]
    return markup.table(["When", *headings] if when else headings, lines)


def signatures(rows: pd.DataFrame, when: bool = False) -> list[Html]:
    """Return a section on changes of signatures, with those outside torch's main modules folded."""

    def listed(part: pd.DataFrame, parameter: str) -> Html:
        def table(at: slice) -> Html:
            lines = (
                [
                    *[markup.whole(wording.when(row))] * when,
                    markup.badge(row["kind"]),
                    row["sentence"],
                ]
                for row in records(part[at])
            )
            return markup.table(["When"] * when + ["Kind", "Change"], lines)

        return markup.paged(len(part), ON_A_PAGE, parameter, table)

    main, others = newest_first(rows[rows["main"]]), newest_first(rows[~rows["main"]])
    parts = [listed(main, "page-signatures")] if len(main) else []
    if len(others):
        summary, parameter = f"In rarer modules: {len(others):,}", "page-rarer"
        parts.append(
            markup.folded(
                summary, listed(others, parameter), is_open=parameter in surface().parameters
            )
        )
    return [tag("h2", "Signatures and defaults"), *parts] if parts else []


def ranges(rows: pd.DataFrame, when: bool = False) -> list[Html]:
    """Return a section on the ranges of values that appear or go, each with a link to its plots."""

    def line(row: Row) -> list[str]:
        shown = {"op": row["op"], "call": row["expr"], "order": str(row["order"])}
        shown |= {"upstream": wording.number(row["upstream_gradient"])}
        shown |= {"beside": row["before"], "build": row["after"]} if row["published"] else {}
        link = markup.onward("plots", "accuracy", **shown)
        return [*[markup.whole(wording.when(row))] * when, row["sentence"], link]

    def table(at: slice) -> Html:
        lines = map(line, records(newest_first(rows)[at]))
        return markup.table(["When"] * when + ["Change", ""], lines)

    listed = markup.paged(len(rows), ON_A_PAGE, "page-ranges", table)
    return [tag("h2", "Changes to ranges of values"), listed] if len(rows) else []


def link_to_cases(device: str) -> CasesLink:
    """Return the function that links a finding to its cases, in the scope of some name."""

    def link(finding: Change) -> Html:
        release = period(finding.after)
        return markup.link(finding.tally, "", op=finding.op, release=release, device=device)

    return link


def link_to(tracked: TrackedCase, text: str) -> Html:
    """Return a link to a case's page, whose text says if the case is the user's."""
    case = tracked.case
    return markup.case_link(case.name, case.dtype, marked(tracked, text), case.own)


def issue(upstream: UpstreamIssue, intent_text: str = "", with_note: bool = True) -> Html:
    """Return a link to an upstream issue, with the issue's intent and note."""
    if upstream.undone:
        text = note(upstream) if with_note else f"This {intent(upstream)}:"
    else:
        text = f"Upstream, {intent_text or intent(upstream)}: {note(upstream) if with_note else ''}"
    return tag("div", markup.faint(f"{text} "), issue_link(upstream))


def issue_link(upstream: UpstreamIssue) -> Html:
    return markup.outside(f"#{upstream.url.rpartition('/')[2]}", upstream.url)


def speed(rows: pd.DataFrame, each: bool = False, key: str = "", when: bool = False) -> Html:
    """Return a table of ratios. Unless `each`, it has the largest of each operator and kind."""

    def cells(row: Row) -> list[str]:
        line = [speed_badge(row), speed_link(row), row["case" if each else "cases"]]
        return [markup.whole(wording.when(row)), *line] if when else line

    def table(at: slice) -> Html:
        lines = map(cells, records(marked_as_own(listed[at], "sentence")))
        return markup.table(["When"] * when + ["Kind", "Change", "Cases"], lines)

    listed = rows if each else leading(rows)
    pythons = markup.remark("" if when else wording.pythons(rows.iloc[0]))
    return tag("div", markup.paged(len(listed), ON_A_PAGE, f"page-speed{key}", table), pythons)


def speed_link(row: Row) -> Html:
    """Return a link to a ratio's operator and pass, between the ratio's two builds."""
    chosen = {"pass": row["pass"], "from": row["base_version"], "to": row["version"]}
    return markup.link(row["sentence"], "speed", op=row["op"], **chosen)


def speed_badge(row: Row) -> Html:
    return markup.badge(row["kind"] or "not confirmed")


def marked_as_own(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Append "(your case)" to a column's text in the rows of the user's cases."""
    marked_texts = rows[column] + f" ({wording.whose(own=True)})"
    return rows.assign(**{column: marked_texts.where(rows["own"], rows[column])})


def state(result: Result | None) -> Html:
    """Return the badges of a result: its verdict, and its status unless the verdict implies it."""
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


def state_with_symptoms(result: Result) -> Html:
    """Return the badges of a result, with one more for a NaN, an infinity or an error."""
    symptoms = {
        "NaN": "nan" in result.flags,
        "inf": "inf" in result.flags,
        "error": result.status == Status.RAISED,
    }
    shown = (markup.badge(name) for name, is_there in symptoms.items() if is_there)
    is_bare_error = result.status == Status.RAISED and not result.verdict
    return markup.joined([*shown, *([] if is_bare_error else [state(result)])], " ")


def brief(result: Result | None) -> Html:
    """Return the badges of a result, and its gradient in a few characters."""
    if result and result.status in (Status.RAN, Status.RAISED):
        return tag("span", state(result), f" {gradient_in_brief(result.outcome)}")
    return state(result)


def values(timeline: Timeline) -> Html:
    """Return a table of a case's exact values in each span."""
    case, expected = timeline.tracked.case, timeline.expected
    usual_reason = expected.reason if expected else ""

    def cells(span: Span) -> list[str]:
        versions = markup.whole(extent(span.builds))
        builds = str(len(span.builds))
        if span.result is None or not span.result.is_conclusive:
            error = span.result.outcome.error if span.result and case.own else None
            return [versions, builds, state(span.result), "", error or "", ""]
        outcome, _, reason, flags = span.result
        extra_reason = (reason or "").replace(usual_reason, "")
        grads = (f"{name}: {wording.exact(case, g)}" for name, g in (outcome.grad or {}).items())
        return [
            *(
                versions,
                builds,
                tag("div", state(span.result), tag("div", markup.faint(extra_reason))),
            ),
            wording.exact_output(case, outcome),
            tag("div", *(tag("div", grad) for grad in grads), outcome.error or ""),
            ", ".join(flags),
        ]

    headings = [
        "Versions",
        "Builds",
        "Verdict",
        *map(str.capitalize, value_headings(case)),
        "Flags",
    ]
    return markup.table(headings, map(cells, timeline.spans))
