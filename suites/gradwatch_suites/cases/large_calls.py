"""Declare the operators that models use, at sizes that reach blocked, threaded and oneDNN kernels.

The sizes are no multiples of a block, so that a kernel's tails run too.
"""

from collections.abc import Sequence

from gradwatch_suites.core.case import LARGE
from gradwatch_suites.generators.declare import scenario
from gradwatch_suites.oracle.answers import FiniteDifferences
from gradwatch_suites.runner.projection import DISTINCT, UPSTREAM, Generated, coordinates, projected

SINGLE, WITH_BFLOAT16 = ["float32"], ["float32", "bfloat16"]
WITH_HALVES = [*WITH_BFLOAT16, "float16"]
LAST = ".contiguous(memory_format=torch.channels_last)"
LAST_3D = ".contiguous(memory_format=torch.channels_last_3d)"


def real(*shape: int) -> Generated:
    return Generated(shape)


def weights(*shape: int) -> Generated:
    return Generated(shape, -0.125, 0.125)


def distinct(*shape: int) -> Generated:
    """Return a tensor without ties, which only float32 can hold."""
    return Generated(shape, levels=DISTINCT)


def indices(count: int, *shape: int) -> Generated:
    return Generated.whole(shape, 0, count - 1)


def large(op: str, word: str, expr: str, dtypes: Sequence[str] = WITH_BFLOAT16, **tensors: Generated) -> None:
    """Declare a call. A tensor called `i` holds indices, and the others are differentiated."""
    setup, summary = projected(expr, tensors)
    shapes = ", ".join(f"{name}: {' × '.join(map(str, each.shape))}" for name, each in tensors.items())
    scenario(
        op, ["large", word], "backward", summary, FiniteDifferences(), dtypes=dtypes, setup=setup,
        inputs={name: coordinates(name).values for name in tensors}, upstream=UPSTREAM, topic=LARGE,
        input_types=tuple("int64" * (name == "i") for name in tensors) if "i" in tensors else (),
        wrt=tuple(name for name in tensors if name != "i"), where=f"at a large size, as {expr} ({shapes})",
    )


# Products

large("linear", "rows", "F.linear(x, w, b)", WITH_HALVES, x=real(3, 67, 259), w=weights(131, 259), b=real(131))
large("linear", "tall", "F.linear(x, w, b)", x=real(20011, 5), w=real(3, 5), b=real(3))
large("matmul", "deep", "x @ w.t()", WITH_HALVES, x=real(5, 10009), w=weights(7, 10009))
large("matmul", "broadcast", "x @ w", x=real(3, 1, 67, 35), w=weights(5, 35, 69))
large("bmm", "batch", "torch.bmm(x, w.transpose(1, 2))", x=real(13, 67, 33), w=weights(13, 65, 33))
large("mv", "wide", "torch.mv(x, w)", x=real(131, 515), w=weights(515))
large("einsum", "heads", "torch.einsum('bihd,bjhd->bhij', [x, w])", x=real(2, 67, 3, 33), w=weights(2, 65, 3, 33))
large("cdist", "by-products", "torch.cdist(x, w)", SINGLE, x=real(131, 33), w=real(129, 33))

# Convolutions

IMAGES = real(3, 19, 27, 25)
for word, layout in [("", ""), ("channels-last", LAST)]:
    x = f"x{layout}"
    large("conv2d", f"3x3 {word}", f"F.conv2d({x}, w, b, padding=1)", WITH_HALVES, x=IMAGES, w=weights(17, 19, 3, 3), b=real(17))
    large("conv2d", f"depthwise {word}", f"F.conv2d({x}, w, stride=2, padding=2, groups=19)", x=IMAGES, w=weights(19, 1, 5, 5))
    large("conv2d", f"1x1 {word}", f"F.conv2d({x}, w, stride=2)", x=real(17, 35, 9, 9), w=weights(33, 35, 1, 1))
    large("conv_transpose2d", word, f"F.conv_transpose2d({x}, w, b, 2, 1, 1)", x=IMAGES, w=weights(19, 5, 3, 3), b=real(5))
    large("batch_norm", word, f"F.batch_norm({x}, None, None, w, b, True)", WITH_HALVES, x=real(7, 19, 27, 25), w=real(19), b=real(19))
    large("group_norm", word, f"F.group_norm({x}, 3, w, b)", x=real(2, 18, 47, 45), w=real(18), b=real(18))
    large("instance_norm", word, f"F.instance_norm({x}, weight=w)", x=IMAGES, w=real(19))
    large("max_pool2d", word, f"F.max_pool2d({x}, 3, 2, 1)", SINGLE, x=distinct(*IMAGES.shape))
    large("avg_pool2d", word, f"F.avg_pool2d({x}, 3, 2, 1)", x=IMAGES)
    large("adaptive_avg_pool2d", word, f"F.adaptive_avg_pool2d({x}, (3, 2))", x=IMAGES)
    large("interpolate", f"bilinear {word}", f"F.interpolate({x}, (41, 37), mode='bilinear', align_corners=False)", x=IMAGES)
    large("interpolate", f"nearest {word}", f"F.interpolate({x}, scale_factor=2)", x=IMAGES)
large("conv2d", "dilated-groups", "F.conv2d(x, w, dilation=2, groups=2)", x=real(2, 18, 29, 27), w=weights(10, 9, 3, 3))
large("conv2d", "patches", "F.conv2d(x, w, stride=16)", x=real(2, 3, 96, 80), w=weights(33, 3, 16, 16))
large("conv1d", "long", "F.conv1d(x, w, b, stride=5)", x=real(2, 3, 16001), w=weights(9, 3, 11), b=real(9))
large("conv1d", "depthwise", "F.conv1d(x, w, padding=15, groups=35)", x=real(2, 35, 401), w=weights(35, 1, 31))
large("conv_transpose1d", "strided", "F.conv_transpose1d(x, w, stride=8)", x=real(2, 35, 401), w=weights(35, 3, 16))
for word, layout in [("", ""), ("channels-last", LAST_3D)]:
    large("conv3d", word, f"F.conv3d(x{layout}, w, padding=1)", x=real(2, 5, 11, 13, 17), w=weights(7, 5, 3, 3, 3))
large("pad", "reflect", "F.pad(x, (3, 2, 1, 4), 'reflect')", SINGLE, x=IMAGES)
large("grid_sample", "bilinear", "F.grid_sample(x, w, align_corners=False)", SINGLE, x=real(2, 5, 16, 16), w=Generated((2, 67, 65, 2), -1, 1))

# Transformers and recurrent layers

ROWS = real(131, 773)
large("layer_norm", "rows", "F.layer_norm(x, (773,), w, b)", WITH_HALVES, x=ROWS, w=real(773), b=real(773))
large("layer_norm", "many-rows", "F.layer_norm(x, (9,), w, b)", x=real(10009, 9), w=real(9), b=real(9))
large("rms_norm", "rows", "F.rms_norm(x, (773,), w, 1e-5)", x=ROWS, w=real(773))
large("normalize", "rows", "F.normalize(x)", x=ROWS)
for op in ["softmax", "log_softmax"]:
    large(op, "last", f"x.{op}(-1)", WITH_HALVES, x=real(3, 32003))
    large(op, "inner", f"x.{op}(1)", x=real(3, 131, 259))
large("logsumexp", "rows", "x.logsumexp(1)", x=real(3, 32003))
HEADS = real(1, 2, 531, 17)
large("scaled_dot_product_attention", "causal", "F.scaled_dot_product_attention(q, k, v, is_causal=True)", WITH_HALVES, q=HEADS, k=HEADS, v=HEADS)
large(
    "scaled_dot_product_attention", "masked", "F.scaled_dot_product_attention(q, k, v, i > 0)",
    q=real(2, 2, 67, 17), k=real(2, 2, 531, 17), v=real(2, 2, 531, 17), i=indices(4, 2, 1, 1, 531),
)
large(
    "scaled_dot_product_attention", "grouped", "F.scaled_dot_product_attention(q, k, v, enable_gqa=True)",
    q=real(1, 6, 131, 17), k=real(1, 2, 131, 17), v=real(1, 2, 131, 17),
)
for op, gates, state in [("lstm", 4, "(h, h / 2)"), ("gru", 3, "h")]:
    large(
        op, "steps", f"torch.{op}(x, {state}, [w, u], False, 1, 0.0, True, False, False)[0]", SINGLE,
        x=real(37, 5, 33), h=real(1, 5, 35), w=weights(35 * gates, 33), u=weights(35 * gates, 35),
    )

# Lookups and losses

large("embedding", "repeated", "F.embedding(i, w)", i=indices(101, 7, 431), w=real(101, 35))
large("embedding_bag", "mean", "F.embedding_bag(i, w)", SINGLE, i=indices(101, 131, 23), w=real(101, 35))
large("index", "repeated", "x[i]", i=indices(101, 3011), x=real(101, 35))
large("index_select", "repeated", "x.index_select(0, i)", i=indices(101, 3011), x=real(101, 35))
large("gather", "repeated", "x.gather(0, i[:, None].expand(-1, 35))", i=indices(101, 3011), x=real(101, 35))
large("scatter_add", "messages", "x.new_zeros(101, 35).scatter_add(0, i[:, None].expand(-1, 35), x)", i=indices(101, 3011), x=real(3011, 35))
large("index_add", "messages", "x.new_zeros(101, 35).index_add(0, i, x)", i=indices(101, 3011), x=real(3011, 35))
large("cross_entropy", "vocabulary", "F.cross_entropy(x, i, reduction='none')", WITH_HALVES, x=real(5, 32003), i=indices(32003, 5))
large("cross_entropy", "pixels", "F.cross_entropy(x, i, ignore_index=0) * 1024", x=real(2, 7, 67, 65), i=indices(7, 2, 67, 65))
large("mse_loss", "mean", "F.mse_loss(x, w) * 1024", x=real(100003), w=real(100003))
large("binary_cross_entropy_with_logits", "mean", "F.binary_cross_entropy_with_logits(x, i.to(x)) * 1024", x=real(100003), i=indices(2, 100003))
large("ctc_loss", "long", "F.ctc_loss(x.log_softmax(2), i + 1, [301, 257], [40, 33], reduction='sum')", SINGLE, x=real(301, 2, 29), i=indices(28, 2, 40))

# Elementwise operators and reductions, which are split among threads from 32,768 elements on

for op in ["relu", "gelu", "silu"]:
    large(op, "long", f"F.{op}(x)", x=real(70001))
large("tanh", "transposed", "torch.tanh(x.t())", x=real(259, 271))
large("mul", "broadcast", "x * w", WITH_HALVES, x=real(263, 1, 131), w=real(3, 131))
large("add", "million", "x + w", x=real(333337, 3), w=real(3))
large("sum", "million", "x.sum(0)", x=real(500009, 2))
large("mean", "images", "x.mean((0, 2, 3)) * 1024", WITH_HALVES, x=real(7, 19, 27, 25))
large("var", "offset", "x.var(0) * 1024", SINGLE, x=Generated((100003, 2), 98, 102))
large("std", "rows", "x.std(1) * 32", x=ROWS)
large("norm", "million", "x.norm() * 1024", SINGLE, x=real(1000003))
large("norm", "rows", "x.norm(2, 1)", WITH_HALVES, x=real(3, 32003))
large("cumsum", "long", "x.cumsum(1)", x=real(3, 32003))
large("max", "columns", "x.max(0)[0]", SINGLE, x=distinct(35, 2003))
large("topk", "rows", "x.topk(300)[0]", SINGLE, x=distinct(3, 32003))
large("sort", "long", "x.sort()[0]", SINGLE, x=distinct(40009))
large("rfft", "frames", "torch.view_as_real(torch.fft.rfft(x))", SINGLE, x=real(67, 1001))
large("solve", "blocked", "torch.linalg.solve(x + 2 * torch.eye(131).to(x), w)", SINGLE, x=weights(131, 131), w=real(131, 5))
