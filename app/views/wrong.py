"""The page that answers the question: What is still wrong today?"""

from collections.abc import Sequence

import streamlit as st

from app import markup, tables
from app.choice import choose, choose_series
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.history import History
from matrix.history.timelines import CRASHES, EXPLOSIONS, OWN, WRONG, LastingFault
from matrix.model import MeasuredBuild
from matrix.render.timelines import since

_MEANINGS = {
    CRASHES: "The process ends, or gives no result in time.",
    WRONG: "Mathematics, PyTorch's own rules or the build's own forward pass give another value.",
    EXPLOSIONS: "From ordinary inputs, a finite gradient of 1e5 or more, which isnan and isinf "
    "both miss. It is often the true gradient of the documented formula.",
    OWN: "These differ from what your case files expect, end the process, or explode. Nothing here "
    "says that torch is at fault.",
}


def show(history: History) -> None:
    title = st.container()
    left, right, _ = st.columns(3)
    with right:
        builds = choose_series(history.series(), resets=["build"]).builds
    labels = [build.label for build in builds]
    with left:
        label = choose("Build", "build", labels[::-1], _newest_full(builds).label)
    builds = builds[: labels.index(label) + 1]
    with title:
        markup.show(tag("h1", f"What is still wrong in {label}"))
    ran = wording.count(builds[-1].observed, "case")
    parts = [
        markup.remark(f"Among the {ran} that were run on it. The likeliest to be met come first.")
    ]
    for heading, faults in history.still_wrong(builds).items():
        by_op: dict[str, list[LastingFault]] = {}
        for fault in faults:
            by_op.setdefault(fault.tracked.case.op, []).append(fault)
        cases, ops = wording.count(len(faults), "case"), wording.count(len(by_op), "operator")
        parts += [tag("h2", f"{heading}: {cases} of {ops}"), markup.remark(_MEANINGS[heading])]
        if faults:
            due = "You expect" if heading == OWN else "Right value"
            headings = ["Operator", "Impact", "Case", "torch gives", due, "Since", "Builds"]
            parts.append(markup.table(headings, (_cells(*of_op) for of_op in by_op.values())))
    markup.show(*parts)


def _newest_full(builds: Sequence[MeasuredBuild]) -> MeasuredBuild:
    """Return the build to show by default: a published one, and not one that ran few cases."""
    builds = [build for build in builds if build.published] or builds
    most = max(build.observed for build in builds)
    return [build for build in builds if build.observed >= most / 2][-1]


def _cells(lead: LastingFault, *others: LastingFault) -> list[str]:
    """Return one operator's row: its likeliest fault, with the others folded under it."""
    case, expected = lead.tracked.case, lead.result.held_to(lead.tracked.expected)
    links = [_link(lead)]
    if others:
        more = (
            tag("div", _link(each), f": {_gives(each)}, since {since(each)}") for each in others
        )
        links.append(markup.folded(f"{len(others)} more", *more))
    return [
        markup.link(case.op, "grid", op=case.op),
        case.impact,
        tag("div", *links),
        *(_gives(lead), wording.right(expected), since(lead), str(len(lead.builds))),
    ]


def _link(fault: LastingFault) -> Html:
    return tables.link_to(fault.tracked, wording.subject(fault.tracked.case))


def _gives(fault: LastingFault) -> str:
    return wording.gives(fault.tracked.case, fault.tracked.expected, fault.result)
