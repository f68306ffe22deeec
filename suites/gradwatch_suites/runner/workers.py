"""Run cases in forked workers, so that a crash, a hang or a changed setting stays with its case.

A fork costs more than a hundred cases do. So built-in cases, whose expressions change no state,
share a worker if they have the same setup. A user's case gets a worker of its own.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from gradwatch_suites.core.case import CHAIN, COMPOSITION, Case
from gradwatch_suites.core.outcome import FAULT, Outcome, retry_timeout
from gradwatch_suites.core.processes import kill_tree
from gradwatch_suites.runner import gpu
from gradwatch_suites.runner.observe import observe

START_TIMEOUT = 300  # seconds for a worker to get ready, which CUDA can make slow
MAX_MEMORY = 4 * 2**30  # bytes that a worker may add to what torch itself takes
_PAUSE = 0.03  # seconds, in which a worker's outcomes don't yet fill the pipe
_M_PERTURB = -6
# glibc fills fresh memory with the complement of a byte. Each attempt has its own byte, so that a
# result read from uninitialised memory differs between attempts.
_PERTURBATIONS = (0x01, 0xBF, 0xFF)
ATTEMPTS = len(_PERTURBATIONS)
# Whether a write out of bounds ends the process depends on what lies next to the tensor.
ATTEMPTS_NEAR_A_CRASH = 24
# These import torch._dynamo, which takes a second or two.
_MODES_WITH_DYNAMO = ("vmap", "func", "jacfwd", "checkpoint")
_NEEDS_DYNAMO = re.compile(r"torch\.(optim|func)|checkpoint")


def import_torch(cases: Sequence[Case] = ()) -> None:
    """Import torch once for all workers. No backward pass or CUDA call may precede a fork."""
    import torch

    torch.set_num_threads(1)
    wanted = ["torch.fx.experimental.symbolic_shapes", "torch._decomp.decompositions_for_jvp"]
    if any(
        case.mode in _MODES_WITH_DYNAMO or _NEEDS_DYNAMO.search(case.setup + case.expr)
        for case in cases
    ):
        wanted += ["torch._dynamo", "torch.utils.checkpoint"]
    for lazy in wanted:
        with contextlib.suppress(Exception):  # then the case that needs it will say why
            __import__(lazy)


def group_of(case: Case) -> str:
    """Return a key that is equal for cases that may share a process."""
    if case.own:
        return case.revision
    # The setup of a chain or a composition only defines a function.
    return "" if case.description.topic in (CHAIN, COMPOSITION) else case.setup


def observe_all(
    cases: Sequence[Case], device: str, timeout: float, attempt: int = 0
) -> Iterator[tuple[Case, Outcome, bool]]:
    """Yield each case with its outcome, and whether its first try ran out of `timeout`.

    A case that times out is retried alone with more time, and the retry's outcome is kept. On a GPU
    the libraries are loaded before the retry's time starts.
    """
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(group_of(case), []).append(case)
    for group in groups.values():
        done = 0
        while done < len(group):
            for outcome in _one_worker(group[done:], device, timeout, attempt):
                case, was_slow = group[done], outcome.status == "timed-out"
                if was_slow:
                    longer = retry_timeout(timeout)
                    (outcome,) = _one_worker([case], device, longer, attempt, is_warmed=True)
                yield case, outcome, was_slow
                done += 1


@contextlib.contextmanager
def forked(function: Callable[..., None], *arguments: Any) -> Iterator[tuple[Any, Connection]]:
    """Run `function(connection, *arguments)` in a child, which ends with the block."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=function, args=(sender, *arguments))
    gc.freeze()  # or the child would copy all of this process's objects at its first collection
    process.start()
    sender.close()
    pid = process.pid
    assert pid
    try:
        yield process, receiver
    finally:
        kill_tree(pid, is_reaped=process.exitcode is not None)  # with whatever a case has started
        process.join()
        receiver.close()


def _one_worker(
    cases: Sequence[Case], device: str, timeout: float, attempt: int, is_warmed: bool = False
) -> Iterator[Outcome]:
    """Run cases in one worker, and yield their outcomes until it ends. At least one is yielded.

    Only a worker's first case is blamed for the worker's death. A later case might have suffered
    from the cases before it, so that case starts the next worker.
    """
    done = 0
    with forked(_work, cases, device, attempt, is_warmed) as (process, receiver):
        if not receiver.poll(START_TIMEOUT):
            raise TimeoutError(f"a worker wasn't ready after {START_TIMEOUT} s")
        try:
            receiver.recv()
        except EOFError:
            cause = "its process ended before any case ran, as it does on a busy or full GPU"
            yield from [Outcome(FAULT, error=cause)] * len(cases)
            return
        try:
            while done < len(cases) and _has_sent(receiver, timeout):
                yield receiver.recv()
                done += 1
            ending = Outcome.timed_out(timeout)
        except EOFError:
            process.join()
            ending = outcome_of_exit(process.exitcode)
    if done == 0:  # this waits until the worker is gone, as a second try may follow
        yield ending


def _has_sent(receiver: Connection, timeout: float) -> bool:
    """Wait for an outcome. A pause lets several gather, as waking for each costs a third more."""
    if receiver.poll():
        return True
    time.sleep(_PAUSE)
    return receiver.poll(timeout)


def outcome_of_exit(code: int) -> Outcome:
    """Return the outcome of a case whose worker ended with this exit code."""
    if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        return Outcome(FAULT, error="the process was killed, perhaps for lack of memory")
    cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    return Outcome("crashed", error=f"the process ended with {cause}")


def prepare_worker(device: str, attempt: int = 0) -> None:
    """Set up a forked process to run cases: limited, silent, seeded, and with its own group."""
    import torch

    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _limit_memory(device)
    warnings.simplefilter("ignore")
    if device == "cuda":
        gpu.fill_free_memory(0xFF - _PERTURBATIONS[attempt % ATTEMPTS])
    # Forks inherit one random state, which would make a random result look repeatable.
    torch.manual_seed(attempt)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(attempt)
    perturb_memory(attempt)
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)


def perturb_memory(attempt: int) -> None:
    """Have fresh memory filled with this attempt's byte from now on."""
    with contextlib.suppress(AttributeError):  # only glibc has mallopt
        ctypes.CDLL(None).mallopt(_M_PERTURB, _PERTURBATIONS[attempt % ATTEMPTS])


def has_broken_the_device(outcome: Outcome, device: str) -> bool:
    """Say whether a case's error would make every later case in this process fail too."""
    return device == "cuda" and outcome.status != "ran" and not gpu.is_healthy()


def _work(
    sender: Connection, cases: Sequence[Case], device: str, attempt: int, is_warmed: bool
) -> None:
    prepare_worker(device, attempt)
    if is_warmed and device == "cuda":
        gpu.load_libraries()
    _ballast = _scatter_heap(attempt) if attempt >= ATTEMPTS else []
    sender.send("ready")
    for case in cases:
        outcome = observe(case, device, with_probe=attempt == 0)
        sender.send(outcome)
        if has_broken_the_device(outcome, device):
            return


def _scatter_heap(seed: int) -> list[Any]:
    """Leave holes in the heap, so that tensors get other neighbours while the result is kept."""
    import torch

    generator = random.Random(seed)
    tensors = [torch.empty(generator.randrange(1, 64)) for _ in range(400)]
    return generator.sample(tensors, generator.randrange(len(tensors)))


def _limit_memory(device: str) -> None:
    """Make a case that takes too much memory fail alone, without taking other processes down."""
    with contextlib.suppress(OSError, ValueError):  # there is no /proc, or a lower limit already
        Path("/proc/self/oom_score_adj").write_text("1000")
        if device == "cpu":  # CUDA maps far more than it uses
            in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (in_use + MAX_MEMORY,) * 2)
