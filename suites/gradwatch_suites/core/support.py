"""Recognise the errors by which a build says that it doesn't support a case.

The rule reads only what is stored of an error. The runner applies the rule, and the host applies it
again to stored rows, so a better rule needs no new run.
"""

from __future__ import annotations

import re

from .case import ENGINE, NO_DERIVATIVE, TRANSFORMS, Case

# What a build says on a GPU that is newer than itself.
NO_KERNEL = "no kernel image is available|invalid device function|ARCH_MISMATCH"
# The stage of an error that came while a package other than torch was being imported.
IMPORTING = "import"
# The stage at which torch.compile declined to make one graph of a case, leaving it to eager mode.
NOT_COMPILED = "compile"

# How torch, from 1.0 on, says that it lacks an operator, an argument, a derivative or a dtype. A
# user's own code is unlikely to word an error in one of these ways.
_TORCH_LACKS = re.compile(
    r"^AttributeError: (module 'torch|'(torch\.\S+|Tensor|\w*Namespace)' object has no attribute)"
    r"|^(ModuleNotFound|Import)Error: .*'torch"
    r"|^TypeError: .*(unexpected keyword argument|invalid combination of arguments"
    r"|\(\): argument .* must be \w+|takes \d+ positional argument)"
    r"|not implemented for ('\w+'|type torch\.|n>=)|not supported on (CPU|CUDA)Type"
    r"|derivative for \S+ is not implemented|Trying to use forward AD with"
    r"|does not support automatic differentiation|Could not run '\w+::"
    r"|is not differentiable with respect to argument|^UserWarning: .*autocast"
    f"|{NO_KERNEL}"
)

# These errors also mean "unsupported" in a built-in case, which is known to be valid. In a user's
# case they may come from a mistake, or from the user's own checks.
_LACKING_IN_BUILT_IN_CASE = re.compile(
    r"^AttributeError|^NotImplementedError|^TypeError: .*(must be \w+|positional argument)"
    r"|not implemented|not supported|does ?n[o']t support|[Uu]nsupported|only supports?"
    r"|does not require grad|Expected object of scalar type"
    r"|dtype Byte.*dtype BFloat16|dtype BFloat16.*dtype Byte"  # 1.2 has the dtype, but no kernels
    r"|doesn't handle types other than"
    r"|: map::at$|unsopported reduction"  # segment_reduce, for a reduction that it lacks
    r"|Sparse CSR tensors do not have|is_coalesced expected sparse coordinate"  # a layout's gaps
)

# By the way of differentiating, how a build says that it can't take an operator that way.
_LACKING_IN_TRANSFORM = re.compile(
    r"vmap: |vmap over |[Bb]atching rule|functorch transforms|got a batched tensor"
    r"|doesn't have storage|[Ss]parse"  # torch.func takes no sparse tensors
)
_LACKING_IN_WAY = {
    **dict.fromkeys(TRANSFORMS, _LACKING_IN_TRANSFORM),
    "forward": re.compile("stack expects a non-empty TensorList"),  # there is no slope to take
    "checkpoint": re.compile("Unexpected keyword arguments: use_reentrant"),
    NO_DERIVATIVE: re.compile(
        "requires all the params to be|arguments: use_reentrant|assigned grad has data of a diff"
    ),
}

# Autograd reports a mistake, or a fault of its own, in the same words as a missing feature. So only
# these errors show that a build lacks a part of its machinery.
_LACKING_IN_ENGINE = re.compile(
    r"has no attribute '(register_\w+|real)'|Unexpected keyword arguments: .*use_reentrant"
)

# Every argument form runs on the newest release. So if an older release's forward pass refuses a
# form, that release lacks it, unless the error is about the values or is a bug inside torch.
_NOT_ABOUT_THE_FORM = re.compile(
    r"(?i)singular|positive.definite|is zero|converge|LinAlgError|overflow|internal assert"
)

# The suite adds 0j to a result that may be real, and 1.7 can't differentiate that sum.
_REAL_TO_COMPLEX = "(input_is_complex == grad_is_complex)"

# A backward pass that checks its result, and stops where it might depend on an arbitrary phase.
_DELIBERATE = re.compile(r"specified up to multiplication by")

# A check that failed inside torch, or inside a library that torch called wrongly.
_INTERNAL = re.compile(r"INTERNAL ASSERT FAILED|MKL FFT error")

# An earlier runner made its direction with `new_tensor`, which refuses a lazily negated gradient.
# A stored row with this error says nothing about its operator, and counts as not run.
FROM_THE_HARNESS = "DispatchKey Negative doesn't correspond to a device"
# A missing tangent gives zeros, as it does in jvp. Only in the one release whose forward mode was
# an empty frame is it this error. An earlier runner gave the error on every release, and those
# rows count as not run too.
NO_TANGENT, WITHOUT_TANGENTS = "NotImplementedError: forward mode gave no tangent", "1.8."


def status_of_error(case: Case, stage: str, error: str, runs_in_float64: bool = True) -> str:
    """Return `unsupported` if an error says that torch lacks something, and else `raised`.

    `runs_in_float64` says whether the forward pass ran in the case's probe, if the case has one.
    """
    if fails_to_import(case, stage):
        return "raised"
    if stage in ("inputs", NOT_COMPILED) or _TORCH_LACKS.search(error):
        return "unsupported"
    if case.own:
        return "raised"
    if case.is_a_value_case and case.description.topic == ENGINE:
        return "unsupported" if _LACKING_IN_ENGINE.search(error) else "raised"
    if case.is_a_value_case and _is_a_slip_in_python(case, error):
        return "raised"
    if "+ 0j" in case.expr and _REAL_TO_COMPLEX in error:
        return "unsupported"
    lacking_in_way = _LACKING_IN_WAY.get(case.way)
    if _LACKING_IN_BUILT_IN_CASE.search(error) or (lacking_in_way and lacking_in_way.search(error)):
        return "unsupported"
    is_empty = not all(tensor.size for tensor in case.inputs)
    may_lack_form = case.probed and stage == "forward" and not (runs_in_float64 or is_empty)
    return "unsupported" if may_lack_form and not _NOT_ABOUT_THE_FORM.search(error) else "raised"


def is_aborted_by_finfo(case: Case, error: str) -> bool:
    """Say whether a crash came before a case's operator: until 1.7, finfo aborts on bfloat16."""
    asks_finfo = case.dtype == "bfloat16" and "torch.finfo(" in case.expr
    return asks_finfo and error.endswith("SIGABRT") and not case.own


def _is_a_slip_in_python(case: Case, error: str) -> bool:
    """Say whether torch's own Python failed, in words that could pass for those of a gap."""
    missing = re.match(r"AttributeError: .* has no attribute '(\w+)'", error)
    if missing:
        return f".{missing[1]}(" not in case.setup + case.expr
    return "object does not support" in error


def is_deliberate(error: str) -> bool:
    """Say whether an error in a backward pass is a refusal that torch makes on purpose."""
    return _DELIBERATE.search(error) is not None


def is_internal(error: str) -> bool:
    """Say whether an error is a failed check inside torch, and so isn't a refusal of the call."""
    return _INTERNAL.search(error) is not None


def fails_to_import(case: Case, stage: str | None) -> bool:
    """Say whether an error at this stage came from importing a user's package."""
    # Format 1 has no such stage, but it does record that --with was given.
    return case.own and (stage == IMPORTING or (stage == "setup" and bool(case.packages)))
