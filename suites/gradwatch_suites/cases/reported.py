"""Declare the cases that come from public reports, exactly as they were reported."""

from functools import partial
from math import inf
from typing import Any

from mpmath import mp

from gradwatch_suites.cases.idioms import each
from gradwatch_suites.cases.linear_algebra import det
from gradwatch_suites.cases.normalisation import attention
from gradwatch_suites.core.case import FUNC_WAYS, WAYS
from gradwatch_suites.generators.declare import Repeated, case, excused, safe_form
from gradwatch_suites.generators.variants import Treatment
from gradwatch_suites.oracle.answers import Derived, FiniteDifferences
from gradwatch_suites.oracle.references import (
    along,
    clamp,
    cosine,
    hardswish,
    logsumexp,
    mean,
    norm,
    normalize,
    running,
    sigmoid,
    softplus,
    standardize,
    std,
)


def reported(name: str, op: str, where: str, expr: str, answer: Any, **given: Any) -> None:
    """Declare a reported case. In `given`, x and y are its inputs, and the rest is for `case`."""
    inputs = {key: given.pop(key) for key in "xy" if key in given}
    case(name, op, expr, inputs, answer, where=where, title=f"{op} {where}", **given)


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
    "hardswish-knees", "hardswish", "at its knees", "F.hardswish(x)", each(hardswish), x=[-3, 3],
    condition='[["equals", "3"]]',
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
    "sinc-second-order", "sinc", "at 0", "torch.sinc(x)", each(mp.sincpi),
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
reported(
    "ldexp-int-exponent", "ldexp", "with an integer exponent",
    "torch.ldexp(x, torch.tensor([-3, 1, -2], device=x.device))", lambda x: x * [0.125, 2, 0.25],
    x=[1.5, 2, -4], impact="ordinary", condition='[["dtype", "int"]]',
)
reported(
    "interpolate-nearest-1d", "interpolate", "to the nearest, by a scale that keeps the size",
    "F.interpolate(x, scale_factor=1.3, mode='nearest')", FiniteDifferences(), x=[[[1, 2, 3]]],
    probed=True, impact="ordinary",
)
reported(
    "sdpa-finite-mask-row", "scaled_dot_product_attention", "with a row masked whole by -1e10",
    "F.scaled_dot_product_attention(x.new_zeros(1, 1, 1, 1), x.new_zeros(1, 1, 3, 1), x, "
    "attn_mask=x.new_full((1, 3), -1e10))", mean, x=[[[[1], [2], [6]]]],
)
reported(
    "nll-loss-permuted", "nll_loss", "of a permuted input",
    "F.nll_loss(x.permute(0, 3, 1, 2), torch.tensor([[[0, 1], [1, 1]]], device=x.device), "
    "reduction='sum')", lambda x: -sum(x.flat[at] for at in (0, 3, 5, 7)),
    x=[[[[-1, -2], [-3, -4]], [[-5, -6], [-7, -8]]]], impact="ordinary",
)
reported(
    "layer-norm-jvp-jvp", "layer_norm", "in forward mode, differentiated again in reverse",
    "torch.func.jvp(lambda u: F.layer_norm(u, (2,), eps=3.0)[0], (x,), "
    "(x.new_tensor([1.0, 0.0]),))[1]",
    lambda x: 1.5 / (((x[0] - x[1]) / 2) ** 2 + 3) ** 1.5, x=[2, 0], impact="ordinary",
)
for (mode, order), way in WAYS.items():
    if way in FUNC_WAYS:
        reported(
            f"det-scaled-identity-{way}", "det", "at a multiple of the identity",
            "torch.linalg.det(x)", FiniteDifferences(), x=[[3, 0], [0, 3]], probed=True, mode=mode,
            order=order, dtypes=["float32"],
        )
reported(
    "rrelu-checkpoint", "rrelu", "in training",
    "F.rrelu(x, 0.25, 0.25, training=True)", each(lambda x: max(x, x / 4)), x=[-2, 3, -1],
    mode="checkpoint", impact="ordinary",
)
reported(
    "logaddexp-second-far", "logaddexp", "far below its other argument, differentiated twice",
    "torch.autograd.grad(torch.logaddexp(x, torch.full_like(x, 100.0)).sum(), x, "
    "create_graph=True)[0]", each(lambda x: sigmoid(x - 100)), x=[-20, 100],
)
reported("tanh-tail", "tanh", "far in its tails", "torch.tanh(x)", each(mp.tanh), x=[10, -12])
reported(
    "avg-pool-ceil", "avg_pool1d", "with ceil_mode and a short last window",
    "F.avg_pool1d(x, 4, 4, ceil_mode=True)", lambda x: [mean(x[..., :4]), mean(x[..., 4:])],
    x=[[[1, 2, 3, 4, 5, 6]]], impact="ordinary",
)
reported(
    "unfold-gap-inplace", "unfold", "with gaps, written to in place",
    "(lambda y: (y.unfold(0, 1, 3).mul_(2), y)[1])(x.clone())", lambda x: x * [2, 1, 1, 2],
    x=[1, 2, 3, 4], impact="ordinary",
)
reported(
    "std-tiny", "std", "of values near 1e-25", "x.std()", std, x=[-2e-25, 0, 2e-25],
    impact="extreme",
)

RAW_LOG_PROBS = Treatment(
    excuse="The docs ask for the output of log_softmax, whose backward pass cancels the extra "
    "term in this gradient.",
    advice="ctc_loss adds exp(log_probs) to its gradient, which only the backward pass of "
    "log_softmax takes out again. Make log_softmax the last step before the loss.",
)
CTC = "F.ctc_loss({}, torch.tensor([[1]], device=x.device), [1], [1], reduction='sum')"
ONE_FRAME = [[[-1.386, -0.2877]]]
reported(
    "ctc-raw-log-probs", "ctc_loss", "of log-probabilities that don't come from log_softmax",
    CTC.format("x"), excused(lambda x: -x[0, 0, 1], RAW_LOG_PROBS.excuse), x=ONE_FRAME,
    advice=RAW_LOG_PROBS.advice, impact="ordinary",
)
safe_form(
    "ctc-raw-log-probs-safe", "ctc_loss", CTC.format("x.log_softmax(-1)"), {"x": ONE_FRAME},
    lambda x: logsumexp(x) - x[0, 0, 1], where="straight after log_softmax",
    title="ctc_loss has the right gradient straight after log_softmax",
    advice=RAW_LOG_PROBS.advice, impact="ordinary",
)
