"""The work of `gradwatch run`: measure whatever the store lacks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from matrix.builds import extras
from matrix.builds.environments import Environments
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.history.expectations import expectations
from matrix.measuring import benchmarks
from matrix.measuring.hardware import Hardware
from matrix.measuring.measure import Bench, DeviceUnusable
from matrix.measuring.stored import Stored
from matrix.store.store import Store
from suites.benchmarks.case import Case
from suites.benchmarks.outcome import FAULT
from suites.benchmarks.plan import Task


class Reporter(Protocol):
    def say(self, text: str) -> None: ...

    def counting(self, text: str, total: int) -> AbstractContextManager[Callable[[int], None]]: ...


@dataclass
class Job:
    store: Store
    environments: Environments
    hardware: Hardware
    reporter: Reporter
    cases: Sequence[Case]
    extras: Sequence[extras.Extra]
    devices: Sequence[str]
    cuda_required: bool
    timing: bool
    timeout: float
    failures: list[str] = field(default_factory=list)

    def run(self, builds: Sequence[Build]) -> None:
        self.store.add_cases(self.cases)
        for build in builds:
            try:
                self._measure(build)
            except Unavailable as error:
                self.fail(f"torch {build} wasn't measured", error)

    def fail(self, summary: str, cause: object) -> None:
        self.failures.append(summary)
        self.reporter.say(f"{summary}. {cause}")

    def _measure(self, build: Build) -> None:
        held = [Stored(self.store, build, device, self.hardware) for device in self.devices]
        lacking = [stored for stored in held if self._unobserved(stored) or self._untimed(stored)]
        if not lacking:
            self.reporter.say(f"torch {build}: already stored")
            return
        with (
            self.environments.open(build, cuda="cuda" in self.devices) as plain,
            extras.added(plain, self.extras, self.environments.index.url) as interpreter,
        ):
            for stored in lacking:
                bench = Bench(self.store, interpreter, self.hardware, stored.device, self.timeout)
                try:
                    self._observe(bench, stored)
                    self._time(bench, stored)
                except DeviceUnusable as error:
                    if self.cuda_required:
                        self.fail(f"torch {build} wasn't run on cuda", error)
                    else:
                        self.reporter.say(f"torch {build}: cuda not run. {error}")

    def _unobserved(self, stored: Stored) -> list[Case]:
        done = stored.statuses()
        runnable = (case for case in self.cases if stored.device == "cuda" or not case.cuda_only)
        return [case for case in runnable if case.revision not in done]

    def _untimed(self, stored: Stored) -> list[Case]:
        if not self.timing:
            return []
        statuses, done = stored.statuses(), stored.timed()
        ran = (case for case in self.cases if statuses.get(case.revision) == "ran")
        return [case for case in ran if case.timed and case.revision not in done]

    def _observe(self, bench: Bench, stored: Stored) -> None:
        cases = self._unobserved(stored)
        if not cases:
            return
        expected = expectations(self.cases)
        neighbours = stored.neighbours({case.revision for case in cases})
        tasks = [Task(c, expected[c.revision], neighbours.get(c.revision, [])) for c in cases]
        flags = benchmarks.flags(self.cases, stored.outcomes(), expected)
        label = f"torch {stored.build} on {stored.device}"
        with self.reporter.counting(
            f"{label}: running {len(cases):,} cases", len(cases)
        ) as advance:
            outcomes = bench.observe(tasks, flags, advance)
        for case in cases:
            if outcomes[case.revision].status == FAULT:
                cause = outcomes[case.revision].error
                self.fail(f"{label}: {case.name} ({case.dtype}) couldn't be run", cause)

    def _time(self, bench: Bench, stored: Stored) -> None:
        if cases := self._untimed(stored):
            self.reporter.say(f"torch {stored.build} on {stored.device}: timing {len(cases)} cases")
            bench.time(cases)
