"""The page of one operator: its cases by version, and its findings."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from app import markup, tables
from app.choice import choose, choose_series
from app.markup import Html, tag
from matrix.history.history import History
from matrix.history.timelines import Span, Timeline
from matrix.model import (
    Kind,
    Series,
    TrackedCase,
)
from matrix.render.timelines import extent

_FOUNDING = "the founding cases"


def show(history: History) -> None:
    cases = history.cases[history.cases["observed"]]
    title = st.container()
    left, middle, right = st.columns(3)
    with left:
        ops = sorted(cases["op"].unique())
        if cases["founding"].any():
            ops.insert(0, _FOUNDING)
        op = choose("Operator", "op", ops, resets=["dtype", "device"])
    cases = cases[cases["founding"] if op == _FOUNDING else cases["op"] == op]
    with middle:
        cases = cases[
            cases["dtype"] == choose("dtype", "dtype", sorted(cases["dtype"].unique()), "float32")
        ]
    built_in, own = (cases.index[cases["own"] == kept].tolist() for kept in (False, True))
    with right:
        series = choose_series(history.series(built_in or own))
    with title:
        markup.show(tag("h1", f"Cases by version: {op}"))

    parts = [markup.remark("Each cell has the verdict and the derivative. ", tables.LEGEND)]
    shown = history.timelines(series, built_in or own)
    parts += _grids(shown)
    # What that series didn't run is shown where it did run, and a user's cases are kept apart.
    done = {timeline.tracked.id for timeline in shown}
    for whose, ids in (("Cases", built_in), ("Your cases", own)):
        for timelines in history.best_timelines([at for at in ids if at not in done]):
            parts += [tag("h2", f"{whose} on {timelines[0].series.name}"), *_grids(timelines)]
    found = history.findings
    found = found[(found["op"] == op) & (found["series"] == series.name)]
    markup.show(*parts, *_findings(found, series))
    if (history.timings["op"] == op).any():
        markup.show(markup.link(f"The speed of {op}", "speed", op=op))


def _grids(timelines: Sequence[Timeline]) -> list[Html]:
    """Return a grid of the cases worth a look, those with a title first, and the rest folded."""
    leading, notable, rest = [], [], []
    for timeline in timelines:
        if timeline.tracked.case.title or timeline.tracked.case.own:
            leading.append(timeline)
        elif timeline.is_notable or not timeline.has_run:
            notable.append(timeline)
        else:
            rest.append(timeline)
    first = leading + notable
    if not (first and rest):
        return [_grid(first or rest)]
    summary = f"Cases that never changed or went wrong: {len(rest)}"
    return [_grid(first), markup.folded(summary, _grid(rest))]


def _grid(timelines: Sequence[Timeline]) -> Html:
    """Return a table in which a column is a run of builds where none of the cases changes."""
    builds = timelines[0].series.builds
    place = {build: at for at, build in enumerate(builds)}
    starts = sorted({place[span.builds[0]] for each in timelines for span in each.spans})
    runs = [builds[a:b] for a, b in zip(starts, [*starts[1:], len(builds)], strict=True)]
    column = {build: at for at, run in enumerate(runs) for build in run}

    def cell(span: Span) -> Html:
        width = column[span.builds[-1]] - column[span.builds[0]] + 1
        return tag("td", tables.brief(span.result), colspan=str(width), title=extent(span.builds))

    rows = [[_name(each.tracked), *map(cell, each.spans)] for each in timelines]
    return markup.table(["Case", *map(extent, runs)], rows, "gw-grid")


def _name(tracked: TrackedCase) -> Html:
    """Return a link to a case. The name of an argument form says little, so its call is added."""
    link = tables.link_to(tracked, tracked.case.name)
    return (
        tag("div", link, tag("div", markup.faint(tracked.case.expr)))
        if tracked.case.probed
        else link
    )


def _findings(rows: pd.DataFrame, series: Series) -> list[Html]:
    rows = rows[rows["kind"] != Kind.ADDED][::-1]
    table = tables.changes(rows, tables.link_to_cases(series), when=True)
    return [tag("h2", "Findings, in all dtypes"), table] if len(rows) else []
