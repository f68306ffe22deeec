"""The suite and the oracle on the newest release."""

import subprocess

import pytest
from product import NEWEST, built_in, exported, gradwatch, one, run_cases

from matrix.history.suite import expectations
from suites import catalog
from suites.benchmarks.judge import judge
from suites.benchmarks.outcome import Outcome
from suites.benchmarks.program import reproducer

BROKEN = """
class Broken(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return {forward}

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return upstream * ({slope})
"""


@pytest.fixture(scope="module")
def rows(newest_store):
    return exported(newest_store)


@pytest.fixture(scope="module")
def controls(rows):
    return [row for row in rows if "-control" in row["case"] and row["status"] != "unsupported"]


def test_breadth(rows):
    ran = [row for row in rows if row["status"] == "ran"]
    assert len(ran) >= 10_000
    assert len({row["op"] for row in ran}) >= 250
    assert all(row["verdict"] for row in ran)
    for suffix in ("-second", "-forward"):
        assert len({row["op"] for row in ran if row["case"].endswith(suffix)}) >= 40


def test_every_control_point_is_ok(controls):
    assert len(controls) > 1000
    assert [(row["case"], row["dtype"]) for row in controls if row["verdict"] != "ok"] == []


@pytest.mark.parametrize("factor", [float("nan"), 0, 2, -1])
def test_a_spoilt_gradient_is_wrong_at_every_control_point(controls, factor):
    expected = expectations(catalog.cases())
    telling = [
        row for row in controls if any(abs(v) > 0.1 for g in row["grad"].values() for v in g)
    ]
    assert len(telling) > 1000
    missed = []
    for row in telling:
        grad = {name: [value * factor for value in values] for name, values in row["grad"].items()}
        spoilt = Outcome("ran", output=row["output"], grad=grad)
        if judge(expected[row["revision"]], spoilt).verdict != "wrong":
            missed.append((row["case"], row["dtype"]))
    assert missed == []


@pytest.mark.parametrize(
    ("name", "forward", "slope", "verdict"),
    [
        ("relu-at-0", "x.relu()", "x > 0", "ok"),
        ("relu-at-0", "x.relu()", "x >= 0", "off-rule"),
        ("hardswish-at-3", "F.hardswish(x)", "(x < 3) * (x / 3 + 0.5)", "wrong"),
        ("abs-at-0", "x.abs()", "x / x.abs()", "wrong"),
        ("max-ties", "x.max()", "x == x.max()", "wrong"),
    ],
)
def test_a_real_backward_function(old_python, tmp_path, name, forward, slope, verdict):
    case = built_in(name)
    text = (
        f"[[case]]\nname = 'broken'\nexpr = 'Broken.apply(x)'\n"
        f"inputs = {{ x = {list(case.inputs[0].values)} }}\n"
        f"setup = '''{BROKEN.format(forward=forward, slope=slope)}'''"
    )
    _, (row,) = run_cases(tmp_path, text, old_python)
    grad = {"x": [float(value) for value in row["grad"]["x"]]}
    outcome = Outcome(row["status"], output=row["output"], grad=grad)
    assert judge(expectations([case])[case.revision], outcome).verdict == verdict


@pytest.mark.parametrize("name", ["det-singular", "pdist-empty", "std-constant-nonzero"])
def test_it_finds_the_known_faults(rows, name):
    assert one(rows, case=name, dtype="float32")["verdict"] == "wrong"


def test_every_safe_form_is_measured_finite_and_ok(rows):
    safe = {case.safe_form for case in catalog.cases()} - {""}
    found = [row for row in rows if row["case"] in safe]
    assert {row["case"] for row in found} == safe
    assert [row["case"] for row in found if row["verdict"] != "ok" or row["flags"]] == []


def test_names_are_unique_in_each_dtype():
    assert len({(case.name, case.dtype) for case in catalog.cases()}) == len(catalog.cases())


def test_a_reproducer_runs_by_itself(new_python):
    script = reproducer(built_in("prod-one-zero"), "cpu")
    assert "tensor([0., 6., 0.])" in subprocess.check_output([new_python, "-c", script], text=True)


def test_coverage_lists_the_functions_without_a_case(new_python):
    done = gradwatch("coverage", NEWEST)
    assert "upsample_bicubic2d" in done.stdout.split()
    assert not {"std", "special_i1e", "native_layer_norm"} & set(done.stdout.split())
