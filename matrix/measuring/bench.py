"""Run cases through asv on one build and device: first what they do, then how long they take.

This also runs from a pack, on a host that has neither the store nor its libraries.
"""

from __future__ import annotations

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix.builds.interpreter import Interpreter
from matrix.errors import Unavailable
from matrix.measuring import asv_process, asv_results, benchmarks
from matrix.measuring.hardware import Hardware
from matrix.measuring.runs import describe
from matrix.store.rows import Row, case_key, observation_row, sample
from matrix.store.run import Run
from suites.benchmarks import plan
from suites.benchmarks.case import Case
from suites.benchmarks.outcome import FAULT, Outcome
from suites.benchmarks.plan import Flag, Plan, Task
from suites.benchmarks.stopwatch import PASSES


class DeviceUnusable(Unavailable):
    """This build can't use the GPU, for another reason than its age."""


@dataclass(frozen=True)
class Observed:
    run: Run
    outcomes: dict[str, Outcome]  # by revision

    def rows(self, cases: Sequence[Case]) -> list[Row]:
        """Without the faults, which are ours or the machine's."""
        seen = ((case, self.outcomes[case.revision]) for case in cases)
        return [observation_row(case, outcome) for case, outcome in seen if outcome.status != FAULT]


@dataclass(frozen=True)
class Bench:
    interpreter: Interpreter
    hardware: Hardware
    device: str
    timeout: float  # seconds for one case
    asv_folder: Path | None = None  # where asv's own results are kept

    def observe(
        self, tasks: list[Task], flags: dict[str, Flag], progress: Callable[[int], None]
    ) -> Observed:
        with asv_process.private_folder() as folder:
            plan.write(folder, Plan(self.device, self.timeout, flags, {}), tasks)
            path = folder / plan.OUTCOMES
            path.touch()
            with path.open("rb") as growing:
                succeeded = self._asv(folder, lambda: progress(growing.read().count(b"\n")))
            details = _device_details(folder)
            if not succeeded:
                raise Unavailable(f"asv couldn't run the cases:\n{_end_of_log(folder)}")
            lines = map(json.loads, path.read_text().splitlines())
            outcomes = {revision: Outcome(*fields) for revision, fields in lines}
            self._keep_asv_results(folder)
        return Observed(self._run(details.get("cudnn_version")), outcomes)

    def time(self, cases: Sequence[Case]) -> tuple[Run, list[Row]]:
        """A case that fails when it is repeated gets no samples."""
        timed = benchmarks.timed(cases)
        with asv_process.private_folder() as folder:
            plan.write(folder, Plan(self.device, self.timeout, {}, timed), [])
            self._asv(folder, None)
            found = asv_results.samples(folder / asv_process.RESULTS)
            if not found:
                raise Unavailable(f"asv couldn't time the cases:\n{_end_of_log(folder)}")
            self._keep_asv_results(folder)
        rows = []
        for name, case in timed.items():
            passes = dict(zip(PASSES, found[f"times.{name}.time_call"]))
            for timed_pass in PASSES:
                samples = list(map(sample, passes.get(timed_pass) or []))
                seconds = statistics.median(samples) if samples else None
                rows.append(
                    case_key(case) | {"pass": timed_pass, "seconds": seconds, "samples": samples}
                )
        return self._run(None), rows

    def _asv(self, folder: Path, tick: Callable[[], None] | None) -> bool:
        return asv_process.run_benchmarks(
            folder, self.interpreter, self.hardware, self.device, tick
        )

    def _keep_asv_results(self, folder: Path) -> None:
        if self.asv_folder:
            asv_results.merge(folder / asv_process.RESULTS, self.asv_folder)

    def _run(self, cudnn_version: object) -> Run:
        return describe(self.interpreter, self.hardware, self.device, cudnn_version)


def _device_details(folder: Path) -> dict[str, object]:
    path = folder / plan.DEVICE
    details: dict[str, object] = json.loads(path.read_text() or "{}") if path.exists() else {}
    if "unusable" in details:
        raise DeviceUnusable(details["unusable"])
    return details


def _end_of_log(folder: Path) -> str:
    lines = (folder / asv_process.LOG).read_text(errors="replace").splitlines()
    # After a failure, asv lists every benchmark that it skipped.
    return "\n".join([line for line in lines if "skipped (setup_cache failed)" not in line][-12:])
