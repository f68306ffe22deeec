"""A build is held to the docs of its own day, where those promised something else."""

from packaging.version import Version

from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation

_COMPLEX = "Up to 1.6, PyTorch's notes gave complex gradients JAX's convention, the conjugate one."
_COSINE = "Before 1.12, cosine_similarity bounded the product of the norms, as its docs then said."


def in_its_day(case: Case, expected: Expectation | None, version: Version) -> Expectation | None:
    if expected is None or case.own:
        return expected
    if case.is_complex and version.release < (1, 7):
        return expected._replace(excuse=_COMPLEX)
    if case.op == "cosine_similarity" and version.release < (1, 12):
        has_zero_vector = any(not any(tensor.values) for tensor in case.inputs)
        return expected._replace(excuse=_COSINE) if has_zero_vector else expected
    return expected
