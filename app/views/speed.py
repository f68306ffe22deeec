"""The page that answers the question: Did it get slower?"""

import pandas as pd
import streamlit as st

from app import charts, markup, tables
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.history import History
from matrix.history.speed import TIMED_BY
from matrix.history.speed_chains import levels
from matrix.model import (
    TARGET,
    Row,
    Target,
    version_of,
)
from matrix.render.data import records
from suites.workloads import SIZES

_PASSES = ["forward_backward", "forward"]
_YOURS = ", your runs"
_ROWS = 40  # the newest, in one table
_CHART = (
    "Each build was timed in turns with an older one. A bar is that step's 95% interval, and "
    "▲ and ▼ mark confirmed changes. Small errors add up along a line, so trust the steps."
)


def show(history: History) -> None:
    markup.show(tag("h1", "Did it get slower?"))
    ops = sorted({*history.timings["op"].unique(), *history.ratios["op"].unique()})
    if not ops:
        markup.show(tag("p", "Times: ", markup.badge("not run"), " To measure them:"))
        st.code("gradwatch time 1.6.0 1.7.1 --op std", language="bash")
        return
    left, right, _ = st.columns(3)
    with left:
        op = choose("Operator", "op", ops, "std")
    with right:
        timed_pass = choose("Pass", "pass", _PASSES)
    ratios, times = (
        tables.marked_as_own(rows[(rows["op"] == op) & (rows["pass"] == timed_pass)], "case")
        for rows in (history.ratios, history.timings)
    )
    if ratios.empty:
        markup.show(
            tag("p", "Paired times: ", markup.badge("not run"), " gradwatch time measures them.")
        )
    for (yours, *_), rows in ratios.groupby([*TIMED_BY, *TARGET]):
        heading = f"{op} on {Target.of(rows.iloc[0])}{_YOURS if yours else ''}"
        markup.show(tag("h2", heading), markup.remark(_CHART))
        _charts(levels(rows))
        markup.show(_steps(rows))
    markup.show(*absolute_times(times), *_newest(history.speed_changes))


def absolute_times(times: pd.DataFrame) -> list[Html]:
    parts = []
    for (device, yours, _), rows in times.groupby(["device", *TIMED_BY]):
        listed = [
            {
                "row": f"{row['label']}, Python {row['python']}",
                "column": f"{row['case']}, {wording.pass_name(row['pass'])}",
                "cell": wording.duration(row["seconds"]),
            }
            for row in records(rows[rows["label"].isin(rows["label"].unique()[-_ROWS:])])
        ]
        model = rows["gpu" if device == "cuda" else "cpu"].iloc[0]
        caution = markup.remark("Medians, taken at different moments, so they confirm nothing.")
        summary = f"Absolute times on {device} ({model}){_YOURS if yours else ''}"
        parts.append(markup.folded(summary, caution, _grid(listed)))
    return parts


def _charts(found: pd.DataFrame) -> None:
    """Draw a chart for each size of tensor, with its boundary and its ordinary input."""
    # Of a year's nightlies, a chart has room for the latest, and for those that changed something.
    latest = sorted(found["build"].unique(), key=version_of)[-_ROWS // 2 :]
    is_old_nightly = found["build"].str.contains(".dev", regex=False) & ~found["build"].isin(latest)
    found = found[~is_old_nightly | found["kind"].notna()]
    sizes = [found[found["case"].str.contains(f"-{size}-")] for size in SIZES]
    if found.empty:
        return
    groups = [rows for rows in sizes if len(rows)] or [found]
    for column, rows in zip(st.columns(len(groups), gap="large"), groups, strict=True):
        with column:
            charts.times(rows)


def _steps(ratios: pd.DataFrame) -> Html:
    def cell(row: Row) -> Html:
        claim = [" ", markup.badge(row["kind"])] if row["significant"] else []
        interval = markup.faint(f"({wording.interval(row)})")
        return tag("span", f"{wording.ratio(row)}× ", markup.whole(interval), *claim)

    newest = sorted(ratios["after"].unique(), key=version_of)[-_ROWS:]
    rows = sorted(
        records(ratios[ratios["after"].isin(newest)]), key=lambda r: newest.index(r["after"])
    )
    listed = [
        {
            "row": f"{row['after']} over {row['before']}{' *' if wording.pythons(row) else ''}",
            "column": row["case"],
            "cell": cell(row),
        }
        for row in rows
    ]
    pythons = "* The Pythons differ too, and Python's own speed is part of a tiny tensor's time."
    parts = [tag("h3", "Ratios of time"), _grid(listed)]
    if any(each["row"].endswith("*") for each in listed):
        parts.append(markup.remark(pythons))
    return tag("div", *parts)


def _grid(listed: list[dict[str, str]]) -> Html:
    columns = sorted({each["column"] for each in listed})
    columns.sort(key=lambda name: not any(f"-{size}-" in name for size in SIZES))
    cells: dict[str, dict[str, str]] = {}
    for each in reversed(listed):
        cells.setdefault(each["row"], {})[each["column"]] = each["cell"]
    absent = markup.badge("not run")
    rows = (
        [markup.whole(row), *(got.get(c, absent) for c in columns)] for row, got in cells.items()
    )
    return markup.table(["Build", *columns], rows, "gw-grid")


def _newest(changes: pd.DataFrame) -> list[Html]:
    """Return each machine's latest confirmed changes, of all operators."""
    parts = []
    for _, of_machine in changes.groupby(["device", *TIMED_BY]):
        pair = of_machine[["before", "after"]]
        rows = of_machine[(pair == pair.iloc[-1]).all(axis=1)]
        heading = f"The latest confirmed changes, of all operators. {wording.step(rows.iloc[0])}"
        parts += [tag("h2", heading), tables.speed(rows)]
    return parts
