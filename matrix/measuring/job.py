"""The work of `gradwatch run`: measure whatever the store lacks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.history import wording
from matrix.history.expectations import expectations
from matrix.measuring import benchmarks
from matrix.measuring.bench import Bench, DeviceUnusable
from matrix.measuring.site import Site
from matrix.measuring.stored import Stored
from matrix.quiet import alone, busy
from matrix.timing.confirming import against_baseline, confirm_suspects
from suites.benchmarks.case import Case
from suites.benchmarks.outcome import FAULT
from suites.benchmarks.plan import Task
from suites.oracle.eras import in_its_day

_BATCH = 25_000  # cases in one asv run, which bounds the memory that a run takes
_FAILED = ("raised", "crashed", "timed-out", "unsupported")


@dataclass
class Job:
    site: Site
    cases: Sequence[Case]
    timed: Sequence[Case]
    devices: Sequence[str]
    cuda_required: bool
    failures: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # one for each failure

    def run(self, builds: Sequence[Build], baseline: Build | None = None) -> None:
        self.site.store.add_cases([*self.cases, *self.timed])
        for build in builds:
            try:
                self._measure(build)
                for device in self.devices if self.timed else ():
                    if baseline is not None and baseline != build:
                        against_baseline(self.site, baseline, build, self.timed, device)
                    confirm_suspects(self.site, build, builds, self.timed, device)
            except Unavailable as error:
                self.fail(f"torch {build} wasn't measured", error)

    def fail(self, summary: str, cause: object) -> None:
        self.failures.append(summary)
        self.causes.append(str(cause))
        self.site.reporter.say(f"{summary}. {cause}")

    def _measure(self, build: Build) -> None:
        site = self.site
        held = [Stored(site.store, build, device, site.hardware) for device in self.devices]
        lacking = [stored for stored in held if self._lacks(stored)]
        if not lacking:
            site.reporter.say(f"torch {build}: already stored")
            return
        with site.open(build) as interpreter:
            for stored in lacking:
                asv_folder = site.store.folder / "asv"
                bench = Bench(interpreter, site.hardware, stored.device, site.timeout, asv_folder)
                try:
                    for batch in _batches(self.cases):
                        self._observe(bench, stored, batch)
                    self._time(bench, stored)
                except DeviceUnusable as error:
                    if self.cuda_required:
                        self.fail(f"torch {build} wasn't run on cuda", error)
                    else:
                        site.reporter.say(f"torch {build}: cuda not run. {error}")

    def lacks(self, build: Build) -> bool:
        site = self.site
        return any(self._lacks(Stored(site.store, build, d, site.hardware)) for d in self.devices)

    def _lacks(self, stored: Stored) -> bool:
        return bool(_unobserved(stored, self.cases) or self._untimed(stored))

    def _untimed(self, stored: Stored) -> list[Case]:
        done = stored.timed() if self.timed else set()
        running = (case for case in self.timed if stored.statuses.get(case.revision) not in _FAILED)
        return [case for case in running if case.revision not in done]

    def _observe(self, bench: Bench, stored: Stored, batch: Sequence[Case]) -> None:
        cases = _unobserved(stored, batch)
        if not cases:
            return
        today, version = expectations(batch), Version(bench.interpreter.version)
        expected = {c.revision: in_its_day(c, today[c.revision], version) for c in batch}
        neighbours = stored.neighbours({case.revision for case in cases})
        tasks = [Task(c, expected[c.revision], neighbours.get(c.revision, [])) for c in cases]
        flags = benchmarks.flags(batch, stored.outcomes(list(expected)), expected)
        label = f"torch {stored.build} on {stored.device}"
        count = wording.count(len(cases), "case")
        with (
            self.site.reporter.counting(f"{label}: running {count}", len(cases)) as advance,
            busy(),
        ):
            found = bench.observe(tasks, flags, advance)
        self.site.store.add("observations", found.run, found.rows(cases))
        outcomes = found.outcomes
        for case in cases:
            if outcomes[case.revision].status == FAULT:
                cause = outcomes[case.revision].error
                self.fail(f"{label}: {case.name} ({case.dtype}) couldn't be run", cause)
            else:
                stored.statuses[case.revision] = outcomes[case.revision].status

    def _time(self, bench: Bench, stored: Stored) -> None:
        faulty = {case.revision for case in _unobserved(stored, self.cases)}
        if cases := [case for case in self._untimed(stored) if case.revision not in faulty]:
            count = wording.count(len(cases), "case")
            self.site.reporter.say(f"torch {stored.build} on {stored.device}: timing {count}")
            with alone():
                self.site.store.add("timings", *bench.time(cases))


def _unobserved(stored: Stored, cases: Sequence[Case]) -> list[Case]:
    runnable = (case for case in cases if stored.device == "cuda" or not case.cuda_only)
    return [case for case in runnable if case.revision not in stored.statuses]


def _batches(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """An operator's cases stay together, since one benchmark counts them."""
    batch: list[Case] = []
    for _, of_op in itertools.groupby(sorted(cases, key=_op), _op):
        members = list(of_op)
        if batch and len(batch) + len(members) > _BATCH:
            yield batch
            batch = []
        batch += members
    yield batch


def _op(case: Case) -> str:
    return case.op
