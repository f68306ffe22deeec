"""Where neighbouring measured builds disagree, and the findings that those changes make up."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from matrix.history import wording
from matrix.history.verdicts import SERIES
from matrix.store.rows import outcomes_in
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, differ
from suites.benchmarks.outcome import Outcome

KINDS = ("broke", "fixed", "changed", "removed", "added")  # the most pressing first
STEP = [*SERIES, "before", "after"]
FINDING = [*STEP, "op"]
_COLUMNS = [
    *("case", "op", "dtype", "device", "hardware", "kind", "before", "after", "adjacent"),
    *("sentence", "verdict_before", "verdict_after", "expr", "revision", "founding"),
    *("rank", "prominence"),
]


def kind(before: Outcome, after: Outcome, verdict_before: object, verdict_after: object) -> str:
    if before.status == "unsupported":
        return "added"
    if after.status == "unsupported":
        return "removed"
    if verdict_before == "wrong" and verdict_after in ("ok", "off-rule"):
        return "fixed"
    return "broke" if verdict_after == "wrong" and verdict_before != "wrong" else "changed"


def changes_in(
    observations: pd.DataFrame,
    cases: Mapping[str, Case],
    expected: Mapping[str, Expectation | None],
) -> pd.DataFrame:
    """Each finding's changes lie together, led by the one whose sentence stands for them all."""
    stable = observations[observations["status"] != "unstable"]
    latest: dict[tuple[str, str, str], tuple[Any, Outcome]] = {}
    found = []
    row: Any
    for row, after in zip(stable.itertuples(), outcomes_in(stable), strict=True):
        key = (row.revision, row.device, row.hardware)
        earlier, before = latest.get(key, (None, None))
        latest[key] = (row, after)
        case, expectation = cases[row.revision], expected[row.revision]
        if earlier is None or before is None or not differ(before, after, expectation, case.dtype):
            continue
        its_kind = kind(before, after, earlier.verdict, row.verdict)
        found.append(
            (
                *(case.name, case.op, case.dtype, row.device, row.hardware, its_kind),
                *(earlier.label, row.label, row.previous == earlier.version),
                wording.sentence(case, expectation, before, after),
                *(earlier.verdict, row.verdict, case.expr, case.revision, case.founding),
                *(row.rank, _prominence(case, its_kind)),
            )
        )
    changes = pd.DataFrame(found, columns=_COLUMNS).sort_values(["prominence", "case"])
    grouped = changes.groupby(FINDING, sort=False)
    changes = changes.assign(finding=grouped["sentence"].transform("first"), lead=grouped.ngroup())
    changes = changes.sort_values([*SERIES, "rank", "before", "lead"], kind="stable")
    return changes.drop(columns=["prominence", "lead"]).reset_index(drop=True)


def findings(changes: pd.DataFrame) -> pd.DataFrame:
    """One row for each operator and release: its leading change, and a count of each kind."""
    grouped = changes.groupby(FINDING, sort=False)
    tallies = [
        ", ".join(f"{kinds.count(each)} {each}" for each in KINDS if each in kinds)
        for kinds in grouped["kind"].agg(list)
    ]
    return grouped.head(1).assign(cases=tallies)


def _prominence(case: Case, its_kind: str) -> tuple[int, ...]:
    """The least leads: what people asked about, then what broke, then the plainest case."""
    qualities = (
        case.founding and its_kind in ("broke", "fixed"),
        its_kind == "broke",
        bool(case.title) and its_kind in ("fixed", "changed"),
        *(its_kind == each for each in KINDS),
        case.order == 1 and case.mode == "backward",
        case.dtype == "float32",
    )
    return (*(not quality for quality in qualities), len(case.name))
