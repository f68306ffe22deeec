"""What a history shows that no earlier night has announced.

This follows from the store alone, and not from what tonight happened to measure. So builds may
arrive in any order, from any machine, and a night that was cut short loses no finding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from packaging.version import Version

from matrix.history.changes import KINDS, STEP, between_neighbours
from matrix.history.devices import device_pairs
from matrix.history.history import History
from matrix.history.order import SERIES, version_of
from matrix.history.record import Record
from matrix.nightly.nights import DEVICES_DIFFER, SPEEDS, Finding, Night
from matrix.writing.formats import records
from suites.benchmarks.judge import differ

FLOOD = 10  # operators, beyond which one step's findings are a single entry
SLOWDOWN = 1.2  # the least that is announced; smaller changes of speed are only stored


def new_changes(history: History, nights: Sequence[Night], published: Version) -> pd.DataFrame:
    """Changes of behaviour, with `recovery`. Announced ones may since have been narrowed down."""
    record = history.record
    steps = between_neighbours(record, list(_tracks(record.builds, published)))
    steps = steps.sort_values("after_at", kind="stable")
    told = _announced(nights)
    opened: dict[tuple[str, ...], int] = {}  # the build before a finding that hasn't been undone
    recovery, is_new = [], []
    for step in records(steps):
        key = (step["device"], step["hardware"], step["revision"])
        before, after = version_of(step["before"]), version_of(step["after"])
        undoes = key in opened and _alike(record, step["case_at"], opened[key], step["after_at"])
        if after.is_devrelease and undoes:
            del opened[key]
        elif after.is_devrelease:
            opened.setdefault(key, step["before_at"])
        recovery.append(undoes and after.is_devrelease)
        spans = told.get((step["device"], step["revision"]), ())
        is_new.append(not any(start < after and before < end for start, end in spans))
    return steps.assign(recovery=np.array(recovery, bool))[np.array(is_new, bool)].sort_index()


def findings_of(changes: pd.DataFrame) -> list[Finding]:
    """The rows have `recovery` and `confirmed`, and an operator's leading case comes first."""
    found = []
    for _, step in changes.groupby([*STEP, "recovery"], sort=False):
        if step["op"].nunique() > FLOOD:
            pressing = step["kind"].map(lambda kind: KINDS.index(kind) if kind in KINDS else 0)
            found.append(_finding(step.take(np.argsort(pressing.to_numpy(), kind="stable"))))
        else:
            found += [_finding(rows) for _, rows in step.groupby("op", sort=False)]
    return sorted(found, key=lambda finding: version_of(finding.after))


def new_speeds(history: History, nights: Sequence[Night], published: Version) -> list[Finding]:
    rows = history.speed_changes
    tracked = [
        v for v in rows["version"].unique() if Version(v).is_devrelease or Version(v) > published
    ]
    rows = rows[
        rows["version"].isin(tracked) & ((rows["low"] > SLOWDOWN) | (rows["high"] < 1 / SLOWDOWN))
    ]
    earlier = [each for night in nights for each in night.findings if each.kind in SPEEDS]
    told = {(e.device, e.hardware, e.after, key) for e in earlier for key in e.revisions}
    slowed = {key for each in earlier if each.kind == "slower" for key in each.revisions}
    keys = rows[[*SERIES, "after", "revision"]].itertuples(False, None)
    rows = rows[np.array([key not in told for key in keys], bool)]
    rows = rows.sort_values("ratio", key=lambda ratio: -abs(np.log(ratio)))
    recovery = (rows["kind"] == "faster") & rows["revision"].isin(slowed)
    rows = rows.assign(recovery=recovery, confirmed=True)  # pairing ran both, five times or more
    return [found for _, of_kind in rows.groupby("kind") for found in findings_of(of_kind)]


def new_disagreements(history: History, nights: Sequence[Night]) -> list[Finding]:
    """Between the CPU and CUDA, in the newest build that each GPU has run."""
    record, apart = history.record, history.disagreements
    newest = {
        record.builds["hardware"][cuda]: (cpu, cuda) for cpu, cuda in device_pairs(record.builds)
    }
    tells = record.where(~record.results["status"].isin(["unsupported", "unstable"]))
    found = []
    for gpu, (cpu, cuda) in newest.items():
        opened: set[str] = set()
        for each in (f for night in nights for f in night.findings):
            if (each.kind, each.hardware) == (DEVICES_DIFFER, gpu):
                opened = opened - {*each.revisions} if each.recovery else opened | {*each.revisions}
        now = apart[(apart["cpu_at"] == cpu) & (apart["cuda_at"] == cuda)]
        is_compared = np.asarray(tells[record.grid[[cpu, cuda]]].all(axis=0))
        is_closed = record.cases["revision"].isin(opened - set(now["revision"]))
        agreeing = record.cases[is_closed & is_compared].rename(columns={"name": "case"})
        label = record.builds["label"][cuda]
        shared = {"kind": DEVICES_DIFFER, "device": "cuda", "hardware": gpu, "confirmed": False}
        rows = [
            now[~now["revision"].isin(opened)].assign(recovery=False),
            agreeing.assign(recovery=True, sentence=agreeing["case"] + ": they agree again"),
        ]
        found += findings_of(pd.concat(rows).assign(**shared, before=label, after=label))
    return found


def _tracks(builds: pd.DataFrame, published: Version) -> Iterator[list[int]]:
    """In each series: the nightlies after the release before them, and the unpublished releases."""
    for _, series in builds.groupby(SERIES):
        versions = {
            int(at): Version(text) for at, text in zip(series.index, series["version"], strict=True)
        }
        nightlies = [at for at, version in versions.items() if version.is_devrelease]
        releases = [at for at, version in versions.items() if not version.is_prerelease]
        if nightlies:
            yield [at for at in releases if at < nightlies[0]][-1:] + nightlies
        known = [at for at in releases if versions[at] <= published]
        yield known[-1:] + releases[len(known) :]


def _announced(nights: Sequence[Night]) -> dict[tuple[str, str], list[tuple[Version, Version]]]:
    """By device and revision, on any hardware: each night may get another kind of machine."""
    told: dict[tuple[str, str], list[tuple[Version, Version]]] = {}
    for each in (finding for night in nights for finding in night.findings):
        span = version_of(each.before), version_of(each.after)
        for revision in each.revisions if each.kind in KINDS else ():
            told.setdefault((each.device, revision), []).append(span)
    return told


def _alike(record: Record, at: int, *builds: int) -> bool:
    ((case, expected),) = record.subjects([at])
    first, second = record.judged(record.grid[list(builds), at])
    return not differ(first.outcome, second.outcome, expected, case.dtype)


def _finding(rows: pd.DataFrame) -> Finding:
    lead: dict[str, Any] = records(rows[:1])[0]
    return Finding(
        **{name: lead[name] for name in ("kind", *STEP, "case", "dtype", "sentence", "recovery")},
        ops=sorted(rows["op"].unique()),
        revisions=rows["revision"].unique().tolist(),
        confirmed=bool(rows["confirmed"].all()),
    )
