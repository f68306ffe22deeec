"""The cases of autograd's machinery, of torch.func, of large tensors and of compositions."""

import json
import subprocess

import numpy as np
import pytest
from product import NEWEST, built_in, gradwatch, one, run_cases

from gradwatch import operators
from gradwatch.analysis.history import History
from gradwatch.analysis.suite import built_in_cases, built_in_operators, expectations
from gradwatch.folders import PUBLISHED
from gradwatch.store.store import Store
from gradwatch_suites.core.case import AOT_EAGER, ENGINE, LARGE
from gradwatch_suites.core.judge import judge
from gradwatch_suites.core.outcome import Outcome
from gradwatch_suites.own_cases import casefile
from gradwatch_suites.runner import projection

# Its backward pass leaves out the last `lost` rows, as a kernel that forgot its tail would.
SQUARE = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, lost):
        ctx.save_for_backward(x)
        ctx.kept = len(x) - lost
        return x * x

    @staticmethod
    def backward(ctx, g):
        slope = 2 * ctx.saved_tensors[0] * g
        slope[ctx.kept:] = 0
        return slope, None
"""


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED))


def verdicts(history, name, dtype="float32"):
    results = history.results_of(built_in(name, dtype))
    return {build.label: result.verdict or result.status for build, result in results}


def large(name, expr, shape, more=""):
    return (
        f"[[case]]\nname = '{name}'\nexpr = '{expr}'\nsetup = '''{SQUARE}'''\n"
        f"judge = 'differences'\ninputs.x = {{ shape = {shape} }}\n{more}\n"
    )


def test_a_users_large_case_is_judged_and_stored_in_brief(tmp_path, new_python):
    labels = "inputs.y = { shape = [300], range = [0, 69] }\ntypes.y = 'long'"
    text = large("million", "Square.apply(x, 0)", [1000, 1000])
    text += large("tail", "Square.apply(x, 3)", [300, 70])
    text += large("mean", "Square.apply(x, 150).mean()", [300, 700])
    text += large("loss", "F.cross_entropy(x, y), x.relu()", [300, 70], labels)
    text += large("half", "x.softmax(1)", [300, 70], "dtypes = ['bfloat16', 'float16']")
    text += large("root", "x.pow(2).sum(1).sqrt()", [300, 70])
    done, rows = run_cases(tmp_path, text, new_python)
    ordinary = {row["case"]: row["verdict"] for row in rows if row["case"].endswith("ordinary")}
    assert ordinary == {
        **{f"{name}-ordinary": "ok" for name in ("million", "loss", "half", "root")},
        **{f"{name}-ordinary": "wrong" for name in ("tail", "mean")},
    }
    assert not [r for r in rows if r["verdict"] == "wrong" and r["case"][:4] in "mill loss half"]
    assert "nan" in one(rows, case="root-at-some-zeros")["flags"]
    assert one(rows, case="root-ordinary")["impact"] == "ordinary"
    assert "projected gradient" in done.stdout + done.stderr
    assert sum(each.stat().st_size for each in tmp_path.rglob("*.parquet")) < 300_000


def test_generated_values_are_the_same_on_an_old_and_a_new_build(old_python, new_python):
    tensors = {"x": projection.Generated((5000,), levels=projection.DISTINCT)}
    setup, _ = projection.projected("x", tensors)
    code = f"import torch\n{setup}\ntorch.rand(3)\nprint(_large_x(torch.zeros(3)).tolist())"
    old, new = (
        json.loads(subprocess.check_output([python, "-c", code]))
        for python in (old_python, new_python)
    )
    assert old == new
    assert len(set(new)) == 5000
    assert abs(np.mean(new)) < 0.1
    assert abs(np.corrcoef(new[1:], new[:-1])[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"inputs": {"x": {"shape": [3000, 3000]}}}, "limit of 4,000,000 elements"),
        ({"order": 2}, "no upstream and no order"),
        ({"upstream": 2}, "no upstream and no order"),
        ({"grad": {"x": 1}}, "grad needs values"),
    ],
)
def test_a_mistake_in_a_large_case_is_named(keys, cause):
    table = {"name": "a", "expr": "x", "inputs": {"x": {"shape": [500, 500]}}}
    with pytest.raises(ValueError, match=cause):
        casefile.cases_in(table | keys, "")


def test_a_shape_that_could_be_stored_before_still_is():
    table = {"name": "a", "expr": "x", "inputs": {"x": {"shape": [100, 1000]}}}
    assert casefile.cases_in(table, "")[0].inputs[0].shape == (100, 1000)


def test_every_large_case_has_a_verdict_by_differences_on_the_newest_release(history):
    cases = [case for case in built_in_cases() if case.description.topic == LARGE]
    newest = [history.results_of(case)[-1][1] for case in cases if case.dtype == "float32"]
    assert len(newest) > 80
    assert {result.verdict for result in newest} == {"ok"}


def test_a_trap_has_advice_and_is_never_blamed(history):
    cases = [case for case in built_in_cases() if case.description.topic == ENGINE]
    traps = [case for case in cases if case.description.advice]
    assert len(traps) > 15
    assert "wrong" not in {r.verdict for case in traps for _, r in history.results_of(case)}
    assert "use_reentrant=False" in gradwatch("history", "checkpoint-reentrant-under-grad").stdout
    error = "one of the variables needed for gradient computation has been modified by an inplace"
    assert (
        "[backward-" in gradwatch("search", f"RuntimeError: {error} operation", "--limit=1").stdout
    )


def test_a_program_that_gives_other_gradients_is_wrong():
    cases = [c for c in built_in_cases() if c.description.topic == ENGINE and c.is_a_value_case]
    expected = expectations([case for case in cases if not case.description.advice])
    for answer in expected.values():
        right = [each.value for each in answer.output]
        for values, verdict in [(right, "ok"), ([2 * each for each in right], "wrong")]:
            assert judge(answer, Outcome("ran", output=values, grad={})).verdict == verdict


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("det-scaled-identity-func-hessian", {"2.13.0": "wrong", NEWEST: "ok"}),
        ("function-setup-context-forward-over-forward", {"1.13.1": "unsupported", NEWEST: "wrong"}),
        ("register-full-backward-hook-second-derivative", {"1.13.0": "wrong", NEWEST: "ok"}),
        ("index-put-chain-row-mask-scaled", {"1.2.0": "wrong", NEWEST: "ok"}),
    ],
)
def test_the_history_has_the_reported_faults(history, name, expected):
    assert expected.items() <= verdicts(history, name).items()


def test_a_missing_tangent_is_wrong_except_where_forward_mode_was_only_a_frame(history):
    cases = built_in_cases(["bessel_j0"])
    found = verdicts(history, next(c.name for c in cases if c.name.endswith("-control-forward")))
    assert found["2.13.0"] == "wrong"
    cases = built_in_cases(["copysign"])
    found = verdicts(history, next(c.name for c in cases if c.name.endswith("-control-forward")))
    assert found["1.8.1"] == "unsupported"


def test_no_compiled_result_is_a_bare_assertion(history):
    rows = history.store.read("observations", ["version", "error"], execution=[AOT_EAGER])
    assert {f"2.{minor}" for minor in range(1, 17)} == {v.rpartition(".")[0] for v in rows.version}
    assert not (rows["error"][rows["version"] == "2.6.0"].str.strip() == "AssertionError:").any()


@pytest.mark.parametrize(
    ("path", "op"),
    [
        ("torch.autograd.Function", "Function"),
        ("torch.autograd.function.Function", "Function"),
        ("torch.autograd.grad", "autograd_grad"),
        ("torch.func.grad", "func_grad"),
        ("torch.vmap", "vmap"),
        ("torch.autograd.functional.hessian", "hessian"),
        ("torch.utils.checkpoint.checkpoint_sequential", "checkpoint"),
    ],
)
def test_the_machinery_is_found_in_code_and_by_its_name(path, op):
    assert operators.of_path(path, True) == [op]
    assert operators.resolve(path, built_in_operators()) == [op]
