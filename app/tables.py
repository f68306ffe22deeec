"""Findings, states and spans, as several pages show them."""

from collections.abc import Callable, Sequence

import pandas as pd

from app import markup
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.history import History
from matrix.history.record import Judged
from matrix.history.speed import leading
from matrix.questions import upstream
from matrix.questions.spans import Span, extent
from matrix.store.rows import Row
from matrix.writing.formats import records
from suites.benchmarks.case import Case

LEGEND = (
    "ok: the right answer. off-rule: a valid subgradient that PyTorch's rule wouldn't pick. "
    "unspecified: no rule gives a value. unsupported: the build lacks it. huge: finite, but "
    "exploding."
)
_MOST = 400  # rows of one table


def changes(
    rows: pd.DataFrame, more: Callable[[Row], str] | None = None, when: bool = False
) -> Html:
    """Findings, with `more` as the link to their cases; or single changes. A note is given once."""
    told = set()

    def cells(row: Row) -> list[str]:
        said = [markup.case_link(row["case"], row["dtype"], row["sentence"])]
        if row["upstream"]:
            note = "see above." if row["upstream_note"] in told else row["upstream_note"]
            told.add(row["upstream_note"])
            said.append(thread(row["upstream"], row["intended"], note))
        place = [markup.whole(wording.when(row))] * when
        return [
            *place,
            markup.badge(row["kind"]),
            tag("div", *said),
            more(row) if more else row["case"],
        ]

    headings = [*["When"] * when, "Kind", "Change", "Cases" if more else "Case"]
    left_out = markup.remark(f"These are the first {_MOST} of {len(rows):,}." * (len(rows) > _MOST))
    return tag("div", markup.table(headings, map(cells, records(rows[:_MOST]))), left_out)


def cases_of_finding(row: Row) -> Html:
    return markup.link(row["cases"], "", op=row["op"], release=row["period"], device=row["series"])


def thread(url: str, intended: object, note: str) -> Html:
    name = markup.outside(f"#{url.rpartition('/')[2]}", url)
    return tag("div", markup.faint(f"Upstream, {upstream.meaning(intended)}: {note} "), name)


def speed(rows: pd.DataFrame, each: bool = False) -> Html:
    """Confirmed changes between one pair of builds."""
    lines = [
        [
            markup.badge(row["kind"]),
            markup.link(row["sentence"], "speed", op=row["op"], **{"pass": row["pass"]}),
            row.get("cases", row["case"]),
        ]
        for row in records(rows if each else leading(rows))
    ]
    pythons = markup.remark(wording.pythons(rows.iloc[0]))
    return tag("div", markup.table(["Kind", "Change", "Cases"], lines), pythons)


def state(result: Judged | None) -> Html:
    if result is None:
        return markup.badge("not run")
    status = result.outcome.status
    badges = [status] * (status not in ("ran", "raised") or not result.verdict)
    badges += [result.verdict] if result.verdict else []
    badges += ["huge"] * ("huge" in result.flags and status == "ran")
    return markup.joined(map(markup.badge, badges), " ")


def brief(result: Judged | None) -> Html:
    has_value = result and result.outcome.status in ("ran", "raised")
    return tag(
        "span", state(result), f" {wording.summary(result.outcome)}" if result and has_value else ""
    )


def values(history: History, case: Case, usual_reason: str, found: Sequence[Span]) -> Html:
    """The exact values in each span."""

    def cells(span: Span) -> list[str]:
        versions = markup.whole(extent(history, span.builds))
        builds = str(len(span.builds))
        if span.result is None or span.result.outcome.status in ("unsupported", "unstable"):
            return [versions, builds, state(span.result), "", "", ""]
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
    return markup.table(headings, map(cells, found))
