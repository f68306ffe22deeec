"""Make a store's record: give each distinct result its verdict and flags."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from matrix.history.built_in import built_in_cases
from matrix.history.expectations import expectations
from matrix.history.flags import flags
from matrix.history.gathering import Result, gather
from matrix.history.record import Judged, Record, Subject
from matrix.store.store import Store
from suites.benchmarks.case import Case
from suites.benchmarks.judge import judge
from suites.oracle.eras import in_its_day
from suites.workloads import workloads

_DESCRIBED = ("revision", "name", "op", "dtype", "expr", "title")


def record_of(store: Store) -> Record:
    cases = _cases(store)
    found = gather(store, cases)
    expected = expectations([cases[at] for at in {result.case for result in found.results}])
    subjects = [Subject(case, expected.get(case.revision)) for case in cases]
    judged = [_judged(result, subjects[result.case]) for result in found.results]
    results = pd.DataFrame(
        {
            "case": pd.array([result.case for result in found.results], "int32"),
            "status": pd.array([each.outcome.status for each in judged], "str"),
            "verdict": pd.array([each.verdict for each in judged], "str"),
            "flags": pd.array([" ".join(each.flags) for each in judged], "str"),
            "text": pd.array(list(map(json.dumps, judged)), "str"),
        }
    )
    return Record(_case_table(store, subjects, found.results), found.builds, results, found.grid)


def _cases(store: Store) -> list[Case]:
    """A built-in case takes its name and its prose from today's suite."""
    stored = store.cases()
    if not all(case.own for case in stored.values()):
        today = (*workloads(), *built_in_cases())
        stored |= {case.revision: case for case in today if case.revision in stored}
    return sorted(stored.values(), key=lambda case: (case.op, case.name, case.dtype, case.revision))


def _judged(result: Result, subject: Subject) -> Judged:
    judgement = judge(in_its_day(*subject, result.version), result.outcome)
    return Judged(result.outcome, *judgement, flags(*subject, result.outcome))


def _case_table(
    store: Store, subjects: Sequence[Subject], results: Sequence[Result]
) -> pd.DataFrame:
    cases = [subject.case for subject in subjects]
    nodes: list[set[str]] = [set() for _ in cases]
    for result in results:
        nodes[result.case].update(result.outcome.nodes)
    table = pd.DataFrame(
        [[getattr(case, name) for name in _DESCRIBED] for case in cases],
        columns=_DESCRIBED,
        dtype="str",
    )
    dates = store.read("cases", ["revision"]).drop_duplicates("revision", keep="last")
    return table.merge(dates, how="left", on="revision").assign(
        founding=pd.array([case.founding for case in cases], "bool"),
        own=pd.array([case.own for case in cases], "bool"),
        observed=np.isin(range(len(cases)), [result.case for result in results]),
        nodes=pd.array([" ".join(sorted(names)) for names in nodes], "str"),
        text=pd.array(list(map(json.dumps, subjects)), "str"),
    )
