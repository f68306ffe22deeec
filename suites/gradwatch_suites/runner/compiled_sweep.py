"""Run a plan's cases under torch.compile, and compare each with its outcome in eager mode.

A graph is a list of cases that differ only in their values, and each such case is a point. Graphs
first run in batches that share a worker, and under inductor one compilation. A point is done if its
outcome there is neither wrong nor a difference. Any other point runs again alone, in a fresh worker
and as its reproducer would, and only that second outcome is kept.
"""

from __future__ import annotations

import contextlib
import re
from multiprocessing.connection import Connection
from typing import Iterator, Sequence

from gradwatch_suites.core.case import INDUCTOR, Case
from gradwatch_suites.core.judge import combined, differ, judge
from gradwatch_suites.core.outcome import FAULT, Outcome, retry_timeout
from gradwatch_suites.runner.compiling import WARM_UP, CompiledAlone, Graph, run_jointly
from gradwatch_suites.runner.observe import observe
from gradwatch_suites.runner.plan import Plan, Task
from gradwatch_suites.runner.probing import probe
from gradwatch_suites.runner.program import graph_key
from gradwatch_suites.runner.workers import (
    ATTEMPTS,
    forked,
    has_broken_the_device,
    outcome_of_exit,
    perturb_memory,
    prepare_worker,
)

_BATCH_SIZE = 25  # graphs
_SHARE_OF_TIME = 1 / 3  # of the limit for compiling, after which a batch is given up
_FEWEST_TO_SHARE = 4  # graphs; a smaller batch skips the shared worker
_COMPILER_MODULES = ("torch._dynamo", "torch._inductor.compile_fx", "triton")
_CANNOT_COMPILE = re.compile(r"not yet supported for torch\.compile|Dynamo is not supported")


def batches_of(tasks: Sequence[Task]) -> list[list[Task]]:
    """Split tasks into batches of whole graphs. The split is the same on any number of cores."""
    graphs = _graphs(tasks)
    size = 1 if any(task.case.own for task in tasks) else _BATCH_SIZE
    return [
        [task for graph in graphs[start : start + size] for task in graph]
        for start in range(0, len(graphs), size)
    ]


def check_compiler(plan: Plan) -> dict[str, str]:
    """Compile a first graph. If that fails, return the cause under `too_old` or `unusable`.

    On the CPU this process compiles the graph too, so that its workers start with the compiler
    loaded. CUDA can't be used before a fork, so on a GPU this process only imports the compiler.
    """
    import torch

    if not hasattr(torch, "compile"):
        return {"too_old": "this build has no torch.compile"}
    if plan.device == "cpu":
        # The first backward pass starts a thread for each GPU, and no fork can use autograd after
        # that. Tracing makes up a GPU, so a plain backward pass has to come before it.
        observe(WARM_UP, plan.device)
        CompiledAlone(plan.device, plan.execution).run(WARM_UP)
    else:
        for module in _COMPILER_MODULES:
            with contextlib.suppress(ImportError):
                __import__(module)
    outcome = observe_alone(WARM_UP, plan)
    if outcome.status == "ran":
        return {}
    if _CANNOT_COMPILE.search(outcome.error or ""):
        return {"too_old": str(outcome.error)}
    return {"unusable": f"It can't compile even the simplest graph here. {outcome.error}"}


def observe_alone(case: Case, plan: Plan) -> Outcome:
    """Compile and run one case in a worker of its own."""
    ((_, outcome),) = _run_alone([Task(case, None, [])], plan)
    return outcome


def run_batch(batch: Sequence[Task], plan: Plan) -> Iterator[list[tuple[Task, Outcome]]]:
    """Run a batch, and yield its tasks with their outcomes in parts, as those become final."""
    ran = [task for task in batch if task.eager and task.eager.status == "ran"]
    # A setup may change the process, as a seed does, and a user's code may do anything.
    plain = [task for task in ran if task.case.way == "reverse"]
    sharing = _graphs([task for task in plain if not (task.case.setup or task.case.own)])
    first: dict[str, Outcome] = {}
    if len(sharing) >= _FEWEST_TO_SHARE:
        first = _run_shared([[task.case for task in graph] for graph in sharing], plan)
    done, others = [], []
    for task in batch:
        outcome = first.get(task.case.revision)
        if outcome and task.eager:
            outcome = outcome._replace(probe=task.eager.probe)
        if outcome and not _needs_confirming(task, outcome):
            done.append((task, outcome))
        else:
            others.append(task)
    yield done
    for graph in _graphs(others):
        yield list(_run_alone(graph, plan))


def _needs_confirming(task: Task, outcome: Outcome) -> bool:
    """Say whether an outcome is wrong, or differs from eager mode or from a neighbouring build."""
    others = filter(None, [task.eager, *task.neighbours])
    differs = any(differ(other, outcome, task.expected, task.case.dtype) for other in others)
    return differs or judge(task.expected, outcome).verdict == "wrong"


def _graphs(tasks: Sequence[Task]) -> list[list[Task]]:
    by_key: dict[str, list[Task]] = {}
    for task in tasks:
        by_key.setdefault(graph_key(task.case), []).append(task)
    return list(by_key.values())


def _run_shared(graphs: Sequence[Graph], plan: Plan) -> dict[str, Outcome]:
    """Run graphs in one shared worker, and return the outcomes that it gives, by revision.

    If the worker dies, each half of the remaining graphs gets a new worker. If the worker is slow,
    the remaining graphs are left to run alone, since every half with the slow graph would use up
    the time again.
    """
    outcomes: dict[str, Outcome] = {}
    try:
        with forked(_work_shared, graphs, plan) as (_, receiver):
            while receiver.poll(plan.compile_timeout * _SHARE_OF_TIME):
                message = receiver.recv()
                if message is None:
                    break
                revision, outcome = message
                outcomes[revision] = outcome
    except EOFError:
        rest = [graph for graph in graphs if graph[0].revision not in outcomes]
        if len(rest) > 2:
            for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
                outcomes.update(_run_shared(half, plan))
    return outcomes


def _work_shared(sender: Connection, graphs: Sequence[Graph], plan: Plan) -> None:
    prepare_worker(plan.device)
    # Only inductor gains from a joint graph, since it starts the C++ compiler less often.
    if plan.execution == INDUCTOR:
        for message in run_jointly(graphs, plan.device, plan.execution):
            sender.send(message)
    else:
        for graph in graphs:
            with contextlib.suppress(Exception):  # a graph that fails here runs alone later
                for message in run_jointly([graph], plan.device, plan.execution):
                    sender.send(message)
    sender.send(None)


def _run_alone(tasks: Sequence[Task], plan: Plan) -> Iterator[tuple[Task, Outcome]]:
    """Yield each point of one graph with its outcome, from workers that run nothing else.

    Until some point has run, the compiler may be using the time, so a time-out isn't called a hang.
    Only a worker's first point is blamed for the worker's death, as in eager mode.
    """
    waiting = list(tasks)
    warm_up_case: Case | None = None  # a point that has run, on which a later worker compiles first
    while waiting:
        count = len(waiting)
        with forked(_work_alone, waiting, warm_up_case, plan) as (process, receiver):
            is_compiled = False
            try:
                while waiting:
                    limit = retry_timeout(plan.timeout) if is_compiled else plan.compile_timeout
                    if not receiver.poll(limit):
                        break
                    outcome = receiver.recv()
                    if outcome is None:
                        is_compiled, warm_up_case = True, warm_up_case or waiting[0].case
                    else:
                        yield waiting.pop(0), outcome
                ending = Outcome.timed_out(limit) if is_compiled else _too_slow(limit)
            except EOFError:
                process.join()
                ending = outcome_of_exit(process.exitcode)
        if len(waiting) == count:
            # The other points would take as long to compile.
            for _ in range(count if ending.status == FAULT else 1):
                yield waiting.pop(0), ending._replace(compiled=is_compiled or None)


def _too_slow(seconds: float) -> Outcome:
    cause = f"compiling took more than {seconds:g} s. Try a larger --compile-timeout."
    return Outcome(FAULT, error=cause)


def _work_alone(
    sender: Connection, tasks: Sequence[Task], warm_up_case: Case | None, plan: Plan
) -> None:
    """Send each point's outcome, and None to say that no more compiling lies ahead."""
    prepare_worker(plan.device)
    graph = CompiledAlone(plan.device, plan.execution)

    def run(case: Case) -> Outcome:
        outcome = graph.run(case)
        if graph.is_ready:
            sender.send(None)
        return outcome

    if warm_up_case:
        run(warm_up_case)
    for case, expected, _, eager in tasks:
        outcome = run(case)
        if case.probed and outcome.status in ("ran", "raised"):
            # Eager mode's finite differences judge both executions, so both have one right answer.
            outcome = outcome._replace(probe=eager.probe if eager else probe(case))
        for attempt in range(1, ATTEMPTS if outcome.status == "ran" else 1):
            perturb_memory(attempt)
            again = run(case)._replace(probe=outcome.probe)
            outcome = (
                again if again.status == FAULT else combined(outcome, again, expected, case.dtype)
            )
        perturb_memory(0)
        sender.send(outcome)
        if has_broken_the_device(outcome, plan.device):
            return
