"""The work of `gradwatch run`: measure whatever the user's store lacks."""

import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.folders import alone, busy
from matrix.history import wording
from matrix.history.changes import kind_of
from matrix.history.suite import expectations
from matrix.measure import paired
from matrix.measure.bench import Bench, DeviceUnusable, Observed, wrong_counters
from matrix.measure.lab import Lab, Suite
from matrix.measure.names import public_names
from matrix.model import BUILD, Result, Status, Verdict
from matrix.render.terminal import counting, say
from matrix.store.rows import OUTCOME, interpreted, outcomes_in
from matrix.store.store import is_build
from suites.benchmarks.case import Case
from suites.benchmarks.judge import combined
from suites.benchmarks.outcome import FAULT, Outcome, second_chance
from suites.benchmarks.plan import Task
from suites.oracle.eras import in_its_day

_BATCH = 25_000  # cases in one asv run, which bounds the memory that a run takes
_MOST_NAMED = 20  # cases that are reported one by one, when the same cause stops them all
_NOT_WORTH_TIMING = (Status.RAISED, Status.CRASHED, Status.TIMED_OUT, Status.UNSUPPORTED)


class Failure(NamedTuple):
    """Some work that couldn't be done. The rest goes on without it."""

    summary: str
    cause: str

    def __str__(self) -> str:
        return self.summary


@dataclass
class Tally:
    """What the cases did on one build and device."""

    statuses: Counter[str] = field(default_factory=Counter)
    wrong: int = 0
    changed: int | None = None  # those that differ from a neighbour; None if none has a neighbour
    slow: list[Case] = field(default_factory=list)  # those that ended only with more time
    # The cases that a user should hear of by name, each with its outcome and its verdict.
    notable: list[tuple[Case, Outcome, str | None]] = field(default_factory=list)
    own_that_ran: set[str] = field(default_factory=set)  # by revision

    def add(self, task: Task, outcome: Outcome, was_slow: bool) -> None:
        case, expected = task.case, task.expected
        result = Result.of(outcome, expected)
        self.statuses[outcome.status] += 1
        if result.verdict == Verdict.WRONG:
            self.wrong += 1
        others = [Result.of(interpreted(case, other), expected) for other in task.neighbours]
        others = [other for other in others if other.tells]
        if others and result.is_steady:
            self.changed = self.changed or 0
            if any(kind_of(case, expected, other, result) for other in others):
                self.changed += 1
        if was_slow and outcome.status != Status.TIMED_OUT:
            self.slow.append(case)
        has_run = outcome.status == Status.RAN
        if case.own and has_run:
            self.own_that_ran.add(case.revision)
        is_amiss = not has_run or result.verdict == Verdict.WRONG
        if outcome.status == Status.TIMED_OUT or (case.own and is_amiss):
            self.notable.append((case, outcome, result.verdict))


@dataclass(frozen=True)
class Stored:
    """What the user's store already holds for one build on one of this machine's devices."""

    lab: Lab
    build: Build
    device: str
    again: bool = False  # then it is as if nothing were stored

    def __str__(self) -> str:
        return f"torch {self.build} on {self.device}"

    @cached_property
    def statuses(self) -> dict[str, str]:
        """Return each status by revision. It is read once, and whoever observes more adds to it."""
        if self.again:
            return {}
        rows = self.lab.own_store.read("observations", ["revision", "status", *BUILD], **self._here)
        rows = rows[is_build(rows, specs.asked_for(self.build))]
        found = dict(zip(rows["revision"].tolist(), rows["status"].tolist(), strict=True))
        timed_out = [revision for revision, status in found.items() if status == Status.TIMED_OUT]
        for revision, outcome in self._outcomes(revision=timed_out, **self._here).items():
            if outcome.gave_up_before(second_chance(self.lab.timeout)):
                del found[revision]  # it would get more time now
        return found

    def unobserved(self, cases: Sequence[Case]) -> list[Case]:
        runnable = (case for case in cases if self.device == "cuda" or not case.cuda_only)
        return [case for case in runnable if case.revision not in self.statuses]

    def untimed(self, cases: Sequence[Case]) -> list[Case]:
        """Return the cases that this machine hasn't timed, unless they are known not to run."""
        running = [c for c in cases if self.statuses.get(c.revision) not in _NOT_WORTH_TIMING]
        if self.again or not running:
            return running
        wanted = {"machine": [self.lab.machine.digest], **self._here}
        rows = self.lab.own_store.read("timings", ["revision", *BUILD], **wanted)
        done = set(rows.loc[is_build(rows, specs.asked_for(self.build)), "revision"])
        return [case for case in running if case.revision not in done]

    def outcomes(self, revisions: Collection[str]) -> dict[str, Outcome]:
        held = [revision for revision in revisions if revision in self.statuses]
        return self._outcomes(revision=held, **self._here)

    def neighbours(self, revisions: Collection[str]) -> dict[str, list[Outcome]]:
        """Return, for each case, what the nearest measured version on either side did."""
        store, target = self.lab.own_store, self._target
        held = store.distinct("observations", "version", revision=revisions, **target)
        versions = sorted(held, key=Version)
        own = specs.version(self.build)
        earlier = [version for version in versions if Version(version) < own]
        later = [version for version in versions if Version(version) > own]
        neighbours: dict[str, list[Outcome]] = {}
        for side in (earlier[::-1], later):
            wanted = {"version": side, "revision": revisions, **target}
            lacking = store.distinct("observations", "revision", **wanted)
            for version in side:
                did = self._outcomes(version=[version], revision=lacking, **target)
                for revision, outcome in did.items():
                    neighbours.setdefault(revision, []).append(outcome)
                    lacking.remove(revision)
        return neighbours

    def _outcomes(self, **wanted: Collection[str]) -> dict[str, Outcome]:
        rows = self.lab.own_store.current("observations", OUTCOME, **wanted)
        return dict(zip(rows["revision"].to_pylist(), outcomes_in(rows), strict=True))

    @property
    def _target(self) -> dict[str, list[str]]:
        columns = self.lab.machine.target(self.device).columns()
        return {name: [value] for name, value in columns.items()}

    @property
    def _here(self) -> dict[str, list[str]]:
        """Return a filter for the build's rows. For a release, only our own install counts."""
        wanted = {**self._target, "version": [str(specs.version(self.build))]}
        if isinstance(self.build, Interpreter):
            return wanted | {"build": [self.build.build], "commit": [self.build.commit]}
        return wanted | {"source": ["index"]}


@dataclass
class Measurer:
    """Measures a suite on builds, and keeps a list of what couldn't be done."""

    lab: Lab
    suite: Suite
    again: bool = False  # measure what is stored too
    failures: list[Failure] = field(default_factory=list)
    tallies: dict[str, Tally] = field(default_factory=dict)  # by build and device, in words

    def run(self, builds: Sequence[Build], baseline: Build | None = None) -> None:
        """Measure each build, and time it in pairs with the baseline and any suspect neighbour."""
        lab, timed = self.lab, self.suite.timed
        lab.store.add_cases([*self.suite.observed, *timed])
        for build in builds:
            try:
                self._measure(build)
                for device in lab.devices if timed else ():
                    if baseline is not None and baseline != build:
                        paired.against_baseline(lab, baseline, build, timed, device, self.again)
                    paired.confirm_suspects(lab, build, builds, timed, device)
            except Unavailable as error:
                self.fail(f"torch {build} wasn't measured", error)

    def lacks(self, build: Build) -> bool:
        """Say whether there is anything to measure on a build."""
        return any(map(self._is_incomplete, self._stored(build))) or self._lacks_names(build)

    def fail(self, summary: str, cause: object) -> None:
        self.failures.append(Failure(summary, str(cause)))
        say(f"{summary}. {cause}")

    def _stored(self, build: Build) -> list[Stored]:
        return [Stored(self.lab, build, device, self.again) for device in self.lab.devices]

    def _is_incomplete(self, stored: Stored) -> bool:
        return bool(stored.unobserved(self.suite.observed) or stored.untimed(self.suite.timed))

    def _lacks_names(self, build: Build) -> bool:
        if not self.suite.with_names:
            return False
        rows = self.lab.own_store.read("names", BUILD, version=[str(specs.version(build))])
        return not is_build(rows, specs.asked_for(build)).any()

    def _measure(self, build: Build) -> None:
        lab, held = self.lab, self._stored(build)
        lacking = [stored for stored in held if self._is_incomplete(stored)]
        lacks_names = self._lacks_names(build)
        if not (lacking or lacks_names):
            say(f"torch {build}: already stored")
        for stored in held:
            self._count_stored(stored)
        if not (lacking or lacks_names):
            return
        with lab.open(build) as interpreter:
            for stored in lacking:
                asv_folder = lab.store.folder / "asv"
                bench = Bench(interpreter, lab.machine, stored.device, lab.timeout, asv_folder)
                try:
                    for batch in _batches(self.suite.observed):
                        self._observe(bench, stored, batch)
                    self._time(bench, stored)
                except DeviceUnusable as error:
                    if lab.needs_cuda:
                        self.fail(f"torch {build} wasn't run on cuda", error)
                    else:
                        say(f"torch {build}: cuda not run. {error}")
            if lacks_names:
                with busy():
                    run = lab.machine.describe_run(interpreter, "cpu", None)
                    lab.store.add("names", run, public_names(interpreter))

    def _observe(self, bench: Bench, stored: Stored, batch: Sequence[Case]) -> None:
        cases = stored.unobserved(batch)
        if not cases:
            return
        today, version = expectations(batch), Version(bench.interpreter.version)
        expected = {c.revision: in_its_day(c, today[c.revision], version) for c in batch}
        neighbours = stored.neighbours({case.revision for case in cases})
        tasks = [Task(c, expected[c.revision], neighbours.get(c.revision, [])) for c in cases]
        counters = wrong_counters(batch, stored.outcomes(list(expected)), expected)
        count = wording.count(len(cases), "case")

        def keep(part: Observed) -> None:
            self.lab.store.add("observations", part.run, part.rows())

        with counting(f"{stored}: running {count}", len(cases)) as advance, busy():
            found = bench.observe(tasks, counters, keep, advance)
        tally = self.tallies.setdefault(str(stored), Tally())
        not_run: dict[str | None, list[Case]] = {}  # by cause
        for task in tasks:
            case, outcome = task.case, found.outcomes[task.case.revision]
            if outcome.status == FAULT:
                not_run.setdefault(outcome.error, []).append(case)
            else:
                stored.statuses[case.revision] = outcome.status
                tally.add(task, outcome, case.revision in found.slow)
        for cause, failed in not_run.items():
            self._fail_cases(stored, failed, cause)

    def _fail_cases(self, stored: Stored, cases: Sequence[Case], cause: object) -> None:
        """Report cases that one cause kept from running. A missing package can stop thousands."""
        names = [f"{case.name} ({case.dtype})" for case in cases]
        if len(names) > _MOST_NAMED:
            names = [f"{names[0]} and {len(names) - 1:,} more cases"]
        for name in names:
            self.fail(f"{stored}: {name} couldn't be run", cause)

    def _count_stored(self, stored: Stored) -> None:
        """Count the user's cases that needn't run again, so that their errors are still shown."""
        own = {case.revision: case for case in self.suite.observed if case.own}
        if not own:
            return
        outcomes = stored.outcomes(own)
        expected, neighbours = expectations(own.values()), stored.neighbours(outcomes)
        for revision, outcome in outcomes.items():
            task = Task(own[revision], expected[revision], neighbours.get(revision, []))
            tally = self.tallies.setdefault(str(stored), Tally())
            tally.add(task, interpreted(task.case, outcome), was_slow=False)

    def _time(self, bench: Bench, stored: Stored) -> None:
        faulty = {case.revision for case in stored.unobserved(self.suite.observed)}
        cases = [case for case in stored.untimed(self.suite.timed) if case.revision not in faulty]
        if cases:
            count = wording.count(len(cases), "case")
            say(f"{stored}: timing {count}")
            with alone():
                self.lab.store.add("timings", *bench.time(cases))


def observe_again(
    lab: Lab, build: Build, device: str, claims: Sequence[tuple[Case, Outcome]]
) -> set[str]:
    """Run cases once more, and return the revisions that did what is claimed of them.

    The others are stored as unstable. The claims must come from this build on this target.
    """
    cases = [case for case, _ in claims]
    expected = expectations(cases)
    tasks = [Task(case, expected[case.revision], [claim]) for case, claim in claims]
    lab.store.add_cases(cases)
    with lab.open(build) as interpreter, busy():
        say(f"torch {build} on {device}: running again")
        bench = Bench(interpreter, lab.machine, device, lab.timeout)
        found = bench.observe(tasks, wrong_counters(cases, {}, expected))
    outcomes, held = dict(found.outcomes), set()
    for case, claim in claims:
        outcome = outcomes[case.revision]
        if outcome.status == FAULT:
            continue
        answer = expected[case.revision]
        first, second = Result.of(claim, answer), Result.of(outcome, answer)
        if not second.is_steady or kind_of(case, answer, first, second):
            outcomes[case.revision] = combined(outcome, claim, answer, case.dtype)
        else:
            held.add(case.revision)
    lab.store.add("observations", found.run, replace(found, outcomes=outcomes).rows())
    return held


def _batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """Cut a suite into batches. An operator's cases stay together, as one benchmark counts them."""
    batch: list[Case] = []
    op_of = operator.attrgetter("op")
    for _, of_op in itertools.groupby(sorted(cases, key=op_of), op_of):
        members = list(of_op)
        if batch and len(batch) + len(members) > _BATCH:
            yield batch
            batch = []
        batch += members
    yield batch
