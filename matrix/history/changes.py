"""Where measured builds disagree, and the findings that those changes make up."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matrix.history import wording
from matrix.history.order import SERIES
from matrix.history.record import NOT_RUN, Judged, Record, Subject
from suites.benchmarks.case import Case
from suites.benchmarks.judge import differ

KINDS = ("broke", "fixed", "changed", "removed", "added")  # the most pressing first
STEP = [*SERIES, "before", "after"]
FINDING = [*STEP, "op"]
# Positions in the record, which mean nothing outside it.
POSITIONS = ["case_at", "before_at", "after_at"]
_OF_RESULTS = [
    *("case", "op", "dtype", "kind", "sentence", "verdict_before", "verdict_after", "expr"),
    *("revision", "founding", "own", "prominence"),
]

Pairs = NDArray[np.intp]  # rows of: a case, the build before, the build after


def between_neighbours(
    record: Record, tracks: Iterable[Iterable[int]] | None = None
) -> pd.DataFrame:
    """Along the given runs of builds, or else along each series."""
    series = (builds.index for _, builds in record.builds.groupby(SERIES))
    return _changes_at(record, _neighbours(record, series if tracks is None else tracks))


def between(record: Record, asked: Iterable[tuple[int, int, NDArray[Any]]]) -> pd.DataFrame:
    """For each pair of builds, the changes in the cases that are given with it."""
    is_stable = record.where(record.results["status"] != "unstable")

    def pairs(first: int, second: int, cases: NDArray[Any]) -> Pairs:
        before, after = record.grid[first, cases], record.grid[second, cases]
        moved = is_stable[before] & is_stable[after] & (before != after)
        return _pairs(cases[moved], first, second)

    return _changes_at(record, (pairs(*each) for each in asked))


def _changes_at(record: Record, candidates: Iterable[Pairs]) -> pd.DataFrame:
    """Each finding's changes lie together, led by the one whose sentence stands for them all."""
    pairs = pd.DataFrame(np.concatenate([_pairs([], 0, 0), *candidates]), columns=POSITIONS)
    for side in ("before", "after"):
        pairs[f"result_{side}"] = record.grid[pairs[f"{side}_at"], pairs["case_at"]]
    results = ["case_at", "result_before", "result_after"]
    changes = pairs.merge(_differences(record, pairs[results].drop_duplicates()), on=results)
    first, second = (
        record.builds.take(changes[f"{side}_at"].to_numpy()).reset_index()
        for side in ("before", "after")
    )
    changes = changes.assign(
        **{name: second[name] for name in SERIES},
        before=first["label"],
        after=second["label"],
        adjacent=second["previous"] == first["version"],
    ).sort_values(["prominence", "case", "dtype"])
    grouped = changes.groupby(FINDING, sort=False)
    changes = changes.assign(finding=grouped["sentence"].transform("first"), lead=grouped.ngroup())
    changes = changes.sort_values([*SERIES, "after_at", "before_at", "lead"], kind="stable")
    leading = ["case", "op", "dtype", *SERIES, "kind", "before", "after", "adjacent"]
    rest = [name for name in (*_OF_RESULTS[:-1], "finding", *POSITIONS) if name not in leading]
    return changes[[*leading, *rest]].reset_index(drop=True)


def findings(changes: pd.DataFrame) -> pd.DataFrame:
    """One row for each operator and release: its leading change, and a count of each kind."""
    grouped = changes.groupby(FINDING, sort=False)
    counts = np.zeros((grouped.ngroups, len(KINDS)), int)
    np.add.at(counts, (grouped.ngroup(), pd.Index(KINDS).get_indexer(pd.Index(changes["kind"]))), 1)
    tallies = [
        ", ".join(f"{count} {each}" for each, count in zip(KINDS, row, strict=True) if count)
        for row in counts.tolist()
    ]
    return grouped.head(1).assign(cases=pd.array(tallies, "str"))


def kind(before: Judged, after: Judged) -> str:
    if before.outcome.status == "unsupported":
        return "added"
    if after.outcome.status == "unsupported":
        return "removed"
    if before.verdict == "wrong" and after.verdict in ("ok", "off-rule"):
        return "fixed"
    return "broke" if after.verdict == "wrong" and before.verdict != "wrong" else "changed"


def _neighbours(record: Record, tracks: Iterable[Iterable[int]]) -> Iterator[Pairs]:
    """A case's neighbour is the last build that ran it and agreed with itself."""
    is_stable = record.where(record.results["status"] != "unstable")
    cases = np.arange(len(record.cases))
    for track in tracks:
        last_build, last = np.full((2, len(cases)), NOT_RUN)
        for build in track:
            results = record.grid[build]
            ran = is_stable[results]
            moved = ran & (last != NOT_RUN) & (last != results)
            yield _pairs(cases[moved], last_build[moved], build)
            last_build[ran], last[ran] = build, results[ran]


def _pairs(cases: Any, before: Any, after: Any) -> Pairs:
    return np.column_stack(np.broadcast_arrays(cases, before, after)).astype(np.intp)


def _differences(record: Record, pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs of results that differ by more than rounding, described."""
    cases, firsts, seconds = (pairs[name].tolist() for name in pairs.columns)
    distinct_cases, distinct_results = list(set(cases)), list({*firsts, *seconds})
    subjects = dict(zip(distinct_cases, record.subjects(distinct_cases), strict=True))
    judged = dict(zip(distinct_results, record.judged(distinct_results), strict=True))
    found = [
        (case, first, second, *described)
        for case, first, second in zip(cases, firsts, seconds, strict=True)
        if (described := _described(subjects[case], judged[first], judged[second]))
    ]
    types = dict.fromkeys(_OF_RESULTS, "str") | dict.fromkeys(pairs.columns, "int64")
    frame = pd.DataFrame(found, columns=[*pairs.columns, *_OF_RESULTS])
    return frame.astype(types | {"founding": "bool", "own": "bool"})


def _described(subject: Subject, before: Judged, after: Judged) -> tuple[Any, ...] | None:
    case, expected = subject
    if not differ(before.outcome, after.outcome, expected, case.dtype):
        return None
    if (before.outcome.status, after.outcome.status) == ("raised", "unsupported"):
        return None  # one error in place of another: nothing that worked is gone
    its_kind = kind(before, after)
    return (
        *(case.name, case.op, case.dtype, its_kind),
        wording.sentence(case, expected, before.outcome, after.outcome),
        *(before.verdict, after.verdict, case.expr, case.revision),
        *(case.founding, case.own),
        _prominence(case, its_kind),
    )


def _prominence(case: Case, its_kind: str) -> str:
    """The least leads: what people asked about, then what broke, then the plainest case."""
    qualities = (
        case.founding and its_kind in ("broke", "fixed"),
        its_kind == "broke",
        bool(case.title) and its_kind in ("fixed", "changed"),
        *(its_kind == each for each in KINDS),
        case.order == 1 and case.mode == "backward",
        case.dtype == "float32",
    )
    return "".join("0" if quality else "1" for quality in qualities) + f"{len(case.name):05}"
