"""Any two stored builds, side by side."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from packaging.version import Version

from matrix.builds.specs import Build, is_build
from matrix.history.changes import KINDS, between
from matrix.history.history import History
from matrix.history.record import NOT_RUN
from matrix.questions import upstream
from matrix.questions.chains import speed_between


@dataclass(frozen=True)
class Diff:
    changes: pd.DataFrame  # by finding, and those with a break first
    speed_changes: pd.DataFrame
    speed_nearby: pd.DataFrame  # between other patches of the two minors, if these weren't timed
    timed: bool  # in pairs, they or those patches
    compared: int  # observations that both builds have
    ops: set[str]  # the operators that both builds ran
    warnings: list[str]


def measured_versions(history: History) -> list[Version]:
    paired = history.ratios[["version", "base_version"]]
    versions = {
        *history.builds["version"].tolist(),
        *(v for side in paired for v in paired[side].unique()),
    }
    return sorted(map(Version, versions))


def diff(history: History, first: Build, second: Build, ops: Collection[str] | None = None) -> Diff:
    record = history.record
    cases = record.cases if ops is None else record.cases[record.cases["op"].isin(ops)]
    positions = cases.index.to_numpy()
    pairs, warnings = _pairs(record.builds, first, second)
    has_both = np.zeros((len(pairs), len(positions)), bool)
    for at, pair in enumerate(pairs):
        has_both[at] = (record.grid[list(pair)][:, positions] != NOT_RUN).all(axis=0)
    # One release can have several wheels. For each case and series, the last pair that ran it.
    series = [tuple(record.builds.loc[pair[1], ["device", "hardware"]]) for pair in pairs]
    for at in range(len(pairs)):
        later = [other for other in range(at + 1, len(pairs)) if series[other] == series[at]]
        has_both[at] &= ~has_both[later].any(axis=0)
    found = between(
        record, [(*pair, positions[has]) for pair, has in zip(pairs, has_both, strict=True)]
    )

    ratios = history.ratios if ops is None else history.ratios[history.ratios["op"].isin(ops)]
    exact, nearby = speed_between(ratios, first, second)
    return Diff(
        _breaks_first(upstream.linked_across(_with_hardware(found, record.builds), history)),
        exact[exact["significant"]],
        nearby[nearby["significant"]],
        not (exact.empty and nearby.empty),
        int(has_both.sum()),
        set(cases["op"][np.asarray(has_both.any(axis=0))].unique()),
        warnings,
    )


def _pairs(
    builds: pd.DataFrame, first: Build, second: Build
) -> tuple[list[tuple[int, int]], list[str]]:
    """On the same kind of hardware wherever both builds have one."""
    pairs, warnings = [], []
    for device, rows in builds.groupby("device"):
        a, b = (rows.loc[is_build(rows, build), "hardware"] for build in (first, second))
        if a.empty or b.empty:
            warnings += [f"{device}: not run on both builds."] * (len(a) + len(b) > 0)
            continue
        alike = [(i, j) for i in a.index for j in b.index if a[i] == b[j]]
        if first == second:
            alike = [(i, i) for i in a.index]
        if not alike:
            i, j = (rows.loc[side.index, "observed"].idxmax() for side in (a, b))
            alike, kinds = [(i, j)], f"{a[i]}, then {b[j]}"
            warnings.append(f"The hardware differs ({kinds}), and may be what changed a result.")
        pairs += alike
    return pairs, warnings


def _with_hardware(changes: pd.DataFrame, builds: pd.DataFrame) -> pd.DataFrame:
    before = builds["hardware"].take(changes["before_at"].to_numpy()).set_axis(changes.index)
    both = before + ", then " + changes["hardware"]
    return changes.assign(hardware=before.where(before == changes["hardware"], both))


def _breaks_first(changes: pd.DataFrame) -> pd.DataFrame:
    urgency = pd.Series(pd.Index(KINDS).get_indexer(pd.Index(changes["kind"])), changes.index)
    of_finding = urgency.groupby([changes[name] for name in ("before_at", "after_at", "op")])
    ordered = changes.assign(urgency=of_finding.transform("min"))
    ordered = ordered.sort_values(["device", "hardware", "urgency"], kind="stable")
    return ordered.drop(columns="urgency")
