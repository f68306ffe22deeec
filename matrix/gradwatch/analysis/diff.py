"""Compare any two measured builds, and account for the cases that couldn't be compared."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.changes import Comparer, Comparison, urgency
from gradwatch.analysis.grid import NOT_RUN
from gradwatch.analysis.record import Mask, Record
from gradwatch.analysis.speed_chains import Speeds
from gradwatch.model import TARGET, BuildId, Kind, MeasuredBuild, Status, Target, Verdict
from gradwatch_suites.core.case import Case

SAME_BUILD = "Both sides are the same build"


@dataclass(frozen=True)
class Coverage:
    """How many cases a diff could check. A case counts once for each device and execution."""

    checked: Counter[str]  # by operator: the cases that gave a result to compare
    refused: int  # the cases that both builds have, and that gave no result
    added: int  # the cases that run only on the second build
    one_sided: int  # the cases that were measured on only one of the builds
    unchecked_own: list[tuple[Case, str]]  # the user's unchecked cases, each with the reason
    warnings: list[str]
    executions: set[str]  # the executions under which some case was checked


@dataclass(frozen=True)
class Diff:
    """The changes of behaviour and of speed from one build to another."""

    changes: pd.DataFrame  # grouped by finding, the findings with a break first
    coverage: Coverage
    superseded: int  # earlier revisions of the user's cases, which are left out
    speeds: Speeds
    signatures: pd.DataFrame | None  # their changes; None if a build's aren't recorded
    ranges: pd.DataFrame | None  # the changes of ranges of values; None unless both were swept
    ops: Collection[str] | None  # the only operators that were compared; None if all were
    is_downgrade: bool  # the second build is the older one

    @property
    def compared(self) -> int:
        return self.coverage.checked.total()

    @property
    def differing(self) -> pd.DataFrame:
        """Return the changes other than cases that newly run, each once."""
        return self.changes[(self.changes["kind"] != Kind.ADDED) & ~self.changes["repeats"]]

    @property
    def is_empty(self) -> bool:
        """Say whether the two builds have no measured case in common, and no paired times."""
        has_cases = self.compared or self.coverage.refused or len(self.changes)
        return not has_cases and self.speeds.every.empty


def compare(
    comparer: Comparer, first: Version | BuildId, second: Version | BuildId, wanted: Mask
) -> tuple[pd.DataFrame, Coverage]:
    """Return the changes in the wanted cases from one build to another, and the coverage."""
    record, warnings = comparer.record, list[str]()
    firsts, seconds = (_builds_for(record, asked, warnings) for asked in (first, second))
    if {each.identity for each in firsts} == {each.identity for each in seconds} != set():
        warnings.append(f"{SAME_BUILD}, {firsts[0].label}, so nothing can differ.")
    comparisons: list[Comparison] = []
    for place in sorted({build.target.on_any_hardware for build in (*firsts, *seconds)}):
        sides = [_builds_on(side, place) for side in (firsts, seconds)]
        if all(sides):
            comparisons += _comparisons(record, sides[0], sides[1], wanted)
        else:
            warnings.append(f"{place}: not run on both builds.")
    changes = comparer.between(comparisons)
    for track, each in enumerate(comparisons):
        if each.first.target != each.second.target:
            both = f"{each.first.target.hardware}, then {each.second.target.hardware}"
            changes.loc[changes["track"] == track, "hardware"] = both
            warnings.append(f"The hardware differs ({both}), and may be what changed a result.")
    changes = _breaks_first(comparer.with_repeats_marked(changes))
    return changes, _coverage(record, (firsts, seconds), comparisons, changes, wanted, warnings)


def _builds_for(
    record: Record, asked: Version | BuildId, warnings: list[str]
) -> list[MeasuredBuild]:
    """Return the measured builds that stand for `asked`, or its patched builds with a warning."""
    if official := [build for build in record.measured if build.identity.stands_for(asked)]:
        return official
    patched = [build for build in record.measured if build.version == asked]
    for name in sorted({build.identity.build for build in patched}):
        warnings.append(f"The release {asked} wasn't measured, so this shows {name}.")
    return patched


def _builds_on(builds: Sequence[MeasuredBuild], place: Target) -> list[MeasuredBuild]:
    """Return the builds on a device and under an execution, whatever their hardware."""
    return [build for build in builds if build.target.on_any_hardware == place]


def _comparisons(
    record: Record, firsts: list[MeasuredBuild], seconds: list[MeasuredBuild], wanted: Mask
) -> list[Comparison]:
    """Pair up the builds on one device and execution, so that adding results hides no change.

    Builds on the same hardware and from the same store are paired first. A result that is left
    without a partner gets the nearest partner there is. Other hardware is the last resort, and
    isn't compared with the published history for a case that the published history has on both
    builds.
    """
    if firsts == seconds:
        return [Comparison(build, build, np.flatnonzero(wanted)) for build in firsts]
    steady = {build: record.is_steady[record.row(build)] & wanted for build in (*firsts, *seconds)}
    paired = {build: np.zeros(len(wanted), bool) for build in steady}
    in_published = np.zeros(len(wanted), bool)

    def distance(pair: tuple[MeasuredBuild, MeasuredBuild]) -> tuple[bool, bool, bool, int]:
        a, b = pair
        return a.target != b.target, a.published != b.published, not b.published, -a.observed

    comparisons = []
    for a, b in sorted(itertools.product(firsts, seconds), key=distance):
        cases = steady[a] & steady[b]
        if a.target != b.target:
            cases &= ~paired[b]
            if a.published != b.published:
                cases &= ~in_published
        elif a.published != b.published:
            cases &= ~paired[b if a.published else a]
        paired[a] |= cases
        paired[b] |= cases
        if a.published and b.published:
            in_published |= cases
        if cases.any():
            comparisons.append(Comparison(a, b, np.flatnonzero(cases)))
    return comparisons


def _coverage(
    record: Record,
    sides: tuple[list[MeasuredBuild], list[MeasuredBuild]],
    comparisons: Sequence[Comparison],
    changes: pd.DataFrame,
    wanted: Mask,
    warnings: list[str],
) -> Coverage:
    # An error is the right answer to the cases of anomaly mode.
    works = record.has_status(Status.RAN) | record.where(record.results["verdict"] == Verdict.OK)
    ops = record.cases["op"]
    checked, refused, added, one_sided = Counter[str](), 0, 0, 0
    is_accounted_for = np.zeros(len(wanted), bool)
    executions = set()
    for place in {build.target.on_any_hardware for build in sides[0]}:
        has_first, has_second = (_measured_on(record, side, place) & wanted for side in sides)
        is_checked, is_added = np.zeros((2, len(wanted)), bool)
        for each in comparisons:
            if each.first.target.on_any_hardware == place:
                cells = record.cells([each.first, each.second], each.cases)
                is_checked[np.asarray(each.cases)[works[cells].all(axis=0)]] = True
        here = changes[
            (changes["device"] == place.device) & (changes["execution"] == place.execution)
        ]
        is_checked[here.loc[here["kind"] != Kind.ADDED, "case_id"].to_numpy()] = True
        new = here[here["kind"] == Kind.ADDED]
        ids = new["case_id"].to_numpy()
        is_added[ids[works[record.cells_at(new["after_id"].to_numpy(), ids)]]] = True
        added += int((is_added & ~is_checked).sum())
        if is_checked.any():
            executions.add(place.execution)
        checked.update(ops[is_checked].tolist())
        refused += int((has_first & has_second & ~is_checked & ~is_added).sum())
        if has_second.any():
            one_sided += int((has_first != has_second).sum())
        is_accounted_for |= is_checked | is_added
    unchecked = np.flatnonzero(wanted & record.cases["own"].to_numpy() & ~is_accounted_for)
    checked_names = set(record.cases["name"][is_accounted_for & record.cases["own"]])
    reasons = _why_unchecked(record, sides, unchecked.tolist(), checked_names)
    warnings = list(dict.fromkeys(warnings))
    return Coverage(checked, refused, added, one_sided, reasons, warnings, executions)


def _measured_on(record: Record, builds: Sequence[MeasuredBuild], place: Target) -> Mask:
    """Mark the cases that any of the builds ran on a device and under an execution."""
    is_measured = np.zeros(len(record.cases), bool)
    for build in _builds_on(builds, place):
        is_measured |= record.row(build) != NOT_RUN
    return is_measured


def _why_unchecked(
    record: Record, sides: Sequence[list[MeasuredBuild]], cases: list[int], checked_names: set[str]
) -> list[tuple[Case, str]]:
    """Return each unchecked case of the user's, with what the two builds did with the case."""
    latest = [record.cells(side, cases).max(axis=0, initial=NOT_RUN).tolist() for side in sides]
    results = record.decoded(itertools.chain(*latest))
    reasons = []
    for tracked, *ids in zip(record.tracked(cases), *latest, strict=True):
        case = tracked.case
        is_one_off = case.name == " ".join(case.expr.split())  # from `bisect --expr`
        is_dropped_dtype = case.name in checked_names and set(ids) == {NOT_RUN}
        if is_dropped_dtype or (is_one_off and NOT_RUN in ids):
            continue
        first, second = (
            wording.what_happened(results[at].outcome) if at in results else "not run" for at in ids
        )
        reason = f"{first}, on both" if first == second else f"{first}, then {second}"
        reasons.append((case, reason))
    return sorted(reasons, key=lambda each: (each[0].name, each[0].dtype))


def _breaks_first(changes: pd.DataFrame) -> pd.DataFrame:
    """Sort the findings by urgency within each target. The best-matched target comes first."""
    of_hardware = changes.groupby(TARGET)["track"].transform("min")
    of_finding = urgency(changes).groupby([changes[name] for name in ("track", "op", "own")])
    ordered = changes.assign(place=of_hardware, urgency=of_finding.transform("first"))
    ordered = ordered.sort_values(["place", "urgency"], kind="stable")
    return ordered.drop(columns=["place", "urgency"])
