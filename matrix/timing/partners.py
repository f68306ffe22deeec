"""The host's end of suites/benchmarks/partner.py."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from matrix.builds.interpreter import Interpreter
from matrix.errors import Unavailable
from matrix.measuring.launching import build_variables, copy_benchmarks
from suites.benchmarks.case import Case
from suites.benchmarks.partner import PREPARE, RENEW, SLICE
from suites.benchmarks.workers import START_TIMEOUT, group_of


class Partner:
    """A fresh process of one build. It starts at once, and is waited for at its first request."""

    def __init__(self, interpreter: Interpreter, device: str, timeout: float) -> None:
        self._interpreter, self._device, self._timeout = interpreter, device, timeout
        self._group: str | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="gradwatch-")
        folder = Path(self._folder.name)
        copy_benchmarks(folder / "gradwatch_benchmarks")
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    interpreter.executable,
                    "-c",
                    "import gradwatch_benchmarks.partner as p; p.main()",
                ],
                cwd=folder,
                env=build_variables(interpreter),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def __enter__(self) -> "Partner":
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder, self._process, contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def wait_until_ready(self, core: int | None) -> None:
        self._answer(START_TIMEOUT)
        if core is not None:
            os.sched_setaffinity(self._process.pid, {core})  # its later forks inherit this

    def prepare(self, case: Case, timed_pass: str) -> bool:
        """False if the case doesn't run on this build."""
        if self._group != group_of(case):
            self._ask(RENEW)
            self._group = group_of(case)
        return self._ask(PREPARE, case, self._device, timed_pass) is not None

    def run_slice(self) -> float | None:
        return self._ask(SLICE)

    def _ask(self, *request: object) -> float | None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        seconds = self._answer(self._timeout)
        if seconds is None:
            self._group = None  # a failure may have spoilt the fork
        return seconds

    def _answer(self, timeout: float) -> float | None:
        assert self._process.stdout
        if select.select([self._process.stdout], [], [], timeout)[0]:
            return self._next_line()
        parent = psutil.Process(self._process.pid)
        for process in parent.children(recursive=True) or [parent]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        while self._next_line() is not None:  # an answer may have come just too late
            pass
        return None

    def _next_line(self) -> float | None:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            cause = self._log.read_text(errors="replace").strip()[-1000:]
            raise Unavailable(f"torch {self._interpreter} didn't start: {cause}")
        seconds: float | None = json.loads(line)
        return seconds
