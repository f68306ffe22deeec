"""An operator's times, and its ratios to a baseline."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import streamlit as st

from app import markup, source
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.speed import build_order, ratios


def show() -> None:
    history = source.history()
    st.title("Speed")
    ops = sorted({*history.timings["op"], *history.comparisons["op"]})
    if not ops:
        st.write("Times: not run. `gradwatch run` and `gradwatch time` measure them.")
        return
    with st.columns(3)[0]:
        op = choose("Operator", "op", ops, "std")
    found = ratios(history.comparisons[history.comparisons["op"] == op], history.cases, False)
    for (device, _, baseline), rows in found.groupby(["device", "machine", "before"]):
        rows = rows.sort_values("after", key=lambda labels: labels.map(build_order), kind="stable")
        notes = {row["after"]: wording.pythons(row) for row in rows.to_dict("records")}
        markup.show(
            tag("h4", f"Time over the baseline {baseline}, on {device}"),
            _grid(rows, "after", _ratio),
            *(tag("div", markup.faint(f"{build}:{note}")) for build, note in notes.items() if note),
        )
    if not found.empty:
        st.caption("Measured in pairs on one machine, with 95% intervals.")
    show_times(history.timings[history.timings["op"] == op])


def show_times(timings: pd.DataFrame) -> None:
    if timings.empty:
        st.caption("Absolute times: not run.")
        return
    for (device, _), rows in timings.groupby(["device", "machine"]):
        model = rows["gpu" if device == "cuda" else "cpu"].iloc[0]
        rows = rows.assign(column=rows["label"] + ", Python " + rows["python"])
        markup.show(
            tag("h4", f"Times on {device} ({model})"),
            _grid(rows, "column", lambda row: wording.duration(row["seconds"])),
        )
    st.caption("Medians, taken at different moments. Only a paired measurement confirms a change.")


def _grid(rows: pd.DataFrame, column: str, cell: Callable[[Any], str]) -> Html:
    builds = list(rows[column].unique())
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows.to_dict("records"):
        cells.setdefault((row["case"], row["revision"], row["pass"]), {})[row[column]] = cell(row)
    lines = (
        [name, wording.pass_name(each), *(got.get(b, markup.faint("not run")) for b in builds)]
        for (name, _, each), got in sorted(cells.items())
    )
    return markup.table(["Case", "Pass", *builds], lines)


def _ratio(row: Any) -> Html:
    claim = [" ", markup.badge(row["kind"])] if row["significant"] else []
    interval = markup.faint(f"({wording.interval(row)})")
    return tag("span", f"{wording.ratio(row)}× ", interval, *claim)
