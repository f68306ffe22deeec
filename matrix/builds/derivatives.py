"""The functions that a build has derivative formulas for, and which of them the suite lacks."""

import re
from collections.abc import Iterable

from matrix.builds.interpreter import Interpreter
from matrix.errors import Unavailable
from suites.benchmarks.case import Case

_INTERNAL = re.compile(r"^_|_$|backward|cudnn|miopen|mkldnn|mps_|nnpack|thnn|slow_conv|_copy$")
# What the file adds to a public name: special_i1e, native_layer_norm, max_pool2d_with_indices.
_AFFIX = re.compile(r"^(special|linalg|fft|native)_|_(forward|with_indices|ex)$")
_PUBLIC_NAMES = {
    "constant_pad_nd": "pad",
    "convolution": "conv2d",
    "grid_sampler_2d": "grid_sample",
    "inv": "inverse",
    "log_sigmoid": "logsigmoid",
    "rrelu_with_noise": "rrelu",
    "upsample_linear1d": "interpolate",
}


def differentiable_functions(interpreter: Interpreter) -> list[str]:
    """Without the private, in-place, backward and backend-specific ones."""
    path = interpreter.site / "torchgen/packaged/autograd/derivatives.yaml"
    if not path.is_file():
        raise Unavailable(f"torch {interpreter} ships no derivatives.yaml. Name a newer build.")
    names = re.findall(r"^- name: (\w+)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return sorted({name for name in names if not _INTERNAL.search(name)})


def without_a_case(functions: Iterable[str], cases: Iterable[Case]) -> list[str]:
    """A function that merely helps in another's case, as `reshape` does, has no case."""
    ops = {case.op for case in cases}
    public = {name: _AFFIX.sub("", name) for name in functions}
    return [name for name, short in public.items() if _PUBLIC_NAMES.get(short, short) not in ops]
