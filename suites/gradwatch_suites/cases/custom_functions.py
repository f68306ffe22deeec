"""Declare custom Functions whose own formulas are right, so that a fault is the engine's."""

import textwrap
from collections.abc import Sequence

from gradwatch_suites.core.case import AUTOCAST, ENGINE, FUNC_WAYS, WAYS
from gradwatch_suites.generators.declare import scenario
from gradwatch_suites.oracle.answers import Answer, FiniteDifferences, Stated

X, UPSTREAM = (0.5, -1.5, 2.0), (1.0, -0.5, 2.0)
TWICE = ["reverse-over-reverse", "checkpoint"]
DUAL = [*TWICE, "forward", "reverse-over-forward"]
BY_DIFFERENCES = FiniteDifferences()


def function(
    word: str, where: str, methods: dict[str, str], expr: str = "Custom.apply(x)", ways: Sequence[str] = (),
    answer: Answer = BY_DIFFERENCES, **fields: str,
) -> None:
    """Declare a class called Custom, from the signature and the body of each static method."""
    setup = "class Custom(torch.autograd.Function):\n"
    if any("setup_context" in each for each in methods) and not any("vmap" in each for each in methods):
        setup += "    generate_vmap_rule = True\n\n"
    for signature, body in methods.items():
        setup += f"    @staticmethod\n    def {signature}:\n{textwrap.indent(body, ' ' * 8)}\n\n"
    for (mode, order), way in WAYS.items():
        if way == "reverse" or way in ways:
            scenario(
                "Function", [word, way * (way != "reverse")], mode, expr, answer, inputs={"x": X}, order=order, setup=setup.strip(),
                dtypes=["bfloat16" if way == AUTOCAST else "float32"], upstream=UPSTREAM, where=where, topic=ENGINE, **fields,
            )


SAVING = "ctx.save_for_backward(x)\n"
CUBE_SLOPE = "return 3 * ctx.saved_tensors[0] ** 2 * g"
CUBE = {"forward(ctx, x)": f"{SAVING}return x ** 3", "backward(ctx, g)": CUBE_SLOPE}
WITH_CONTEXT = {
    "forward(x)": "return x ** 3", "backward(ctx, g)": CUBE_SLOPE, "jvp(ctx, g)": CUBE_SLOPE,
    "setup_context(ctx, inputs, output)": "ctx.save_for_backward(*inputs)\nctx.save_for_forward(*inputs)",
}
function("saved-input", "that saves its input", CUBE, ways=[*TWICE, AUTOCAST])
function("applied-twice", "that is applied to its own output", CUBE, "Custom.apply(Custom.apply(x / 2) + x)", TWICE)
function("jvp", "with a jvp", CUBE | {"forward(ctx, x)": f"{SAVING}ctx.save_for_forward(x)\nreturn x ** 3", "jvp(ctx, g)": CUBE_SLOPE}, ways=DUAL)
function("setup-context", "with setup_context and a jvp", WITH_CONTEXT, ways=[*DUAL, "vmap-of-grad", *FUNC_WAYS])
function(
    "own-vmap", "with a vmap rule of its own", WITH_CONTEXT | {"vmap(info, dims, x)": "return Custom.apply(x), dims[0]"},
    ways=["vmap-of-grad", *FUNC_WAYS],
)
function("under-vmap", "under vmap", WITH_CONTEXT, "torch.func.vmap(Custom.apply)(x)", TWICE)
function(
    "saved-output", "that saves its output",
    {"forward(ctx, x)": "y = x.exp()\nctx.save_for_backward(y)\nreturn y", "backward(ctx, g)": "return ctx.saved_tensors[0] * g"}, ways=TWICE,
)
PAIR = {
    "forward(ctx, x)": f"{SAVING}return x.sin(), x * x",
    "backward(ctx, g, h)": "(x,) = ctx.saved_tensors\nreturn g * x.cos() + 2 * h * x",
}
function("two-outputs", "with two outputs", PAIR, "torch.mul(*Custom.apply(x))", TWICE)
function("unused-output", "with an output that isn't used", PAIR, "Custom.apply(x)[1]", TWICE)
function(
    "unmaterialised", "that takes None for an unused output's gradient",
    {
        "forward(ctx, x)": f"ctx.set_materialize_grads(False)\n{SAVING}return x.sin(), x * x",
        "backward(ctx, g, h)": "(x,) = ctx.saved_tensors\nreturn (0 if g is None else g * x.cos()) + 2 * h * x",
    },
    "Custom.apply(x)[1]",
)
function(
    "non-differentiable", "with an output that is marked as not differentiable",
    {
        "forward(ctx, x)": "values, order = x.sort()\nctx.mark_non_differentiable(order)\nctx.save_for_backward(order)\nreturn values, order",
        "backward(ctx, g, _)": "return torch.zeros_like(g).scatter(0, ctx.saved_tensors[0], g)",
    },
    "Custom.apply(x)[0]",
)
function(
    "other-arguments", "with a number, None and a constant among its arguments",
    {
        "forward(ctx, scale, nothing, w, x)": "ctx.scale = scale\nctx.save_for_backward(w, x)\nreturn scale * w * x",
        "backward(ctx, g)": "w, x = ctx.saved_tensors\n"
        "return None, None, ctx.scale * g * x if ctx.needs_input_grad[2] else None, ctx.scale * g * w if ctx.needs_input_grad[3] else None",
    },
    "Custom.apply(3, None, x.new_tensor([1, 2, 3]), x)",
)
PRODUCT = {"forward(ctx, x, w)": "ctx.save_for_backward(x, w)\nreturn x * w", "backward(ctx, g)": "x, w = ctx.saved_tensors\nreturn g * w, g * x"}
function("same-input-twice", "that is given one tensor twice", PRODUCT, "Custom.apply(x, x)", TWICE)
function("broadcast", "whose gradient has the broadcast shape", PRODUCT, "Custom.apply(x, x[:1])")
DIRTY = {"forward(ctx, x)": "ctx.mark_dirty(x)\nreturn x.mul_(3)", "backward(ctx, g)": "return 3 * g"}
function("in-place", "that writes in place", DIRTY, "Custom.apply(x * x)", TWICE)
function("in-place-view", "that writes in place through a view", DIRTY, "(lambda y: Custom.apply(y[1:]).sum() + y)(x * x)", TWICE)
function(
    "in-place-jvp", "that writes in place, with a jvp", DIRTY | {"jvp(ctx, g)": "return g.mul_(3)"}, "Custom.apply(x * x)", ["forward"],
)
function(
    "returns-a-view", "that returns a view of its input",
    {"forward(ctx, x)": "return x[1:]", "backward(ctx, g)": "return torch.cat([g.new_zeros(1), g])"}, "Custom.apply(x * x)", TWICE,
)
function(
    "recomputes", "that runs autograd in its backward pass",
    CUBE | {"backward(ctx, g)": "with torch.enable_grad():\n    x = ctx.saved_tensors[0].detach().requires_grad_()\n    return torch.autograd.grad(x ** 3, x, g)[0]"},
)
function(
    "wider-gradient", "whose gradient comes in float64", CUBE | {"backward(ctx, g)": "return 3 * ctx.saved_tensors[0].double() ** 2 * g.double()"},
)

# These depart from their forward pass on purpose, so the Function's own formula is the answer.

OWN_FORMULA = "Autograd must use the formula that the Function gives, and not that of its forward pass."
REVERSED = Stated(OWN_FORMULA, X, tuple(-each for each in UPSTREAM))
for word, where, returned in [("reversal", "as it is", "x"), ("reversal-view", "as a view", "x.view_as(x)")]:
    function(word, f"that reverses the gradient, and returns its input {where}", {"forward(ctx, x)": f"return {returned}", "backward(ctx, g)": "return -g"}, answer=REVERSED)
STRAIGHT = {"forward(x)": "return x.floor()", "setup_context(ctx, inputs, output)": "pass", "backward(ctx, g)": "return g", "jvp(ctx, g)": "return g"}
function(
    "straight-through", "that passes the gradient straight through floor", STRAIGHT,
    ways=["forward", "vmap-of-grad", "func-grad"], answer=Stated(OWN_FORMULA, (0, -2, 2), UPSTREAM),
)
for word, inner in [
    ("jvp", "torch.func.jvp(Custom.apply, (x,), (torch.ones_like(x),))[1]"),
    ("grad", "torch.func.grad(lambda u: Custom.apply(u).sum())(x)"),
    ("vmap-of-grad", "torch.func.vmap(torch.func.grad(Custom.apply))(x)"),
]:
    function(
        f"straight-through-inside-{word}", f"that goes straight through floor, inside torch.func's {word.replace('-', ' ')}", STRAIGHT,
        f"{inner} * x", answer=Stated(OWN_FORMULA, X, UPSTREAM),
    )
