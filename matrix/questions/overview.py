"""The findings of a whole history, by release."""

import functools

import pandas as pd
from packaging.version import Version

from matrix.history.changes import findings
from matrix.history.history import History
from matrix.history.order import series_name, version_of
from matrix.history.record import Judged
from matrix.questions import upstream
from matrix.questions.spans import series_of, spans, story
from suites.benchmarks.case import Case

_STORIES = (
    *("std-constant", "manual-layer-norm-ramp", "normalize-zero", "anomaly-sqrt"),
    *("batch-norm-constant", "prod-one-zero", "prod-single-zero-dim"),
)


def period(label: str) -> str:
    """A release, or all the nightlies that lead to one."""
    version = version_of(label)
    return f"{version.base_version}.dev" if version.is_devrelease else str(version)


@functools.lru_cache(maxsize=1)
def linked_changes(history: History) -> pd.DataFrame:
    """With their threads, and the `period` and `series` that each belongs to."""
    changes = upstream.linked(history.changes)
    periods = {label: period(label) for label in changes["after"].unique()}
    return changes.assign(
        period=changes["after"].map(periods).astype("str"), series=series_name(changes)
    )


@functools.lru_cache(maxsize=1)
def all_findings(history: History) -> pd.DataFrame:
    return findings(linked_changes(history))


def timeline(found: pd.DataFrame) -> pd.DataFrame:
    """Findings by period and kind. That a case newly runs, or no longer does, is left out."""
    kinds = ["broke", "fixed", "changed"]
    counted = found[found["kind"].isin(kinds)].groupby(["period", "kind"]).size()
    table = counted.unstack(fill_value=0).reindex(columns=kinds, fill_value=0)
    return table.loc[sorted(table.index, key=Version)]


@functools.lru_cache(maxsize=1)
def stories(history: History) -> list[tuple[Case, str, Judged | None]]:
    """Those of the founding stories that were measured, each with its newest result."""
    cases = history.record.cases
    cases = cases[cases["observed"] & ~cases["own"] & (cases["dtype"] == "float32")]
    at = [int(at) for name in _STORIES for at in cases.index[cases["name"] == name]]
    if not at:
        return []
    found = spans(history, next(iter(series_of(history, at).values())), at)
    return [
        (case, story(history, each), next((s.result for s in each[::-1] if s.result), None))
        for (case, _), each in zip(history.record.subjects(at), found, strict=True)
    ]
