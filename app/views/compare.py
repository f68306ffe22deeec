"""The page that answers the question: I am upgrading from A to B. What changes?"""

from functools import partial

import pandas as pd
import streamlit as st
from packaging.version import Version

from app import markup, tables
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.changes import findings
from matrix.history.diff import Diff
from matrix.history.history import History
from matrix.history.speed import TIMED_BY
from matrix.model import (
    Change,
    Kind,
)
from matrix.render.changes import (
    UNCHECKED_OWN,
    diff_as_csv,
    diff_as_markdown,
    speed_notes,
    tally,
    unchecked_own,
)

_ALL = "all operators"


def show(history: History) -> None:
    markup.show(tag("h1", "What changes in an upgrade"))
    versions = [str(version) for version in reversed(history.versions)]
    published = {str(build.version) for build in history.builds if build.published}
    usual = [version for version in versions if version in published] or versions
    left, middle, right = st.columns(3)
    with left:
        first = choose("From", "from", versions, usual[:6][-1])
    with middle:
        second = choose("To", "to", versions, usual[0])
    with right:
        op = choose("Operator", "op", [_ALL, *history.operators])
    found = history.diff(Version(first), Version(second), None if op == _ALL else [op])
    if found.is_empty:
        markup.show(markup.notice("No case was measured on both builds. To measure them:"))
        st.code(f"gradwatch run {first} {second}", language="bash")
        return
    markup.show(tag("p", tally(found)), *map(markup.notice, found.coverage.warnings))
    if found.coverage.unchecked_own:
        reasons = (tag("div", tag("code", reason)) for reason in unchecked_own(found))
        markup.show(markup.notice(UNCHECKED_OWN, *reasons))
    name = f"torch-{first}-to-{second}"
    with st.container(horizontal=True):
        markdown = partial(diff_as_markdown, found, first, second, bool(history.gaps))
        st.download_button("Download Markdown", markdown, f"{name}.md", on_click="ignore")
        st.download_button(
            "Download CSV", lambda: diff_as_csv(found), f"{name}.csv", on_click="ignore"
        )
    markup.show(*_behaviour(found.changes, first, second, op != _ALL), *_speed(found, op != _ALL))
    markup.show(tag("h2", "Only the operators that your code uses"))
    st.code(f"gradwatch diff {first} {second} --used-in src/", language="bash")


def _behaviour(changes: pd.DataFrame, first: str, second: str, each: bool) -> list[Html]:
    def more(finding: Change) -> Html:
        return markup.link(finding.tally, "compare", **{"from": first}, to=second, op=finding.op)

    parts = []
    told = changes[~changes["repeats"]]
    for (device, hardware), rows in told.groupby(["device", "hardware"], sort=False):
        listed = rows if each else findings(rows)
        is_added = (listed["kind"] == Kind.ADDED) & (not each)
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
        *(tag("p", note.replace("`", "")) for note in speed_notes(found)),
    ]
    both = found.all_speed_changes
    for _, rows in both.groupby(["before", "after", "device", *TIMED_BY]):
        parts += [tag("h3", wording.step(rows.iloc[0])), tables.speed(rows, each)]
    return parts
