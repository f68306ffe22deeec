"""Run one case in this process, and return its outcome."""

from __future__ import annotations

import errno
import functools
import math
import re
import traceback
from typing import Any, Sequence
from unittest import mock

from gradwatch_suites.core.case import AUTOCAST, LARGE, TRANSFORMS, Case
from gradwatch_suites.core.outcome import FAULT, Outcome
from gradwatch_suites.core.support import IMPORTING, NO_TANGENT, WITHOUT_TANGENTS, status_of_error
from gradwatch_suites.runner import gpu
from gradwatch_suites.runner.evaluator import CASE_MODULE, Evaluator, NotATensor
from gradwatch_suites.runner.probing import probe
from gradwatch_suites.runner.program import Program, program

_ERROR_LENGTH = 300
_NO_SUMMARY = "a large case is summarised by a norm, which this release gets wrong on two threads"

# The machine's limits, which are no behaviour of torch's.
_EXHAUSTED = re.compile(r"(?i)out of memory|can't allocate memory|not enough memory|bad_alloc")
_COMPILER_EXHAUSTED = re.compile(r"No space left on device|Killed signal|virtual memory exhausted")
_TRITONS_BUILD = re.compile(r"/triton/(runtime|common)/build\.py")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE)

# Paths say who ran the case and where, and are no part of the behaviour.
_PATH = re.compile(r"(?<![\w:/.)\]])/(?:[^\s/'\":]+/)+")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def observe(case: Case, device: str, with_probe: bool = True) -> Outcome:
    """Run a case, and then find out what else is needed to judge and to explain its outcome."""
    if case.description.topic == LARGE and _version() == "1.0.0":
        return Outcome("unsupported", error=_NO_SUMMARY)
    outcome = _run(case, device)
    if case.mode == "forward" and _lacks_forward_mode(outcome):
        return outcome._replace(status="unsupported", stage="backward", error=NO_TANGENT, grad=None)
    if not all(map(math.isfinite, outcome.flat_grad)) and case.way not in TRANSFORMS:
        outcome = _with_first_nan_and_inf(outcome, case, device)
    if with_probe and device == "cuda" and outcome.status == "ran":
        outcome = outcome._replace(kernel=gpu.kernel_of(case, lambda: _run(case, device)))
    if with_probe and case.probed and outcome.status in ("ran", "raised"):
        outcome = outcome._replace(probe=probe(case))
    return outcome


def _lacks_forward_mode(outcome: Outcome) -> bool:
    """Say whether zeros came from the release that has dual tensors, but hardly any formula."""
    has_zeros = not all(map(any, (outcome.grad or {}).values()))
    return has_zeros and _version().startswith(WITHOUT_TANGENTS)


def _version() -> str:
    import torch

    return str(torch.__version__)


def _run(case: Case, device: str) -> Outcome:
    return run_stages(case, device, Evaluator(program(case, device)))


def run_stages(case: Case, device: str, evaluator: Evaluator) -> Outcome:
    """Run all of a case's stages, and return their values or the error that stopped them."""
    scope = evaluator.scope
    torch = scope["torch"]
    outcome = Outcome("ran")
    stage = "setup"
    try:
        for stage in Program._fields:
            evaluator.run(stage)
            if stage == "setup" and device == "cuda":
                outcome = outcome._replace(cudnn=bool(torch.backends.cudnn.enabled))
            if stage == "forward":
                outcome = with_result(outcome, torch, scope["result"])
            if stage == "forward" and case.mode == AUTOCAST:
                outcome = outcome._replace(output_type=str(scope["result"].dtype).split(".")[-1])
        return outcome._replace(grad=flat_grads(case, scope))
    except BaseException as error:  # a case may call sys.exit
        message = _message(error)
        if case.own and _came_from_an_import(error):
            stage = IMPORTING
        status = _status(case, stage, error, message)
        if _came_from_tritons_build(error):
            status, message = FAULT, f"Triton needs a C compiler and Python.h here. {message}"
        return outcome._replace(status=status, stage=stage, error=message)


def flat_grads(case: Case, scope: dict[str, Any]) -> dict[str, Sequence[float]]:
    """Return the gradients that a case's stages left in a scope. An unused input's is 0."""
    torch = scope["torch"]
    return {
        name: _flat(torch, torch.zeros_like(scope[name]) if grad is None else grad)
        for name, grad in zip(case.wrt, scope.get("grads", ()))
    }


def _message(error: BaseException) -> str:
    """Return an error's first line. A compiler's backend only announces the cause there."""
    first, *others = f"{type(error).__name__}: {error}".strip().splitlines()
    if others and type(error).__name__ == "BackendCompilerFailed" and first.endswith(":"):
        first = f"{first} {others[0]}"
    return _PATH.sub("", _COLOUR.sub("", first))[:_ERROR_LENGTH]


def _with_first_nan_and_inf(outcome: Outcome, case: Case, device: str) -> Outcome:
    """Run a case again, and note the backward functions that first return a NaN and an inf.

    The hooks cost time and might alter a result, so the rest of the outcome comes from a plain run.
    """
    import torch

    plain_grad = torch.autograd.grad
    first_nodes: dict[str, str] = {}

    def note(name: str, returned: Any, _received: Any) -> None:
        values = [value for each in returned if each is not None for value in _flat(torch, each)]
        if any(map(math.isnan, values)):
            first_nodes.setdefault("first_nan", name)
        if any(map(math.isinf, values)):
            first_nodes.setdefault("first_inf", name)

    def watched_grad(outputs: Any, *arguments: Any, **options: Any) -> Any:
        tensors = [outputs] if torch.is_tensor(outputs) else outputs
        nodes = _graph([tensor.grad_fn for tensor in tensors])
        for node in nodes:
            node.register_hook(functools.partial(note, type(node).__name__))
        return plain_grad(outputs, *arguments, **options)

    with mock.patch.object(torch.autograd, "grad", watched_grad):
        _run(case, device)
    return outcome._replace(
        first_nan=first_nodes.get("first_nan"), first_inf=first_nodes.get("first_inf")
    )


def _status(case: Case, stage: str, error: BaseException, message: str) -> str:
    """Return the status of a case that raised, which is FAULT if torch isn't to blame."""
    # A package that is there, and fails as it is imported, may do so only on this build.
    not_found = ModuleNotFoundError if stage == IMPORTING else ImportError
    missing_package = isinstance(error, not_found) and not str(error.name).startswith("torch")
    is_ours = isinstance(error, (NotATensor, NameError, MemoryError))
    if isinstance(error, UnboundLocalError) and not case.own:
        is_ours = False  # it comes from torch's own Python, as in an optimizer's step
    is_machine = _EXHAUSTED.search(message) or getattr(error, "errno", None) in _FULL
    if missing_package or is_ours or is_machine or _COMPILER_EXHAUSTED.search(str(error)):
        return FAULT
    status = status_of_error(case, stage, message)
    if status == "raised" and stage == "upstream" and case.own:
        return FAULT
    return status


def _came_from_tritons_build(error: BaseException | None) -> bool:
    """Say whether Triton failed to build its driver, as even eager mode has it do from 2.14 on."""
    if error is None:
        return False
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(map(_TRITONS_BUILD.search, files)) or _came_from_tritons_build(error.__cause__)


def _came_from_an_import(error: BaseException) -> bool:
    """Say whether an error came while a package other than torch was being imported."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>":
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package != CASE_MODULE:
                return bool(package != "torch")
    return False


def with_result(outcome: Outcome, torch: Any, result: Any) -> Outcome:
    """Add a result's shape, values and backward functions to an outcome."""
    nodes = sorted({type(node).__name__ for node in _graph([result.grad_fn])})
    return outcome._replace(shape=list(result.shape), output=_flat(torch, result), nodes=nodes)


def _flat(torch: Any, tensor: Any) -> list[float]:
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    is_complex = "complex" in str(tensor.dtype)
    # Some gradients are lazy zeros without storage, and tolist() would read arbitrary memory.
    real = torch.zeros(
        tensor.shape, dtype=torch.complex128 if is_complex else torch.float64, device="cpu"
    )
    values: list[Any] = real.copy_(tensor.detach()).reshape(-1).tolist()
    return [part for value in values for part in (value.real, value.imag)] if is_complex else values


def _graph(roots: list[Any]) -> list[Any]:
    """Return the backward functions that some roots lead to, except the leaves' AccumulateGrad."""
    visited, waiting = set(), list(roots)
    while waiting:
        node = waiting.pop()
        if node is not None and node not in visited:
            visited.add(node)
            waiting.extend(following for following, _ in node.next_functions)
    return [node for node in visited if type(node).__name__ != "AccumulateGrad"]
