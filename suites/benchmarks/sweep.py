"""Run a plan's cases, and run again those whose result would make a claim."""

from __future__ import annotations

import gc
import json
import re
import time
from multiprocessing.connection import Connection
from typing import Iterable, Iterator, Tuple

from . import plan
from .case import Case
from .judge import combined, differ, judge
from .outcome import FAULT, Outcome
from .plan import Task
from .support import NO_KERNEL
from .workers import (
    ATTEMPTS,
    ATTEMPTS_NEAR_A_CRASH,
    START_TIMEOUT,
    forked,
    import_torch,
    observe_all,
)

_ERRATIC = ("crashed", "unstable")
_PART = 5  # seconds

_Seen = Tuple[Case, Outcome, bool]  # what `observe_all` yields


def sweep(device: str, timeout: float) -> dict[str, int]:
    """Write each case's outcome once it is settled, and count the wrong ones by operator.

    asv keeps only a number for a benchmark, so outcomes go to a file of their own. The host stores
    them as they come.
    """
    gc.disable()  # nothing that is loaded here becomes garbage
    tasks = {task.case.revision: task for task in plan.read_tasks()}
    cases = [task.case for task in tasks.values()]
    import_torch(cases)
    gc.enable()
    too_old = _describe(device)
    lacking = ((case, Outcome("unsupported", error=too_old), False) for case in cases)
    wrong: dict[str, int] = {}
    with plan.path(plan.OUTCOMES).open("w") as log:
        for part in _in_parts(lacking if too_old else observe_all(cases, device, timeout)):
            running = [_Running(tasks[case.revision], seen, slow) for case, seen, slow in part]
            _settle(running, device, timeout)
            for each in running:
                case = each.task.case
                print(json.dumps([case.revision, each.outcome, each.was_slow]), file=log)
                if each.verdict:
                    wrong.setdefault(case.op, 0)
                if each.verdict == "wrong":
                    wrong[case.op] += 1
            log.flush()
    return wrong


class _Running:
    """A task, with what its runs so far come to."""

    def __init__(self, task: Task, outcome: Outcome, was_slow: bool) -> None:
        self.task, self.outcome, self.was_slow = task, outcome, was_slow
        self.verdict = judge(task.expected, outcome).verdict

    def add(self, again: Outcome, was_slow: bool) -> None:
        """Take in another run."""
        if again.status == FAULT:
            self.outcome = again
        else:
            again = again._replace(probe=self.outcome.probe)  # only the first run takes one
            self.outcome = combined(self.outcome, again, self.task.expected, self.task.case.dtype)
        self.verdict = judge(self.task.expected, self.outcome).verdict
        self.was_slow = self.was_slow or was_slow

    def runs_needed(self) -> int:
        task, outcome = self.task, self.outcome
        if outcome.status in ("unsupported", "timed-out", FAULT):  # a hang has held twice already
            return 1
        if outcome.status == "unstable":  # one right run would clear it
            return ATTEMPTS if self.verdict == "wrong" else 1
        differs = any(differ(outcome, n, task.expected, task.case.dtype) for n in task.neighbours)
        if differs and any(each.status in _ERRATIC for each in (outcome, *task.neighbours)):
            return ATTEMPTS_NEAR_A_CRASH
        if self.verdict == "wrong" or differs:
            return ATTEMPTS
        # With no neighbour and no right answer to vouch for it, it could later pass for a change.
        return 1 if task.neighbours or self.verdict == "ok" else 2


def _in_parts(seen: Iterable[_Seen]) -> Iterator[list[_Seen]]:
    """Cut first runs into parts that are settled together, since cases that share a fork gain."""
    part, start = [], time.monotonic()
    for each in seen:
        part.append(each)
        if each[0].own or time.monotonic() - start > _PART:
            yield part
            part, start = [], time.monotonic()
    yield part


def _settle(running: list[_Running], device: str, timeout: float) -> None:
    """Run again, as often as each needs, the cases whose result would make a claim."""
    for attempt in range(1, ATTEMPTS_NEAR_A_CRASH):
        # The order is reversed each time, so that other cases come before each one.
        running = [each for each in running[::-1] if each.outcome.runs < each.runs_needed()]
        by_revision = {each.task.case.revision: each for each in running}
        cases = [each.task.case for each in running]
        for case, outcome, was_slow in observe_all(cases, device, timeout, attempt):
            by_revision[case.revision].add(outcome, was_slow)


def _describe(device: str) -> str | None:
    """Record the device's details, and say why the build is too old for it, if it is.

    Stops if the device can't be used for any other reason, which says nothing about the build.
    """
    details: dict[str, str] = {}
    if device == "cuda":
        with forked(_try_cuda) as (_, receiver):
            try:
                in_time = receiver.poll(START_TIMEOUT)
                details = receiver.recv() if in_time else {"unusable": "the first CUDA call hung"}
            except EOFError:
                details = {"unusable": "the first CUDA call ended the process"}
    plan.path(plan.DEVICE).write_text(json.dumps(details))
    if "unusable" in details:
        raise SystemExit(details["unusable"])
    return details.get("too_old")


def _try_cuda(sender: Connection) -> None:
    import torch

    try:
        (torch.ones(2, device="cuda") * 2).sum().item()
        sender.send({"cudnn_version": torch.backends.cudnn.version()})
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        sender.send({"too_old" if re.search(NO_KERNEL, cause) else "unusable": cause})
