"""Declare short programs on autograd's machinery: accumulation, hooks, sparse gradients, checkpoints.

Each runs its own backward pass on the leaves x and w, and returns gradients. The right answer is
worked out by the chain rule, from what the docs say that each call does.
"""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwatch_suites.core.case import BOUNDARY, ENGINE, GRADIENTS, ORDINARY
from gradwatch_suites.generators.declare import scenario
from gradwatch_suites.oracle.answers import Answer, Computed, Stated

LEAVES = {"x": [0.5, -1.5, 2], "w": [2, 0.75, -1]}
CHAIN_RULE = "The chain rule gives these gradients, with what the docs say of each call."
GRADS = """\
def grads_of(*tensors):  # a missing gradient counts as zeros
    found = [torch.zeros_like(t) if t.grad is None else t.grad for t in tensors]
    return torch.cat([(g.to_dense() if g.is_sparse else g).reshape(-1) for g in found])
"""
CHECKPOINT = "from torch.utils.checkpoint import checkpoint, checkpoint_sequential\n"


def declare(op: str, word: str, where: str, body: str, answer: Answer, **fields: Any) -> None:
    """Declare a program. Unless it has a return, it gives the gradients of x and w."""
    if not re.search(r"(?m)^return ", body):
        body += "\nreturn grads_of(x, w)"
    setup = f"{CHECKPOINT * (op == 'checkpoint')}{GRADS * ('grads_of(' in body)}\ndef program(x, w):\n{textwrap.indent(body, '    ')}"
    scenario(
        op, [word], GRADIENTS, "program(x.requires_grad_(), w.requires_grad_())", answer,
        inputs=LEAVES, setup=setup.strip(), where=where, topic=ENGINE, **fields,
    )


def program(op: str, word: str, where: str, body: str, gradients: Callable[..., Any], impact: str = ORDINARY) -> None:
    def joined(x: Any, w: Any) -> Any:
        return np.concatenate([np.ravel(each) for each in gradients(x, w)])

    declare(op, word, where, body, Computed(joined, CHAIN_RULE), impact=impact)


def trap(op: str, word: str, where: str, body: str, documented: str, advice: str) -> None:
    """Declare a mistake that the docs warn of. It is tracked, and never blamed on torch."""
    declare(op, word, where, body, Stated(documented), title=f"{op} {where}", advice=advice, impact=BOUNDARY)


def of_product(x: Any, w: Any) -> Any:
    return w, x


def doubled(x: Any, w: Any) -> Any:
    return 2 * w, 2 * x


PRODUCT = "(x * w).sum().backward()"

# Accumulation

program("backward", "twice", "called twice", f"{PRODUCT}\n{PRODUCT}", doubled)
program("backward", "retained", "called twice on a retained graph", "y = (x * w).sum()\ny.backward(retain_graph=True)\ny.backward()", doubled)
program(
    "backward", "shared-gradient", "twice through a sum, which hands both leaves one tensor",
    "(x + w).backward(torch.full_like(x, 3))\n(x * x).sum().backward()", lambda x, w: (3 + 2 * x, 3 + 0 * w),
)
program(
    "backward", "upstream-kept", "three times from a view of a leaf, with one upstream gradient",
    "g = torch.ones_like(x)\nfor _ in range(3):\n    x.view(3).backward(g)\nreturn grads_of(x)", lambda x, w: [3 + 0 * x],
)
program("backward", "expanded", "onto a first gradient that was expanded", f"(x.sum() + w.sum()).backward()\n{PRODUCT}", lambda x, w: (w + 1, x + 1))
program("backward", "diamond", "through a tensor with three uses", "y = x * w\n(y + y * y + y.view(3, 1).sum(1)).sum().backward()", lambda x, w: (2 * w * (1 + x * w), 2 * x * (1 + x * w)))
program("backward", "several-roots", "from two outputs, one made of the other", "y = (x * w).sum()\ntorch.autograd.backward([y, y * 1])", doubled)
program("backward", "assigned", "onto a gradient that was assigned", f"x.grad = torch.ones_like(x)\n{PRODUCT}", lambda x, w: (w + 1, x))
program(
    "backward", "bucket", "onto gradients that are views of one buffer",
    f"buffer = torch.zeros_like(x).repeat(2)\nx.grad, w.grad = buffer[:3], buffer[3:]\n{PRODUCT}\nreturn buffer", of_product,
)
program(
    "backward", "transposed-leaf", "twice onto a transposed leaf",
    "m = torch.stack([x, w]).detach().t().requires_grad_()\nfor _ in range(2):\n    (m * m).sum().backward()\nreturn grads_of(m)", lambda x, w: [4 * np.stack([x, w]).T],
)
program("backward", "mixed-dtypes", "twice through a cast to float64", "for _ in range(2):\n    (x.double() * w.double()).sum().backward()", doubled)
program("backward", "inputs", "with inputs= for one leaf", "(x * w).sum().backward(inputs=[w])", lambda x, w: (0 * x, x))
program("backward", "inputs-repeated", "with inputs= that names a leaf twice", "(x * w).sum().backward(inputs=[w, x, w])", of_product)
program("backward", "create-graph", "with create_graph, and then from .grad", "(x * x * w).sum().backward(create_graph=True)\nx.grad.clone().sum().backward()", lambda x, w: (2 * x * w + 2 * w, x * x + 2 * x))
program("backward", "penalty", "of a gradient penalty", "(g,) = torch.autograd.grad((x * x * w).sum(), x, create_graph=True)\n(g * g).sum().backward()", lambda x, w: (8 * x * w * w, 8 * x * x * w))
program("backward", "frozen-later", "after a leaf was frozen between two passes", f"{PRODUCT}\nw.requires_grad_(False)\n{PRODUCT}", lambda x, w: (2 * w, x))
program("backward", "updated-leaf", "after a leaf was updated under no_grad", f"with torch.no_grad():\n    w.mul_(2)\n{PRODUCT}", lambda x, w: (2 * w, x))
program("backward", "view-of-updated-leaf", "through a view of a leaf that was then updated under no_grad", "v = w.view(3)\nwith torch.no_grad():\n    w.mul_(2)\n(x * v).sum().backward()", lambda x, w: (2 * w, x))
program("backward", "data-replaced", "after a leaf's .data got another dtype", f"{PRODUCT}\nx.grad, x.data = None, x.data.double()\n(x.float() * w).sum().backward()\nreturn grads_of(w)", lambda x, w: [2 * x])
program("backward", "enable-grad", "through enable_grad inside no_grad", "with torch.no_grad():\n    with torch.enable_grad():\n        y = x * w\ny.sum().backward()", of_product)
program("backward", "detached", "beside a detached factor", "(x * w.detach() + x.detach() * w).sum().backward()", of_product)
program("backward", "deep", "through 5,000 steps", "y = x\nfor _ in range(5000):\n    y = y.neg()\n(y * w).sum().backward()", of_product)
program("backward", "copied-leaf", "onto a deep copy of a leaf with a gradient", f"import copy\n{PRODUCT}\nu = copy.deepcopy(x)\n(u * u).sum().backward()\nreturn grads_of(x)", lambda x, w: [w])
program("backward", "complex", "twice from a real loss through a conjugate", "for _ in range(2):\n    z = torch.complex(x, w)\n    (z * z.conj()).real.sum().backward()", lambda x, w: (4 * x, 4 * w))
program(
    "backward", "threads", "from two threads at once",
    f"import threading\nthreads = [threading.Thread(target=lambda: {PRODUCT}) for _ in range(2)]\n[each.start() for each in threads]\n[each.join() for each in threads]", doubled,
)

GRAD = "torch.autograd.grad"
program("autograd_grad", "intermediate", "by a tensor and by the leaf that it comes from", f"y = x * w\nreturn torch.cat({GRAD}((y * y).sum(), [y, x]))", lambda x, w: (2 * x * w, 2 * x * w * w))
program("autograd_grad", "leaves-alone", "beside .grad, which it leaves alone", f"{PRODUCT}\n{GRAD}((x * x * w).sum(), [x, w])", of_product)
program("autograd_grad", "of-itself", "of a tensor by itself", f"y = x * w\nreturn {GRAD}(y, y, w.detach())[0]", lambda x, w: [w])
program("autograd_grad", "one-of-two-outputs", "by one output of split", f"a, b = (x * w).split(2)\nreturn {GRAD}((a * a).sum() + b.sum(), a)[0]", lambda x, w: [(2 * x * w)[:2]])
program("autograd_grad", "materialised", "with materialize_grads", f"return torch.cat({GRAD}((x * x).sum(), [x, w], allow_unused=True, materialize_grads=True))", lambda x, w: (2 * x, 0 * w))
program("autograd_grad", "batched", "with is_grads_batched", f"return {GRAD}(x * w, x, torch.eye(3).to(x), is_grads_batched=True)[0]", lambda x, w: [np.diag(w)])
program("autograd_grad", "third", "three times over", f"y = x ** 3 * w\nfor _ in range(3):\n    (y,) = {GRAD}(y.sum(), x, create_graph=True)\nreturn y", lambda x, w: [6 * w])
FUNCTIONAL = "torch.autograd.functional"
for word, options in [("plain", ""), ("vectorized", ", vectorize=True"), ("forward-mode", ", vectorize=True, strategy='forward-mode'")]:
    where = f"of torch.autograd.functional ({options[2:]})".removesuffix(" ()")
    program("jacobian", word, where, f"return {FUNCTIONAL}.jacobian(lambda u: u * u.sum(), x{options})", lambda x, w: [np.eye(3) * x.sum() + x[:, None]])
    program("hessian", word, where, f"return {FUNCTIONAL}.hessian(lambda u: u.prod(), x{options.replace('strategy', 'outer_jacobian_strategy')})", lambda x, w: [(1 - np.eye(3)) * x.prod() / np.outer(x, x)])
for op in ["jvp", "vjp"]:
    program(op, "functional", "of torch.autograd.functional", f"return {FUNCTIONAL}.{op}(lambda u: u.cumsum(0), x, w)[1]", (lambda x, w: [w.cumsum()]) if op == "jvp" else (lambda x, w: [w[::-1].cumsum()[::-1]]))
LAYER = "layer = torch.nn.Linear(3, 1, bias=False).to(x)\nlayer.weight.data.copy_(w.data)\n"
program("functional_call", "weights", "with other weights", f"{LAYER}torch.func.functional_call(layer, {{'weight': w[None] * 2}}, (x,)).sum().backward()", doubled)
program(
    "functional_call", "tied", "with tied weights",
    f"{LAYER}both = torch.nn.ModuleList([layer, torch.nn.Linear(3, 1, bias=False)])\nboth[1].weight = layer.weight\nboth.forward = lambda u: both[0](u) + both[1](u)\n"
    "torch.func.functional_call(both, {'0.weight': w[None]}, (x,)).sum().backward()", doubled,
)
program(
    "functional_call", "for-each-sample", "under vmap of grad",
    f"{LAYER}loss = lambda weights, u: torch.func.functional_call(layer, weights, (u,)).pow(2).sum()\n"
    "return torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(layer.named_parameters()), torch.stack([x, w]))['weight']",
    lambda x, w: (2 * (x @ w) * x, 2 * (w @ w) * w),
)

# Hooks

program("register_hook", "leaf", "on a leaf", f"x.register_hook(lambda g: g * 3)\n{PRODUCT}", lambda x, w: (3 * w, x))
program("register_hook", "order", "twice on one tensor", "y = x * w\ny.register_hook(lambda g: g + 1)\ny.register_hook(lambda g: g * 3)\ny.sum().backward()", lambda x, w: (6 * w, 6 * x))
program("register_hook", "after-the-sum", "on a leaf with two uses", "x.register_hook(lambda g: g * g)\n(x * w + x).sum().backward()", lambda x, w: ((w + 1) ** 2, x))
program("register_hook", "each-pass", "on a leaf, over two passes", f"x.register_hook(lambda g: g * g)\n{PRODUCT}\n{PRODUCT}", lambda x, w: (2 * w * w, 2 * x))
program("register_hook", "removed", "that is removed again", f"x.register_hook(lambda g: g * 3).remove()\n{PRODUCT}", of_product)
program("register_hook", "one-of-two-outputs", "on one output of split", "a, b = (x * w).split(2)\nb.register_hook(lambda g: g * 3)\n(a.sum() + b.sum()).backward()", lambda x, w: (w * [1, 1, 3], x * [1, 1, 3]))
program("register_hook", "under-grad", "on a leaf, under autograd.grad", f"x.register_hook(lambda g: g * 3)\nreturn {GRAD}((x * w).sum(), x)[0]", lambda x, w: [3 * w])
program("register_hook", "intermediate-under-grad", "on an intermediate tensor that autograd.grad asks for", f"y = x * w\ny.register_hook(lambda g: g * 3)\nreturn {GRAD}((y * w).sum(), y)[0]", lambda x, w: [3 * w])
program("register_hook", "before-a-write", "on a tensor that is then written in place", "y = x * w\ny.register_hook(lambda g: g + 1)\ny.mul_(2)\ny.sum().backward()", lambda x, w: (3 * w, 3 * x))
program("register_hook", "around-a-write", "before and after a write in place", "y = x * w\ny.register_hook(lambda g: g + 1)\ny.mul_(2)\ny.register_hook(lambda g: g + 2)\ny.sum().backward()", lambda x, w: (7 * w, 7 * x))
program("register_hook", "node", "on a backward function", "y = x * w\ny.grad_fn.register_hook(lambda ins, outs: (ins[0] * 3, ins[1]))\ny.sum().backward()", lambda x, w: (3 * w, x))
program("register_hook", "second-derivative", "under a second derivative", f"y = x * x\ny.register_hook(lambda g: g * 3)\n(g,) = {GRAD}(y, x, w, create_graph=True)\ng.sum().backward()", lambda x, w: (6 * w, 6 * x))
program("register_prehook", "node", "on a backward function", "y = x * w\ny.grad_fn.register_prehook(lambda outs: (outs[0] * 2,))\ny.sum().backward()", doubled)
program("register_post_accumulate_grad_hook", "each-pass", "over two passes", f"def halve(t):\n    t.grad.div_(2)\nx.register_post_accumulate_grad_hook(halve)\n{PRODUCT}\n{PRODUCT}", lambda x, w: (0.75 * w, 2 * x))
program("register_multi_grad_hook", "all", "on two leaves", f"seen = []\ntorch.autograd.graph.register_multi_grad_hook([x, w], seen.extend)\n{PRODUCT}\nreturn torch.cat(seen)", of_product)
HOOKS = "torch.autograd.graph.saved_tensors_hooks"
program("saved_tensors_hooks", "packed", "that pack and unpack", f"with {HOOKS}(lambda t: t.detach() * 2, lambda t: t / 2):\n    y = (x * w).exp()\ny.sum().backward()", lambda x, w: (w * np.exp(x * w), x * np.exp(x * w)))
program("saved_tensors_hooks", "second-derivative", "under a second derivative", f"with {HOOKS}(lambda t: t.detach().clone(), lambda t: t):\n    y = x.exp()\n{GRAD}(y.sum(), x, create_graph=True)[0].sum().backward()", lambda x, w: (np.exp(x), 0 * w))
program("save_on_cpu", "transposed", "with a transposed tensor", "with torch.autograd.graph.save_on_cpu():\n    y = torch.stack([x, w]).t().prod(1)\ny.sum().backward()", of_product)

FULL_HOOK = "register_full_backward_hook"
THROUGH_LAYER = "layer(x).sum().backward()\nreturn grads_of(x, layer.weight)"
program(FULL_HOOK, "changes", "that changes the input's gradient", f"{LAYER}layer.{FULL_HOOK}(lambda m, ins, outs: (ins[0] * 3,))\n{THROUGH_LAYER}", lambda x, w: (3 * w, x))
program(FULL_HOOK, "called-twice", "on a module that is called twice", f"{LAYER}layer.{FULL_HOOK}(lambda m, ins, outs: (ins[0] * outs[0],))\n(layer(x) * 2 + layer(x) * 3).sum().backward()\nreturn grads_of(x)", lambda x, w: [13 * w])
program(FULL_HOOK, "constant-input", "on a module whose input needs no gradient", f"{LAYER}seen = []\nlayer.{FULL_HOOK}(lambda m, ins, outs: seen.extend(outs))\n(layer(x.detach()) * 3).sum().backward()\nreturn torch.cat([grads_of(layer.weight), *seen])", lambda x, w: (3 * x, 3))
program(
    FULL_HOOK, "second-derivative", "on MSELoss, under a second derivative",
    f"loss = torch.nn.MSELoss(reduction='sum')\nloss.{FULL_HOOK}(lambda m, ins, outs: None)\n{GRAD}(loss(x, w.detach()), x, create_graph=True)[0].sum().backward()", lambda x, w: (2 + 0 * x, 0 * w),
)
program(FULL_HOOK, "retained", "over two passes on a retained graph", f"{LAYER}layer.{FULL_HOOK}(lambda m, ins, outs: (ins[0] * 3,))\ny = layer(x).sum()\ny.backward(retain_graph=True)\ny.backward()\nreturn grads_of(x)", lambda x, w: [6 * w])
program("register_full_backward_pre_hook", "changes", "that changes the output's gradient", f"{LAYER}layer.register_full_backward_pre_hook(lambda m, outs: (outs[0] * 2,))\n{THROUGH_LAYER}", doubled)

# retain_grad

program("retain_grad", "two-uses", "on a tensor with two uses", "y = x * w\ny.retain_grad()\n(y * y + y).sum().backward()\nreturn grads_of(y)", lambda x, w: [2 * x * w + 1])
program("retain_grad", "two-passes", "over two passes", "y = x * 2\ny.retain_grad()\nz = (y * w).sum()\nz.backward(retain_graph=True)\nz.backward()\nreturn grads_of(y, x)", lambda x, w: (2 * w, 4 * w))
program("retain_grad", "called-twice", "called twice", "y = x * 2\ny.retain_grad()\ny.retain_grad()\n(y * w).sum().backward()\nreturn grads_of(y)", lambda x, w: [w])
program("retain_grad", "two-outputs", "on both outputs of split", "a, b = (x * 2).split(2)\na.retain_grad()\nb.retain_grad()\n(torch.cat([a, b]) * w).sum().backward()\nreturn grads_of(a, b)", lambda x, w: [w])
program("retain_grad", "view", "on a view", "v = (x * 2)[1:]\nv.retain_grad()\n(v * w[1:]).sum().backward()\nreturn grads_of(v)", lambda x, w: [w[1:]])
program("retain_grad", "before-a-write", "on a tensor that is then written in place", "y = x * 2\ny.retain_grad()\ny.mul_(3)\n(y * w).sum().backward()\nreturn grads_of(y)", lambda x, w: [w])
program("retain_grad", "before-a-hook", "before a hook that changes the gradient", "y = x * 2\ny.retain_grad()\ny.register_hook(lambda g: g * 3)\n(y * w).sum().backward()\nreturn grads_of(y)", lambda x, w: [3 * w])

# Sparse gradients. The table has the rows x and w, and each lookup takes row 1 twice and row 0 once.

TABLE = "table = torch.stack([x, w]).detach().requires_grad_()\ni = torch.tensor([1, 0, 1], device=x.device)\n"
LOOKUPS = {
    "embedding": "F.embedding(i, {}, sparse=True)", "embedding_bag": "F.embedding_bag(i[:, None], {}, mode='sum', sparse=True)",
    "gather": "torch.gather({}, 0, i[:, None].expand(3, 3), sparse_grad=True)",
}
for op, lookup in LOOKUPS.items():
    sparse, dense = f"({lookup.format('table')} * w.detach()).sum()", "(table * x.detach()).sum()"
    for word, where, steps, times, with_dense in [
        ("once", "", [sparse], 1, 0), ("twice", ", accumulated twice", [sparse, sparse], 2, 0), ("two-uses", ", from two uses", [f"({sparse} + {sparse})"], 2, 0),
        ("then-dense", ", and then a dense one", [sparse, dense], 1, 1), ("after-dense", ", after a dense one", [dense, sparse], 1, 1),
        ("tied", " and a dense one in one pass", [f"({sparse} + {dense})"], 1, 1),
        ("through-a-product", ", passed on through a product", [sparse.replace("table", "table * 2")], 2, 0),
        ("through-a-view", ", passed on through a view", [sparse.replace("table", "table.view(-1).view(2, 3)")], 1, 0),
    ]:
        body = TABLE + "".join(f"{step}.backward()\n" for step in steps) + "return grads_of(table)"
        program(op, f"sparse-gradient-{word}", f"with a sparse gradient{where}", body, lambda x, w, n=times, d=with_dense: (n * w + d * x, 2 * n * w + d * x))
program(
    "embedding", "sparse-gradient-padding", "with a sparse gradient and padding_idx",
    f"{TABLE}(F.embedding(i, table, padding_idx=0, sparse=True) * w.detach()).sum().backward()\nreturn grads_of(table)", lambda x, w: (0 * w, 2 * w),
)
program(
    "sparse_mm", "sparse-leaf-twice", "accumulated twice onto a sparse leaf",
    "s = torch.diag(x.detach()).to_sparse().requires_grad_()\nfor _ in range(2):\n    torch.sparse.mm(s, w[:, None]).sum().backward()\nreturn torch.cat([s.grad.to_dense().diagonal(), w.grad])", doubled,
)

# Checkpoints. Up to 1.10 there was only the reentrant kind, and no argument to ask for it.

for kind, named, option in [("default", "by default", ""), ("reentrant", "with use_reentrant=True", ", use_reentrant=True"), ("non-reentrant", "with use_reentrant=False", ", use_reentrant=False")]:
    for word, where, body, gradients in [
        ("two-inputs", "of two inputs", "checkpoint(torch.mul, x, w**).sum().backward()", of_product),
        ("captured", "of a function that captures a leaf", "checkpoint(lambda u: u * w, x**).sum().backward()", of_product),
        ("shared", "twice over one leaf", "checkpoint(lambda u: u * w, checkpoint(lambda u: u * w, x**)**).sum().backward()", lambda x, w: (w * w, 2 * x * w)),
        ("nested", "inside another", "checkpoint(lambda u: checkpoint(torch.mul, u * 2, w**), x**).sum().backward()", doubled),
        ("same-input-twice", "given one tensor twice", "checkpoint(torch.mul, x, x**).sum().backward()", lambda x, w: (2 * x, 0 * w)),
        ("unused-output", "with an output that isn't used", "checkpoint(lambda u, v: (u.exp(), u * v), x, w**)[1].sum().backward()", of_product),
        ("constant-output", "with an output that needs no gradient", "checkpoint(lambda u, v: (u * v, torch.ones_like(u)), x, w**)[0].sum().backward()", of_product),
        ("other-arguments", "with a number and None among its arguments", "checkpoint(lambda n, u, _, v: n * u * v, 2, x, None, w**).sum().backward()", doubled),
        ("in-place", "of a function that writes in place", "checkpoint(lambda u, v: (u * v).mul_(2).relu_(), x, w**).sum().backward()", lambda x, w: (2 * w * (x * w > 0), 2 * x * (x * w > 0))),
        ("retained", "over two passes on a retained graph", "y = checkpoint(torch.mul, x, w**).sum()\ny.backward(retain_graph=True)\ny.backward()", doubled),
        ("hook", "with a hook on its input", "y = x * 1\ny.register_hook(lambda g: g * 3)\ncheckpoint(torch.mul, y, w**).sum().backward()", lambda x, w: (3 * w, x)),
        # Dropout is linear, so its gradient times its input is its output, if the same mask is drawn again.
        ("dropout", "of dropout, in the sum of gradient × input - output + input", "y = checkpoint(lambda u: F.dropout(u.expand(40, 3)), x**).sum(0)\ny.sum().backward()\nreturn x.grad * x - y + x", lambda x, w: [x]),
        ("sequential", "in segments", "checkpoint_sequential([lambda u: u * w, lambda u: u * 2, torch.neg, torch.neg], 2, x**).sum().backward()", doubled),
    ]:
        program("checkpoint", f"{kind}-{word}", f"{where}, {named}", body.replace("**)", f"{option})"), gradients)
for word, where, body, gradients in [
    ("constant-input", "of an input that needs no gradient", "checkpoint(lambda u: u * w, x.detach()**).sum().backward()", lambda x, w: (0 * x, x)),
    ("nested-arguments", "with tensors in a list and a keyword", "checkpoint(lambda us, v: {'y': us[0] * v}, [x], v=w**)['y'].sum().backward()", of_product),
    ("second-derivative", "under a second derivative", f"y = checkpoint(lambda u: u * u * w, x**)\n{GRAD}(y.sum(), x, create_graph=True)[0].sum().backward()", doubled),
    ("gradient-inside", "of a function that takes a gradient", f"checkpoint(lambda u: {GRAD}((u * u * w).sum(), u, create_graph=True)[0], x**).sum().backward()", doubled),
    (
        "selective", "that keeps the results of one operator",
        "from torch.utils.checkpoint import create_selective_checkpoint_contexts as contexts\n"
        "checkpoint(lambda u: (u * w).exp() * 2, x, context_fn=lambda: contexts([torch.ops.aten.exp.default])**).sum().backward()",
        lambda x, w: (2 * w * np.exp(x * w), 2 * x * np.exp(x * w)),
    ),
]:
    program("checkpoint", f"non-reentrant-{word}", f"{where}, with use_reentrant=False", body.replace("**)", ", use_reentrant=False)"), gradients)

# Documented traps

NOT_REENTRANT = "Pass use_reentrant=False to checkpoint."
trap(
    "backward", "saved-tensor-written", "after a saved tensor was written in place", "y = (x * w).exp()\ny.add_(1)\ny.sum().backward()",
    "The autograd notes promise an error if a tensor that the backward pass needs has been modified by an inplace operation.",
    "Write y = y + 1 in place of y += 1, or clone the tensor before the write. torch.autograd.set_detect_anomaly(True) names the call that saved it.",
)
trap(
    "backward", "weight-stepped", "after a weight was updated between the forward and the backward pass", "y = (x * w).sum()\nwith torch.no_grad():\n    w.sub_(1)\ny.backward()",
    "The autograd notes promise an error if a tensor that the backward pass needs has been modified by an inplace operation.",
    "Run every backward pass that needs a weight before the optimizer's step, or run the forward pass again after it.",
)
trap(
    "backward", "data-written", "after a saved tensor was written through .data", "y = (x * w).sum()\nw.data.mul_(2)\ny.backward()",
    "A write through .data is hidden from autograd's check, so the backward pass silently uses the new values.",
    "Write under torch.no_grad(), or to detach(). Autograd then raises an error where it needs the old values.",
)
trap(
    "backward", "freed-graph", "through a graph a second time", "y = (x * w).sum()\ny.backward()\ny.backward()",
    "The docs free a graph's saved tensors in its first backward pass.",
    "Detach a state that is carried from one step to the next, or sum the losses and call backward once. Pass retain_graph=True only if two passes are meant.",
)
trap(
    "backward", "leaf-written", "after a leaf was written in place", f"x[0].mul_(2)\n{PRODUCT}",
    "Autograd refuses a write in place to a leaf that requires a gradient, and to a view of one.",
    "Update a parameter under torch.no_grad(). If the write belongs to the computation, make it on a clone.",
)
trap(
    "backward", "rewrapped", "through a tensor that was made anew from values", "(torch.tensor(x.tolist()).to(x) * w).sum().backward()",
    "torch.tensor makes a new leaf, so no gradient reaches what its values came from.", "Assemble tensors with torch.stack or torch.cat.",
)
trap(
    "retain_grad", "left-out", "left out for a tensor that is no leaf", "y = x * 2\n(y * w).sum().backward()\nreturn grads_of(y)",
    "The docs fill in .grad only for leaves, and for tensors that retain it. Here it stays None.",
    "Call retain_grad() on the tensor before the backward pass. Make a parameter on its final device and in its final dtype, since .to() gives a tensor that is no leaf.",
)
trap(
    "register_hook", "writes-its-argument", "that writes to its argument", "y = x * 1\ny.register_hook(lambda g: g.mul_(3))\n(y + w).backward(torch.ones_like(x))",
    "The docs say that a hook should not modify its argument, which other tensors' gradients may share.", "Return a new tensor from the hook, as in g * 3.",
)
trap(
    FULL_HOOK, "output-written", "on a module whose output is then written in place", f"{LAYER}layer.{FULL_HOOK}(lambda m, ins, outs: None)\nlayer(x).relu_().sum().backward()",
    "The docs forbid writing in place to the inputs or outputs of a module with a backward hook.", "Set inplace=False on the activation that follows, or register a hook on the output tensor.",
)
trap(
    "unbind", "output-written", "with a write in place to one of its outputs", "y = x * w\ny.unbind(0)[0].mul_(2)\ny.sum().backward()",
    "Autograd can't follow a write to one of several views that one call returned, and refuses it.", "Take the view by indexing, as in y[0], or work out of place.",
)
trap(
    "expand", "written", "with a write in place to its result", "(x * w).expand(2, 3).mul_(2).sum().backward()",
    "The docs of expand warn that a write in place may go wrong, since several elements share their memory.", "Clone the expanded tensor before writing to it, or use repeat.",
)
trap(
    "index_put", "repeated-index", "with an index that repeats", "y = torch.zeros_like(x)\ny[[0, 0, 1]] = x * w\ny.sum().backward()",
    "The docs leave the result undefined where indices repeat and accumulate is off. A value that was overwritten still gets a gradient.",
    "Make the indices unique, or sum the values with index_add or index_put_(accumulate=True).",
)
trap(
    "checkpoint", "reentrant-constant-input", "of an input that needs no gradient, with use_reentrant=True", "(checkpoint(lambda u: u * w, x.detach(), use_reentrant=True) + x).sum().backward()",
    "The docs ask that an input of a reentrant checkpoint require a gradient. Otherwise the weights inside get none.", NOT_REENTRANT,
)
trap(
    "checkpoint", "reentrant-nested-arguments", "of tensors in a list, with use_reentrant=True", "checkpoint(lambda u, vs: [u * vs[0]], x, [w], use_reentrant=True)[0].sum().add(x.sum()).backward()",
    "The docs say that a reentrant checkpoint doesn't see tensors inside lists or dicts.", NOT_REENTRANT,
)
trap(
    "checkpoint", "reentrant-under-grad", "under autograd.grad, with use_reentrant=True", f"return {GRAD}(checkpoint(torch.mul, x, w, use_reentrant=True).sum(), x)[0]",
    "The docs say that a reentrant checkpoint works only with backward, and without its inputs argument.", NOT_REENTRANT,
)
trap(
    "checkpoint", "other-function-later", "of a function that has changed by the backward pass", "y = x\nfor n in (2, 3):\n    y = checkpoint(lambda u: u * (w * n), y, use_reentrant=False)\ny.sum().backward()",
    "The docs warn that the gradient may be silently wrong if the function does something else when it is run again.",
    "Pass a loop's variables to checkpoint as arguments. A lambda that captures them sees only their last values.",
)
CUSTOM = "class Custom(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x):\n        {}\n\n    @staticmethod\n    def backward(ctx, g):\n        return {}\n\n"
trap(
    "Function", "saved-intermediate", "that saves an intermediate result, under a second derivative",
    CUSTOM.format("ctx.slope = 3 * x * x\n        return x ** 3", "g * ctx.slope") + f"{GRAD}((Custom.apply(x) * w).sum(), x, create_graph=True)[0].sum().backward()",
    "Autograd records nothing inside forward, so a second derivative silently misses the part that goes through such a result.",
    "Save only inputs and outputs, and work the rest out in backward. Or mark backward as once_differentiable, to get an error.",
)
trap(
    "Function", "view-written", "that returns a view, which is then written in place", CUSTOM.format("return x.view_as(x)", "-g") + "Custom.apply(x * w).mul_(2).sum().backward()",
    "A write to a view that a Function returned would bypass its backward, so autograd refuses it.", "Return a clone from forward, or clone the output before writing to it.",
)
