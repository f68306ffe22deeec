"""I'm upgrading from A to B. What changes?"""

import pandas as pd
import streamlit as st
from packaging.version import Version

from app import markup, tables
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.changes import findings
from matrix.history.history import History
from matrix.questions.diff import Diff, diff, measured_versions
from matrix.store.rows import Row
from matrix.writing import comparison

_ALL = "all operators"


def show(history: History) -> None:
    markup.show(tag("h1", "What changes in an upgrade"))
    versions = [str(version) for version in reversed(measured_versions(history))]
    left, middle, right = st.columns(3)
    with left:
        first = choose("From", "from", versions, versions[:6][-1])
    with middle:
        second = choose("To", "to", versions)
    with right:
        op = choose("Operator", "op", [_ALL, *sorted(history.record.cases["op"].unique())])
    found = diff(history, Version(first), Version(second), None if op == _ALL else [op])
    if not found.compared and not found.timed:
        markup.show(markup.notice("No case was measured on both builds. To measure them:"))
        st.code(f"gradwatch run {first} {second}", language="bash")
        return
    markup.show(tag("p", comparison.tally(found)), *map(markup.notice, found.warnings))
    name = f"torch-{first}-to-{second}"
    with st.container(horizontal=True):
        markdown = lambda: comparison.as_markdown(found, first, second)  # noqa: E731
        st.download_button("Download Markdown", markdown, f"{name}.md", on_click="ignore")
        st.download_button(
            "Download CSV", lambda: comparison.as_csv(found), f"{name}.csv", on_click="ignore"
        )
    markup.show(*_behaviour(found.changes, first, second, op != _ALL), *_speed(found, op != _ALL))
    markup.show(tag("h2", "Only the operators that your code uses"))
    st.code(f"gradwatch diff {first} {second} --used-in src/", language="bash")


def _behaviour(changes: pd.DataFrame, first: str, second: str, each: bool) -> list[Html]:
    def more(row: Row) -> Html:
        return markup.link(row["cases"], "compare", **{"from": first}, to=second, op=row["op"])

    parts = []
    for (device, hardware), rows in changes.groupby(["device", "hardware"]):
        listed = rows if each else findings(rows)
        is_added = (listed["kind"] == "added") & (not each)
        parts.append(tag("h2", f"Behaviour on {device} ({hardware})"))
        if not is_added.all():
            parts.append(tables.changes(listed[~is_added], None if each else more))
        if is_added.any():
            summary = f"Operators with cases that now run: {is_added.sum()}"
            parts.append(markup.folded(summary, tables.changes(listed[is_added], more)))
    return parts


def _speed(found: Diff, each: bool) -> list[Html]:
    parts = [
        tag("h2", "Speed"),
        *(tag("p", note.replace("`", "")) for note in comparison.notes(found)),
    ]
    both = pd.concat([found.speed_changes, found.speed_nearby])
    for _, rows in both.groupby(["before", "after", "device", "machine"]):
        parts += [tag("h3", wording.step(rows.iloc[0])), tables.speed(rows, each)]
    return parts
