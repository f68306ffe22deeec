"""Declare the cases that come from public reports, exactly as they were reported."""

from functools import partial
from math import inf
from typing import Any

from mpmath import mp

from suites.cases.linear_algebra import det
from suites.cases.normalisation import attention
from suites.declare import Repeated, case
from suites.oracle.answers import Derived
from suites.references import (
    along,
    clamp,
    cosine,
    hardswish,
    logsumexp,
    norm,
    normalize,
    running,
    softplus,
    standardize,
    std,
)


def reported(name: str, op: str, where: str, expr: str, answer: Any, **given: Any) -> None:
    """Declare a reported case. In `given`, x and y are its inputs, and the rest goes to `case`."""
    inputs = {key: given.pop(key) for key in "xy" if key in given}
    case(name, op, expr, inputs, answer, where=where, title=f"{op} {where}", **given)


def each(function: Any) -> Any:
    """Return a reference that applies `function` to each element of a vector."""
    return lambda x: [function(value) for value in x]


reported("norm-zero", "norm", "at a zero vector", "x.norm()", norm, x=[0, 0])
reported(
    "norm-p3-zero-row", "norm", "with p=3 at a zero row", "x.norm(3, dim=1)",
    along(1, partial(norm, p=3)), x=[[0, 0], [1, 2]],
)
reported(
    "norm-p1.5-zero", "norm", "with p=1.5 at zero", "x.norm(1.5)", partial(norm, p=1.5), x=[0, 0]
)
reported("norm-overflow", "norm", "of [3e20, 4e20]", "x.norm()", norm, x=[3e20, 4e20])
reported(
    "cosine-zero", "cosine_similarity", "with a zero vector", "F.cosine_similarity(x, y, 0)",
    cosine,
    x=[0, 0], y=[3, 4],
)
reported(
    "cdist-same-point", "cdist", "between a point and itself", "torch.cdist(x, y)",
    lambda x, y: norm(x - y), x=[[1, 2]], y=[[1, 2]],
)
reported(
    "prod-singleton-dim", "prod", "along a dimension of length 1", "x.prod(1)", along(1, mp.fprod),
    x=[[0], [2]],
)
reported(
    "cumprod-zero", "cumprod", "through a zero", "x.cumprod(0)", running(mp.fprod), x=[2, 0, 3]
)
reported("det-1x1-zero", "det", "of a 1 × 1 zero", "torch.det(x)", det, x=[[0]])
reported("det-singular", "det", "of a singular matrix", "torch.det(x)", det, x=[[1, 2], [2, 4]])
reported("max-ties", "max", "at a tie", "x.max()", max, x=[3, 3, 1])
reported("median-ties", "median", "at a tie", "x.median()", lambda x: sorted(x)[1], x=[3, 3, 3])
reported(
    "clamp-bounds", "clamp", "at its bounds", "x.clamp(0, 1)", each(lambda x: clamp(x, 0, 1)),
    x=[0, 0.5, 1],
)
reported(
    "clamp-tensor-bound", "clamp", "at a tensor bound", "x.clamp(min=y)",
    Derived(max, elementwise=True), x=[1], y=[1],
)
reported(
    "hardswish-knees", "hardswish", "at its knees", "F.hardswish(x)", each(hardswish), x=[-3, 3]
)
reported(
    "hardswish-knee-long", "hardswish", "at its knee, in 35 places", "F.hardswish(x)",
    Derived(hardswish, elementwise=True), x=Repeated([3], (35,)),
)
reported(
    "hardtanh-bounds", "hardtanh", "at its bounds", "F.hardtanh(x)",
    each(lambda x: clamp(x, -1, 1)), x=[-1, 1],
)
reported("pow-zero-zero", "pow", "of 0 to the power 0", "x ** 0", lambda x: 1, x=[0])
reported(
    "sinc-second-order", "sinc", "at 0, differentiated twice", "torch.sinc(x)", each(mp.sincpi),
    x=[0], order=2,
)
reported(
    "logsumexp-neginf", "logsumexp", "of -inf alone", "x.logsumexp(0)", logsumexp, x=[-inf] * 2
)
reported(
    "cross-entropy-all-ignored", "cross_entropy", "where every target is ignored",
    "F.cross_entropy(x, torch.tensor([-100], device=x.device))", lambda x: mp.zero / 0, x=[[1, 2]],
)
reported(
    "bce-logits-neginf", "binary_cross_entropy_with_logits", "at a logit of -inf",
    "F.binary_cross_entropy_with_logits(x, torch.zeros_like(x))", each(softplus), x=[-inf],
)
reported(
    "batch-norm-large-constant", "batch_norm", "at a constant 1e8",
    "F.batch_norm(x, None, None, training=True)[0]", lambda x: standardize(x)[0], x=[[1e8]] * 3,
)
reported(
    "sdpa-masked-row", "scaled_dot_product_attention", "with a fully masked row",
    "F.scaled_dot_product_attention(x, x, x, "
    "attn_mask=torch.tensor([[True, True], [False, False]], device=x.device))",
    lambda x: attention(x[0, 0], x[0, 0], x[0, 0], [[0, 1], []]), x=[[[[1, 2], [3, 4]]]],
)
reported(
    "normalize-half-zero", "normalize", "of two zeros", "F.normalize(x, dim=0)", normalize,
    x=[0, 0],
    dtypes=["float16"],
)
reported("pdist-empty", "pdist", "without rows", "F.pdist(x.reshape(0, 3))", lambda x: x, x=[])
reported(
    "log-softmax-empty", "log_softmax", "over an empty dimension",
    "F.log_softmax(x.reshape(2, 0), 1)", lambda x: x, x=[],
)
reported("std-constant-nonzero", "std", "of seven times 0.1", "x.std()", std, x=[0.1] * 7)
reported(
    "std-one-constant-row", "std", "with one constant row among others", "x.std(1)", along(1, std),
    x=[[1, 1, 1], [1, 2, 3]],
)
