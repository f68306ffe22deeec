"""Cases by versions."""

from typing import Any

import streamlit as st

from app import markup, source
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.store.rows import outcomes_in
from suites.benchmarks.outcome import Outcome

_FOUNDING = "the founding cases"


def show() -> None:
    history = source.history()
    rows = history.observations
    founding = rows["revision"].isin([key for key, case in history.cases.items() if case.founding])
    st.title("Cases by version")
    left, middle, right = st.columns(3)
    with left:
        op = choose("Operator", "op", [_FOUNDING] * bool(founding.any()) + sorted(set(rows["op"])))
    rows = rows[founding if op == _FOUNDING else rows["op"] == op]
    with middle:
        dtype = choose("dtype", "dtype", sorted(set(rows["dtype"])), "float32")
    series = rows["device"] + " (" + rows["hardware"] + ")"
    fullest = rows.groupby(series)["label"].nunique().idxmax()
    with right:
        rows = rows[series == choose("Device", "device", sorted(set(series)), str(fullest))]
    builds = list(rows["label"].unique())
    rows = rows[rows["dtype"] == dtype]

    cells: dict[str, dict[str, Html]] = {}
    row: Any
    for row, outcome in zip(rows.itertuples(), outcomes_in(rows), strict=True):
        cells.setdefault(row.revision, {})[row.label] = _cell(row, outcome)
    lines = [
        [
            markup.case_link(history.cases[revision].name, dtype),
            *(by_build.get(build, markup.faint("not run")) for build in builds),
        ]
        for revision, by_build in sorted(cells.items(), key=lambda c: history.cases[c[0]].name)
    ]
    st.caption(
        "Each cell has the verdict and the gradient. off-rule is a valid subgradient that "
        "PyTorch's rule wouldn't pick. unspecified means that no rule gives a value."
    )
    markup.show(markup.table(["Case", *builds], lines))


def _cell(row: Any, outcome: Outcome) -> Html:
    if outcome.status in ("unsupported", "unstable"):
        return markup.badge(outcome.status)
    verdict = [markup.badge(row.verdict), " "] if isinstance(row.verdict, str) else []
    huge = [" ", markup.badge("huge")] if "huge" in row.flags else []
    return tag("span", *verdict, wording.summary(outcome), *huge)
