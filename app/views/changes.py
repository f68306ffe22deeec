"""What changed, and when: the first page, and the findings of one release or one operator."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st
from packaging.version import Version

from app import markup, tables
from app.choice import choose, choose_series
from app.markup import Html, tag
from app.views import nights
from matrix.history import wording
from matrix.history.changes import STEP, period, urgency
from matrix.history.history import History
from matrix.history.speed import TIMED_BY
from matrix.model import (
    Kind,
    MeasuredBuild,
    Series,
)
from matrix.render.timelines import extent, story

_ALL_OPERATORS, _ALL_RELEASES = "all operators", "all releases"
_QUESTIONS = {
    "search": "I get NaN. Is it torch or me?",
    "compare": "I'm upgrading. What changes?",
    "wrong": "What is still wrong today?",
    "speed": "Did it get slower?",
    "cuda": "Does CUDA agree with CPU?",
    "compiled": "Does torch.compile agree with eager?",
}
_STORIES = (
    *("std-constant", "manual-layer-norm-ramp", "normalize-zero", "anomaly-sqrt"),
    *("batch-norm-constant", "prod-one-zero", "prod-single-zero-dim"),
)
_TINTS = {"broke": "229 72 77", "fixed": "45 164 78", "changed": "212 167 44"}


def show(history: History) -> None:
    is_listing = "op" in st.query_params or "release" in st.query_params
    markup.show(
        tag("h1", "What changed in PyTorch's gradients"), *[] if is_listing else _intro(history)
    )
    series = choose_series(history.series(), only_if_several=True)
    found = history.findings[history.findings["series"] == series.name]
    changes = history.changes()
    if count := (changes["repeats"] & (changes["series"] == series.name)).sum():
        left_out = f"{count:,} of the changes"
        markup.show(
            markup.notice(f"{left_out} here also show in another series, and are told only there.")
        )
    if is_listing:
        _listing(history, found, series)
        return
    markup.show(
        tag("h2", "Findings by release"),
        _by_release(history, found, series),
        *_all_news(history, found, series),
        *_stories(history),
    )


def _intro(history: History) -> list[Html]:
    said = []
    cases = history.cases[history.cases["observed"] & ~history.cases["superseded"]]
    for own, rows in cases.groupby("own"):
        count, ops = (
            wording.count(len(rows), "case"),
            wording.count(rows["op"].nunique(), "operator"),
        )
        said.append(f"{count} of your own." if own else f"{count} of {ops}, in eager mode.")
    for series in history.series():
        builds = wording.count(len(series.builds), "build")
        said.append(f"{series.name}: {builds}, {extent(series.builds)}.")
    if not any(build.target.device == "cuda" for build in history.builds):
        said.append("CUDA: not run.")
    said.append(f"Last measured on {max(build.date for build in history.builds):%Y-%m-%d}.")
    return [
        tag("p", "What each build does at zeros, ties, kinks, infinities and empty tensors."),
        markup.remark(" ".join(said)),
        *nights.warnings(history, markup.link("See the nights.", "nights")),
        tag(
            "div",
            *(markup.link(text, to) for to, text in _QUESTIONS.items()),
            class_="gw-questions",
        ),
    ]


def _by_release(history: History, found: pd.DataFrame, series: Series) -> Html:
    """Count the findings by release and kind. That a case newly runs, or doesn't, is left out."""
    counted = found[found["kind"].isin(list(_TINTS))].groupby(["period", "kind"]).size()
    counts = counted.unstack(fill_value=0).reindex(columns=list(_TINTS), fill_value=0)
    counts = counts.loc[sorted(counts.index, key=Version)]
    if counts.empty:
        return tag("p", _nothing_new(history, series, [*series.builds]))
    most = max(counts.to_numpy().max(), 1)

    def cell(kind: str, release: str, count: int) -> str:
        tint = f"background: rgb({_TINTS[kind]} / {0.15 + 0.55 * count / most:.2f})"
        link = markup.link(str(count), "", release=release, device=series.name)
        return tag("td", link, style=tint) if count else ""

    headings = [
        markup.link(release, "", release=release, device=series.name) for release in counts.index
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


def _all_news(history: History, found: pd.DataFrame, series: Series) -> list[str]:
    """Tell what is new in the last build, and in the last published one if that is another."""
    published = [build for build in series.builds if build.published]
    parts = _news(history, found, series, series.builds)
    if 0 < len(published) < len(series.builds):
        parts += _news(history, found, series, published)
    return parts


def _news(
    history: History, found: pd.DataFrame, series: Series, builds: Sequence[MeasuredBuild]
) -> list[str]:
    if len(builds) < 2:
        return []
    newest, ids = builds[-1], [build.id for build in builds]
    found = found[(found["kind"] != Kind.ADDED) & found["after_id"].isin(ids)]
    parts: list[str] = [tag("h2", f"New in {newest.label}")]
    latest = found[found["after_id"].isin(found["after_id"].tail(1))]
    if latest.empty or latest["after_id"].iloc[0] != newest.id:
        since = f" The latest findings are in {latest['after'].iloc[0]}:" if len(latest) else ""
        parts.append(tag("p", _nothing_new(history, series, [newest]) + since))
    if not latest.empty:
        parts.append(tables.changes(_by_urgency(latest), tables.link_to_cases(series)))
    if count := (_speed_of(history, series)["after"] == newest.label).sum():
        text = wording.count(count, "confirmed change") + " of speed"
        link = markup.link(text, "", release=period(newest.label), device=series.name)
        parts.append(tag("p", link))
    return parts


def _stories(history: History) -> list[str]:
    """Tell those of the founding stories that were measured, each with its newest result."""
    cases = history.cases[history.cases["name"].isin(_STORIES)]
    cases = cases[cases["observed"] & ~cases["own"] & (cases["dtype"] == "float32")]
    timelines = [each for group in history.best_timelines(cases.index.tolist()) for each in group]
    rows = []
    for timeline in sorted(timelines, key=lambda each: _STORIES.index(each.tracked.case.name)):
        case = timeline.tracked.case
        link = markup.case_link(case.name, case.dtype, case.title)
        rows.append([link, story(timeline), tables.state(timeline.results[-1])])
    table = markup.table(["Question", "The gradient", "Newest build"], rows)
    return [tag("h2", "The founding stories"), table] if rows else []


def _listing(history: History, found: pd.DataFrame, series: Series) -> None:
    speed = _speed_of(history, series)
    left, right, _ = st.columns(3)
    with left:
        op = choose("Operator", "op", [_ALL_OPERATORS, *history.operators])
    with right:
        periods = list(dict.fromkeys(period(build.label) for build in reversed(series.builds)))
        release = choose("Release", "release", [_ALL_RELEASES, *periods])
    each = op != _ALL_OPERATORS and release != _ALL_RELEASES
    if each:
        found = history.changes()
        found = found[(found["series"] == series.name) & ~found["repeats"]]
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
        parts += _step(rows, series, each, op != _ALL_OPERATORS)
    for _, rows in reversed(list(speed.groupby([*STEP, *TIMED_BY], sort=False))):
        parts += [tag("h3", f"Speed. {wording.step(rows.iloc[0])}"), tables.speed(rows, each)]
    builds = [b for b in series.builds if release in (_ALL_RELEASES, period(b.label))]
    ops = None if op == _ALL_OPERATORS else [op]
    markup.show(*parts or [tag("p", _nothing_new(history, series, builds, ops))])


def _nothing_new(
    history: History, series: Series, builds: list[MeasuredBuild], ops: list[str] | None = None
) -> str:
    """Say why some builds of a series show no finding, which needn't be that nothing changed."""
    changes = history.changes(ops)
    if changes["after_id"][changes["repeats"]].isin([build.id for build in builds]).any():
        return "What changed here also shows in another series, and is told there."
    if compared := history.count_compared(ops, series, builds):
        cases = wording.count(compared, "case")
        return f"Of the {cases} that ran here and in a build before, none behaves differently."
    return "No case ran both here and in a build before, so nothing could be compared."


def _step(rows: pd.DataFrame, series: Series, each: bool, unfold: bool) -> list[str]:
    more = None if each else tables.link_to_cases(series)
    is_added = (rows["kind"] == Kind.ADDED) & (not unfold)
    parts: list[str] = [tag("h3", wording.step(rows.iloc[0]))]
    if not is_added.all():
        parts.append(tables.changes(_by_urgency(rows[~is_added]), more))
    if is_added.any():
        ops = (markup.link(op, "grid", op=op) for op in sorted(rows.loc[is_added, "op"]))
        summary = f"Operators with cases that now run: {is_added.sum()}"
        parts.append(markup.folded(summary, markup.joined(ops)))
    return parts


def _by_urgency(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[urgency(rows).sort_values(kind="stable").index]


def _speed_of(history: History, series: Series) -> pd.DataFrame:
    """Return the changes of speed on a series' device. Each names the hardware that it is from."""
    speed = history.speed_changes
    return speed[speed["device"] == series.target.device]
