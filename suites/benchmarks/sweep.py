"""Run a plan's cases, and run again those whose result would make a claim."""

from __future__ import annotations

import json
from multiprocessing.connection import Connection

from . import plan
from .judge import differ, judge
from .outcome import FAULT, Outcome
from .plan import Task
from .workers import ATTEMPTS, forked, import_torch, observe_all


def sweep(device: str, timeout: float) -> dict[str, int]:
    """Write each outcome as it comes, and count the wrong ones by operator.

    asv keeps only a number for a benchmark, so outcomes go to a file of their own. A later line
    for a case replaces the earlier one.
    """
    import_torch()
    _describe(device)
    tasks = {task.case.revision: task for task in plan.read_tasks()}
    outcomes: dict[str, Outcome] = {}
    with plan.path(plan.OUTCOMES).open("w", buffering=1) as log:
        for case, outcome in observe_all([task.case for task in tasks.values()], device, timeout):
            outcomes[case.revision] = outcome
            print(json.dumps([case.revision, outcome]), file=log)
        suspects = [task.case for key, task in tasks.items() if _is_suspect(task, outcomes[key])]
        for attempt in range(1, ATTEMPTS):
            suspects.reverse()  # so that other cases come before each one
            for case, again in observe_all(suspects, device, timeout, attempt):
                outcome = _combined(tasks[case.revision], outcomes[case.revision], again)
                outcomes[case.revision] = outcome
                print(json.dumps([case.revision, outcome]), file=log)
            suspects = [case for case in suspects if outcomes[case.revision].status != "timed-out"]
    wrong: dict[str, int] = {}
    for key, task in tasks.items():
        verdict = judge(task.expected, outcomes[key]).verdict
        if verdict:
            wrong[task.case.op] = wrong.get(task.case.op, 0) + (verdict == "wrong")
    return wrong


def _is_suspect(task: Task, outcome: Outcome) -> bool:
    if outcome.status in ("unsupported", FAULT):
        return False
    verdict = judge(task.expected, outcome).verdict
    if verdict == "wrong":
        return True
    if task.neighbours:
        return any(differ(outcome, n, task.expected, task.case.dtype) for n in task.neighbours)
    # The next build will be compared with this one, perhaps after this one is gone.
    return verdict != "ok"


def _combined(task: Task, first: Outcome, again: Outcome) -> Outcome:
    if again.status == FAULT:
        return again
    if first.status != FAULT and differ(first, again, task.expected, task.case.dtype):
        first = first._replace(status="unstable")
    return first._replace(runs=first.runs + 1)


def _describe(device: str) -> None:
    """Record the device's details. Stop if this build can't use it."""
    details = {}
    if device == "cuda":
        with forked(_try_cuda) as (_, receiver):
            try:
                details = receiver.recv()
            except EOFError:
                details = {"unusable": "the first CUDA call ended the process"}
    plan.path(plan.DEVICE).write_text(json.dumps(details))
    if "unusable" in details:
        raise SystemExit(details["unusable"])


def _try_cuda(sender: Connection) -> None:
    import torch

    try:
        (torch.ones(2, device="cuda") * 2).sum().item()
        sender.send({"cudnn_version": torch.backends.cudnn.version()})
    except (RuntimeError, AssertionError) as error:
        sender.send({"unusable": str(error).strip().splitlines()[0]})
