"""Declare short chains that write in place, through a view or through an index."""

from gradwatch_suites.core.case import CHAIN, COMPOSITION, WAYS
from gradwatch_suites.generators.declare import scenario
from gradwatch_suites.generators.families import UNEVEN
from gradwatch_suites.generators.modules import values
from gradwatch_suites.oracle.answers import FiniteDifferences

OTHER_WAYS = ("forward", "reverse-over-reverse", "func-grad", "checkpoint")


def chain(op: str, words: list[str], steps: list[str], output: str = "y", in_full: bool = False) -> None:
    """Declare steps on a 3 × 3 `x` and a 0-d `w`. `in_full` adds other ways, and torch.compile."""
    setup = "\n    ".join(["def chain(x, w):", *steps, f"return {output}"])
    for (mode, order), way in WAYS.items():
        if way == "reverse" or (in_full and way in OTHER_WAYS):
            scenario(
                op, ["chain", *words, way * (way != "reverse")], mode, "chain(x, w)", FiniteDifferences(),
                inputs={"x": values(3, 3), "w": 0.625}, order=order, setup=setup, upstream=tuple(map(float, UNEVEN)),
                where=f"in the steps {'; '.join(steps)}", topic=COMPOSITION if in_full and way == "reverse" else CHAIN,
            )


# The view and its base are both used afterwards, so a write has to show in the graph of each.
BOTH = "torch.cat([y.reshape(-1), v.reshape(-1)])"
for op, word, view in [
    ("select", "row", "y[0]"), ("select", "column", "y[:, 1]"), ("select", "element", "y[1][2]"),
    ("slice", "rows", "y[1:]"), ("slice", "step", "y[:, ::2]"), ("narrow", "columns", "y.narrow(1, 1, 2)"),
    ("t", "whole", "y.t()"), ("t", "sliced", "y.t()[1:, :2]"), ("view", "flat", "y.view(-1)[2:7]"),
    ("unsqueeze", "permuted", "y.unsqueeze(0).permute(2, 0, 1)"), ("diagonal", "main", "y.diagonal()"),
    ("unfold", "windows", "y.view(-1).unfold(0, 2, 2)"), ("as_strided", "offset", "y.as_strided((2, 2), (4, 1), 1)"),
]:
    for name, step in [
        ("scaled", "v.mul_(3).add_(w * w)"), ("product", "v.mul_(w)"), ("copied", "v.copy_(w * w)"), ("zeroed", "v.zero_()"),
        ("relu", "v.relu_()"), ("sigmoid", "v.sigmoid_()"), ("masked", "v.masked_fill_(v > 0, 1)"),
        ("base-written", "y.mul_(3).add_(w)"),
    ]:
        chain(op, [word, name], ["y = x * x - 1", f"v = {view}", step], BOTH, in_full=name == "scaled")
    chain(op, [word, "buffer"], ["y = x.new_zeros(3, 3)", f"v = {view}", "v.add_(w * w)", "y.add_(x)"], BOTH)
    if op not in ("view", "unfold"):  # which need a contiguous base
        chain(op, [word, "transposed-base"], ["y = (x * x).t().contiguous().t()", f"v = {view}", "v.mul_(3).add_(w)"], BOTH)

for word, index in [
    ("row-mask", "x[:, 0] > 0"), ("mask", "x > 0"), ("column-mask", ":, x[0] > 0"), ("empty-mask", "x > 9"),
    ("list", "[2, 0]"), ("negative", "[-1, 0], [-2, 2]"), ("columns", ":, [2, 0]"), ("grid", "[[0], [2]], [1, 0]"),
    ("mixed", "1, [2, 0]"), ("new-axis", "None, ..., [1]"), ("0-d", "torch.tensor(1)"), ("slices", "1:, ::2"),
]:
    for name, steps in [
        ("scaled", ["y[i] = 3 * y[i] + w * w"]), ("added", ["y[i] += w"]), ("squared", ["y[i] = y[i].clone() ** 2"]),
        ("broadcast", ["y[i] = w"]), ("number", ["y[i] = 0"]), ("twice", ["y[i] = x[i] * w", "y[0] = y[2] + y[1]"]),
    ]:
        written = [step.replace("[i]", f"[{index}]") for step in steps]
        chain("index_put", [word, name], ["y = x * x", *written], in_full=name == "scaled")
    chain("index", [word, "twice"], [f"y = (x * x)[{index}].reshape(-1)", "y = y[y > 0.5] * w"])

chain("index_put", ["recurrence"], ["y = x.new_zeros(4, 3)", "for t in range(3): y[t + 1] = (y[t].clone() * w + x[t]).tanh()"], in_full=True)
chain("index_put", ["swap"], ["y = x * x", "y[[0, 1]] = y[[1, 0]] * w"], in_full=True)
chain("index_put", ["accumulated"], ["y = x * x", "i = torch.tensor([0, 2, 0], device=x.device)", "y.index_put_((i,), x * w, accumulate=True)"], in_full=True)
chain("transpose", ["in-place"], ["y = x * x", "y.transpose_(0, 1).unsqueeze_(0)", "y[0, 1].mul_(3).add_(w * w)"], in_full=True)
chain("view_as_complex", ["written"], ["y = (x * x)[:, :2].contiguous()", "torch.view_as_complex(y).mul_(2j).add_(w * w)"], in_full=True)
chain("conj", ["written"], ["z = torch.complex(x * x, x)", "z.conj()[0].mul_(2 + 1j).add_(w * w)", "y = torch.view_as_real(z)"], in_full=True)
