"""One night's work."""

import time
from collections.abc import Sequence

import pandas as pd
from packaging.version import Version

from matrix.errors import Unavailable
from matrix.history import wording
from matrix.history.changes import findings
from matrix.history.history import History
from matrix.measuring.again import observe_again
from matrix.measuring.job import Job
from matrix.nightly import news, nights
from matrix.nightly.due import Due, due, newest_published, predecessor
from matrix.nightly.nights import Night
from matrix.questions.diff import diff
from matrix.store.store import Store
from matrix.writing.formats import records
from matrix.writing.privacy import anonymous


def work(job: Job, store: Store, budget: float) -> Night:
    """`store` is the job's own, with whatever is read beside it. `budget` is in seconds."""
    plan = due(job.site.environments.index, job.lacks)
    for failure in plan.failures:
        job.site.reporter.say(failure)
    measured, left = _measure(job, plan, budget)
    earlier, published = nights.read(store), newest_published()

    history = History(store)
    held = _confirm(job, history, news.new_changes(history, earlier, published))
    history = History(store)  # a change that didn't hold is now unstable, and is gone
    changes = news.new_changes(history, earlier, published)
    sides = changes[["device", "hardware", "revision", "before", "after"]].itertuples(False, None)
    confirmed = [{(*key, before), (*key, after)} <= held for *key, before, after in sides]
    failures = [f"{what}. {why}" for what, why in zip(job.failures, job.causes, strict=True)]
    arrived = sorted({*measured, *_unreported(history, earlier)})
    night = Night(
        measured=list(map(str, arrived)),
        left=list(map(str, sorted(left))),
        failures=list(map(anonymous, [*plan.failures, *failures])),
        against_release=_against_release(history, arrived),
        newest=str(plan.newest) if plan.newest else None,
        findings=[
            *news.findings_of(changes.assign(confirmed=pd.array(confirmed, "bool"))),
            *news.new_speeds(history, earlier, published),
            *news.new_disagreements(history, earlier),
        ],
    )
    nights.add(store, night)
    return night


def _measure(job: Job, plan: Due, budget: float) -> tuple[list[Version], list[Version]]:
    """A build is begun only if one of average length would end within the budget."""
    start = time.monotonic()
    measured: list[Version] = []
    for position, build in enumerate(plan.builds):
        spent = time.monotonic() - start
        if position >= plan.urgent and spent + spent / max(position, 1) > budget:
            return measured, plan.builds[position:]
        failures = len(job.failures)
        job.run([build], predecessor(job.site.environments.index, build) if job.timed else None)
        measured += [build] * (len(job.failures) == failures)
    return measured, []


def _unreported(history: History, earlier: Sequence[Night]) -> list[Version]:
    """Nightlies that other jobs have measured, or a night that was cut short."""
    reported = {version for night in earlier for version in night.measured}
    stored = map(Version, set(history.builds["version"]) - reported)
    return [version for version in stored if version.is_devrelease]


def _confirm(job: Job, history: History, changes: pd.DataFrame) -> set[tuple[str, ...]]:
    """Run both sides again. Gives the device, hardware, revision and build of what held."""
    site, record = job.site, history.record
    sides = pd.concat(
        changes[["case_at", side]].rename(columns={side: "build_at"})
        for side in ("before_at", "after_at")
    )
    held: set[tuple[str, ...]] = set()
    suite = {case.revision: case for case in job.cases}
    builds = records(record.builds)
    for _, rows in sides.drop_duplicates().groupby("build_at"):
        at = int(rows["build_at"].iloc[0])
        build = builds[at]
        device, hardware = build["device"], build["hardware"]
        if device not in job.devices or hardware != site.hardware.kind(device):
            continue
        cases = rows["case_at"].tolist()
        claims = zip(record.subjects(cases), record.judged(record.grid[at, cases]), strict=True)
        # The code that runs is today's suite, and never text from a store.
        runnable = [(suite[c.revision], r.outcome) for (c, _), r in claims if c.revision in suite]
        try:
            if runnable:
                same = observe_again(site, Version(build["version"]), device, runnable)
                held |= {(device, hardware, revision, build["label"]) for revision in same}
        except Unavailable as error:
            site.reporter.say(f"torch {build['label']} couldn't be run again. {error}")
    return held


def _against_release(history: History, builds: Sequence[Version]) -> list[str]:
    releases = [v for v in map(Version, history.builds["version"].unique()) if not v.is_prerelease]
    lines = []
    for build in builds:
        others = [release for release in releases if build.is_devrelease or release < build]
        if not others:
            lines += [f"{build}: no release is stored to compare it with."] * build.is_devrelease
            continue
        found = diff(history, max(others), build)
        listed = findings(found.changes)
        ops = ", ".join(listed["op"].unique()[: news.FLOOD]) + ", …" * (len(listed) > news.FLOOD)
        said = f"{len(found.changes):,} of {wording.count(found.compared, 'case')} differ"
        parts = [
            f"{build} against {max(others)}: {said}{f', in {ops}' * bool(ops)}.",
            *found.warnings,
        ]
        lines.append(" ".join(parts))
    return lines
