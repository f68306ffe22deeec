"""Declare compositions of a few operators, which a compiler fuses. They run in eager mode too."""

from typing import Any

import numpy as np
from mpmath import mp

from gradwatch_suites.core.case import AUTOCAST, BOUNDARY, COMPOSITION
from gradwatch_suites.generators.declare import scenario
from gradwatch_suites.generators.families import UNEVEN
from gradwatch_suites.generators.operands import real
from gradwatch_suites.oracle.allowances import AUTOCAST_IN_BACKWARD
from gradwatch_suites.oracle.answers import Answer, Derived, FiniteDifferences

BY_DIFFERENCES = FiniteDifferences()


def composition(op: str, word: str, expr: str, answer: Answer = BY_DIFFERENCES, mode: str = "backward", **given: Any) -> None:
    """Declare an expression. In `given`, a tuple is an input's shape, and the rest is for `scenario`."""
    shapes = {name: given.pop(name) for name in list(given) if len(name) == 1}
    inputs = {name: np.reshape(real(*shape).ordinary(name), shape) for name, shape in shapes.items()}
    inputs = given.pop("inputs", inputs)
    if mode == AUTOCAST:
        given |= {"dtypes": ["bfloat16"], "input_types": ("float32",) * len(inputs)}
    plain = {"inputs": inputs, "where": f"in the composition {expr}", "upstream": tuple(map(float, UNEVEN))}
    scenario(op, ["composed", word], mode, expr, answer, topic=COMPOSITION, **plain | given)


# Each kind of indexing that a kernel can absorb, before each kind of loop that can absorb it. A row
# of 11 has a vector body and a tail.

FIRST = {
    "broadcast": "(x * x[:1].sin())", "transposed": "x.sin().t()", "strided": "x.sin()[:, 1::2]",
    "flipped": "x.sin().flip(1).roll(2, 1)", "joined": "torch.cat([x.sin(), x[:, :3] * 2], 1)",
    "padded": "F.pad(x.sin(), (2, -1), value=0.5)", "indexed": "x.sin()[:, [3, 0, 3, 10]]",
    "chosen": "torch.where(x > 0, x.sin(), x * x)", "centred": "(x - x.mean(0, keepdim=True)).sin()",
}
for op, then in [
    ("sum", "{}.sum(0).tanh()"), ("var", "{}.var(1)"), ("softmax", "{}.softmax(-1)"), ("logsumexp", "{}.logsumexp(0)"),
    ("max", "{}.max(1)[0] * 2"), ("cumsum", "{}.cumsum(1).cos()"), ("normalize", "F.normalize({}, dim=1)"),
    ("avg_pool1d", "F.avg_pool1d({}[None], 2, 1, 1)"),
]:
    for word, first in FIRST.items():
        composition(op, word, then.format(first), x=(2, 11))

# What models are made of

ROWS, IMAGE = (2, 11), (1, 2, 3, 4)
LABELS = "torch.tensor([3, 10], device=x.device)"
BLOCKS: list[tuple[str, str, str, dict[str, Any]]] = [
    ("silu", "swiglu", "F.silu(x[:, :5]) * x[:, 5:10]", {"x": ROWS}),
    ("rsqrt", "rms-norm", "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w", {"x": ROWS, "w": (11,)}),
    ("layer_norm", "residual", "F.layer_norm(x + F.gelu(x), (11,), w) + x", {"x": ROWS, "w": (11,)}),
    ("cat", "rotary", "x * w.cos() + torch.cat([-x[:, 5:], x[:, :5]], -1) * w.sin()", {"x": (2, 10), "w": (10,)}),
    ("softmax", "attention", "(x @ w.transpose(-1, -2) / 2).softmax(-1) @ w", {"x": (1, 2, 3, 2), "w": (1, 2, 3, 2)}),
    ("softmax", "causal", "(x @ x.t()).masked_fill(x.new_ones(3, 3).triu(1) > 0, -inf).softmax(-1) @ w", {"x": (3, 2), "w": (3, 2)}),
    ("scaled_dot_product_attention", "heads", "F.scaled_dot_product_attention(*x.view(1, 3, 3, 2, 2).permute(2, 0, 3, 1, 4), is_causal=True)", {"x": (3, 12)}),
    ("cross_entropy", "shifted", f"F.cross_entropy((x @ w)[:-1], {LABELS}, ignore_index=3)", {"x": (3, 2), "w": (2, 11)}),
    ("gather", "log-probability", f"x.log_softmax(1).gather(1, {LABELS}[:, None]).exp()", {"x": ROWS}),
    ("embedding", "tied", f"F.embedding({LABELS}, x).tanh() @ x.t()", {"x": (11, 2)}),
    ("topk", "router", "(lambda top, at: torch.zeros_like(x).scatter(1, at, top.softmax(1)) * x)(*x.topk(2))", {"x": ROWS}),
    ("index_add", "messages", "torch.zeros_like(x).index_add(0, torch.tensor([0, 2, 0], device=x.device), x[[1, 1, 2]].sin()) * x", {"x": (3, 9)}),
    ("scatter_add", "then-sum", "x.scatter_add(0, x.new_zeros(2, 11).long(), x * x).sum(1)", {"x": ROWS}),
    ("linear", "two-layers", "F.linear(F.relu(F.linear(x, w, b)), w.t()) + x", {"x": (2, 3), "w": (4, 3), "b": (4,)}),
    ("batch_norm", "conv-relu", "F.relu(F.batch_norm(F.conv2d(x, w), None, None, training=True))", {"x": IMAGE, "w": (2, 2, 2, 2)}),
    ("batch_norm", "flattened", "F.batch_norm(x.sin(), None, None, w, None, True).permute(0, 2, 3, 1).reshape(-1, 2) @ w", {"x": IMAGE, "w": (2,)}),
    ("group_norm", "silu-conv", "F.conv2d(F.silu(F.group_norm(x, 1)), w, stride=2, padding=1)", {"x": IMAGE, "w": (1, 2, 2, 2)}),
    ("max_pool2d", "after-conv", "F.max_pool2d(F.conv2d(x, w, padding=1).tanh(), 2, ceil_mode=True)", {"x": IMAGE, "w": (2, 2, 2, 2)}),
    ("interpolate", "skip", "F.interpolate(F.avg_pool2d(x.sin(), 2), (3, 4), mode='bilinear', align_corners=False) * x", {"x": IMAGE}),
    ("adaptive_avg_pool2d", "squeeze-excite", "x * F.adaptive_avg_pool2d(x, 1).sigmoid()", {"x": IMAGE}),
    ("pad", "reflect-conv", "F.conv2d(F.pad(x.sin(), (1, 1, 1, 1), 'reflect'), w, groups=2)", {"x": IMAGE, "w": (2, 1, 3, 3)}),
    ("pixel_shuffle", "after-conv", "F.pixel_shuffle(F.conv2d(x, w), 2).tanh()", {"x": (1, 2, 2, 2), "w": (4, 2, 1, 1)}),
    ("split", "recombined", "(lambda a, b, c: torch.cat([c.sigmoid(), a * b], 1))(*x.split([4, 4, 3], 1))", {"x": ROWS}),
    ("unbind", "stacked", "torch.stack([row * at for at, row in enumerate(x.sin().unbind(0), 1)], 1)", {"x": ROWS}),
    ("repeat_interleave", "then-sum", "(x.repeat_interleave(2, 0) * x.repeat(2, 1)).sum(0)", {"x": ROWS}),
    ("expand", "then-product", "(x[:, :1].expand(2, 11) * x).prod(0)", {"x": ROWS}),
    ("sort", "then-cumsum", "x.sort(1, descending=True)[0].softmax(1).cumsum(1)", {"x": ROWS}),
    ("clamp", "clipped-ratio", "torch.min((x - w).exp() * w, (x - w).exp().clamp(0.8, 1.2) * w).mean(0)", {"x": ROWS, "w": (11,)}),
    ("cosine_similarity", "contrastive", "(F.cosine_similarity(x[:, None], w[None], 2) * 4).log_softmax(1).diagonal()", {"x": (3, 4), "w": (3, 4)}),
    ("add", "alpha", "torch.addcmul(torch.add(x, x.sin(), alpha=3), x, w, value=0.5).sum(0)", {"x": ROWS, "w": (11,)}),
    ("addmm", "alpha-beta", "torch.addmm(b, x, w, beta=0.5, alpha=2).tanh()", {"x": (2, 3), "w": (3, 4), "b": (4,)}),
    ("slice_scatter", "read-after", "x.sin().slice_scatter(x[:, :3] * 2, 1, 2, 8, 2) * x", {"x": ROWS}),
]
for op, word, expr, shapes in BLOCKS:
    composition(op, word, expr, **shapes)
    if word in ("rms-norm", "residual", "attention", "shifted", "two-layers", "silu-conv", "swiglu", "contrastive"):
        composition(op, f"{word} autocast", expr, mode=AUTOCAST, **shapes)

# A fused backward pass may work a comparison out again, or another way, which shows at a tie.

TIED = [[0, 1, 1, -1, 0, 0.5, 1, 0, -1, 0.5, 1], [0] * 11]
for op, word, expr in [
    ("amax", "scaled", "(x / 3).amax(1)"), ("max", "whole", "(x * 0.1).exp().max()"), ("relu", "squared-sum", "F.relu(x - 1).sum(1) + F.relu(x).pow(2).sum(1)"),
    ("clamp", "after-product", "(x * 2).clamp(0, 2).sum(0)"), ("norm", "of-differences", "(x - x[1]).norm(2, 1)"), ("abs", "then-mean", "(x - x.flip(1)).abs().mean(1)"),
]:
    composition(op, f"{word} at ties", expr, inputs={"x": TIED}, impact=BOUNDARY, where=f"at ties and zeros, in the composition {expr}")

# In float32 this is exact, and bfloat16 would round 257 to 256.
composition(
    "matmul", "autocast turned off", "in_float32(x, w) - 256 * w.sum(0)", mode=AUTOCAST, inputs={"x": [[257, 255.5]], "w": [[1], [0.5]]},
    setup="def in_float32(x, w):\n    with torch.autocast(x.device.type, enabled=False):\n        return x @ w",
    where="in a region that turns autocast off", title="matmul in a region that turns autocast off", advice=AUTOCAST_IN_BACKWARD,
)

# The transforms of torch.func inside the expression, of f(u) = u sin(u). The output is a derivative
# already, so the right answers are written out.

EACH, TOTAL = "lambda u: u * u.sin()", "lambda u: (u * u.sin()).sum()"
SLOPE = np.frompyfunc(lambda u: mp.sin(u) + u * mp.cos(u), 1, 1)
CURVATURE = np.frompyfunc(lambda u: 2 * mp.cos(u) - u * mp.sin(u), 1, 1)
for op, word, expr, reference in [
    ("func_grad", "alone", f"torch.func.grad({TOTAL})(x)", SLOPE),
    ("func_grad", "for-each-sample", f"torch.func.vmap(torch.func.grad({TOTAL}))(x)", SLOPE),
    ("func_grad", "twice", f"torch.func.grad(lambda v: torch.func.grad({TOTAL})(v).sum())(x)", CURVATURE),
    ("vjp", "alone", f"torch.func.vjp({EACH}, x)[1](x)[0]", lambda x: SLOPE(x) * x),
    ("jvp", "alone", f"torch.func.jvp({EACH}, (x,), (x,))[1]", lambda x: SLOPE(x) * x),
    ("jvp", "of-grad", f"torch.func.jvp(torch.func.grad({TOTAL}), (x,), (x,))[1]", lambda x: CURVATURE(x) * x),
    ("jacrev", "alone", f"torch.func.jacrev({EACH})(x).sum(0)", SLOPE),
    ("jacrev", "in-chunks", f"torch.func.jacrev({EACH}, chunk_size=2)(x).sum(0)", SLOPE),
    ("jacfwd", "alone", f"torch.func.jacfwd({EACH})(x).sum(0)", SLOPE),
    ("hessian", "alone", f"torch.func.hessian({TOTAL})(x).sum(0)", CURVATURE),
    ("vmap", "shared-argument", "torch.func.vmap(lambda u, v: (u * v.sin()).sum(), (0, None))(x, x)", lambda x: x * sum(map(mp.sin, x))),
    ("vmap", "nested", "torch.func.vmap(lambda u: torch.func.vmap(lambda v: u * v.sin())(x))(x).sum(1)", lambda x: x * sum(map(mp.sin, x))),
]:
    composition(op, word, expr, Derived(reference), x=(3,), upstream=(1.0, -0.5, 2.0))
