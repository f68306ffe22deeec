"""What is still wrong today?"""

import pandas as pd
import streamlit as st

from app import markup
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.history import History
from matrix.questions.spans import series_of
from matrix.questions.standing import CRASHES, EXPLOSIONS, WRONG, newest_full, standing
from matrix.store.rows import Row
from matrix.writing.formats import records

_MEANINGS = {
    CRASHES: "The process ends, or gives no result in time.",
    WRONG: "Mathematics or PyTorch's own rules give another value.",
    EXPLOSIONS: "From ordinary inputs, a finite gradient of 1e5 or more, which isnan and isinf "
    "both miss. It is often the true gradient of the documented formula.",
}


def show(history: History) -> None:
    title = st.container()
    every = series_of(history)
    left, right, _ = st.columns(3)
    with right:
        builds = every[choose("Device", "device", list(every), resets=["build"])]
    labels = history.builds["label"].take(builds).tolist()
    with left:
        label = choose(
            "Build", "build", labels[::-1], history.builds["label"][newest_full(history, builds)]
        )
    builds = builds[: labels.index(label) + 1]
    with title:
        markup.show(tag("h1", f"What is still wrong in {label}"))
    ran = wording.count(history.builds["observed"][builds[-1]], "case")
    parts = [
        markup.remark(f"Among the {ran} that were run on it. Each operator's plainest case leads.")
    ]
    for heading, rows in standing(history, builds).items():
        cases, ops = (
            wording.count(len(rows), "case"),
            wording.count(rows["op"].nunique(), "operator"),
        )
        parts += [tag("h2", f"{heading}: {cases} of {ops}"), markup.remark(_MEANINGS[heading])]
        parts += [_table(rows)] * bool(len(rows))
    markup.show(*parts)


def _table(rows: pd.DataFrame) -> Html:
    by_op: dict[str, list[Row]] = {}
    for row in records(rows):
        by_op.setdefault(row["op"], []).append(row)

    def link(row: Row) -> Html:
        return markup.case_link(row["case"], row["dtype"], row["subject"])

    def cells(lead: Row, *others: Row) -> list[str]:
        more = (tag("div", link(row), f": {row['gives']}, since {row['since']}") for row in others)
        folded = [markup.folded(f"{len(others)} more", *more)] * bool(others)
        return [
            markup.link(lead["op"], "grid", op=lead["op"]),
            tag("div", link(lead), *folded),
            *(lead["gives"], lead["right"], lead["since"], str(lead["builds"])),
        ]

    headings = ["Operator", "Case", "torch gives", "Right gradient", "Since", "Builds"]
    return markup.table(headings, (cells(*of_op) for of_op in by_op.values()))
