"""What changed, and when."""

from typing import Any

import pandas as pd
import streamlit as st

from app import markup, source
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.changes import STEP, findings
from matrix.history.speed import leading

_ALL = "all operators"


def show() -> None:
    history = source.history()
    st.title("What changed in PyTorch's gradients")
    markup.show(_measured(history.observations))
    changes, speed = history.changes, history.speed_changes
    if changes.empty and speed.empty:
        st.write("No case differs between two measured builds. The grid shows what each one did.")
        return
    with st.columns(3)[0]:
        op = choose("Operator", "op", [_ALL, *sorted({*changes["op"], *speed["op"]})])
    _behaviour(changes, op)
    _speed(speed, op)


def _behaviour(changes: pd.DataFrame, op: str) -> None:
    listed = findings(changes) if op == _ALL else changes[changes["op"] == op]
    asked = listed[listed["founding"] & listed["kind"].isin(["fixed", "broke"])]
    if op == _ALL and not asked.empty:
        st.subheader("The founding cases")
        markup.show(_table(asked, with_step=True))
    for _, rows in reversed(list(listed.groupby(STEP, sort=False))):
        added = rows[(rows["kind"] == "added") & (op == _ALL)]
        markup.show(tag("h3", wording.step(rows.iloc[0])))
        if len(added) < len(rows):
            markup.show(_table(rows.drop(added.index)))
        if not added.empty:
            with st.expander(f"Operators with cases that now run: {len(added)}"):
                markup.show(_table(added))


def _speed(changes: pd.DataFrame, op: str) -> None:
    chosen = changes if op == _ALL else changes[changes["op"] == op]
    for _, rows in chosen.groupby([*STEP, "machine"], sort=False):
        lines = [
            [
                markup.badge(row["kind"]),
                markup.link(row["sentence"], "speed", op=row["op"]),
                row.get("cases", row["case"]),
            ]
            for row in (leading(rows) if op == _ALL else rows).to_dict("records")
        ]
        markup.show(
            tag("h3", f"Speed. {wording.step(rows.iloc[0])}"),
            tag("p", markup.faint(f"Confirmed in pairs.{wording.pythons(rows.iloc[0])}")),
            markup.table(["Kind", "Change", "Cases"], lines),
        )


def _measured(observations: pd.DataFrame) -> Html:
    lines = [
        f"{device} ({hardware}): {', '.join(rows['label'].unique())}"
        for (device, hardware), rows in observations.groupby(["device", "hardware"])
    ]
    if not (observations["device"] == "cuda").any():
        lines.append("cuda: not run")
    return tag("p", markup.faint(f"{len(observations):,} observations. {'; '.join(lines)}."))


def _table(rows: pd.DataFrame, with_step: bool = False) -> Html:
    def cells(row: Any) -> list[str]:
        last = wording.step(row) if with_step else row.get("cases", row["case"])
        link = markup.case_link(row["case"], row["dtype"], row["sentence"])
        return [markup.badge(row["kind"]), link, last]

    last = "When" if with_step else "Cases"
    return markup.table(["Kind", "Change", last], map(cells, rows.to_dict("records")))
