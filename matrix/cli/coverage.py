"""The command `gradwatch coverage`."""

import re
from collections.abc import Iterable
from typing import Annotated

import typer

from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.cli import options
from matrix.errors import Unavailable
from matrix.history.suite import built_in_cases
from matrix.measure.lab import Lab
from matrix.render import data
from matrix.render.terminal import say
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


def coverage(
    build: Annotated[str, typer.Argument(help="One build, from 1.13 on.")] = "latest",
    as_json: options.Json = False,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """List the functions in a build's derivatives.yaml that have no built-in case.

    Example: gradwatch coverage 2.16
    """
    lab = Lab.set_up(results, index, cache_limit, ["cpu"], options.DEFAULT_TIMEOUT)
    chosen = specs.only(build, lab.resolve(build))
    with lab.open(chosen) as interpreter:
        functions = _differentiable_functions(interpreter)
    lacking = _without_a_case(functions, built_in_cases())
    print(data.as_json(lacking) if as_json else "\n".join(lacking))
    say(
        f"torch {chosen}: {len(lacking)} of the {len(functions)} public functions in "
        "derivatives.yaml have no case."
    )


def _differentiable_functions(interpreter: Interpreter) -> list[str]:
    """Return a build's functions, without the private, in-place, backward and backend ones."""
    path = interpreter.site_packages / "torchgen/packaged/autograd/derivatives.yaml"
    if not path.is_file():
        raise Unavailable(f"torch {interpreter} ships no derivatives.yaml. Name a newer build.")
    names = re.findall(r"^- name: (\w+)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return sorted({name for name in names if not _INTERNAL.search(name)})


def _without_a_case(functions: Iterable[str], cases: Iterable[Case]) -> list[str]:
    """Return the functions that no case is filed under. Helping in another's case isn't enough."""
    ops = {case.op for case in cases}
    public = {name: _AFFIX.sub("", name) for name in functions}
    return [name for name, short in public.items() if _PUBLIC_NAMES.get(short, short) not in ops]
