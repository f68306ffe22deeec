"""Judge a build of torch by the docs of its own version, where those differ from today's."""

from __future__ import annotations

import re

from packaging.version import Version

from gradwatch_suites.core.case import GRADIENTS, OUTPUT, PARAMETERS, RATES, Case
from gradwatch_suites.core.expectation import Expectation

_COMPLEX = "Up to 1.6, PyTorch's notes gave complex gradients JAX's convention, the conjugate one."
_COSINE = "Before 1.12, cosine_similarity bounded the product of the norms, as its docs then said."
_NO_ALGORITHM = "Before 1.10, the docs of an optimizer only cited a paper, and gave no algorithm."
_HOOKS = "Before 2.0, the autograd notes didn't say when each kind of hook runs."
# For a case that is more than a call: its mode, a pattern for its code, the minor from which
# today's docs hold for it, and what was so before. The first that fits applies.
_OF_SCENARIOS = [
    (RATES, r"lr=torch\.tensor", (2, 5), "Before 2.5, the docs of SGD took only a number as lr."),
    (
        RATES,
        "",
        (1, 4),
        "Before 1.4, the docs changed on when a scheduler steps and how it chains.",
    ),
    (PARAMETERS, r"lr=w\.new_tensor", (2, 5), "Before 2.5, most docs took only a number as lr."),
    (PARAMETERS, r"RAdam\(.*eps=", (2, 0), "Before 2.0, RAdam's docs put eps under the root."),
    (
        PARAMETERS,
        r"SGD\(.*weight_decay=.*maximize",
        (1, 13),
        "Before 1.13, SGD maximized by reversing its whole step, as its docs then said.",
    ),
    (PARAMETERS, "", (1, 10), _NO_ALGORITHM),
    (
        OUTPUT,
        r"padding_mask=[^)]*-inf",
        (1, 13),
        "Before 1.13, the docs had no padding mask of floats.",
    ),
    (OUTPUT, r"attn_mask=[^=]* > 0", (1, 6), "Before 1.6, the docs had attn_mask added as it is."),
    (GRADIENTS, r"(?s)register_hook.*autograd\.grad\(\(|mul_\(2\).*register_hook", (2, 0), _HOOKS),
    (GRADIENTS, r"(?s)retain_grad.*(mul_|register_hook)", (2, 0), _HOOKS),
    (
        GRADIENTS,
        r"(?s)backward_hook.*layer\(x\.detach",
        (1, 9),
        "Before 1.9, such a hook ran only where an input's gradient was computed.",
    ),
    (GRADIENTS, r"checkpoint\(.*None, w", (1, 9), "Before 1.9, checkpoint took only tensors."),
    (GRADIENTS, r"checkpoint\(.*v=w", (1, 13), "Before 1.13, checkpoint passed on no keywords."),
    (
        "backward",
        r"\* g\.double",
        (1, 3),
        "Before 1.3, a Function had to give a gradient in its input's dtype.",
    ),
]


def earlier_docs(case: Case) -> tuple[tuple[int, ...], str]:
    """Return the minor version from which today's docs hold for a case, and what they said before.

    Both values are empty if no change in the docs concerns the case.
    """
    if case.own:
        return (), ""
    for mode, pattern, since, excuse in _OF_SCENARIOS:
        if case.mode == mode and re.search(pattern, case.setup + case.expr):
            return since, excuse
    if case.is_complex:
        return (1, 7), _COMPLEX
    if case.op == "cosine_similarity" and any(not any(tensor.values) for tensor in case.inputs):
        return (1, 12), _COSINE
    return (), ""


def for_version(case: Case, expected: Expectation | None, version: Version) -> Expectation | None:
    """Return the expectation, with an excuse if this version's docs promised something else."""
    since, excuse = earlier_docs(case)
    return expected._replace(excuse=excuse) if expected and version.release < since else expected
