"""One operator: its findings, and its cases by version."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from app import markup, tables
from app.choice import choose
from app.markup import Html, tag
from matrix.history.history import History
from matrix.questions.overview import all_findings
from matrix.questions.spans import Span, extent, is_notable, series_of, spans

_FOUNDING = "the founding cases"

Line = tuple[str, str, list[Span]]  # a case's name, its dtype and its spans


def show(history: History) -> None:
    cases = history.record.cases[history.record.cases["observed"]]
    title = st.container()
    left, middle, right = st.columns(3)
    with left:
        ops = [_FOUNDING] * bool(cases["founding"].any()) + sorted(cases["op"].unique())
        op = choose("Operator", "op", ops, resets=["dtype", "device"])
    cases = cases[cases["founding"] if op == _FOUNDING else cases["op"] == op]
    with middle:
        cases = cases[
            cases["dtype"] == choose("dtype", "dtype", sorted(cases["dtype"].unique()), "float32")
        ]
    every = series_of(history, cases.index.tolist())
    with right:
        series = choose("Device", "device", list(every))
    with title:
        markup.show(tag("h1", f"Cases by version: {op}"))

    found = spans(history, every[series], cases.index.tolist())
    lines = list(zip(cases["name"], cases["dtype"], found, strict=True))
    leads = (cases["title"] != "") | cases["own"]
    is_first = [lead or is_notable(each) for lead, each in zip(leads, found, strict=True)]
    order = sorted(range(len(lines)), key=lambda at: not leads.iloc[at])
    first, rest = ([lines[at] for at in order if is_first[at] == kept] for kept in (True, False))
    parts = [markup.remark("Each cell has the verdict and the gradient. ", tables.LEGEND)]
    parts += [_grid(history, first or rest)]
    if first and rest:
        summary = f"Cases that never changed or went wrong: {len(rest)}"
        parts.append(markup.folded(summary, _grid(history, rest)))
    findings = all_findings(history)
    markup.show(
        *parts, *_findings(findings[(findings["op"] == op) & (findings["series"] == series)])
    )
    if (history.timings["op"] == op).any():
        markup.show(markup.link(f"The speed of {op}", "speed", op=op))


def _grid(history: History, lines: Sequence[Line]) -> Html:
    """A column is a run of builds in which no case changes, and a cell spans equal columns."""
    builds = [build for span in lines[0][2] for build in span.builds]
    starts = sorted({builds.index(span.builds[0]) for _, _, found in lines for span in found})
    runs = [builds[a:b] for a, b in zip(starts, [*starts[1:], len(builds)], strict=True)]
    column = {build: at for at, run in enumerate(runs) for build in run}

    def cell(span: Span) -> Html:
        width = column[span.builds[-1]] - column[span.builds[0]] + 1
        return tag(
            "td", tables.brief(span.result), colspan=str(width), title=extent(history, span.builds)
        )

    rows = [[markup.case_link(name, dtype), *map(cell, found)] for name, dtype, found in lines]
    return markup.table(["Case", *(extent(history, run) for run in runs)], rows, "gw-grid")


def _findings(rows: pd.DataFrame) -> list[Html]:
    rows = rows[rows["kind"] != "added"][::-1]
    table = tables.changes(rows, tables.cases_of_finding, when=True)
    return [tag("h2", "Findings, in all dtypes"), table] if len(rows) else []
