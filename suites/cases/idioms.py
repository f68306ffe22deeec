"""Declare risky expressions that people often write, each beside its safe form.

Every operator in such an expression can be right while the whole is NaN, so a departure from the
true answer is blamed on the expression.
"""

from math import inf
from typing import Any

from mpmath import mp

from suites.declare import SATURATED, case, from_expression
from suites.oracle.answers import Reference
from suites.references import clamp, cosine, logsumexp, norm, softplus, std, var


def idiom(
    name: str,
    op: str,
    inputs: dict[str, Any],
    risky: tuple[str, Reference],
    safe: tuple[str, Reference],
    *,
    title: str,
    cause: str,
    advice: str,
) -> None:
    """Declare a risky form and its safe form, each given as an expression and its reference."""
    where = f"in {risky[0]}"
    case(
        name, op, risky[0], inputs, from_expression(risky[1], cause), where=where, title=title,
        advice=advice, safe_form=f"{name}-safe",
    )
    case(
        f"{name}-safe", op, safe[0], inputs, safe[1], where=f"in {safe[0]}",
        title=f"The safe form of {risky[0]}", advice=advice,
    )


def positive_part(function: Any) -> Reference:
    """Return a reference that applies `function` to the positive elements, and is 0 elsewhere."""
    return lambda x: [function(value) if value > 0 else 0 for value in x]


def masked(function: Any, keep: list[bool]) -> Reference:
    """Return a reference that applies `function` where `keep` is true, and is 0 elsewhere.

    It is for a safe form, whose mask is data that no gradient passes through.
    """
    return lambda x: [function(value) if kept else 0 for value, kept in zip(x, keep, strict=True)]


UNTAKEN = "the branch that where didn't take gets a zero gradient, and 0 × inf is NaN."
INNER_WHERE = "Give the bad branch a harmless input, with a second where inside it."
ROOT = "the root's slope at 0 is infinite, and the inner slope is 0."

for op, function in [("sqrt", mp.sqrt), ("log", mp.log), ("reciprocal", lambda x: 1 / x)]:
    inner = "torch.where(x > 0, x, torch.ones_like(x))"
    idiom(
        f"where-{op}", "where", {"x": [0.0, 4.0]},
        (f"torch.where(x > 0, x.{op}(), torch.zeros_like(x))", positive_part(function)),
        (
            f"torch.where(x > 0, {inner}.{op}(), torch.zeros_like(x))",
            masked(function, [False, True]),
        ),
        title=f"torch.where around {op} still gives a NaN gradient", cause=UNTAKEN,
        advice=INNER_WHERE,
    )
idiom(
    "where-exp", "where", {"x": [SATURATED]},
    ("torch.where(x > 0, x, x.exp() - 1)", lambda x: x),
    ("torch.where(x > 0, x, x.clamp(max=0).exp() - 1)", lambda x: x),
    title="torch.where around an exp that overflows gives a NaN gradient", cause=UNTAKEN,
    advice="Clamp the input of the branch that isn't taken.",
)
idiom(
    "clamp-then-sqrt", "clamp", {"x": [0.0]},
    ("x.clamp(min=0).sqrt()", lambda x: mp.sqrt(max(x[0], 0))),
    ("x.clamp(min=1e-6).sqrt()", lambda x: mp.sqrt(max(x[0], 1e-6))),
    title="clamp(min=0) before sqrt doesn't keep the gradient finite",
    cause="the root's slope at the bound is infinite.", advice="Clamp to a small positive bound.",
)
idiom(
    "var-then-sqrt", "var", {"x": [1.0, 1.0, 1.0]},
    ("x.var().sqrt()", std), ("(x.var() + 1e-6).sqrt()", lambda x: mp.sqrt(var(x) + 1e-6)),
    title="The square root of var gives a NaN gradient at a constant input", cause=ROOT,
    advice="Put an eps under the root.",
)
idiom(
    "norm-by-hand", "sqrt", {"x": [0.0, 0.0]},
    ("(x * x).sum().sqrt()", norm),
    ("(x * x).sum().add(1e-6).sqrt()", lambda x: mp.sqrt(x @ x + 1e-6)),
    title="A hand-written norm or RMSE gives a NaN gradient at zero", cause=ROOT,
    advice="Put an eps under the root, or use x.norm().",
)
idiom(
    "acos-of-cosine", "acos", {"x": [1.0, 0.0], "y": [2.0, 0.0]},
    ("F.cosine_similarity(x, y, 0).acos()", lambda x, y: mp.acos(min(cosine(x, y), 1))),
    (
        "F.cosine_similarity(x, y, 0).clamp(-0.9999, 0.9999).acos()",
        lambda x, y: mp.acos(clamp(cosine(x, y), -0.9999, 0.9999)),
    ),
    title="acos of a cosine gives a NaN gradient for parallel vectors",
    cause="acos has an infinite slope at 1, where the cosine's slope is 0.",
    advice="Clamp the cosine to just inside [-1, 1].",
)
idiom(
    "log-of-softmax", "softmax", {"x": [SATURATED * 2, 0.0]},
    ("F.softmax(x, 0).log()", lambda x: x - logsumexp(x)),
    ("F.log_softmax(x, 0)", lambda x: x - logsumexp(x)),
    title="The log of a softmax gives -inf and a NaN gradient",
    cause="the smaller probability underflows to 0 before the log.", advice="Use F.log_softmax.",
)
idiom(
    "log-of-sigmoid", "sigmoid", {"x": [SATURATED * -2]},
    ("x.sigmoid().log()", lambda x: -softplus(-x[0])),
    ("F.logsigmoid(x)", lambda x: -softplus(-x[0])),
    title="The log of a sigmoid gives -inf and a NaN gradient",
    cause="the sigmoid underflows to 0 before the log.", advice="Use F.logsigmoid.",
)
idiom(
    "softplus-by-hand", "exp", {"x": [SATURATED]},
    ("(1 + x.exp()).log()", lambda x: softplus(x[0])), ("F.softplus(x)", lambda x: x),
    title="log(1 + exp(x)) overflows and gives a NaN gradient",
    cause="exp overflows before the log.", advice="Use F.softplus.",
)
idiom(
    "entropy-by-hand", "log", {"x": [0.0]},
    ("x * x.log()", lambda x: x[0] * mp.log(x[0]) if x[0] else 0),
    ("x * x.clamp(min=1e-6).log()", lambda x: x[0] * mp.log(max(x[0], 1e-6))),
    title="p * log(p) gives NaN at a probability of 0", cause="it multiplies 0 by -inf.",
    advice="Clamp the probability inside the log.",
)
idiom(
    "mask-by-multiplying", "mul", {"x": [-inf, 1.0]},
    ("x * x.new_tensor([0, 1])", lambda x: [0, x[1]]),
    ("x.masked_fill(x.new_tensor([0, 1]) == 0, 0)", lambda x: [0, x[1]]),
    title="Multiplying by a mask doesn't remove an inf", cause="it multiplies 0 by inf.",
    advice="Use masked_fill.",
)
idiom(
    "relu-difference", "relu", {"x": [0.0]},
    ("F.relu(x) - F.relu(-x)", lambda x: x), ("x.clone()", lambda x: x),
    title="relu(x) - relu(-x) is x, but its gradient at 0 is 0",
    cause="each relu takes its own subgradient at the kink.",
    advice="The chain rule doesn't hold for subgradients. Write the function without the kinks.",
)
