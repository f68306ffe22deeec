"""Measure one build on one device: first what its cases do, then how long they take."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix.builds.interpreter import Interpreter
from matrix.errors import Unavailable
from matrix.measuring import asv_process, asv_results, benchmarks
from matrix.measuring.runs import describe
from matrix.measuring.site import Site
from matrix.quiet import alone, busy
from matrix.store.rows import case_key, observation_row, sample
from matrix.store.schema import Run
from suites.benchmarks import plan
from suites.benchmarks.case import Case
from suites.benchmarks.outcome import FAULT, Outcome
from suites.benchmarks.plan import Flag, Plan, Task
from suites.benchmarks.stopwatch import PASSES


class DeviceUnusable(Unavailable):
    """This build can't use the GPU."""


@dataclass(frozen=True)
class Bench:
    site: Site
    interpreter: Interpreter
    device: str

    def observe(
        self, tasks: list[Task], flags: dict[str, Flag], progress: Callable[[int], None]
    ) -> dict[str, Outcome]:
        """Store what the cases did. Faults are returned with the rest, but aren't stored."""
        with busy(), asv_process.private_folder() as folder:
            plan.write(folder, Plan(self.device, self.site.timeout, flags, {}), tasks)
            path = folder / plan.OUTCOMES
            path.touch()
            with path.open("rb") as growing:
                succeeded = self._asv(folder, lambda: progress(growing.read().count(b"\n")))
            details = _device_details(folder)
            if not succeeded:
                raise Unavailable(f"asv couldn't run the cases:\n{_end_of_log(folder)}")
            lines = map(json.loads, path.read_text().splitlines())
            outcomes = {revision: Outcome(*fields) for revision, fields in lines}
            seen = [task.case for task in tasks if outcomes[task.case.revision].status != FAULT]
            rows = [observation_row(case, outcomes[case.revision]) for case in seen]
            self.site.store.add("observations", self._run(details.get("cudnn_version")), rows)
            self._keep_asv_results(folder)
        return outcomes

    def time(self, cases: Sequence[Case]) -> None:
        """A case that fails when it is repeated is stored without samples."""
        timed = benchmarks.timed(cases)
        with alone(), asv_process.private_folder() as folder:
            plan.write(folder, Plan(self.device, self.site.timeout, {}, timed), [])
            self._asv(folder, None)
            found = asv_results.samples(folder / asv_process.RESULTS)
            if not found:
                raise Unavailable(f"asv couldn't time the cases:\n{_end_of_log(folder)}")
            rows = []
            for name, case in timed.items():
                passes = dict(zip(PASSES, found[f"times.{name}.time_call"], strict=False))
                for timed_pass in PASSES:
                    samples = list(map(sample, passes.get(timed_pass) or []))
                    seconds = statistics.median(samples) if samples else None
                    times = {"pass": timed_pass, "seconds": seconds, "samples": samples}
                    rows.append(case_key(case) | times)
            self.site.store.add("timings", self._run(None), rows)
            self._keep_asv_results(folder)

    def _asv(self, folder: Path, tick: Callable[[], None] | None) -> bool:
        return asv_process.run_benchmarks(
            folder, self.interpreter, self.site.hardware, self.device, tick
        )

    def _keep_asv_results(self, folder: Path) -> None:
        asv_results.merge(folder / asv_process.RESULTS, self.site.store.folder / "asv")

    def _run(self, cudnn_version: object) -> Run:
        return describe(self.interpreter, self.site.hardware, self.device, cudnn_version)


def _device_details(folder: Path) -> dict[str, object]:
    path = folder / plan.DEVICE
    details: dict[str, object] = json.loads(path.read_text()) if path.exists() else {}
    if "unusable" in details:
        raise DeviceUnusable(details["unusable"])
    return details


def _end_of_log(folder: Path) -> str:
    lines = (folder / asv_process.LOG).read_text(errors="replace").splitlines()
    # After a failure, asv lists every benchmark that it skipped.
    return "\n".join([line for line in lines if "skipped (setup_cache failed)" not in line][-12:])
