"""Tell an error that says "this build lacks it" from any other, by what is stored of the error.

The runner uses this rule, and the host applies it again to stored rows. So a better rule needs no
new run.
"""

from __future__ import annotations

import re

from .case import Case

# What a build says on a GPU that is newer than itself.
NO_KERNEL = "no kernel image is available|invalid device function|ARCH_MISMATCH"
# The stage of an error that came while a package other than torch was being imported.
IMPORTING = "import"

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
    r"|is not differentiable with respect to argument"
    f"|{NO_KERNEL}"
)

# These mean the same in a built-in case, which is known to be sound. In a user's they may well be
# a slip, or that user's own refusal.
_LACKING_IF_SOUND = re.compile(
    r"^AttributeError|^NotImplementedError|^TypeError: .*(must be \w+|positional argument)"
    r"|not implemented|not supported|does ?n[o']t support|[Uu]nsupported|only supports?"
    r"|does not require grad|Expected object of scalar type"
    r"|dtype Byte.*dtype BFloat16|dtype BFloat16.*dtype Byte"  # 1.2 has the dtype, but no kernels
    r"|: map::at$|unsopported reduction"  # segment_reduce, for a reduction that it lacks
)


def status_of_error(case: Case, stage: str, error: str) -> str:
    """Return `unsupported` if an error says that torch lacks something, and else `raised`."""
    if fails_to_import(case, stage):
        return "raised"
    if stage == "inputs" or _TORCH_LACKS.search(error):
        return "unsupported"
    if not case.own and _LACKING_IF_SOUND.search(error):
        return "unsupported"
    return "raised"


def fails_to_import(case: Case, stage: str | None) -> bool:
    """Say whether an error at this stage is that of a user's package, as it is imported."""
    # Format 1 has no such stage, but it does record that --with was given.
    return case.own and (stage == IMPORTING or (stage == "setup" and bool(case.packages)))
