"""Run cases through asv on one build and device, to observe their results or to time them.

asv runs in a private folder, and nothing of it is left running. This module also runs from a pack,
on a host that has neither the store nor its libraries.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from packaging.version import Version

from gradwatch.builds.interpreter import Interpreter
from gradwatch.builds.variants import variant_of
from gradwatch.errors import Unavailable
from gradwatch.folders import atomic, scratch
from gradwatch.measure.machine import (
    Machine,
    build_variables,
    copy_package,
    for_compiling,
    gpu_processes,
    lend_runners,
)
from gradwatch.model import Row, Verdict
from gradwatch.store.rows import Run, case_key, observation_row, sample, with_current_status
from gradwatch_suites import benchmarks
from gradwatch_suites.core.benchmark import GRADIENT_PASSES
from gradwatch_suites.core.case import EAGER, Case
from gradwatch_suites.core.expectation import Expectation
from gradwatch_suites.core.judge import judge
from gradwatch_suites.core.outcome import FAULT, Outcome
from gradwatch_suites.core.processes import kill_tree
from gradwatch_suites.runner import plan
from gradwatch_suites.runner.plan import Plan, Task, WrongCounter

CONFIGURATION = Path(__file__).with_name("asv.conf.json")
RESULTS = "results/asv"  # as in asv.conf.json
LOG = "asv.log"

_BENCHMARKS = "suites/gradwatch_suites/benchmarks"  # as in asv.conf.json
_SHORTEST_WAIT, _LONGEST_WAIT = 3, 30  # seconds for which outcomes wait to be stored
_ASV = (sys.executable, "-m", "asv")


class DeviceUnusable(Unavailable):
    """This build can't use the GPU or the compiler, for another reason than its age."""


@dataclass(frozen=True)
class ObservedCases:
    """The outcomes of some cases in one run."""

    run: Run
    cases: list[Case]
    outcomes: dict[str, Outcome]  # by revision
    slow: set[str]  # the revisions that ran out of time at first, and got more

    def rows(self) -> list[Row]:
        """Return the rows to store. A FAULT isn't torch's behaviour, and gets no row."""
        pairs = ((case, self.outcomes[case.revision]) for case in self.cases)
        return [
            observation_row(case, outcome) for case, outcome in pairs if outcome.status != FAULT
        ]


class _OutcomeReader:
    """Reads the outcomes that the runner writes, and passes them to `keep` every so often."""

    def __init__(
        self,
        path: Path,
        tasks: list[Task],
        run: Callable[[], Run],
        keep: Callable[[ObservedCases], None],
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.slow: set[str] = set()
        self._path, self._run, self._keep = path, run, keep
        self._cases = {task.case.revision: task.case for task in tasks}
        self._position = 0  # in the file
        self._pending: list[Case] = []
        self._start = self._due = time.monotonic()

    def read(self) -> int:
        """Read the new lines that are complete, and return how many there were."""
        with self._path.open("rb") as file:
            file.seek(self._position)
            lines = file.read().split(b"\n")[:-1]
        now = time.monotonic()
        if not self._pending:
            # Each flush makes a file. So a long run waits longer, but risks little of its work.
            self._due = now + min(max(_SHORTEST_WAIT, (now - self._start) / 10), _LONGEST_WAIT)
        for line in lines:
            revision, fields, was_slow = json.loads(line)
            case = self._cases[revision]
            self.outcomes[revision] = with_current_status(case, Outcome.from_json(fields))
            self._pending.append(case)
            if was_slow:
                self.slow.add(revision)
            self._position += len(line) + 1
        if now >= self._due:
            self.flush()
        return len(lines)

    def flush(self) -> None:
        cases, self._pending = self._pending, []
        if cases:
            self._keep(ObservedCases(self._run(), cases, self.outcomes, self.slow))


@dataclass(frozen=True)
class AsvRunner:
    """Runs cases through asv on one build and one target."""

    interpreter: Interpreter
    machine: Machine
    device: str
    timeout: float  # seconds for one case
    asv_folder: Path | None = None  # where asv's own results are kept
    execution: str = EAGER
    compile_timeout: float = plan.COMPILE_TIMEOUT  # seconds for one graph

    def observe(
        self,
        tasks: list[Task],
        counters: dict[str, WrongCounter],
        keep: Callable[[ObservedCases], None] = lambda _: None,
        progress: Callable[[int], None] = lambda _: None,
    ) -> ObservedCases:
        """Run the tasks, and return all their outcomes.

        Meanwhile `keep` is given the outcomes in parts, and gets the last part even if the run is
        cut short. `progress` is given the number of new outcomes.
        """
        with _private_folder() as folder:

            def run() -> Run:
                return self._run(self._device_details(folder).get("cudnn_version"))

            run_plan = Plan(
                self.device, self.timeout, counters, {}, self.execution, self.compile_timeout
            )
            if self.device == "cuda":
                gpu = self.machine.cuda
                is_beyond = gpu is not None and gpu.is_beyond(self.interpreter.build)
                run_plan = run_plan._replace(gpu_processes=gpu_processes(), is_too_old=is_beyond)
            plan.write(folder, run_plan, tasks)
            (folder / plan.OUTCOMES).touch()
            reader = _OutcomeReader(folder / plan.OUTCOMES, tasks, run, keep)
            try:
                succeeded = self._asv(folder, lambda: progress(reader.read()))
            finally:
                reader.read()
                reader.flush()
            observed = ObservedCases(
                run(), [task.case for task in tasks], reader.outcomes, reader.slow
            )
            if not succeeded:
                raise Unavailable(f"asv couldn't run the cases:\n{_end_of_log(folder)}")
            self._keep_asv_results(folder)
        return observed

    def time(self, cases: Sequence[Case]) -> tuple[Run, list[Row]]:
        """Return the run, and a row of times for each case and pass. A failure has no samples."""
        timed = _timed_by_name(cases)
        with _private_folder() as folder:
            plan.write(folder, Plan(self.device, self.timeout, {}, timed), [])
            self._asv(folder, None)
            found = _asv_samples(folder / RESULTS)
            if not found:
                raise Unavailable(f"asv couldn't time the cases:\n{_end_of_log(folder)}")
            self._keep_asv_results(folder)
        rows = []
        for name, case in timed.items():
            passes = dict(zip(GRADIENT_PASSES, found[f"times.{name}.time_call"]))
            for timed_pass in GRADIENT_PASSES:
                samples = list(map(sample, passes.get(timed_pass) or []))
                seconds = statistics.median(samples) if samples else None
                rows.append(
                    case_key(case) | {"pass": timed_pass, "seconds": seconds, "samples": samples}
                )
        return self._run(None), rows

    def _asv(self, folder: Path, tick: Callable[[], None] | None) -> bool:
        return _run_benchmarks(folder, self, tick)

    def _keep_asv_results(self, folder: Path) -> None:
        if self.asv_folder:
            _merge_asv_results(folder / RESULTS, self.asv_folder)

    def _run(self, cudnn_version: object) -> Run:
        return self.machine.describe_run(
            self.interpreter, self.device, cudnn_version, self.execution
        )

    def _device_details(self, folder: Path) -> dict[str, object]:
        """Return what the runner found of the device, or raise DeviceUnusable."""
        path = folder / plan.DEVICE
        details: dict[str, object] = json.loads(path.read_text() or "{}") if path.exists() else {}
        if "unusable" in details:
            raise DeviceUnusable(details["unusable"])
        gpu, variant = self.machine.cuda, variant_of(self.interpreter.build)
        # An old build and an old GPU give the same error. For an old GPU, another wheel may work.
        if (
            "too_old" in details
            and gpu
            and gpu.is_older_than(variant, Version(self.interpreter.version))
        ):
            raise DeviceUnusable(
                f"Its {variant} wheel has no kernels for compute capability {gpu.capability}. "
                "Take a wheel for an older CUDA."
            )
        return details


def _end_of_log(folder: Path) -> str:
    lines = (folder / LOG).read_text(errors="replace").splitlines()
    # After a failure, asv lists every benchmark that it skipped.
    return "\n".join([line for line in lines if "skipped (setup_cache failed)" not in line][-12:])


def wrong_counters(
    cases: Iterable[Case], stored: Mapping[str, Outcome], expected: Mapping[str, Expectation | None]
) -> dict[str, WrongCounter]:
    """Return asv's track_ benchmarks by name: one for each operator, counting its wrong cases."""
    by_op: dict[str, list[Case]] = {}
    for case in cases:
        by_op.setdefault(case.op, []).append(case)
    found = {}
    for op, members in by_op.items():
        revisions = sorted(case.revision for case in members)
        verdicts = [judge(expected[key], stored[key]).verdict for key in revisions if key in stored]
        name = f"track_{'own_' if members[0].own else ''}{_identifier(op)}"
        version = hashlib.sha256("".join(revisions).encode()).hexdigest()[:16]
        found[name] = WrongCounter(
            op, version, verdicts.count(Verdict.WRONG) if any(verdicts) else None
        )
    return found


def _timed_by_name(cases: Iterable[Case]) -> dict[str, Case]:
    """Return the cases by the names of their time_ benchmarks."""
    return {
        _identifier(f"own_{case.name[:60]}_{case.revision[:6]}" if case.own else case.name): case
        for case in cases
    }


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Yield a fresh working folder for asv, which imports from its working folder first."""
    with scratch() as folder:
        shutil.copy(CONFIGURATION, folder)
        yield folder


def _run_benchmarks(folder: Path, runner: AsvRunner, tick: Callable[[], None] | None) -> bool:
    """Run the plan that lies in `folder`, call `tick` meanwhile, and say whether all went well."""
    from gradwatch.measure import asv_plugin

    interpreter, machine = runner.interpreter, runner.machine
    name = str(interpreter)
    build = folder / RESULTS / "builds" / f"{asv_plugin.build_hash(name)}.json"
    build.parent.mkdir(parents=True)
    build.write_text(json.dumps({"name": name, "date": int(time.time() * 1000)}))
    described = {"machine": machine.digest, "cpu": machine.cpu, "arch": machine.cpu_kind}
    (folder / asv_plugin.MACHINE_FILE).write_text(
        json.dumps({"version": 1, machine.digest: described})
    )
    copy_package(Path(benchmarks.__file__).parent, folder / _BENCHMARKS)
    place, variables = {"device": runner.device}, _with_runner(folder, interpreter)
    if runner.execution != EAGER:
        place["execution"] = runner.execution
        (folder / "compiled").mkdir()
        variables = for_compiling(variables, runner.device, folder / "compiled")
    launch = {
        "place": place,
        "executable": str(interpreter.executable),
        "variables": variables,
    }
    command = [
        *_ASV,
        "run",
        name,
        "--machine",
        machine.digest,
        "--record-samples",
        "--show-stderr",
    ]
    with (folder / LOG).open("w") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**_host_variables(), asv_plugin.LAUNCH: json.dumps(launch), "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while tick and process.poll() is None:
            tick()
            time.sleep(0.05)
        return bool(process.wait() == 0)
    finally:
        kill_tree(process.pid, is_reaped=process.returncode is not None)
        process.wait()


def run_on_store(store: Path, arguments: Sequence[str]) -> int:
    """Run an asv command that reads results, such as compare, and return its exit status."""
    with _private_folder() as folder:
        (folder / RESULTS).parent.symlink_to(store)
        return subprocess.run([*_ASV, *arguments], cwd=folder, env=_host_variables()).returncode


def _host_variables() -> dict[str, str]:
    """Return the variables for asv. In a pack, only PYTHONPATH leads to asv and our plugin."""
    path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}


def _with_runner(folder: Path, interpreter: Interpreter) -> dict[str, str]:
    """Return the build's variables, with copies of our runner and of asv-runner on its path."""
    copies = folder / "lent"
    lend_runners(copies, interpreter)
    # A large case takes two threads. While other shards fill the cores, one that spun as it waited
    # would make the case ten times slower.
    waiting = {"OMP_WAIT_POLICY": "PASSIVE"}
    return {**build_variables(interpreter, copies), **waiting, plan.VARIABLE: str(folder)}


def _merge_asv_results(source: Path, target: Path) -> None:
    """Merge one run's files into `target`. asv itself would drop benchmarks that the run lacks."""
    with FileLock(target / ".lock"):
        for path in sorted(source.rglob("*.json")):
            kept = target / path.relative_to(source)
            new = json.loads(path.read_text())
            if kept.exists():
                old = json.loads(kept.read_text())
                if "results" in new:
                    new["results"] = old["results"] | new["results"]
                new = old | new
            with atomic(kept) as draft:
                draft.write_text(json.dumps(new))


def _asv_samples(source: Path) -> dict[str, list[list[float] | None]]:
    """Return the seconds of each sample, by benchmark and parameter. A failure has None."""
    found = {}
    for path in source.glob("results/*/*-*.json"):
        stored: dict[str, Any] = json.loads(path.read_text())
        for name, row in stored["results"].items():
            found[name] = dict(zip(stored["result_columns"], row)).get("samples") or []
    return found
