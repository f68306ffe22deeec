"""The work of `gradwatch run`: measure whatever the user's store lacks."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from gradwatch import progress
from gradwatch.analysis import wording
from gradwatch.analysis.changes import kind_of
from gradwatch.analysis.suite import expectations
from gradwatch.builds import specs
from gradwatch.builds.index import NoWheelForGpu
from gradwatch.builds.interpreter import Interpreter
from gradwatch.builds.specs import Build
from gradwatch.errors import Unavailable
from gradwatch.folders import exclusive_lock, shared_lock
from gradwatch.measure import paired
from gradwatch.measure.accuracy import sweep
from gradwatch.measure.asv_run import AsvRunner, DeviceUnusable, ObservedCases, wrong_counters
from gradwatch.measure.machine import missing_compiler
from gradwatch.measure.names import public_names
from gradwatch.measure.run_context import RunContext, Suite
from gradwatch.measure.stored import StoredResults
from gradwatch.model import BUILD, Result, Status, Target, Verdict
from gradwatch.store.rows import with_current_status
from gradwatch.store.store import is_build
from gradwatch_suites.accuracy.functions import FUNCTIONS, SweptFunction
from gradwatch_suites.accuracy.special import HAS_A_WIDE_RANGE
from gradwatch_suites.core.case import AOT_EAGER, EAGER, INDUCTOR, Case
from gradwatch_suites.core.expectation import Expectation
from gradwatch_suites.core.judge import combined
from gradwatch_suites.core.outcome import FAULT, Outcome
from gradwatch_suites.core.support import NOT_COMPILED
from gradwatch_suites.oracle.allowances import when_compiled
from gradwatch_suites.oracle.docs_by_version import for_version
from gradwatch_suites.runner.plan import Task

_BATCH = 25_000  # cases in one asv run, which bounds the memory that a run takes
_MOST_NAMED = 20  # cases that are reported one by one, when the same cause stops them all


class Failure(NamedTuple):
    """Some work that couldn't be done. The rest goes on without it."""

    summary: str
    cause: str

    def __str__(self) -> str:
        return self.summary


@dataclass
class OutcomeCounts:
    """The counts of what the cases did on one build and target, with the cases worth naming."""

    build: Build
    statuses: Counter[str] = field(default_factory=Counter)
    wrong: int = 0
    changed: int | None = None  # cases that differ from a neighbouring build; None without one
    apart: int | None = None  # cases that disagree with eager mode; None for eager mode itself
    not_compiled: int = 0  # cases of which torch.compile made no graph
    slow: list[Case] = field(default_factory=list)  # cases that ended only with more time
    # The cases that a user should hear of by name, each with its outcome and its verdict.
    notable: list[tuple[Case, Outcome, str | None]] = field(default_factory=list)
    own_that_ran: set[str] = field(default_factory=set)  # by revision

    def add(self, task: Task, outcome: Outcome, was_slow: bool) -> None:
        """Count one case's outcome."""
        case, expected = task.case, task.expected
        result = Result.of(outcome, expected)
        self.statuses[outcome.status] += 1
        if result.verdict == Verdict.WRONG:
            self.wrong += 1
        others = [
            Result.of(with_current_status(case, other), expected) for other in task.neighbours
        ]
        others = [other for other in others if other.is_conclusive]
        if others and result.is_steady:
            self.changed = self.changed or 0
            if any(kind_of(case, expected, other, result) for other in others):
                self.changed += 1
        if task.eager:
            self.apart = (self.apart or 0) + _disagree(case, expected, task.eager, outcome)
        if outcome.stage == NOT_COMPILED:
            self.not_compiled += 1
        if was_slow and outcome.status != Status.TIMED_OUT:
            self.slow.append(case)
        has_run = outcome.status == Status.RAN
        if case.own and has_run:
            self.own_that_ran.add(case.revision)
        is_unbounded = result.verdict != Verdict.OK and not all(
            map(math.isfinite, outcome.flat_grad)
        )
        is_unjudged = case.probed and result.verdict == Verdict.UNSPECIFIED
        is_amiss = not has_run or result.verdict == Verdict.WRONG or is_unbounded or is_unjudged
        if outcome.status == Status.TIMED_OUT or (case.own and is_amiss):
            self.notable.append((case, outcome, result.verdict))


@dataclass
class Measurer:
    """Measures a suite on builds, and keeps a list of what couldn't be done."""

    context: RunContext
    suite: Suite
    again: bool = False  # also measure what is already stored
    failures: list[Failure] = field(default_factory=list)
    tallies: dict[str, OutcomeCounts] = field(default_factory=dict)  # by build and target, in words
    failed_on_gpu: list[Build] = field(default_factory=list)  # builds whose CUDA wheel failed
    under_way: list[Build] = field(default_factory=list)  # those of which only a part is stored

    def run(self, builds: Sequence[Build], baseline: Build | None = None) -> None:
        """Measure each build, and time it in pairs with the baseline and any suspect neighbour.

        A build that fails on the GPU is still measured on the CPU.
        """
        self.context.store.add_cases([*self._observed_eagerly, *self.timed])
        for build in builds:
            may_install = self.context.uses_cuda and self._lacks(build)
            if may_install and (cause := self.context.why_no_cuda_wheel(build)):
                self.note_no_cuda(f"torch {build}", cause)
                self._run_on_cpu(build, builds, baseline)
                continue
            try:
                self._run(build, builds, baseline)
            except Unavailable as error:
                if self.context.uses_cuda and "cpu" in self.context.devices:
                    self.fail(f"torch {build} wasn't measured with CUDA", error)
                    self.failed_on_gpu.append(build)
                    self._run_on_cpu(build, builds, baseline)
                else:
                    self.fail(f"torch {build} wasn't measured", error)

    def note_no_cuda(self, what: str, cause: Unavailable) -> None:
        """Report that CUDA is left out: as a failure if it was required or an index is down."""
        if self.context.needs_cuda or not isinstance(cause, NoWheelForGpu | DeviceUnusable):
            self.fail(f"{what} wasn't run on cuda", cause)
        else:
            progress.warn(f"{what}: cuda not run. {cause}")

    def go_without_a_missing_compiler(self) -> None:
        """Drop inductor, as a failure, if there is no C++ compiler. Raise if nothing is left."""
        try:
            self.context.check_for_compiler()
        except Unavailable:
            others = [each for each in self.context.executions if each != INDUCTOR]
            if not others:
                raise
            self.context = replace(self.context, executions=others)
            self.fail(f"{INDUCTOR} wasn't run", missing_compiler())

    def lacks(self, build: Build) -> bool:
        """Say whether there is anything to measure on a build, and a wheel to measure it with."""
        if not self._lacks(build):
            return False
        if isinstance(self.context.why_no_cuda_wheel(build), NoWheelForGpu):
            on_cpu = replace(self, context=self.context.without_cuda())
            return bool(on_cpu.context.devices) and on_cpu.lacks(build)
        return True

    def fail(self, summary: str, cause: object) -> None:
        """Record a failure and warn of it, without stopping the run."""
        self.failures.append(Failure(summary, str(cause)))
        progress.warn(f"{summary}. {cause}")

    @property
    def _observed_eagerly(self) -> Sequence[Case]:
        """Return the cases for eager mode, with which every compiled result is compared."""
        return self.suite.observed if EAGER in self.context.executions else self.suite.compiled

    @property
    def timed(self) -> Sequence[Case]:
        """Return the cases that get absolute times, which are taken only in eager mode."""
        return self.suite.timed if EAGER in self.context.executions else ()

    def _run(self, build: Build, builds: Sequence[Build], baseline: Build | None) -> None:
        context, timed = self.context, self.timed
        cases = [*timed, *self.suite.benchmarks]
        self._measure(build)
        for device in context.devices:
            if cases and baseline is not None and baseline != build:
                paired.against_baseline(context, baseline, build, cases, device, self.again)
            if timed:
                paired.confirm_suspects(context, build, builds, timed, device)

    def _run_on_cpu(self, build: Build, builds: Sequence[Build], baseline: Build | None) -> None:
        """Measure a build with its CPU wheel, which trouble with the CUDA wheel can't affect."""
        try:
            if "cpu" in self.context.devices:
                replace(self, context=self.context.without_cuda())._run(build, builds, baseline)
        except Unavailable as error:
            self.fail(f"torch {build} wasn't measured", error)

    def _lacks(self, build: Build) -> bool:
        by_target = self._stored(build)
        is_incomplete = any(self._is_incomplete(stored, by_target) for stored in by_target.values())
        return is_incomplete or self._lacks_names(build) or bool(self._unswept(build))

    def _stored(self, build: Build) -> dict[Target, StoredResults]:
        """Return the stored results for each target, in the order in which targets are measured."""
        context, executions = self.context, [EAGER, *self.context.executions]
        if INDUCTOR in executions:
            executions.append(AOT_EAGER)
        targets = [
            context.machine.target(d, execution)
            for d in context.devices
            for execution in executions
        ]
        return {target: StoredResults(context, build, target, self.again) for target in targets}

    def _wanted(self, target: Target, by_target: Mapping[Target, StoredResults]) -> Sequence[Case]:
        """Return the cases that a target is to run.

        Where inductor disagrees with eager mode, aot_eager runs too, to show which stage of the
        compiler is at fault.
        """
        if not target.is_compiled:
            return self._observed_eagerly
        if target.execution in self.context.executions:
            return self.suite.compiled
        cases = {case.revision: case for case in self.suite.compiled}
        eager, inductor = (
            by_target[target._replace(execution=each)].outcomes(cases) for each in (EAGER, INDUCTOR)
        )
        ran = [
            case for revision, case in cases.items() if revision in eager and revision in inductor
        ]
        expected = expectations(ran)
        return [
            case
            for case in ran
            if _disagree(
                case, expected[case.revision], eager[case.revision], inductor[case.revision]
            )
        ]

    def _is_incomplete(
        self, stored: StoredResults, by_target: Mapping[Target, StoredResults]
    ) -> bool:
        if stored.unobserved(self._wanted(stored.target, by_target)):
            return True
        return not stored.target.is_compiled and bool(stored.untimed(self.timed))

    def _lacks_names(self, build: Build) -> bool:
        if not self.suite.with_names:
            return False
        version = [str(specs.version(build))]
        rows = self.context.own_store.read("names", [*BUILD, "signatures"], version=version)
        rows = rows.dropna(subset="signatures")  # an earlier gradwatch recorded only the names
        return not is_build(rows, specs.version_or_identity(build)).any()

    def _unswept(self, build: Build) -> list[SweptFunction]:
        """Return the functions that the build has no sweep of on this kind of CPU."""
        context = self.context
        if not self.suite.swept or EAGER not in context.executions or "cpu" not in context.devices:
            return []
        if not HAS_A_WIDE_RANGE:
            return []
        here = {
            "version": [str(specs.version(build))],
            "hardware": [context.machine.target("cpu").hardware],
        }
        rows = context.own_store.read("accuracy", [*BUILD, "revision"], **here)
        swept = set(rows["revision"][is_build(rows, specs.version_or_identity(build))])
        return [FUNCTIONS[each] for each in self.suite.swept if self.again or each not in swept]

    def _measure(self, build: Build) -> None:
        context, by_target = self.context, self._stored(build)
        is_incomplete = any(self._is_incomplete(stored, by_target) for stored in by_target.values())
        lacks_names, unswept = self._lacks_names(build), self._unswept(build)
        if self.suite.observed and not (is_incomplete or lacks_names or unswept):
            progress.note(f"torch {build}: already stored")
        for stored in by_target.values():
            if stored.target.execution in context.executions:
                self._count_stored(stored, by_target)
        if not (is_incomplete or lacks_names or unswept):
            return
        with context.open(build) as interpreter:
            for device in context.devices if is_incomplete else ():
                self._measure_device(interpreter, device, by_target)
            if lacks_names:
                with shared_lock():
                    run = context.machine.describe_run(interpreter, "cpu", None)
                    context.store.add("names", run, public_names(interpreter))
            if unswept:
                progress.note(f"torch {build}: sweeping {wording.count(len(unswept), 'function')}")
                with shared_lock():
                    run = context.machine.describe_run(interpreter, "cpu", None)
                    context.store.add("accuracy", run, sweep(interpreter, unswept))
        self.under_way.clear()

    def _measure_device(
        self, interpreter: Interpreter, device: str, by_target: Mapping[Target, StoredResults]
    ) -> None:
        for target, stored in by_target.items():
            if target.device != device:
                continue
            runner = self.context.runner(interpreter, target, self.context.store.folder / "asv")
            try:
                for batch in _batches(self._wanted(target, by_target)):
                    self._observe(runner, stored, batch, by_target)
                if not target.is_compiled:
                    self._time(runner, stored)
            except DeviceUnusable as error:
                if not target.is_compiled:
                    self.note_no_cuda(f"torch {stored.build}", error)
                    self.failed_on_gpu.append(stored.build)
                    return
                self.fail(f"torch {stored.build} wasn't run on {target.on_any_hardware}", error)

    def _observe(
        self,
        runner: AsvRunner,
        stored: StoredResults,
        batch: Sequence[Case],
        by_target: Mapping[Target, StoredResults],
    ) -> None:
        cases = stored.unobserved(batch)
        if not cases:
            return
        current, version = expectations(batch), Version(runner.interpreter.version)
        expected = {c.revision: for_version(c, current[c.revision], version) for c in batch}
        if stored.target.is_compiled:
            expected = {c.revision: when_compiled(c, expected[c.revision]) for c in batch}
        tasks = _tasks(cases, expected, stored, by_target)
        counters = wrong_counters(batch, stored.outcomes(list(expected)), expected)
        count = wording.count(len(cases), "case")

        def keep(part: ObservedCases) -> None:
            self.context.store.add("observations", part.run, part.rows())
            self.under_way[:] = [stored.build]

        with progress.counting(f"{stored}: running {count}", len(cases)) as advance, shared_lock():
            observed = runner.observe(tasks, counters, keep, advance)
        tally = OutcomeCounts(stored.build)  # what ran only to be compared with isn't reported
        if stored.target.execution in self.context.executions:
            tally = self.tallies.setdefault(str(stored), tally)
        not_run: dict[str | None, list[Case]] = {}  # by cause
        for task in tasks:
            case, outcome = task.case, observed.outcomes[task.case.revision]
            if outcome.status == FAULT:
                not_run.setdefault(outcome.error, []).append(case)
            else:
                stored.statuses[case.revision] = outcome.status
                tally.add(task, outcome, case.revision in observed.slow)
        for cause, failed in not_run.items():
            self._fail_cases(stored, failed, cause)

    def _fail_cases(self, stored: StoredResults, cases: Sequence[Case], cause: object) -> None:
        """Report cases that one cause kept from running. A missing package can stop thousands."""
        names = [f"{case.name} ({case.dtype})" for case in cases]
        if len(names) > _MOST_NAMED:
            names = [f"{names[0]} and {len(names) - 1:,} more cases"]
        for name in names:
            self.fail(f"{stored}: {name} couldn't be run", cause)

    def _count_stored(
        self, stored: StoredResults, by_target: Mapping[Target, StoredResults]
    ) -> None:
        """Count the user's cases that needn't run again, so that their errors are still shown."""
        own = {case.revision: case for case in self.suite.observed if case.own}
        if not own:
            return
        outcomes = stored.outcomes(own)
        cases = [own[revision] for revision in outcomes]
        for task in _tasks(cases, expectations(cases), stored, by_target):
            tally = self.tallies.setdefault(str(stored), OutcomeCounts(stored.build))
            tally.add(
                task, with_current_status(task.case, outcomes[task.case.revision]), was_slow=False
            )

    def _time(self, runner: AsvRunner, stored: StoredResults) -> None:
        faulty = {case.revision for case in stored.unobserved(self.suite.observed)}
        cases = [case for case in stored.untimed(self.timed) if case.revision not in faulty]
        if cases:
            count = wording.count(len(cases), "case")
            progress.note(f"{stored}: timing {count}")
            with exclusive_lock():
                self.context.store.add("timings", *runner.time(cases))


def _tasks(
    cases: Sequence[Case],
    expected: Mapping[str, Expectation | None],
    stored: StoredResults,
    by_target: Mapping[Target, StoredResults],
) -> list[Task]:
    """Make a task of each case, with its outcomes on the nearest builds and in eager mode."""
    revisions = {case.revision for case in cases}
    neighbours, eager = stored.neighbours(revisions), {}
    if stored.target.is_compiled:
        eager = by_target[stored.target._replace(execution=EAGER)].outcomes(revisions)
    return [
        Task(c, expected[c.revision], neighbours.get(c.revision, []), eager.get(c.revision))
        for c in cases
    ]


def _disagree(case: Case, expected: Expectation | None, eager: Outcome, compiled: Outcome) -> bool:
    first, second = (
        Result.of(with_current_status(case, each), expected) for each in (eager, compiled)
    )
    return (
        first.is_conclusive
        and second.is_conclusive
        and kind_of(case, expected, first, second) is not None
    )


def observe_again(
    context: RunContext, build: Build, target: Target, claims: Sequence[tuple[Case, Outcome]]
) -> set[str]:
    """Run cases once more, and return the revisions whose claimed outcome was confirmed.

    A case that does something else is stored as unstable. The claims must come from this build on
    this target.
    """
    cases = [case for case, _ in claims]
    expected = expectations(cases)
    tasks = [Task(case, expected[case.revision], [claim]) for case, claim in claims]
    context.store.add_cases(cases)
    with context.open(build) as interpreter, shared_lock():
        progress.note(f"torch {build} on {target.on_any_hardware}: running again")
        runner = context.runner(interpreter, target, None)
        observed = runner.observe(tasks, wrong_counters(cases, {}, expected))
    outcomes, confirmed = dict(observed.outcomes), set()
    for case, claim in claims:
        outcome = outcomes[case.revision]
        if outcome.status == FAULT:
            continue
        answer = expected[case.revision]
        first, second = Result.of(claim, answer), Result.of(outcome, answer)
        if not second.is_steady or kind_of(case, answer, first, second):
            outcomes[case.revision] = combined(outcome, claim, answer, case.dtype)
        else:
            confirmed.add(case.revision)
    context.store.add("observations", observed.run, replace(observed, outcomes=outcomes).rows())
    return confirmed


def _batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """Split a suite into batches. An operator's cases stay together, for its one benchmark."""
    batch: list[Case] = []
    op_of = operator.attrgetter("op")
    for _, of_op in itertools.groupby(sorted(cases, key=op_of), op_of):
        members = list(of_op)
        if batch and len(batch) + len(members) > _BATCH:
            yield batch
            batch = []
        batch += members
    yield batch
