"""Run a plan's cases, and run again those whose result would make a claim."""

from __future__ import annotations

import gc
import json
import re
from multiprocessing.connection import Connection

from . import plan
from .judge import differ, judge
from .observe import NO_KERNEL
from .outcome import FAULT, Outcome
from .plan import Task
from .workers import (
    ATTEMPTS,
    ATTEMPTS_NEAR_A_CRASH,
    START_TIMEOUT,
    forked,
    import_torch,
    observe_all,
)

_ERRATIC = ("crashed", "unstable")


def sweep(device: str, timeout: float) -> dict[str, int]:
    """Write each outcome as it comes, and count the wrong ones by operator.

    asv keeps only a number for a benchmark, so outcomes go to a file of their own. A later line
    for a case replaces the earlier one.
    """
    gc.disable()  # nothing that is loaded here becomes garbage
    tasks = {task.case.revision: task for task in plan.read_tasks()}
    import_torch()
    gc.enable()
    too_old = _describe(device)
    outcomes: dict[str, Outcome] = {}
    verdicts: dict[str, str | None] = {}
    cases = [task.case for task in tasks.values()]
    with plan.path(plan.OUTCOMES).open("w") as log:
        for attempt in range(ATTEMPTS_NEAR_A_CRASH):
            again = []
            lacking = ((case, Outcome("unsupported", error=too_old)) for case in cases)
            seen = lacking if too_old else observe_all(cases, device, timeout, attempt)
            for case, outcome in seen:
                key, task = case.revision, tasks[case.revision]
                outcomes[key] = _combined(task, outcomes[key], outcome) if attempt else outcome
                verdicts[key] = judge(task.expected, outcomes[key]).verdict
                print(json.dumps([key, outcomes[key]]), file=log, flush=case.own)
                if outcomes[key].runs < _runs_needed(task, outcomes[key], verdicts[key]):
                    again.append(case)
            cases = again[::-1]  # so that other cases come before each one
    wrong: dict[str, int] = {}
    for key, verdict in verdicts.items():
        if verdict:
            wrong[tasks[key].case.op] = wrong.get(tasks[key].case.op, 0) + (verdict == "wrong")
    return wrong


def _runs_needed(task: Task, outcome: Outcome, verdict: str | None) -> int:
    if outcome.status in ("unsupported", "unstable", FAULT):
        return 1
    differs = any(differ(outcome, n, task.expected, task.case.dtype) for n in task.neighbours)
    if differs and any(each.status in _ERRATIC for each in (outcome, *task.neighbours)):
        return 2 if outcome.status == "timed-out" else ATTEMPTS_NEAR_A_CRASH
    if verdict == "wrong" or differs:
        return 2 if outcome.status == "timed-out" else ATTEMPTS
    # With no neighbour and no right answer to vouch for it, it could later pass for a change.
    return 1 if task.neighbours or verdict == "ok" else 2


def _combined(task: Task, first: Outcome, again: Outcome) -> Outcome:
    if again.status == FAULT:
        return again
    if differ(first, again, task.expected, task.case.dtype):
        first = first._replace(status="unstable")
    return first._replace(runs=first.runs + 1)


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
