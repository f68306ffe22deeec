"""The files in cases/ declare the built-in cases with these functions and constants."""

import inspect
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradwatch_suites.core.case import ORDINARY, VALUE_MODES, Case, Input
from gradwatch_suites.core.dtypes import FORMATS
from gradwatch_suites.core.revision import revised
from gradwatch_suites.generators.classify import classified
from gradwatch_suites.oracle.answers import Answer, Derived, FiniteDifferences, Reference, Stated

FULL = ("float32", "float64")
HALVES = ("float16", "bfloat16")
WITH_HALVES = (*FULL, *HALVES)
COMPLEX = ("complex64", "complex128")

# Covers the vector body, at two AVX-512 registers of half floats, and leaves a scalar tail.
LONG = 67

# On CUDA these have two kernels, cuDNN's and torch's own, so their cases run with each.
_USE_CUDNN = (
    "batch_norm",
    "instance_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "ctc_loss",
    "grid_sample",
)

_FILLERS = re.compile(r"\b(an?|the|of|input|tensor(?=$))\b")

_Given = Derived | Stated | Reference

DECLARED: list[tuple[Case, Answer, str]] = []  # each case and answer, with its module's name


@dataclass(frozen=True)
class ByDtype:
    """A number whose value depends on the dtype, because it is chosen from that dtype's range."""

    word: str
    float16: float
    float32: float  # and bfloat16
    float64: float

    def of(self, dtype: str) -> float:
        """Return the value that this number has in a dtype."""
        by_exponent = {15: self.float16, 127: self.float32, 1023: self.float64}
        return by_exponent[FORMATS[dtype].max_exponent]

    def __mul__(self, factor: float) -> "ByDtype":
        word = f"-{self.word}" if factor < 0 else self.word
        return ByDtype(word, self.float16 * factor, self.float32 * factor, self.float64 * factor)

    def __neg__(self) -> "ByDtype":
        return self * -1


TINY = ByDtype("tiny", 1e-4, 1e-30, 1e-170)  # its square underflows
HUGE = ByDtype("huge", 1e3, 1e30, 1e170)  # its square overflows
SATURATED = ByDtype("saturated", 20, 100, 800)  # its exponential overflows
OFFSET = ByDtype("offset", 128, 128 * 128, 2**40)  # adding it leaves few digits


@dataclass(frozen=True)
class Repeated:
    """A tensor that repeats its values to fill its shape. Without values, it is empty."""

    values: Sequence[Any]
    shape: tuple[int, ...]


def case(
    name: str,
    op: str,
    expr: str,
    inputs: Mapping[str, Any],
    answer: Answer | Reference,
    *,
    dtypes: Sequence[str] = FULL,
    wrt: Sequence[str] | None = None,
    upstream: Sequence[float] | None = None,
    where: str = "",
    timed: bool = False,
    **fields: Any,
) -> None:
    """Declare one case in each of `dtypes`. `fields` are further columns of a Case."""
    answer = Derived(answer) if callable(answer) else answer
    if isinstance(answer, Derived) and SATURATED.word in repr(inputs):
        answer = replace(answer, saturates=True)
    for dtype in dtypes:
        declared = Case.from_columns(
            name=name,
            op=op,
            dtype=dtype,
            expr=expr,
            inputs=tuple(_input(key, values, dtype) for key, values in inputs.items()),
            wrt=tuple(wrt or inputs),
            upstream=None if upstream is None else tuple(map(float, upstream)),
            where=_with_numbers(where, dtype),
            timed=timed and dtype == dtypes[0],
            **fields,
        )
        add(declared, answer)


def scenario(
    op: str,
    words: Sequence[str],
    mode: str,
    expr: str,
    answer: Answer,
    *,
    inputs: Mapping[str, Any] | None = None,
    dtypes: Sequence[str] = ("float32",),
    impact: str = ORDINARY,
    wrt: Sequence[str] | None = None,
    **fields: Any,
) -> None:
    """Declare a case that is more than one call, in each of `dtypes`. `words` make up its name.

    No live call is like such a case, so it gets no condition.
    """
    name = "-".join(re.findall(r"[a-z0-9.]+", " ".join([op, *words]).lower()))
    for dtype in dtypes:
        tensors = tuple(_input(key, values, dtype) for key, values in (inputs or {}).items())
        declared = Case.from_columns(
            name=name,
            op=op,
            mode=mode,
            dtype=dtype,
            expr=expr,
            inputs=tensors,
            wrt=() if mode in VALUE_MODES else tuple(wrt or inputs or ()),
            probed=isinstance(answer, FiniteDifferences),
            impact=impact,
            **fields,
        )
        DECLARED.append((revised(declared), answer, _family()))


def arguments(options: Mapping[str, Any]) -> str:
    """Return keyword arguments as source, such as `momentum=0.5, nesterov=True`."""
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def safe_form(
    name: str, op: str, expr: str, inputs: Mapping[str, Any], answer: _Given, **fields: Any
) -> None:
    """Declare the safe way to write an expression. It is advice, so it runs in all real dtypes."""
    case(name, op, expr, inputs, answer, **fields)
    rounded = from_expression(answer, "a half type rounds its constants and each step's result.")
    # Spelling out the upstream gradient keeps these apart from an operator's own cases.
    in_halves = {"upstream": [1], **fields, "dtypes": HALVES, "timed": False}
    case(name, op, expr, inputs, rounded, **in_halves)


def add(declared: Case, answer: Answer) -> None:
    """Put a case into the suite, with a twin that runs without cuDNN where that may matter."""
    is_elementwise = isinstance(answer, Derived) and answer.elementwise
    declared, family = classified(declared, is_elementwise), _family()
    DECLARED.append((revised(declared), answer, family))
    if _gets_a_twin(declared):
        DECLARED.append((revised(_without_cudnn(declared)), answer, family))


def slug(words: str) -> str:
    """Return some words as they appear in a case's name, such as `at-minus-1` for "at -1"."""
    signed = re.sub(r"(?<![a-z])-(?=\w)", " minus ", _FILLERS.sub("", words))
    return "-".join(re.findall(r"[a-z0-9._]+", signed.lower().replace("'", "")))


def excused(answer: Derived | Reference, excuse: str) -> Derived:
    """Return the answer with an excuse, which makes another result unspecified and not wrong."""
    return replace(answer if isinstance(answer, Derived) else Derived(answer), excuse=excuse)


def from_expression(answer: _Given, cause: str) -> Derived | Stated:
    """Return an answer that blames a wrong result on the expression, and not on an operator.

    Such an answer suits a composition that can miss the true value although each of its operators
    is right.
    """
    excuse = f"This comes from the expression, not from an operator: {cause}"
    return replace(answer, excuse=excuse) if isinstance(answer, Stated) else excused(answer, excuse)


def _family() -> str:
    """Return the name of the module whose top level is making a declaration."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    module = next(frame for frame in frames if frame.f_code.co_name == "<module>")
    return str(module.f_globals["__name__"])


def _gets_a_twin(declared: Case) -> bool:
    """Say whether a case also runs without cuDNN. An argument form does if it reaches cuDNN."""
    if declared.op not in _USE_CUDNN or declared.setup or declared.mode != "backward":
        return False
    if declared.description.topic:
        return False
    if not declared.probed:
        return True
    shapes = {tensor.name: tensor.shape for tensor in declared.inputs}
    if declared.op.endswith("_norm"):
        reaches_cudnn = {"weight", "bias"} <= shapes.keys() and len(shapes["x"]) > 2
    else:
        reaches_cudnn = declared.op == "ctc_loss" and "int32" in declared.expr
    return reaches_cudnn and declared.order == 1 and declared.layout in ("", "channels-last")


def _without_cudnn(declared: Case) -> Case:
    where, title = declared.description.where, declared.description.title
    return replace(
        declared,
        name=f"{declared.name}-no-cudnn",
        setup="torch.backends.cudnn.enabled = False",
        description=declared.description._replace(
            where=f"{where}, without cuDNN", title=title and f"{title}, without cuDNN"
        ),
        scheduling=declared.scheduling._replace(cuda_only=True, timed=False),
    )


def _with_numbers(where: str, dtype: str) -> str:
    for number in (TINY, HUGE, SATURATED):
        where = where.replace(number.word, f"{number.of(dtype):g}")
    return where


def _input(name: str, given: Any, dtype: str) -> Input:
    if isinstance(given, Repeated):
        shape, numbers = given.shape, list(given.values)
    else:
        array = np.array(given, dtype=object)
        shape, numbers = array.shape, list(array.flat)
    numbers = [number.of(dtype) if isinstance(number, ByDtype) else number for number in numbers]
    if dtype in COMPLEX:
        numbers = [part for number in numbers for part in (number.real, number.imag)]
    return Input(name, shape, tuple(map(float, numbers)))
