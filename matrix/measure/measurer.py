"""The work of `gradwatch run`: measure whatever the user's store lacks."""

import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.folders import alone, busy
from matrix.history import wording
from matrix.history.suite import expectations
from matrix.measure import paired
from matrix.measure.bench import Bench, DeviceUnusable, Observed, wrong_counters
from matrix.measure.lab import Lab, Suite
from matrix.model import BUILD, Status
from matrix.render.terminal import counting, say
from matrix.store.rows import OUTCOME, outcomes_in
from matrix.store.store import is_build
from suites.benchmarks.case import Case
from suites.benchmarks.judge import differ
from suites.benchmarks.outcome import FAULT, Outcome
from suites.benchmarks.plan import Task
from suites.oracle.eras import in_its_day

_BATCH = 25_000  # cases in one asv run, which bounds the memory that a run takes
_NOT_WORTH_TIMING = (Status.RAISED, Status.CRASHED, Status.TIMED_OUT, Status.UNSUPPORTED)


class Failure(NamedTuple):
    """Some work that couldn't be done. The rest goes on without it."""

    summary: str
    cause: str

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class Stored:
    """What the user's store already holds for one build on one of this machine's devices."""

    lab: Lab
    build: Build
    device: str

    @cached_property
    def statuses(self) -> dict[str, str]:
        """Return each status by revision. It is read once, and whoever observes more adds to it."""
        rows = self.lab.own_store.read("observations", ["revision", "status", *BUILD], **self._here)
        rows = rows[is_build(rows, specs.asked_for(self.build))]
        return dict(zip(rows["revision"].tolist(), rows["status"].tolist(), strict=True))

    def unobserved(self, cases: Sequence[Case]) -> list[Case]:
        runnable = (case for case in cases if self.device == "cuda" or not case.cuda_only)
        return [case for case in runnable if case.revision not in self.statuses]

    def untimed(self, cases: Sequence[Case]) -> list[Case]:
        """Return the cases that this machine hasn't timed, unless they are known not to run."""
        if not cases:
            return []
        machine = [self.lab.machine.digest]
        rows = self.lab.own_store.read(
            "timings", ["revision", *BUILD], machine=machine, **self._here
        )
        done = set(rows.loc[is_build(rows, specs.asked_for(self.build)), "revision"])
        running = (c for c in cases if self.statuses.get(c.revision) not in _NOT_WORTH_TIMING)
        return [case for case in running if case.revision not in done]

    def outcomes(self, revisions: Collection[str]) -> dict[str, Outcome]:
        held = [revision for revision in revisions if revision in self.statuses]
        return self._outcomes(revision=held, **self._here)

    def neighbours(self, revisions: Collection[str]) -> dict[str, list[Outcome]]:
        """Return, for each case, what the nearest measured build on either side did."""
        store, target = self.lab.own_store, self._target
        held = store.distinct("observations", "version", revision=revisions, **target)
        versions = sorted(held, key=Version)
        earlier = [version for version in versions if Version(version) <= specs.version(self.build)]
        neighbours: dict[str, list[Outcome]] = {}
        for side in (earlier[::-1], versions[len(earlier) :]):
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
            return wanted
        return wanted | {"source": ["index"]}


@dataclass
class Measurer:
    """Measures a suite on builds, and keeps a list of what couldn't be done."""

    lab: Lab
    suite: Suite
    failures: list[Failure] = field(default_factory=list)

    def run(self, builds: Sequence[Build], baseline: Build | None = None) -> None:
        """Measure each build, and time it in pairs with the baseline and any suspect neighbour."""
        lab, timed = self.lab, self.suite.timed
        lab.store.add_cases([*self.suite.observed, *timed])
        for build in builds:
            try:
                self._measure(build)
                for device in lab.devices if timed else ():
                    if baseline is not None and baseline != build:
                        paired.against_baseline(lab, baseline, build, timed, device)
                    paired.confirm_suspects(lab, build, builds, timed, device)
            except Unavailable as error:
                self.fail(f"torch {build} wasn't measured", error)

    def lacks(self, build: Build) -> bool:
        """Say whether there is anything to measure on a build."""
        return bool(self._lacking(build))

    def fail(self, summary: str, cause: object) -> None:
        self.failures.append(Failure(summary, str(cause)))
        say(f"{summary}. {cause}")

    def _lacking(self, build: Build) -> list[Stored]:
        held = [Stored(self.lab, build, device) for device in self.lab.devices]
        suite = self.suite
        return [s for s in held if s.unobserved(suite.observed) or s.untimed(suite.timed)]

    def _measure(self, build: Build) -> None:
        lab, lacking = self.lab, self._lacking(build)
        if not lacking:
            say(f"torch {build}: already stored")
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

    def _observe(self, bench: Bench, stored: Stored, batch: Sequence[Case]) -> None:
        cases = stored.unobserved(batch)
        if not cases:
            return
        today, version = expectations(batch), Version(bench.interpreter.version)
        expected = {c.revision: in_its_day(c, today[c.revision], version) for c in batch}
        neighbours = stored.neighbours({case.revision for case in cases})
        tasks = [Task(c, expected[c.revision], neighbours.get(c.revision, [])) for c in cases]
        counters = wrong_counters(batch, stored.outcomes(list(expected)), expected)
        label = f"torch {stored.build} on {stored.device}"
        count = wording.count(len(cases), "case")
        with counting(f"{label}: running {count}", len(cases)) as advance, busy():
            found = bench.observe(tasks, counters, advance)
        self.lab.store.add("observations", found.run, found.rows(cases))
        for case in cases:
            outcome = found.outcomes[case.revision]
            if outcome.status == FAULT:
                self.fail(f"{label}: {case.name} ({case.dtype}) couldn't be run", outcome.error)
            else:
                stored.statuses[case.revision] = outcome.status

    def _time(self, bench: Bench, stored: Stored) -> None:
        faulty = {case.revision for case in stored.unobserved(self.suite.observed)}
        cases = [case for case in stored.untimed(self.suite.timed) if case.revision not in faulty]
        if cases:
            count = wording.count(len(cases), "case")
            say(f"torch {stored.build} on {stored.device}: timing {count}")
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
        found = bench.observe(tasks, wrong_counters(cases, {}, expected), lambda _: None)
    outcomes, held = dict(found.outcomes), set()
    for case, claim in claims:
        outcome = outcomes[case.revision]
        if outcome.status == FAULT:
            continue
        if differ(claim, outcome, expected[case.revision], case.dtype):
            outcomes[case.revision] = outcome._replace(status=Status.UNSTABLE)
        else:
            held.add(case.revision)
    lab.store.add("observations", found.run, Observed(found.run, outcomes).rows(cases))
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
