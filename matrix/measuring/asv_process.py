"""Start asv in a private folder, and leave nothing of it running."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import psutil

from matrix.builds.interpreter import Interpreter
from matrix.folders import scratch
from matrix.measuring.hardware import Hardware
from matrix.measuring.launching import build_variables, copy_benchmarks, copy_package
from suites.benchmarks import plan

CONFIGURATION = Path(__file__).with_name("asv.conf.json")
RESULTS = "results/asv"  # where the configuration puts them
LOG = "asv.log"

_ASV = (sys.executable, "-m", "asv")


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """asv imports its plugin with the working folder first on the path, so that must be ours."""
    with scratch() as folder:
        shutil.copy(CONFIGURATION, folder)
        yield folder


def run_benchmarks(
    folder: Path,
    interpreter: Interpreter,
    hardware: Hardware,
    device: str,
    tick: Callable[[], None] | None,
) -> bool:
    """Run the plan that lies in `folder`, calling `tick` meanwhile. True if all went well."""
    from matrix.measuring import asv_plugin

    name = str(interpreter)
    build = folder / RESULTS / "builds" / f"{asv_plugin.build_hash(name)}.json"
    build.parent.mkdir(parents=True)
    build.write_text(json.dumps({"name": name, "date": int(time.time() * 1000)}))
    machine = {"machine": hardware.machine, "cpu": hardware.cpu, "arch": hardware.cpu_kind}
    (folder / asv_plugin.MACHINE_FILE).write_text(
        json.dumps({"version": 1, hardware.machine: machine})
    )
    copy_benchmarks(folder / "suites/benchmarks")
    launch = {
        "device": device,
        "executable": str(interpreter.executable),
        "variables": _with_runner(folder, interpreter),
    }
    command = [
        *_ASV,
        "run",
        name,
        "--machine",
        hardware.machine,
        "--record-samples",
        "--show-stderr",
    ]
    with (folder / LOG).open("w") as log:
        process = psutil.Popen(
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
        _end(process)


def run_on_store(store: Path, arguments: Sequence[str]) -> int:
    """Any asv command that reads results, such as compare or publish."""
    with private_folder() as folder:
        (folder / RESULTS).parent.symlink_to(store)
        return subprocess.run([*_ASV, *arguments], cwd=folder, env=_host_variables()).returncode


def _host_variables() -> dict[str, str]:
    """asv has to find the plugin, even when gradwatch runs from a checkout."""
    path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}


def _with_runner(folder: Path, interpreter: Interpreter) -> dict[str, str]:
    """asv-runner is lent to the build, so that the user's own environment needs no change."""
    lent = folder / "lent"
    runner = find_spec("asv_runner")
    assert runner and runner.origin
    copy_package(Path(runner.origin).parent, lent / "asv_runner")
    if interpreter.python.startswith("3.7."):  # the runner wants it only to look for plugins
        (lent / "importlib_metadata.py").write_text("def distributions():\n    return []\n")
    return {**build_variables(interpreter, lent), plan.VARIABLE: str(folder)}


def _end(process: psutil.Popen) -> None:
    """asv gives its children process groups of their own, so a signal to it doesn't reach them."""
    if process.poll() is None:
        process.suspend()
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
