"""Run one case in this process, and say what happened."""

from __future__ import annotations

import errno
import functools
import re
from types import CodeType
from typing import Any

from .case import Case
from .outcome import FAULT, Outcome
from .program import IMPORTS, program

_ERROR_LENGTH = 300

# What a build says on a GPU that is newer than itself.
NO_KERNEL = "no kernel image is available|invalid device function|ARCH_MISMATCH"
# The machine's limits, which are no behaviour of torch's.
_EXHAUSTED = re.compile(r"(?i)out of memory|can't allocate memory|not enough memory|bad_alloc")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE)

# How torch, from 1.0 on, says that it lacks an operator, an argument or a dtype.
_UNSUPPORTED = re.compile(
    r"^AttributeError: (module 'torch|'(torch\.\S+|Tensor|\w*Namespace)' object has no attribute)"
    r"|^(ModuleNotFound|Import)Error: .*'torch"
    r"|^TypeError: .*(unexpected keyword argument|invalid combination of arguments|must be \w+"
    r"|positional argument)"
    r"|^NotImplementedError"
    r"|not implemented|not supported|does ?n[o']t support|[Uu]nsupported|only supports?"
    r"|is not differentiable with respect to argument"
    f"|{NO_KERNEL}"
)

# These mean the same in a built-in case. In a user's, they may well be a slip.
_NOT_YET = re.compile(
    r"^AttributeError|does not require grad|Expected object of scalar type"
    r"|dtype Byte.*dtype BFloat16|dtype BFloat16.*dtype Byte"  # 1.2 has the dtype, but no kernels
    r"|: map::at$|unsopported reduction"  # segment_reduce, for a reduction that it lacks
)

# Paths say who ran the case and where, and are no part of the behaviour.
_PATH = re.compile(r"(?<![\w:/.)\]])/(?:[^\s/'\":]+/)+")


class CaseFault(Exception):
    """The case itself is at fault, whatever the build."""


def observe(case: Case, device: str) -> Outcome:
    scope: dict[str, Any] = {"__name__": "__case__"}
    exec(_compiled(IMPORTS), scope)
    torch = scope["torch"]
    seen = Outcome("ran")
    stage = "setup"
    try:
        for stage, source in program(case, device)._asdict().items():
            exec(_compiled(source), scope)
            if stage == "setup" and device == "cuda":
                seen = seen._replace(cudnn=bool(torch.backends.cudnn.enabled))
            if stage == "forward":
                seen = _with_result(seen, torch, scope["result"])
        grad = {
            name: _flat(torch, torch.zeros_like(scope[name]) if found is None else found)
            for name, found in zip(case.wrt, scope["grads"])
        }
        return seen._replace(grad=dict(grad))
    except BaseException as error:  # a case may call sys.exit
        message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        message = _PATH.sub("", message)[:_ERROR_LENGTH]
        return seen._replace(
            status=_status(case, stage, error, message), stage=stage, error=message
        )


@functools.lru_cache(maxsize=4096)  # most stages recur, and compiling costs as much as running
def _compiled(source: str) -> CodeType:
    return compile(source, "<case>", "exec", dont_inherit=True)


def _status(case: Case, stage: str, error: BaseException, message: str) -> str:
    missing_package = isinstance(error, ImportError) and not str(error.name).startswith("torch")
    is_ours = isinstance(error, (CaseFault, NameError, MemoryError))
    is_machine = _EXHAUSTED.search(message) or getattr(error, "errno", None) in _FULL
    if missing_package or is_ours or is_machine:
        return FAULT
    if stage == "inputs" or _UNSUPPORTED.search(message):
        return "unsupported"
    if not case.own and _NOT_YET.search(message):
        return "unsupported"
    if stage == "upstream" and case.own:
        return FAULT
    return "raised"


def _with_result(seen: Outcome, torch: Any, result: Any) -> Outcome:
    if not isinstance(result, torch.Tensor):
        raise CaseFault(f"expr must give one tensor, and gave a {type(result).__name__}")
    return seen._replace(
        shape=list(result.shape), output=_flat(torch, result), nodes=_nodes(result.grad_fn)
    )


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


def _nodes(root: Any) -> list[str]:
    seen, waiting = set(), [root]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(following for following, _ in node.next_functions)
    return sorted({type(node).__name__ for node in seen} - {"AccumulateGrad"})
