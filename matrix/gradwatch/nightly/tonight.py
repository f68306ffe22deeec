"""One night's work: measure the builds that are due, confirm what is new, and record the night."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from packaging.version import Version

from gradwatch import progress
from gradwatch.analysis import wording
from gradwatch.analysis.findings import findings
from gradwatch.analysis.history import History
from gradwatch.errors import Unavailable
from gradwatch.folders import locked
from gradwatch.measure.machine import NO_GPU
from gradwatch.measure.measurer import Measurer
from gradwatch.measure.run_context import RunContext
from gradwatch.nightly import news, nights
from gradwatch.nightly.confirming import are_confirmed, run_again
from gradwatch.nightly.nights import FLOOD, Night
from gradwatch.nightly.schedule import NightPlan, Schedule, newest_published
from gradwatch.render.text import anonymous


def run_night(measurer: Measurer, budget: float) -> Night:
    """Run and store one night. Catching up on older builds may take `budget` seconds."""
    context, now = measurer.context, datetime.now(UTC)
    devices = _devices_of(context)
    nights.add(context.store, Night(date=now, began=now, devices=devices))
    try:
        with locked(nights.lock_of(context.store), "Waiting for another nightly run to end."):
            night = replace(_measure_and_announce(measurer, budget), began=now, devices=devices)
            nights.add(context.store, night)
    except BaseException as error:
        is_a_signal = not isinstance(error, Exception)
        cause = "a signal, as at a time limit" if is_a_signal else f"an error: {error!r}"
        failures = [*_failures_of(measurer), anonymous(f"The night was stopped by {cause}.")]
        partial = list(map(str, measurer.under_way))
        stopped = Night(failures=failures, began=now, devices=devices, partial=partial)
        nights.add(context.store, stopped)
        raise
    return night


@contextlib.contextmanager
def recording_a_failure(context: RunContext) -> Iterator[None]:
    """Store a failed night if a block that prepares the night finds an index or a build down."""
    began = datetime.now(UTC)
    try:
        yield
    except Unavailable as error:
        failures = [anonymous(f"Nothing was measured. {error}")]
        nights.add(
            context.store, Night(failures=failures, began=began, devices=_devices_of(context))
        )
        raise


def _devices_of(context: RunContext) -> list[str]:
    return sorted({*context.devices, *["cuda"] * context.needs_cuda})


def _failures_of(measurer: Measurer) -> list[str]:
    return [anonymous(f"{failure.summary}. {failure.cause}") for failure in measurer.failures]


def _measure_and_announce(measurer: Measurer, budget: float) -> Night:
    """Measure the builds that are due, and return the night with its new findings."""
    _go_without_what_is_missing(measurer)
    store, executions = measurer.context.store, measurer.context.executions
    schedule = Schedule(measurer)
    plan = schedule.plan() if measurer.context.devices else NightPlan()
    for failure in plan.failures:
        progress.warn(failure)
    measured, left = _measure(schedule, plan, budget)
    earlier, published = nights.read(store), newest_published()

    _confirm(measurer)
    history = History(store, executions)  # a change that didn't hold is now unstable, and is gone
    changes = news.new_changes(history, earlier, published)
    changes = changes.assign(confirmed=are_confirmed(history, changes))
    on_our_devices = {
        b.version for b in history.builds if b.target.device in measurer.context.devices
    }
    unfinished = on_our_devices & ({*plan.builds} - {*measured})
    partial = sorted(filter(Schedule(measurer).is_due, unfinished))
    arrived = sorted({*measured, *_unreported(history, earlier)} - {*partial})
    return Night(
        measured=list(map(str, arrived)),
        left=list(map(str, sorted(left))),
        partial=list(map(str, partial)),
        failures=[*map(anonymous, plan.failures), *_failures_of(measurer)],
        against_release=_against_release(history, arrived) if measurer.suite.observed else [],
        newest=str(plan.newest) if plan.newest else None,
        findings=[
            *news.announcements(news.once_for_all_hardware(changes)),
            *news.new_speeds(history, earlier, published),
            *news.new_signatures(history, earlier, published),
            *news.new_ranges(history, earlier, published),
            *news.new_disagreements(history, earlier),
        ],
    )


def measure_one_build(measurer: Measurer, build: Version) -> None:
    """Measure and confirm one build of a night that several machines share. Announce nothing."""
    _go_without_what_is_missing(measurer)
    if measurer.context.devices:
        _measure_with_neighbours(Schedule(measurer), build, with_predecessor=True)
        _confirm(measurer)


def _go_without_what_is_missing(measurer: Measurer) -> None:
    """Record a missing GPU or compiler as a failure, and keep only the devices that can work."""
    context = measurer.context
    if context.needs_cuda and not context.machine.gpu:
        measurer.fail("cuda wasn't run", NO_GPU)
    elif context.uses_cuda and "cpu" in context.devices:
        # For the GPU alone, the plan reports this failure.
        try:
            _ = context.index.nightlies_for_gpu
        except Unavailable as error:
            measurer.note_no_cuda("torch nightly", error)
    try:
        measurer.go_without_a_missing_compiler()
    except Unavailable as error:
        measurer.fail("Nothing was measured", error)
        measurer.context = replace(context, devices=[])


def _measure(
    schedule: Schedule, plan: NightPlan, budget: float
) -> tuple[list[Version], list[Version]]:
    """Return the builds that were measured, and the builds that the budget had no time for.

    A build is started only if it would end within the budget, going by the average so far.
    """
    measurer, start = schedule.measurer, time.monotonic()
    measured: list[Version] = []
    for position, build in enumerate(plan.builds):
        spent = time.monotonic() - start
        if position >= plan.urgent and spent + spent / max(position, 1) > budget:
            return measured, plan.builds[position:]
        if position >= plan.urgent and measurer.failed_on_gpu and "cpu" in measurer.context.devices:
            # The budget would otherwise go on large wheels that may fail too, night after night.
            schedule = Schedule(replace(measurer, context=measurer.context.without_cuda()))
            if not schedule.is_due(build):
                continue
        failures = len(measurer.failures)
        _measure_with_neighbours(schedule, build)
        if len(measurer.failures) == failures:
            measured.append(build)
    return measured, []


def _measure_with_neighbours(
    schedule: Schedule, build: Version, with_predecessor: bool = False
) -> None:
    """Measure a build, and then any build to compare it with that this hardware lacks."""
    measurer = schedule.measurer
    is_paired = measurer.timed or measurer.suite.benchmarks
    measurer.run([build], schedule.predecessor(build) if is_paired else None)
    if schedule.has_any_of(build):
        untimed = replace(measurer, suite=measurer.suite.untimed())
        untimed.run(schedule.to_compare_with(build, with_predecessor))


def _confirm(measurer: Measurer) -> None:
    """Run both builds of each new change again."""
    store = measurer.context.store
    history = History(store, measurer.context.executions)
    run_again(measurer, history, news.new_changes(history, nights.read(store), newest_published()))


def _unreported(history: History, earlier: Sequence[Night]) -> list[Version]:
    """Return the stored nightlies that no night has listed, such as another machine's."""
    reported = {version for night in earlier for version in night.measured}
    stored = {build.version for build in history.builds if str(build.version) not in reported}
    return [version for version in stored if version.is_devrelease]


def _against_release(history: History, builds: Sequence[Version]) -> list[str]:
    """Say in a line for each build how much it differs from the newest earlier release."""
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
