"""Find the changes in a history that no earlier night has announced.

The news follows from the store alone, and not from what was measured tonight. So builds may arrive
in any order and from any machine, and an interrupted night loses no finding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from packaging.version import Version

from gradwatch.analysis import speed, wording
from gradwatch.analysis.changes import STEP, urgency
from gradwatch.analysis.disagreements import kind_on
from gradwatch.analysis.history import History
from gradwatch.analysis.slowdowns import SLOWDOWN
from gradwatch.model import (
    API_CHANGED,
    KINDS,
    RANGE,
    TARGET,
    MeasuredBuild,
    Row,
    Target,
    version_of,
)
from gradwatch.nightly.nights import FLOOD, Announcement, Night
from gradwatch.render.data import records

_CURES = {speed.SLOWER: speed.FASTER, speed.LARGER: speed.SMALLER}


def new_changes(history: History, nights: Sequence[Night], published: Version) -> pd.DataFrame:
    """Return the unannounced changes of behaviour, with a column `recovery`.

    A change that only narrows down an announced change isn't new. `published` is the newest release
    in the published history.
    """
    builds = {build.id: build for build in history.builds}
    steps = history.changes_along(list(_build_sequences(history.builds, published)))
    announced = _announced(nights)
    # By case, on any hardware: the build before the latest finding, and the build that undid it.
    opened: dict[tuple[Target, str], tuple[MeasuredBuild, MeasuredBuild | None]] = {}
    is_recovery, is_new = np.zeros((2, len(steps)), bool)
    for at, step in sorted(
        enumerate(records(steps)), key=lambda e: builds[e[1]["after_id"]].version
    ):
        key = Target.of(step).on_any_hardware, step["revision"]
        before, after = builds[step["before_id"]], builds[step["after_id"]]
        if after.version.is_devrelease:
            start, end = opened.get(key, (None, None))
            if start is None or (end and end.version <= before.version):
                opened[key] = before, None
            elif history.have_same_result(step["case_id"], start, after):
                opened[key], is_recovery[at] = (start, end or after), True
        spans = announced.get(key, ())
        is_announced = any(low < after.version and before.version < high for low, high in spans)
        is_between_wheels = before.version == after.version and before.published
        is_new[at] = not is_announced and not is_between_wheels
    return steps.assign(recovery=is_recovery)[is_new]


def once_for_all_hardware(changes: pd.DataFrame) -> pd.DataFrame:
    """Keep one change where several kinds of hardware show a case changing in overlapping ranges.

    A `confirmed` change is preferred, and then the change with the narrowest range.
    """
    rows = records(changes)
    spans = [(version_of(row["before"]), version_of(row["after"])) for row in rows]
    rank = {version: at for at, version in enumerate(sorted({v for span in spans for v in span}))}

    def preference(at: int) -> tuple[bool, int, str]:
        start, end = spans[at]
        return not rows[at]["confirmed"], rank[end] - rank[start], rows[at]["hardware"]

    kept: dict[tuple[Target, str], list[int]] = {}
    for at in sorted(range(len(rows)), key=preference):
        row, (start, end) = rows[at], spans[at]
        others = kept.setdefault((Target.of(row).on_any_hardware, row["revision"]), [])
        elsewhere = (spans[other] for other in others if rows[other]["hardware"] != row["hardware"])
        if not any(start < last and first < end for first, last in elsewhere):
            others.append(at)
    return changes.take(sorted(at for each in kept.values() for at in each))


def announcements(changes: pd.DataFrame) -> list[Announcement]:
    """Group changes into announcements: one for each operator, or a single one for a flood.

    The frame needs the columns `recovery` and `confirmed`, and each operator's leading case first.
    """
    found = []
    for _, step in changes.groupby([*STEP, "recovery"], sort=False):
        if step["op"].nunique() > FLOOD:
            if step["kind"].iloc[0] not in (*speed.KINDS, API_CHANGED, RANGE):  # those come sorted
                step = step.take(np.argsort(urgency(step).to_numpy(), kind="stable"))
            found.append(_announcement(step))
        else:
            found += [_announcement(rows) for _, rows in step.groupby("op", sort=False)]
    return sorted(found, key=lambda finding: version_of(finding.after))


def new_speeds(history: History, nights: Sequence[Night], published: Version) -> list[Announcement]:
    """Announce the large changes of time or memory in nightlies and in unpublished releases."""
    rows = history.speed_changes
    tracked = [
        v for v in rows["version"].unique() if Version(v).is_devrelease or Version(v) > published
    ]
    rows = rows[
        rows["version"].isin(tracked) & ((rows["low"] > SLOWDOWN) | (rows["high"] < 1 / SLOWDOWN))
    ]
    earlier = [each for night in nights for each in night.findings if each.kind in speed.KINDS]
    announced = {
        (*e.target.columns().values(), e.after, e.kind, key) for e in earlier for key in e.revisions
    }
    keys = rows[[*TARGET, "after", "kind", "revision"]].itertuples(False, None)
    rows = speed.worst_first(rows[np.array([key not in announced for key in keys], bool)])
    cures = {(_CURES.get(each.kind), key) for each in earlier for key in each.revisions}
    recovery = [key in cures for key in rows[["kind", "revision"]].itertuples(False, None)]
    rows = rows.assign(recovery=recovery, confirmed=True)  # pairing ran both, five times or more
    return [
        found for _, of_kind in rows.groupby("kind", sort=False) for found in announcements(of_kind)
    ]


def new_signatures(
    history: History, nights: Sequence[Night], published: Version
) -> list[Announcement]:
    """Announce the changes of signatures in torch's main modules, after the published releases."""
    steps = history.signature_steps()
    steps = steps.assign(
        case=steps["op"], revision=steps["op"], dtype="", **Target("cpu", "").columns()
    )
    return _unannounced(steps[steps["main"].astype(bool)], API_CHANGED, nights, published)


def new_ranges(history: History, nights: Sequence[Night], published: Version) -> list[Announcement]:
    """Announce the ranges of values that appear or go after the published releases."""
    steps = history.range_steps()
    return _unannounced(steps.assign(case=steps["expr"]), RANGE, nights, published)


def _unannounced(
    steps: pd.DataFrame, kind: str, nights: Sequence[Night], published: Version
) -> list[Announcement]:
    """Announce the steps after the published releases that overlap no earlier announcement."""
    earlier = [each for night in nights for each in night.findings if each.kind == kind]

    def is_new(row: Row) -> bool:
        before, after = Version(row["before"]), Version(row["after"])
        told = (each for each in earlier if row["revision"] in each.revisions)
        spans = ((Version(each.before), Version(each.after)) for each in told)
        return after > published and not any(low < after and before < high for low, high in spans)

    rows = steps[np.array(list(map(is_new, records(steps))), bool)]
    return announcements(rows.assign(own=False, recovery=False, confirmed=False))


def new_disagreements(history: History, nights: Sequence[Night]) -> list[Announcement]:
    """Announce the cases in which two targets begin or cease to differ, in their newest build.

    A disagreement isn't new if the newest published build has it, or if another kind of CPU has
    announced it. Only the kind of CPU that announced a disagreement can announce its end.
    """
    newest = {pair.second.target: pair for pair in history.pairs if not pair.second.published}
    published = {p.second.target.on_any_hardware: p for p in history.pairs if p.second.published}
    earlier = [finding for night in nights for finding in night.findings]
    found: list[Announcement] = []
    for target, pair in newest.items():
        kinds = [each for each in newest if _are_interchangeable(each, target)]
        if any(newest[each].second.version > pair.second.version for each in kinds):
            continue  # a later build may have ended what this one shows
        kind, opened = kind_on(target), _open_disagreements(earlier, target)
        announced = [*earlier, *found]
        pool = {each.target for each in announced if _are_interchangeable(each.target, target)}
        known = {revision for each in pool for revision in _open_disagreements(announced, each)}
        if target.on_any_hardware in published:
            known.update(history.agreement(published[target.on_any_hardware]).apart["revision"])
        agreement = history.agreement(pair)
        disagreements, cases = agreement.apart, history.cases.rename(columns={"name": "case"})
        closed = (opened & agreement.compared) - set(disagreements["revision"])
        agreeing = cases[cases["revision"].isin(closed)]
        rows = [
            disagreements[~disagreements["revision"].isin(known)].assign(recovery=False),
            agreeing.assign(recovery=True, sentence=agreeing["case"] + ": they agree again"),
        ]
        shared = {"kind": kind, "before": pair.second.label, "after": pair.second.label}
        found += announcements(
            pd.concat(rows).assign(**shared, **target.columns(), confirmed=False)
        )
    return found


def _are_interchangeable(first: Target, second: Target) -> bool:
    """Say whether two targets are the same, or differ only in the kind of CPU."""
    is_alike = first.on_any_hardware == second.on_any_hardware
    return first == second or (is_alike and first.device == "cpu")


def _open_disagreements(announced: Sequence[Announcement], target: Target) -> set[str]:
    """Return the revisions whose disagreement on a target was announced, and hasn't ended."""
    opened = set[str]()
    for each in announced:
        if (each.kind, each.target) == (kind_on(target), target):
            opened = opened - {*each.revisions} if each.recovery else opened | {*each.revisions}
    return opened


def _build_sequences(
    builds: Sequence[MeasuredBuild], published: Version
) -> Iterator[list[MeasuredBuild]]:
    """Yield two sequences of builds for each target: the nightlies, and the unpublished releases.

    Each sequence starts with the release that precedes it.
    """
    for target in sorted({build.target for build in builds}):
        here = [b for b in builds if b.target == target and not b.identity.is_patched]
        nightlies = [build for build in here if build.version.is_devrelease]
        releases = [build for build in here if not build.version.is_prerelease]
        if nightlies:
            earlier = [build for build in releases if build.version < nightlies[0].version]
            yield _of_newest_version(earlier) + nightlies
        known = [build for build in releases if build.version <= published]
        yield _of_newest_version(known) + releases[len(known) :]


def _of_newest_version(builds: list[MeasuredBuild]) -> list[MeasuredBuild]:
    """Return the newest version's published builds, and the user's last build of that version."""
    same = [build for build in builds if build.version == builds[-1].version]
    own = [build for build in same if not build.published]
    return [build for build in same if build.published] + own[-1:]


def _announced(nights: Sequence[Night]) -> dict[tuple[Target, str], list[tuple[Version, Version]]]:
    """Return the ranges of versions that were announced, by device, execution and revision.

    The hardware is left out, since each night may get another kind of machine.
    """
    announced: dict[tuple[Target, str], list[tuple[Version, Version]]] = {}
    for each in (finding for night in nights for finding in night.findings):
        span = version_of(each.before), version_of(each.after)
        for revision in each.revisions if each.kind in KINDS else ():
            announced.setdefault((each.target.on_any_hardware, revision), []).append(span)
    return announced


def _announcement(rows: pd.DataFrame) -> Announcement:
    lead: dict[str, Any] = records(rows[:1])[0]
    if lead["own"]:
        lead["sentence"] += f" ({wording.whose(own=True)})"
    return Announcement(
        **{name: lead[name] for name in ("kind", *STEP, "case", "dtype", "sentence", "recovery")},
        ops=sorted(rows["op"].unique()),
        revisions=rows["revision"].unique().tolist(),
        confirmed=bool(rows["confirmed"].all()),
    )
