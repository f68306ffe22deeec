"""The closed forms that stand in for the oracle in the sweep, and the grading of levels."""

import math
import random

import numpy as np
import pytest
from mpmath import mp

from gradwatch_suites.accuracy import grids, levels, regions
from gradwatch_suites.accuracy.functions import FUNCTIONS, PAIR
from gradwatch_suites.accuracy.levels import LOST, NOT_FINITE
from gradwatch_suites.generators import catalog, declare
from gradwatch_suites.oracle import references
from gradwatch_suites.oracle.answers import Derived

BY_EXPR = {each.expr: each for each in FUNCTIONS.values()}


@pytest.fixture(scope="module")
def elementwise():
    """The oracle's reference for each elementwise expression on real numbers, with its operator."""
    catalog.load_references()
    return {
        case.expr: (case.op, answer.reference)
        for case, answer, _ in declare.DECLARED
        if isinstance(answer, Derived) and answer.elementwise and not case.is_complex
    }


def reference_of(function, elementwise):
    """Return the oracle's function, with the arguments that the swept expression fixes."""
    if function.expr in elementwise:
        return elementwise[function.expr][1]
    if PAIR in function.expr:
        p = 3 if "3" in function.expr else 2
        of_a_vector = {
            **dict.fromkeys(("norm", "vector_norm", "cdist"), lambda v: references.norm(v, p)),
            "normalize": lambda v: references.normalize(v)[0],
            "cosine_similarity": lambda v: references.cosine(v, np.array([mp.one, mp.zero])),
            "softmax": lambda v: references.softmax(v)[0],
            "log_softmax": lambda v: v[0] - references.logsumexp(v),
            "cross_entropy": lambda v: references.logsumexp(v) - v[1],
            "layer_norm": lambda v: references.standardize(v)[0],
            "rms_norm": lambda v: v[0] / mp.sqrt(references.mean(v * v) + 1e-5),
        }.get(function.op) or getattr(references, function.op)
        return lambda *values: of_a_vector(np.array(values))
    plain = next(reference for op, reference in elementwise.values() if op == function.op)
    return {
        "polar": lambda x, y: x * mp.cos(y),
        "lerp": lambda x, y: plain(x, y, 0.25),
        "addcmul": lambda x, y: plain(1, x, y),
        "addcdiv": lambda x, y: plain(1, x, y),
        "gaussian_nll_loss": lambda x, y: plain(x, 0, y),
    }.get(function.op, lambda x: plain(x, int("ones_like" in function.expr)))


def test_every_elementwise_operator_of_the_oracle_is_swept(elementwise):
    swept = {each.op for each in FUNCTIONS.values()}
    # max and min of two tensors are maximum and minimum. zeta hangs at far negative numbers.
    assert {op for op, _ in elementwise.values()} - swept == {"max", "min", "zeta"}


def differences(reference, point, names):
    """Return a derivative by central differences, with steps of 2⁻⁶⁰ of the inputs or of 1."""
    if not names:
        return mp.mpf(reference(*point))
    at = "xy".index(names[0])
    step = min(abs(point[at]), 1) * mp.mpf(2) ** -60
    ahead, behind = (
        differences(reference, [*point[:at], point[at] + move, *point[at + 1 :]], names[1:])
        for move in (step, -step)
    )
    return (ahead - behind) / (2 * step)


SIZES = [
    1e-30,
    3e-7,
    0.003,
    0.31,
    0.997,
    1.7,
    4.4,
    11.3,
    25.7,
    45.3,
    333.3,
    3.3e4 + 0.3,
    1.3e9 + 0.3,
]
FAR = [1.1e-200, 700.3, 1.1e150]
WITH_STEPS = ("floor", "ceil", "trunc", "frac", "fmod", "remainder")
SLOW = ("gamma", "erfinv", "ndtri", "i0", "i1")  # which mpmath takes too long for in 4,000 bits


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=BY_EXPR)
def test_the_closed_forms_are_the_oracles_derivatives(function, elementwise):
    reference, generator = reference_of(function, elementwise), random.Random(function.expr)
    is_slow = any(word in function.op for word in SLOW)
    sizes = SIZES + FAR * (not is_slow)
    if function.op in WITH_STEPS:  # whose jumps lie closer together out there than any difference
        sizes = SIZES[1:-1]
    values = [sign * size for size in sizes for sign in (1, -1)]
    points = [(value,) for value in values]
    if len(function.inputs) == 2:
        points = [(generator.choice(values), generator.choice(values) * 0.77) for _ in range(30)]
    checked = 0
    for point in points:
        true = function.derivatives(*([value] for value in point))
        if not function.is_defined(*np.array(point)[:, None]) or abs(true[1]).max() > 1e4000:
            continue
        with mp.workprec(600 if is_slow else 4000):
            for order, rows in true.items():
                for names, (value,) in zip(function.parts(order), rows, strict=True):
                    wanted = differences(reference, list(map(mp.mpf, point)), names)
                    floor = mp.mpf("1e-60" if is_slow else "1e-320")
                    if abs(wanted) < mp.mpf("1e320") and not np.isnan(value):
                        gap = abs(mp.mpf(np.format_float_scientific(value)) - wanted)
                        assert gap <= 1e-6 * abs(wanted) + floor, (point, names, value)
                        checked += 1
    assert checked >= 8


def test_the_half_types_are_swept_whole_and_the_others_to_their_ends():
    assert [len(grids.axis(each, 1)) for each in grids.HALVES] == [2**16 - 2049, 2**16 - 257]
    for dtype in ("float32", "float64"):
        values = grids.axis(dtype, 1)
        assert (values[-1], values[values > 0][0]) == (
            np.finfo(dtype).max,
            np.finfo(dtype).smallest_subnormal,
        )


def graded(expr, at, got, dtype="float16"):
    function, points = BY_EXPR[expr], tuple(np.array([value], float) for value in at)
    true = function.derivatives(*points)[1]
    results = np.array([[[got * each]] * len(at) for each in levels.UPSTREAMS])
    return int(levels.graded(function, dtype, points, 1, results, true)[0, 0, 0])


@pytest.mark.parametrize(
    ("expr", "at", "got", "level"),
    [
        ("torch.atan2(x, y)", (0.001, 0.003), math.inf, levels.INFINITE),
        ("torch.exp(x)", (12,), math.inf, levels.SOUND),  # the true value doesn't fit
        ("torch.log(x)", (-1,), math.nan, levels.SOUND),  # outside the domain
        ("torch.tanh(x)", (4.75,), 0, levels.ZERO),
        ("torch.tanh(x)", (9,), 0, levels.SOUND),  # the true value is no normal number
        ("torch.sqrt(x)", (4,), 0.3, levels.ROUGH),
        ("torch.sqrt(x)", (4,), -0.25, levels.OFF),
        ("F.hardtanh(x)", (1,), 1, levels.SOUND),
        ("F.leaky_relu(x)", (0,), 1, levels.ROUGH),  # either side of a kink will do
        ("F.silu(x)", (-1.279,), 0, levels.ROUGH),  # the slope passes through 0 within rounding
    ],
)
def test_a_result_gets_its_level(expr, at, got, level):
    assert graded(expr, at, got) == level


def test_levels_survive_their_text_and_a_wrong_length_is_refused():
    given = np.random.default_rng(0).integers(0, 6, 50).repeat(3).astype(np.uint8)
    assert (levels.from_text(levels.as_text(given), 150) == given).all()
    for text in ("149s", "150", "999999999999s", "-1s151s", "150x"):
        with pytest.raises(ValueError, match=r"levels|literal"):
            levels.from_text(text, 150)


def beyond(edge, level=levels.NAN):
    return np.where(grids.axis("float16", 1) > edge, level, levels.SOUND).astype(np.uint8)


@pytest.mark.parametrize(
    ("before", "after", "kind", "is_new"),
    [
        (beyond(256), beyond(250), NOT_FINITE, False),
        (beyond(256), beyond(128), NOT_FINITE, True),
        (beyond(128), beyond(256), NOT_FINITE, False),
        (beyond(256), beyond(256, levels.INFINITE), NOT_FINITE, False),
        (beyond(256), beyond(256, levels.ZERO), LOST, True),
        (beyond(4, levels.ROUGH), beyond(4, levels.OFF), LOST, False),
    ],
)
def test_an_edge_that_only_rounding_moved_is_no_change(before, after, kind, is_new):
    assert regions.appearing(before, after, kind, "float16").any() == is_new


def test_boxes_cover_a_ring_and_leave_its_inside_out():
    x, y = np.meshgrid(*[grids.axis("float16", 2)] * 2, indexing="ij")
    ring, covered = np.hypot(x, y) > 256, np.zeros(x.shape, bool)
    for box in regions.boxes(ring, "float16"):
        covered[box] = True
        assert ring.flat[regions.example(ring, box, "float16")]
    assert covered[ring].all()
    assert not covered[np.hypot(x, y) < 100].any()
    least, greatest = regions.sound_sizes(ring * np.uint8(levels.NAN), "float16")
    assert least == grids.axis("float16", 2)[len(x) // 2 + 1]
    assert 140 < greatest < 256 / math.sqrt(2)
