"""One case: its right answer, its values and times in each version, and a reproducer."""

from typing import Any

import pandas as pd
import streamlit as st

from app import markup, source
from app.choice import choose
from app.markup import Html, tag
from app.speed_page import show_times
from matrix.history import wording
from matrix.history.history import History
from matrix.store.rows import outcomes_in
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation
from suites.benchmarks.outcome import Outcome
from suites.benchmarks.program import literal, reproducer

_SHOWN = 64  # values in one cell


def show() -> None:
    history = source.history()
    names = sorted(history.observations["case"].unique())
    linked = st.query_params.get("case")
    if linked is not None and linked not in names:
        markup.show(tag("p", f"No measured case is called {linked}. Choose another below."))
    left, right = st.columns([2, 1])
    with left:
        name = choose("Case", "case", names, "std-constant")
    rows = history.observations[history.observations["case"] == name]
    with right:
        rows = rows[
            rows["dtype"] == choose("dtype", "dtype", sorted(set(rows["dtype"])), "float32")
        ]
    # An edited case keeps its name, but its revisions are never compared.
    for position, revision in enumerate(
        rows.sort_values("date", ascending=False)["revision"].unique()
    ):
        if position:
            st.divider()
            st.write("An earlier revision of this case:")
        _revision(history, history.cases[revision], rows[rows["revision"] == revision])


def _revision(history: History, case: Case, rows: pd.DataFrame) -> None:
    markup.show(tag("h2", case.title or wording.subject(case)), _introduction(case))
    expected = history.expected[case.revision]
    markup.show(_answer(case, expected))
    changes = history.changes[history.changes["revision"] == case.revision]
    for change in changes.to_dict("records"):
        markup.show(
            tag("p", markup.badge(change["kind"]), f" {wording.step(change)}: {change['sentence']}")
        )
    for (device, hardware), series in rows.groupby(["device", "hardware"]):
        markup.show(tag("h4", f"Values on {device} ({hardware})"), _values(case, expected, series))
    if not (rows["device"] == "cuda").any():
        st.caption(
            "CUDA: not run. On a machine with an NVIDIA GPU, `gradwatch run` measures it too."
        )
    show_times(history.timings[history.timings["revision"] == case.revision])
    st.markdown("#### Reproducer")
    st.code(reproducer(case, min(rows["device"])), language="python", wrap_lines=True)


def _introduction(case: Case) -> Html:
    inputs = ", ".join(f"{t.name} = {literal(t, case.is_complex)[:500]}" for t in case.inputs)
    parts = [tag("p", tag("code", case.expr), " at ", tag("code", inputs))]
    if case.advice:
        safe = [" See ", markup.case_link(case.safe_form, case.dtype, "the safe form"), "."]
        parts.append(tag("p", case.advice, *(safe if case.safe_form else ())))
    return tag("div", *parts)


def _answer(case: Case, expected: Expectation | None) -> Html:
    if expected is None:
        return tag("p", markup.faint("There is no expected value, so results are only tracked."))
    heading = "Your expectation. " if case.own else "The right answer. "
    if expected.grad is None:
        return tag("p", tag("b", heading), expected.reason)
    values = ", ".join(wording.number(t.value, 7) if t else "any" for t in expected.grad[:_SHOWN])
    stated = f"The {wording.slope_name(case)} is [{values}]. "
    return tag("p", tag("b", heading), stated, expected.reason)


def _values(case: Case, expected: Expectation | None, series: pd.DataFrame) -> Html:
    def cells(row: Any, outcome: Outcome) -> list[str]:
        grads = [
            tag("div", f"{name}: {_exact(case, g)}") for name, g in (outcome.grad or {}).items()
        ]
        has_verdict = isinstance(row.verdict, str)
        is_news = has_verdict and expected and row.reason != expected.reason
        verdict = [markup.badge(row.verdict)] if has_verdict else []
        return [
            row.label,
            outcome.status,
            tag("div", *verdict, tag("div", markup.faint(row.reason if is_news else ""))),
            "" if outcome.output is None else _exact(case, outcome.output),
            tag("div", *grads, outcome.error or ""),
            ", ".join(row.flags),
        ]

    headings = ["Version", "Status", "Verdict", "Output", wording.slope_name(case).capitalize()]
    return markup.table([*headings, "Flags"], map(cells, series.itertuples(), outcomes_in(series)))


def _exact(case: Case, values: Any) -> str:
    digits = 17 if case.dtype in ("float64", "complex128") else 9
    return wording.listed(values, digits, _SHOWN)
