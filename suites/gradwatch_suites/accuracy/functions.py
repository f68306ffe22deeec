"""Declare the functions that are swept, each with its true derivatives in closed form.

The oracle's differences would take hours at this many points. These formulas stand in for it, and
a test holds each to it. They are arranged so that nothing cancels, and work on long doubles, in
which no power of a double overflows. At a kink they give either side's slope, and NaN where the
function has none.
"""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import cos, exp, log, sign, sin, sqrt, tanh, where

from gradwatch_suites.accuracy import special
from gradwatch_suites.accuracy.special import ROOT_2, ROOT_PI, Array, bell, bell_slope, sigmoid

Formula = Callable[..., Any]
# What tells the forms of one operator apart: an exponent, the order of a norm, or an approximation.
_ARGUMENT = re.compile(r"(?<![\w.])-?\d(?:\.5)?(?![\w.])|tanh(?!\()")
LN2, LN10 = math.log(2), math.log(10)


@dataclass(frozen=True)
class SweptFunction:
    """An expression that gives one number for each element of x, or for each pair of x and y."""

    op: str
    expr: str
    inputs: tuple[str, ...]
    wrt: tuple[str, ...]
    # It gives f' and f'' if one input is differentiated, and else fx, fy, fxx, fxy and fyy.
    formula: Formula
    domain: Callable[..., Array] | None  # where it is tried, if not everywhere

    @functools.cached_property
    def revision(self) -> str:
        return hashlib.sha256(f"{self.expr} {self.wrt}".encode()).hexdigest()[:16]

    def parts(self, order: int) -> list[str]:
        """Name the elements of the gradient, or of the Hessian row by row."""
        return list(self.wrt) if order == 1 else [a + b for a in self.wrt for b in self.wrt]

    def fits(self, call: str) -> bool:
        """Say whether a call, in code or in words, is this form of its operator and no other."""
        others = [each for each in FUNCTIONS.values() if each.op == self.op and each is not self]
        if self.op in ("binary_cross_entropy", "binary_cross_entropy_with_logits"):
            return False  # these are swept at fixed targets, which a call's text doesn't show
        ours = set(_ARGUMENT.findall(self.expr))
        theirs = {word for each in others for word in _ARGUMENT.findall(each.expr)} - ours
        given = set(_ARGUMENT.findall(call))
        is_default = ours <= {"1", "2"} and "norm" in self.op
        return theirs.isdisjoint(given) and (not others or is_default or ours - {"1"} <= given)

    def is_defined(self, *values: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.domain(*values) if self.domain else np.ones(len(values[0]), bool)

    def derivatives(self, *values: Array) -> dict[int, Array]:
        """Return the true derivatives by order, with a row for each of `parts`."""
        wide = [np.asarray(each, np.longdouble) for each in values]
        with np.errstate(all="ignore"):
            rows = np.array(np.broadcast_arrays(wide[0], *self.formula(*wide))[1:], np.longdouble)
        rows[:, ~self.is_defined(*wide)] = np.nan
        return {1: rows[:1], 2: rows[1:]} if len(self.wrt) == 1 else {1: rows[:2], 2: rows[[2, 3, 3, 4]]}


FUNCTIONS: dict[str, SweptFunction] = {}  # by revision


def revisions_of(ops: Collection[str] | None) -> list[str]:
    """Return the revisions of some operators' functions, or of all."""
    return [each.revision for each in FUNCTIONS.values() if ops is None or each.op in ops]


def unary(op: str, formula: Formula, expr: str = "", domain: Callable[..., Array] | None = None) -> None:
    function = SweptFunction(op, expr or f"torch.{op}(x)", ("x",), ("x",), formula, domain)
    FUNCTIONS[function.revision] = function


def binary(op: str, formula: Formula, expr: str = "", domain: Callable[..., Array] | None = None, wrt: str = "xy") -> None:
    function = SweptFunction(op, expr or f"torch.{op}(x, y)", ("x", "y"), tuple(wrt), formula, domain)
    FUNCTIONS[function.revision] = function


def activation(op: str, formula: Formula, arguments: str = "") -> None:
    unary(op, formula, f"F.{op}(x, {arguments})" if arguments else f"F.{op}(x)")


def positive(x: Array) -> Array:
    return x > 0


def inside_one(x: Array) -> Array:
    return abs(x) < 1


def probability(x: Array) -> Array:
    return (x > 0) & (x < 1)


def off_the_origin(x: Array, y: Array) -> Array:
    return (x != 0) | (y != 0)


def power(p: float) -> Formula:
    return lambda x: (p * x ** (p - 1), p * (p - 1) * x ** (p - 2))


def exponential(rate: float) -> Formula:
    return lambda x: (rate * exp(rate * x), rate * rate * exp(rate * x))


def logarithm(scale: float) -> Formula:
    return lambda x: (1 / (scale * x), -1 / (scale * x * x))


def arcsine(x: Array) -> tuple[Array, Array]:
    slope = 1 / sqrt((1 - x) * (1 + x))
    return slope, x * slope * slope * slope


def sinc(x: Array) -> tuple[Array, Array]:
    (sine, cosine), z = special.sin_and_cos_of_pi_times(x), np.pi * x
    is_small = abs(z) < 0.01
    slope = where(is_small, z * (z * z / 30 - 1 / 3), (cosine - sine / z) / z)
    return np.pi * slope, np.pi**2 * where(is_small, z * z / 10 - 1 / 3, -(sine + 2 * slope) / z)


# Elementary functions

for op in ("sign", "sgn", "floor", "ceil", "round", "trunc", "angle"):
    unary(op, lambda x: (0, 0))
for op, slope in [("neg", -1), ("frac", 1), ("nan_to_num", 1), ("deg2rad", np.pi / 180), ("rad2deg", 180 / np.pi)]:
    unary(op, functools.partial(lambda x, slope: (slope, 0), slope=slope))
unary("abs", lambda x: (sign(x), 0))
unary("clamp", lambda x: ((x > 0) & (x < 1), 0), "x.clamp(0, 1)")
unary("clamp_min", lambda x: (x > 0, 0), "x.clamp_min(0)")
unary("clamp_max", lambda x: (x < 1, 0), "x.clamp_max(1)")
unary("reciprocal", lambda x: (-1 / (x * x), 2 / (x * x * x)))
unary("div", lambda x: (-2 / (x * x), 4 / (x * x * x)), "2 / x")
unary("square", lambda x: (2 * x, 2))
unary("sqrt", lambda x: (0.5 / sqrt(x), -0.25 / (x * sqrt(x))), domain=positive)
unary("rsqrt", lambda x: (-0.5 / (x * sqrt(x)), 0.75 / (x * x * sqrt(x))), domain=positive)
for exponent in (2, 3, 0.5, 1.5, -0.5, -2):
    unary("pow", power(exponent), f"x ** {exponent}", positive if exponent % 1 else None)
unary("pow", exponential(LN2), "2 ** x")
unary("exp", exponential(1))
unary("exp2", exponential(LN2))
unary("expm1", exponential(1))
for op, scale in [("log", 1), ("log2", LN2), ("log10", LN10)]:
    unary(op, logarithm(scale), domain=positive)
unary("log1p", lambda x: logarithm(1)(1 + x), domain=lambda x: x > -1)
unary("logit", lambda x: (1 / (x * (1 - x)), (2 * x - 1) / (x * (1 - x)) ** 2), domain=probability)
unary("sin", lambda x: (cos(x), -sin(x)))
unary("cos", lambda x: (-sin(x), -cos(x)))
unary("tan", lambda x: (1 + np.tan(x) ** 2, 2 * np.tan(x) * (1 + np.tan(x) ** 2)))
unary("sinc", sinc)
unary("asin", arcsine, domain=inside_one)
unary("acos", lambda x: [-each for each in arcsine(x)], domain=inside_one)
unary("atan", lambda x: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2))
unary("sinh", lambda x: (np.cosh(x), np.sinh(x)))
unary("cosh", lambda x: (np.sinh(x), np.cosh(x)))
unary("asinh", lambda x: (1 / sqrt(1 + x * x), -x / ((1 + x * x) * sqrt(1 + x * x))))
unary("acosh", lambda x: (1 / sqrt((x - 1) * (x + 1)), -x / ((x - 1) * (x + 1) * sqrt((x - 1) * (x + 1)))), domain=lambda x: x > 1)
unary("atanh", lambda x: (1 / ((1 - x) * (1 + x)), 2 * x / ((1 - x) * (1 + x)) ** 2), domain=inside_one)

# Activations


def elu(scale: float, alpha: float, width: float = 1) -> Formula:
    return lambda x: (scale * where(x > 0, 1, alpha * exp(x / width)), scale * where(x > 0, 0, alpha * exp(x / width) / width))


def gated(x: Array, u: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    """Return the derivatives of x × sigmoid(u), given those of u."""
    return sigmoid(u) + x * bell(u) * slope, bell(u) * (2 * slope + x * curvature) + x * bell_slope(u) * slope * slope


def gelu_tanh(x: Array) -> tuple[Array, Array]:
    a, b = 2 * ROOT_2 / ROOT_PI, 0.044715
    return gated(x, a * x * (1 + b * x * x), a * (1 + 3 * b * x * x), 6 * a * b * x)


def mish(x: Array) -> tuple[Array, Array]:
    softplus, rising = np.logaddexp(x, 0), sigmoid(x)
    gate, slope = tanh(softplus), 4 * bell(2 * softplus) * rising
    return gate + x * slope, slope * (2 + x * (sigmoid(-x) - 2 * gate * rising))


activation("relu", lambda x: (x > 0, 0))
activation("relu6", lambda x: ((x > 0) & (x < 6), 0))
activation("hardtanh", lambda x: (abs(x) < 1, 0))
activation("hardsigmoid", lambda x: ((abs(x) < 3) / 6, 0))
activation("hardswish", lambda x: (where(abs(x) < 3, x / 3 + 0.5, x > 0), (abs(x) < 3) / 3))
activation("leaky_relu", lambda x: (where(x > 0, 1, 0.01), 0))
activation("rrelu", lambda x: (where(x > 0, 1, 0.25), 0), "0.125, 0.375")
activation("threshold", lambda x: (x > 0.5, 0), "0.5, 0.5")
activation("hardshrink", lambda x: (abs(x) > 0.5, 0))
activation("softshrink", lambda x: (abs(x) > 0.5, 0))
activation("elu", elu(1, 1))
activation("celu", elu(1, 1, 2), "alpha=2.0")
activation("selu", elu(1.0507009873554805, 1.6732632423543772))
unary("sigmoid", lambda x: (bell(x), bell_slope(x)))
unary("tanh", lambda x: (4 * bell(2 * x), 8 * bell_slope(2 * x)))
activation("logsigmoid", lambda x: (sigmoid(-x), -bell(x)))
activation("softplus", lambda x: (where(x > 20, 1, sigmoid(x)), where(x > 20, 0, bell(x))))  # as documented
activation("softsign", lambda x: (1 / (1 + abs(x)) ** 2, -2 * sign(x) / (1 + abs(x)) ** 2 / (1 + abs(x))))
activation("tanhshrink", lambda x: (tanh(x) ** 2, -8 * bell_slope(2 * x)))
activation("silu", lambda x: gated(x, x, 1, 0))
activation("mish", mish)
activation("gelu", lambda x: (special.normal_distribution(x) + x * special.normal_density(x), (2 - x * x) * special.normal_density(x)))
activation("gelu", gelu_tanh, 'approximate="tanh"')

# Special functions


def erf(scale: float) -> Formula:
    return lambda x: (scale * 2 / ROOT_PI * exp(-x * x), scale * -4 * x / ROOT_PI * exp(-x * x))


def erfinv(x: Array) -> tuple[Array, Array]:
    z = special.erfinv(x)
    slope = ROOT_PI / 2 * exp(z * z)
    return slope, 2 * z * slope * slope


def ndtri(x: Array) -> tuple[Array, Array]:
    z = special.normal_quantile(x)
    return 1 / special.normal_density(z), z / special.normal_density(z) ** 2


def log_ndtr(x: Array) -> tuple[Array, Array]:
    scaled, its_slope, _ = special.erfcx(abs(x) / ROOT_2)
    slope = where(x < 0, ROOT_2 / ROOT_PI / scaled, special.normal_density(x) / special.normal_distribution(x))
    return slope, where(x < 0, its_slope / (ROOT_PI * scaled * scaled), -slope * (x + slope))


def polygamma(n: int) -> Formula:
    return lambda x: (special.polygamma(n, x), special.polygamma(n + 1, x))


def off_the_poles(x: Array) -> Array:
    """Leave out the far negative numbers too, at which torch's polygamma takes a step for each 1."""
    return (x > 0) | ((x % 1 != 0) & (x > -1000))


def bessel(n: int, is_scaled: bool) -> Formula:
    def formula(x: Array) -> tuple[Array, Array]:
        slope, curvature = special.scaled_bessel(n, abs(x))[1:] if is_scaled else special.bessel_slopes(n, abs(x))
        return (slope, sign(x) * curvature) if n else (sign(x) * slope, curvature)

    return formula


unary("erf", erf(1))
unary("erfc", erf(-1))
unary("erfinv", erfinv, domain=inside_one)
unary("erfcx", lambda x: special.erfcx(x)[1:], "torch.special.erfcx(x)")
unary("ndtr", lambda x: (special.normal_density(x), -x * special.normal_density(x)), "torch.special.ndtr(x)")
unary("log_ndtr", log_ndtr, "torch.special.log_ndtr(x)")
unary("ndtri", ndtri, "torch.special.ndtri(x)", probability)
unary("entr", lambda x: (-1 - log(x), -1 / x), "torch.special.entr(x)", positive)
unary("lgamma", polygamma(0), domain=off_the_poles)
unary("digamma", polygamma(1), domain=off_the_poles)
unary("polygamma", polygamma(2), "torch.polygamma(1, x)", off_the_poles)
unary("mvlgamma", lambda x: np.add(polygamma(0)(x), polygamma(0)(x - 0.5)), "torch.mvlgamma(x, 2)", lambda x: x > 0.5)
unary("i0", bessel(0, False))
unary("i1", bessel(1, False), "torch.special.i1(x)")
unary("i0e", bessel(0, True), "torch.special.i0e(x)", lambda x: x != 0)
unary("i1e", bessel(1, True), "torch.special.i1e(x)")

# Operators of two arguments


def of_the_difference(slopes: Formula) -> Formula:
    """Return the formula for g(x - y), given that of g."""

    def formula(x: Array, y: Array) -> tuple[Array, ...]:
        slope, curvature = slopes(x - y)
        return slope, -slope, curvature, -curvature, curvature

    return formula


def logaddexp(rate: float) -> Formula:
    def formula(x: Array, y: Array) -> tuple[Array, ...]:
        gap = rate * (x - y)
        return sigmoid(gap), sigmoid(-gap), rate * bell(gap), -rate * bell(gap), rate * bell(gap)

    return formula


def p_norm(p: int) -> Formula:
    def formula(x: Array, y: Array) -> tuple[Array, ...]:
        size = sqrt(x * x + y * y) if p == 2 else np.cbrt(abs(x * x * x) + abs(y * y * y))
        a, b = x / size, y / size
        wa, wb = (abs(a), abs(b)) if p == 3 else (1, 1)
        shared = (p - 1) * wa * wb / size
        return a * wa, b * wb, shared * b * b, -shared * a * b, shared * a * a

    return formula


def atan2(x: Array, y: Array) -> tuple[Array, ...]:
    square = x * x + y * y
    return y / square, -x / square, -2 * x * y / square**2, (x - y) * (x + y) / square**2, 2 * x * y / square**2


def two_tensor_power(x: Array, y: Array) -> tuple[Array, ...]:
    value, ln = exp(y * log(x)), log(x)
    return y * value / x, value * ln, y * (y - 1) * value / (x * x), value * (1 + y * ln) / x, value * ln * ln


def gamma_density(scale: float) -> Formula:
    def formula(a: Array, y: Array) -> tuple[Array, Array]:
        density = scale * exp((a - 1) * log(y) - y - special.through_doubles(math.lgamma, np.clip(a, 5e-324, 1e7)))
        return density, density * (a - 1 - y) / y

    return formula


def has_a_divisor(x: Array, y: Array) -> Array:
    return y != 0


binary("add", lambda x, y: (1, 1, 0, 0, 0))
binary("sub", lambda x, y: (1, -1, 0, 0, 0))
binary("mul", lambda x, y: (y, x, 0, 1, 0))
binary("div", lambda x, y: (1 / y, -x / (y * y), 0, -1 / (y * y), 2 * x / (y * y * y)), domain=has_a_divisor)
binary("fmod", lambda x, y: (1, -np.trunc(x / y), 0, 0, 0), domain=has_a_divisor)
binary("remainder", lambda x, y: (1, -np.floor(x / y), 0, 0, 0), domain=has_a_divisor)
binary("copysign", lambda x, y: (sign(x) * sign(y), 0, 0, 0, 0), domain=has_a_divisor)
for op in ("maximum", "fmax"):
    binary(op, lambda x, y: (x > y, x < y, 0, 0, 0))
for op in ("minimum", "fmin"):
    binary(op, lambda x, y: (x < y, x > y, 0, 0, 0))
binary("atan2", atan2, domain=lambda x, y: (x != 0) | (y > 0))
binary("hypot", p_norm(2), domain=off_the_origin)
binary("logaddexp", logaddexp(1))
binary("logaddexp2", logaddexp(LN2))
binary("xlogy", lambda x, y: (log(y), x / y, 0, 1 / y, -x / (y * y)), domain=lambda x, y: y > 0)
binary("xlog1py", lambda x, y: (np.log1p(y), x / (1 + y), 0, 1 / (1 + y), -x / (1 + y) ** 2), "torch.special.xlog1py(x, y)", lambda x, y: y > -1)
binary("ldexp", lambda x, y: np.exp2(y) * np.array(np.broadcast_arrays(1, LN2 * x, 0, LN2, LN2 * LN2 * x)))
for op in ("pow", "float_power"):
    binary(op, two_tensor_power, domain=lambda x, y: x > 0)
for op, scale in [("igamma", 1), ("igammac", -1)]:
    binary(op, gamma_density(scale), domain=lambda a, y: (a > 0) & (a < 1e6) & (y > 0), wrt="y")
binary("prelu", lambda x, y: (where(x > 0, 1, y), where(x > 0, 0, x), 0, x <= 0, 0), "F.prelu(x[None], y)[0]")
binary("glu", lambda x, y: (sigmoid(y), x * bell(y), 0, bell(y), x * bell_slope(y)), "F.glu(torch.cat([x, y]), 0)")
binary(
    "polar", lambda x, y: (cos(y), -x * sin(y), 0, -sin(y), -x * cos(y)), "torch.polar(x, y).real", lambda x, y: x >= 0,
)
binary("lerp", lambda x, y: (0.75, 0.25, 0, 0, 0), "torch.lerp(x, y, 0.25)")
binary("addcmul", lambda x, y: (y, x, 0, 1, 0), "torch.addcmul(torch.ones_like(x), x, y)")
binary(
    "addcdiv", lambda x, y: (1 / y, -x / (y * y), 0, -1 / (y * y), 2 * x / (y * y * y)),
    "torch.addcdiv(torch.ones_like(x), x, y)", has_a_divisor,
)

# Losses of an input x, and a target y or a fixed one

EACH = 'reduction="none"'
ONES, ZEROS = "torch.ones_like(x)", "torch.zeros_like(x)"
binary("mse_loss", of_the_difference(lambda gap: (2 * gap, 2)), f"F.mse_loss(x, y, {EACH})")
binary("l1_loss", of_the_difference(lambda gap: (sign(gap), 0)), f"F.l1_loss(x, y, {EACH})")
for op in ("smooth_l1_loss", "huber_loss"):
    binary(op, of_the_difference(lambda gap: (np.clip(gap, -1, 1), 1.0 * (abs(gap) < 1))), f"F.{op}(x, y, {EACH})")
binary("margin_ranking_loss", of_the_difference(lambda gap: (-1.0 * (gap < 0), 0)), f"F.margin_ranking_loss(x, y, {ONES}, {EACH})")
binary("kl_div", lambda x, y: (-y, log(y) + 1 - x, 0, -1, 1 / y), f"F.kl_div(x, y, {EACH})", lambda x, y: y > 0)
binary("poisson_nll_loss", lambda x, y: (where(abs(x) < 1, np.expm1(x) + (1 - y), exp(x) - y), exp(x)), f"F.poisson_nll_loss(x, y, {EACH})", lambda x, y: y >= 0, "x")
binary(
    "gaussian_nll_loss", lambda x, y: (x / y, (y - x * x) / (2 * y * y), 1 / y, -x / (y * y), (x * x - y / 2) / (y * y * y)),
    f"F.gaussian_nll_loss(x, {ZEROS}, y, {EACH})", lambda x, y: y > 1.1e-6,  # which the docs clamp it at
)
# The docs clamp each logarithm at -100.
unary("binary_cross_entropy", logarithm(-1), f"F.binary_cross_entropy(x, {ONES}, {EACH})", lambda x: (x > 1e-43) & (x < 1))
unary("binary_cross_entropy", lambda x: (1 / (1 - x), 1 / (1 - x) ** 2), f"F.binary_cross_entropy(x, {ZEROS}, {EACH})", probability)
unary("binary_cross_entropy_with_logits", lambda x: (-sigmoid(-x), bell(x)), f"F.binary_cross_entropy_with_logits(x, {ONES}, {EACH})")
unary("binary_cross_entropy_with_logits", lambda x: (sigmoid(x), bell(x)), f"F.binary_cross_entropy_with_logits(x, {ZEROS}, {EACH})")
unary("soft_margin_loss", lambda x: (-sigmoid(-x), bell(x)), f"F.soft_margin_loss(x, {ONES}, {EACH})")
unary("hinge_embedding_loss", lambda x: (-1.0 * (x < 1), 0), f"F.hinge_embedding_loss(x, -{ONES}, {EACH})")

# Reductions and normalisations of the vector [x, y]. prod isn't among them, since one zero anywhere
# in a tensor makes it take another formula for all the rows.


def first_of_the_unit_vector(x: Array, y: Array) -> tuple[Array, ...]:
    square = x * x + y * y
    cube = square * sqrt(square)
    fifth = cube * square
    return y * y / cube, -x * y / cube, -3 * x * y * y / fifth, y * (2 * x * x - y * y) / fifth, x * (2 * y * y - x * x) / fifth


def above(least: float) -> Callable[[Array, Array], Array]:
    """Return the domain in which an operator's documented eps plays no part."""
    return lambda x, y: np.hypot(x, y) > 2 * least


def first_standardised(gap: Array) -> tuple[Array, Array]:
    square = gap * gap + 4e-5
    slope = 4e-5 / (square * sqrt(square))
    return slope, -3 * gap * slope / square


def first_by_the_root_mean_square(x: Array, y: Array) -> tuple[Array, ...]:
    rest, square = y * y + 2e-5, x * x + y * y + 2e-5
    cube = square * sqrt(square) / ROOT_2
    fifth = cube * square
    return rest / cube, -x * y / cube, -3 * x * rest / fifth, y * (2 * x * x - rest) / fifth, x * (3 * y * y - square) / fifth


PAIR = "torch.stack([x, y], 1)"
for p in (2, 3):
    binary("norm", p_norm(p), f"{PAIR}.norm({p}, 1)", off_the_origin)
    binary("vector_norm", p_norm(p), f"torch.linalg.vector_norm({PAIR}, {p}, 1)", off_the_origin)
binary("cdist", p_norm(2), f"torch.cdist({PAIR}, x.new_zeros(1, 2), compute_mode='donot_use_mm_for_euclid_dist')[:, 0]", off_the_origin)
binary("normalize", first_of_the_unit_vector, f"F.normalize({PAIR})[:, 0]", above(1e-12))
binary("cosine_similarity", first_of_the_unit_vector, f"F.cosine_similarity({PAIR}, torch.stack([{ONES}, {ZEROS}], 1))", above(1e-8))
binary("std", of_the_difference(lambda gap: (sign(gap) / ROOT_2, 0)), f"{PAIR}.std(1)", lambda x, y: x != y)
binary("var", of_the_difference(lambda gap: (gap, 1)), f"{PAIR}.var(1)")
binary("logsumexp", logaddexp(1), f"{PAIR}.logsumexp(1)")
binary("softmax", of_the_difference(lambda gap: (bell(gap), bell_slope(gap))), f"{PAIR}.softmax(1)[:, 0]")
binary("log_softmax", of_the_difference(lambda gap: (sigmoid(-gap), -bell(gap))), f"{PAIR}.log_softmax(1)[:, 0]")
binary("cross_entropy", of_the_difference(lambda gap: (sigmoid(gap), bell(gap))), f"F.cross_entropy({PAIR}, torch.ones(len(x)).long(), {EACH})")
binary("layer_norm", of_the_difference(first_standardised), f"F.layer_norm({PAIR}, (2,))[:, 0]")
binary("rms_norm", first_by_the_root_mean_square, f"F.rms_norm({PAIR}, (2,), eps=1e-5)[:, 0]")
