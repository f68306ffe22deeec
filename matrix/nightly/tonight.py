"""One night's work: measure the builds that are due, confirm what is new, and record the night."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from packaging.version import Version

from matrix.builds.index import Index
from matrix.errors import Unavailable
from matrix.folders import PUBLISHED
from matrix.history import wording
from matrix.history.findings import findings
from matrix.history.history import History
from matrix.measure.measurer import Measurer, observe_again
from matrix.model import Target
from matrix.nightly import news, nights
from matrix.nightly.nights import FLOOD, Night
from matrix.render.terminal import say
from matrix.render.text import anonymous
from matrix.store.store import Store


@dataclass(frozen=True)
class Due:
    """The builds that a night has to measure."""

    builds: list[Version]  # the most pressing first
    urgent: int  # so many of them are measured whatever the budget
    newest: Version | None  # of the index's nightlies
    failures: list[str]


def _newest_published() -> Version:
    return History(Store(PUBLISHED)).builds[-1].version


def due(index: Index, lacks: Callable[[Version], bool]) -> Due:
    """Return the builds that the store lacks. One index may be down while the other answers."""
    listed: dict[str, list[Version]] = {"releases": [], "nightlies": []}
    failures = []
    for kind in listed:
        try:
            listed[kind] = list(getattr(index, kind))
        except Unavailable as error:
            failures.append(str(error))
    if not failures and not listed["nightlies"]:
        failures.append("The index has no nightly of torch for this kind of machine.")
    first, rest = in_order(listed["releases"], listed["nightlies"], _newest_published())
    urgent = list(filter(lacks, first))
    newest = max(listed["nightlies"], default=None)
    return Due([*urgent, *filter(lacks, rest)], len(urgent), newest, list(dict.fromkeys(failures)))


def in_order(
    releases: Sequence[Version], nightlies: Sequence[Version], published: Version
) -> tuple[list[Version], list[Version]]:
    """Return the builds that are measured whatever the budget, and those to catch up on.

    The newest of each kind comes first, and then the oldest nightlies, which vanish soonest. The
    newest release is due even where it is published, since a nightly is compared with it on the
    same kind of hardware.
    """
    unpublished = [release for release in releases[:-1] if release > published]
    return [*releases[-1:], *nightlies[-1:]], [*nightlies[:-1], *unpublished]


def _predecessor(index: Index, build: Version) -> Version | None:
    with contextlib.suppress(Unavailable):
        return found.previous if (found := index.find(build)) else None
    return None


def work(measurer: Measurer, budget: float) -> Night:
    """Do and store one night. `budget` is the seconds that catching up may take."""
    store, executions = measurer.lab.store, measurer.lab.executions
    plan = due(measurer.lab.index, measurer.lacks)
    for failure in plan.failures:
        say(failure)
    measured, left = _measure(measurer, plan, budget)
    earlier, published = nights.read(store), _newest_published()

    history = History(store, executions)
    held = _confirm(measurer, history, news.new_changes(history, earlier, published))
    history = History(store, executions)  # a change that didn't hold is now unstable, and is gone
    changes = news.new_changes(history, earlier, published)
    builds = {build.id: (build.target, build.version) for build in history.builds}
    sides = changes[["revision", "before_id", "after_id"]].itertuples(index=False)
    confirmed = [all((*builds[at], revision) in held for at in ids) for revision, *ids in sides]
    failures = [f"{failure.summary}. {failure.cause}" for failure in measurer.failures]
    arrived = sorted({*measured, *_unreported(history, earlier)})
    night = Night(
        measured=list(map(str, arrived)),
        left=list(map(str, sorted(left))),
        failures=list(map(anonymous, [*plan.failures, *failures])),
        against_release=_against_release(history, arrived),
        newest=str(plan.newest) if plan.newest else None,
        findings=[
            *news.announcements(changes.assign(confirmed=pd.array(confirmed, "bool"))),
            *news.new_speeds(history, earlier, published),
            *news.new_disagreements(history, earlier),
        ],
    )
    nights.add(store, night)
    return night


def _measure(measurer: Measurer, plan: Due, budget: float) -> tuple[list[Version], list[Version]]:
    """Return the builds that were measured, and those that the budget leaves for next time.

    A build is begun only if one of average length would end within the budget.
    """
    start = time.monotonic()
    measured: list[Version] = []
    for position, build in enumerate(plan.builds):
        spent = time.monotonic() - start
        if position >= plan.urgent and spent + spent / max(position, 1) > budget:
            return measured, plan.builds[position:]
        failures = len(measurer.failures)
        baseline = _predecessor(measurer.lab.index, build) if measurer.timed else None
        measurer.run([build], baseline)
        if len(measurer.failures) == failures:
            measured.append(build)
    return measured, []


def _unreported(history: History, earlier: Sequence[Night]) -> list[Version]:
    """Return the nightlies that another machine, or a night that was cut short, has measured."""
    reported = {version for night in earlier for version in night.measured}
    stored = {build.version for build in history.builds if str(build.version) not in reported}
    return [version for version in stored if version.is_devrelease]


def _confirm(
    measurer: Measurer, history: History, changes: pd.DataFrame
) -> set[tuple[Target, Version, str]]:
    """Run both sides of the changes again, and return the target, version and case of what held."""
    lab, held = measurer.lab, set()
    targets = [lab.machine.target(d, each) for d in lab.devices for each in lab.executions]
    suite = {case.revision: case for case in measurer.suite.observed}
    for build in history.builds:
        is_side = (changes["before_id"] == build.id) | (changes["after_id"] == build.id)
        if build.target not in targets or not is_side.any():
            continue
        rows = changes[is_side & changes["revision"].isin(suite)].drop_duplicates("case_id")
        results = zip(
            rows["revision"], history.results(build, rows["case_id"].tolist()), strict=True
        )
        # The code that runs is today's suite, and never text from a store.
        claims = [(suite[revision], result.outcome) for revision, result in results if result]
        try:
            if claims:
                same = observe_again(lab, build.version, build.target, claims)
                held |= {(build.target, build.version, revision) for revision in same}
        except Unavailable as error:
            say(f"torch {build.label} couldn't be run again. {error}")
    return held


def _against_release(history: History, builds: Sequence[Version]) -> list[str]:
    """Say in a line for each build how far it differs from the newest release before it."""
    releases = [build.version for build in history.builds if not build.version.is_prerelease]
    lines = []
    for build in builds:
        others = [release for release in releases if build.is_devrelease or release < build]
        if not others:
            if build.is_devrelease:
                lines.append(f"{build}: no release is stored to compare it with.")
            continue
        found = history.diff(max(others), build)
        said = f"{len(found.differing):,} of {wording.count(found.compared, 'case')} differ"
        ops = findings(found.differing)["op"].unique().tolist()
        if ops:
            said += f", in {', '.join(ops[:FLOOD])}"
        if len(ops) > FLOOD:
            said += ", …"
        lines.append(
            " ".join([f"{build} against {max(others)}: {said}.", *found.coverage.warnings])
        )
    return lines
