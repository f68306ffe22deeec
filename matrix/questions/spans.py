"""Fold the builds of one series into runs in which a case stays the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matrix.history import wording
from matrix.history.history import History
from matrix.history.order import series_name
from matrix.history.record import NOT_RUN, Judged, Positions


@dataclass(frozen=True)
class Span:
    builds: Sequence[int]
    result: Judged | None  # that of its newest build; None if the case wasn't run


def series_of(history: History, cases: Positions | None = None) -> dict[str, NDArray[np.intp]]:
    """By name, the builds that ran any of the cases. The fullest series comes first."""
    builds = history.builds
    if cases is not None:
        builds = builds.assign(observed=(history.record.grid[:, cases] != NOT_RUN).sum(axis=1))
    builds = builds[builds["observed"] > 0]
    groups = [rows for _, rows in builds.groupby(["device", "hardware"])]
    groups.sort(key=lambda rows: (rows["device"].iloc[0], -rows["observed"].sum()))
    return {series_name(rows.iloc[0]): rows.index.to_numpy() for rows in groups}


def cuts(history: History, builds: NDArray[np.intp], cases: Positions) -> NDArray[np.bool_]:
    """By build and case: whether a new span starts. Rounding starts none."""
    record = history.record
    cells = record.grid[np.ix_(builds, np.asarray(cases))]
    used, inverse = np.unique(cells, return_inverse=True)
    described = record.results[["status", "verdict"]].reindex(used).fillna("")
    states = pd.factorize(described["status"] + described["verdict"])[0][inverse]
    starts: NDArray[np.bool_] = np.diff(states.reshape(cells.shape), axis=0, prepend=-1) != 0
    changes = history.changes
    at = [pd.Index(builds).get_indexer(pd.Index(changes["after_at"]))]
    at.append(pd.Index(cases).get_indexer(pd.Index(changes["case_at"])))
    is_here = (at[0] >= 0) & (at[1] >= 0)
    starts[at[0][is_here], at[1][is_here]] = True
    return starts


def spans(history: History, builds: NDArray[np.intp], cases: Positions) -> list[list[Span]]:
    """For each case."""
    starts = cuts(history, builds, cases)
    runs = [np.split(builds, np.flatnonzero(column)[1:]) for column in starts.T]
    grid = history.record.grid
    newest = [grid[run[-1], case] for case, each in zip(cases, runs, strict=True) for run in each]
    wanted = list(set(newest) - {NOT_RUN})
    results = dict(zip(wanted, history.record.judged(wanted), strict=True))
    found = iter(newest)
    return [[Span(run.tolist(), results.get(next(found))) for run in each] for each in runs]


def exact_spans(history: History, builds: NDArray[np.intp], case: int) -> list[Span]:
    """A new one starts at any difference in the values, however small."""
    cells = history.record.grid[builds, case].tolist()
    wanted = list(set(cells) - {NOT_RUN})
    results = dict(zip(wanted, history.record.judged(wanted), strict=True))
    looks = {at: _look(result) for at, result in results.items()}
    starts = [at for at in range(1, len(cells)) if looks.get(cells[at]) != looks.get(cells[at - 1])]
    runs = zip(np.split(builds, starts), np.split(np.array(cells), starts), strict=True)
    return [Span(run.tolist(), results.get(ids[-1])) for run, ids in runs]


def is_notable(found: Sequence[Span]) -> bool:
    """Whether the case ever changed, went wrong or exploded."""
    ran = [s.result for s in found if s.result and s.result.outcome.status != "unsupported"]
    return len(ran) > 1 or any(each.verdict == "wrong" or "huge" in each.flags for each in ran)


def extent(history: History, builds: Sequence[int]) -> str:
    labels = history.builds["label"].array
    first, last = labels[builds[0]], labels[builds[-1]]
    return first if len(builds) == 1 else f"{first} to {last}"


def story(history: History, found: Sequence[Span]) -> str:
    """Such as "NaN in 1.0.0 to 1.6.0, then 0 in 1.7.0 to 2.16.0"."""
    told: list[tuple[str, list[int]]] = []
    for span in found:
        if span.result and span.result.outcome.status not in ("unsupported", "unstable"):
            summary = wording.summary(span.result.outcome)
            if not told or told[-1][0] != summary:
                told.append((summary, []))
            told[-1][1].extend(span.builds)
    return ", then ".join(f"{what} in {extent(history, builds)}" for what, builds in told)


def _look(result: Judged) -> str:
    outcome = result.outcome
    if outcome.status in ("unsupported", "unstable"):
        return outcome.status
    values = [[value + 0.0 for value in part] for part in (outcome.output or (), outcome.flat_grad)]
    return repr((outcome.status, outcome.error, outcome.shape, values, result.verdict))
