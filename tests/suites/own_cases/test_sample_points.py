"""Cases whose inputs are shapes, and cases that ask to be judged by differences."""

import tomllib

import pytest
from product import case, gradwatch, one, run_cases

from gradwatch_suites.own_cases import casefile


def cases_of(text):
    table = tomllib.loads(f'name = "f"\nexpr = "x"\n{text}')
    return {case.name.removeprefix("f-"): case for case in casefile.cases_in(table, "")}


def test_a_shape_gives_each_boundary_within_its_range():
    cases = cases_of("inputs.x = { shape = [3, 4], range = [0, 5] }\ninputs.y = { shape = 4 }")
    values = {name: [each.values for each in case.inputs] for name, case in cases.items()}
    x, y = values["ordinary"]
    assert len({*x, 0}) == 13
    assert values["at-zeros"] == [(0,) * 12, (0,) * 4]
    assert values["at-zeros-in-y"] == [x, (0,) * 4]
    assert values["at-high-end"] == [(5,) * 12, y]
    assert values["at-equal-inputs"][0][:4] == values["at-equal-inputs"][1]
    tied = values["at-ties"][0]
    assert tied[:4] == tied[4:8]
    assert tied[8:].count(max(tied[8:])) == 2
    assert len(set(values["at-constants"][0])) == 1
    assert all(0 <= value <= 5 for x, _ in values.values() for value in x)
    assert [name for name, case in cases.items() if case.scheduling.timed] == ["ordinary"]


def test_a_range_without_0_gets_no_zeros_and_labels_stay_whole():
    labels = 'inputs.k = { shape = [9], range = [0, 2] }\ntypes.k = "long"'
    cases = cases_of(f"inputs.x = {{ shape = [2], range = [1, 2] }}\n{labels}")
    assert not any("zeros" in name for name in cases)
    assert set(cases["ordinary"].inputs[1].values) == {0, 1, 2}


def test_the_chosen_values_never_change_since_stored_revisions_depend_on_them():
    assert cases_of("inputs.x = { shape = [3] }")["ordinary"].inputs[0].values == (
        0.078,
        1.32,
        -1.229,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("inputs.x = { shap = [2] }", "Did you mean shape"),
        ("inputs.x = { shape = [2.5] }", "a shape of whole numbers"),
        ("inputs.x = { shape = [2], range = [1, 0] }", "the lower first"),
        ("inputs.x = { shape = [2], range = [0, inf] }", "two finite numbers"),
        ("inputs.x = { shape = [100000, 100000] }", "past the limit"),
        ("inputs.x = { shape = [2] }\ngrad.x = [1, 1]", "grad needs values"),
        ("inputs.x = { shape = [2] }\ntypes.x = 'long'", "needs a range"),
        (f"inputs.x = {[1] * 501}\njudge = 'differences'", "at most 500"),
        ("inputs.x = [1]\njudge = 'difference'", "Did you mean differences"),
        ("inputs.x = [1]\njudge = 'differences'\ngrad.x = [1]", "either grad or judge"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        cases_of(text)


def test_differences_judge_only_a_case_that_asks(tmp_path, new_python):
    straight = 'expr = "x + (x.round() - x).detach()"\ninputs.x = [0.2, 0.9]'
    text = f"""
        [[case]]
        name = "distance"
        expr = "(a - b).pow(2).sum().sqrt()"
        inputs = {{ a = {{ shape = [3] }}, b = {{ shape = [3] }} }}
        judge = "differences"
        [[case]]
        name = "on-purpose"
        {straight}
        [[case]]
        name = "judged"
        {straight}
        judge = "differences"
    """
    done, rows = run_cases(tmp_path, text, new_python)
    verdicts = {"distance-ordinary": "ok", "distance-at-equal-inputs": "wrong"}
    for name, verdict in (verdicts | {"on-purpose": None, "judged": "wrong"}).items():
        assert one(rows, case=name)["verdict"] == verdict
    assert "gradient 1, and differences give 0. That comes from the expression" in done.stderr
    for name, said in {
        "distance-ordinary": "The gradient agrees with differences",
        "judged": "departs from differences in 2.16.0. That comes from the expression",
    }.items():
        told = gradwatch("history", name, "--results", tmp_path / "results").stdout
        assert told.startswith(f"{name} (your case)")
        assert said in " ".join(told.split())


def test_differences_neither_blame_a_lost_step_nor_clear_a_small_gradient(tmp_path, new_python):
    half_lost = "(x * x.detach())"
    verdicts = {
        "x * x + 1e12": "unspecified",
        "x * x + 1e6 * 1e7": "unspecified",
        "x.masked_fill(x > 1.5, -1e20).sum()": "unspecified",
        "F.softmax(x + torch.finfo(x.dtype).min, 0)[0]": "unspecified",
        "x.half().float() * 2": "unspecified",
        "x.to(torch.bfloat16) * 2 + x": "unspecified",
        "F.linear(x, torch.ones(1, 2))": "unspecified",
        "x * x * 1e-6": "ok",
        "x.softmax(0)": "ok",
        "x.masked_fill(x > 1.5, -1e20).softmax(0) + x": "ok",
        f"{half_lost} * 1e-2": "wrong",
        f"{half_lost} * 1e-6": "unspecified",
    }
    judged = "judge = 'differences'"
    text = "".join(case(f"c{at}", expr, more=judged) for at, expr in enumerate(verdicts))
    text += f"""
        [[case]]
        name = "hidden"
        expr = "x * 1e3, y * y.detach()"
        inputs = {{ x = [1.0], y = [1.0, 2.0] }}
        {judged}
    """
    done, rows = run_cases(tmp_path, text, new_python)
    given = {expr: one(rows, case=f"c{at}")["verdict"] for at, expr in enumerate(verdicts)}
    assert given == verdicts
    assert one(rows, case="hidden")["verdict"] == "wrong"
    assert done.stderr.count("which isn't judged") == [*verdicts.values()].count("unspecified")


def test_a_second_derivative_is_set_against_torchs_faults_of_that_order(
    tmp_path, new_python, users_store
):
    path = tmp_path / "cases.toml"
    path.write_text(case("curvature", "torch.sinc(x - 1)", more="order = 2\njudge = 'differences'"))
    done = gradwatch("run", "2.16.0", "--cases", path, "--no-timing", "--device=cpu")
    assert "unless it meets this build's fault in" in done.stderr
    assert "sinc" in done.stderr.partition("fault in")[2].splitlines()[0]
