"""What changed, and when: the first page, and the findings of one release or one operator."""

import pandas as pd
import streamlit as st

from app import markup, tables
from app.choice import choose
from app.markup import Html, tag
from app.views import nights
from matrix.history import wording
from matrix.history.changes import KINDS, STEP
from matrix.history.history import History
from matrix.history.order import series_name
from matrix.questions.overview import all_findings, linked_changes, period, stories, timeline
from matrix.questions.spans import extent, series_of

_ALL_OPERATORS, _ALL_RELEASES = "all operators", "all releases"
_QUESTIONS = {
    "search": "I get NaN. Is it torch or me?",
    "compare": "I'm upgrading. What changes?",
    "wrong": "What is still wrong today?",
    "speed": "Did it get slower?",
    "cuda": "Does CUDA agree with CPU?",
}
_TINTS = {"broke": "229 72 77", "fixed": "45 164 78", "changed": "212 167 44"}


def show(history: History) -> None:
    is_listing = "op" in st.query_params or "release" in st.query_params
    markup.show(
        tag("h1", "What changed in PyTorch's gradients"), *[] if is_listing else _intro(history)
    )
    every = series_of(history)
    series = choose("Device", "device", list(every)) if len(every) > 1 else next(iter(every))
    found = all_findings(history)
    found = found[found["series"] == series]
    labels = history.builds["label"].take(every[series]).tolist()
    if is_listing:
        _listing(history, found, series, labels)
        return
    markup.show(
        tag("h2", "Findings by release"),
        _timeline(found, series),
        *_news(history, found, labels, series),
        *_stories(history),
    )


def _intro(history: History) -> list[Html]:
    builds, cases = history.builds, history.record.cases
    cases = cases[cases["observed"]]
    covered = [
        f"{series}: {wording.count(len(at), 'build')}, {extent(history, at.tolist())}."
        for series, at in series_of(history).items()
    ]
    size = (
        f"{wording.count(len(cases), 'case')} of {wording.count(cases['op'].nunique(), 'operator')}"
    )
    return [
        tag("p", "What each build does at zeros, ties, kinks, infinities and empty tensors."),
        markup.remark(
            f"{size}, in eager mode. {' '.join(covered)}",
            " CUDA: not run." * ("cuda" not in set(builds["device"])),
            f" Last measured on {builds['date'].max():%Y-%m-%d}.",
        ),
        *nights.warnings(history, markup.link("See the nights.", "nights")),
        tag(
            "div",
            *(markup.link(text, to) for to, text in _QUESTIONS.items()),
            class_="gw-questions",
        ),
    ]


def _timeline(found: pd.DataFrame, series: str) -> Html:
    counts = timeline(found)
    if counts.empty:
        return tag("p", "No case differs between two measured builds.")
    most = max(counts.to_numpy().max(), 1)

    def cell(kind: str, release: str, count: int) -> str:
        tint = f"background: rgb({_TINTS[kind]} / {0.15 + 0.55 * count / most:.2f})"
        link = markup.link(str(count), "", release=release, device=series)
        return tag("td", link, style=tint) if count else ""

    headings = [
        markup.link(release, "", release=release, device=series) for release in counts.index
    ]
    rows = [
        [markup.badge(kind), *(cell(kind, str(at), count) for at, count in counts[kind].items())]
        for kind in _TINTS
    ]
    caption = (
        "A finding is all that changed for one operator in one release. Releases without one are "
        "left out. Click a release for its findings."
    )
    return tag("div", markup.table(["", *headings], rows, "gw-timeline"), markup.remark(caption))


def _news(history: History, found: pd.DataFrame, labels: list[str], series: str) -> list[str]:
    if len(labels) < 2:
        return []
    found = found[found["kind"] != "added"]
    parts: list[str] = [tag("h2", f"New in {labels[-1]}")]
    latest = found[found["after_at"] == found["after_at"].max()]
    if latest.empty or latest["after"].iloc[0] != labels[-1]:
        since = f" The latest findings are in {latest['after'].iloc[0]}:" if len(latest) else ""
        parts.append(tag("p", f"No case behaves differently than in the build before.{since}"))
    if not latest.empty:
        parts.append(tables.changes(_by_urgency(latest), tables.cases_of_finding))
    speed = _speed_of(history, series)
    if count := (speed["after"] == labels[-1]).sum():
        text = wording.count(count, "confirmed change") + " of speed"
        parts.append(tag("p", markup.link(text, "", release=period(labels[-1]), device=series)))
    return parts


def _stories(history: History) -> list[str]:
    rows = [
        [markup.case_link(case.name, case.dtype, case.title), told, tables.state(newest)]
        for case, told, newest in stories(history)
    ]
    table = markup.table(["Question", "The gradient", "Newest build"], rows)
    return [tag("h2", "The founding stories"), table] if rows else []


def _listing(history: History, found: pd.DataFrame, series: str, labels: list[str]) -> None:
    speed = _speed_of(history, series)
    left, right, _ = st.columns(3)
    with left:
        op = choose(
            "Operator", "op", [_ALL_OPERATORS, *sorted(history.record.cases["op"].unique())]
        )
    with right:
        periods = list(dict.fromkeys(map(period, reversed(labels))))
        release = choose("Release", "release", [_ALL_RELEASES, *periods])
    each = op != _ALL_OPERATORS and release != _ALL_RELEASES
    if each:
        found = linked_changes(history)
        found = found[found["series"] == series]
    if op != _ALL_OPERATORS:
        found, speed = found[found["op"] == op], speed[speed["op"] == op]
        markup.show(markup.link(f"The cases of {op}, by version", "grid", op=op))
    if release != _ALL_RELEASES:
        found = found[found["period"] == release]
        speed = speed[
            speed["after"].isin([a for a in speed["after"].unique() if period(a) == release])
        ]
    elif op == _ALL_OPERATORS:
        speed = speed[:0]  # thousands of rows; each release and each operator has its own
    parts: list[str] = []
    for _, rows in reversed(list(found.groupby(STEP, sort=False))):
        parts += _step(rows, each, op != _ALL_OPERATORS)
    for _, rows in reversed(list(speed.groupby([*STEP, "machine"], sort=False))):
        parts += [tag("h3", f"Speed. {wording.step(rows.iloc[0])}"), tables.speed(rows, each)]
    markup.show(*parts or [tag("p", "No case behaves differently here than in the build before.")])


def _step(rows: pd.DataFrame, each: bool, unfold: bool) -> list[str]:
    more = None if each else tables.cases_of_finding
    is_added = (rows["kind"] == "added") & (not unfold)
    parts: list[str] = [tag("h3", wording.step(rows.iloc[0]))]
    if not is_added.all():
        parts.append(tables.changes(_by_urgency(rows[~is_added]), more))
    if is_added.any():
        ops = (markup.link(op, "grid", op=op) for op in sorted(rows.loc[is_added, "op"]))
        summary = f"Operators with cases that now run: {is_added.sum()}"
        parts.append(markup.folded(summary, markup.joined(ops)))
    return parts


def _by_urgency(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("kind", key=lambda kinds: kinds.map(KINDS.index), kind="stable")


def _speed_of(history: History, series: str) -> pd.DataFrame:
    """Of its device. Times need no behaviour from the same hardware, and they name their own."""
    builds, speed = history.builds, history.speed_changes
    return speed[speed["device"].isin(builds["device"][series_name(builds) == series])]
