"""The cases of optimizers, schedulers, modules, random streams and autocast, and their answers."""

import json
import subprocess

import numpy as np
import pytest
from product import NEWEST, one, run_cases

from gradwatch.analysis.history import History
from gradwatch.analysis.suite import built_in_cases, expectations
from gradwatch.folders import PUBLISHED
from gradwatch.store.store import Store
from gradwatch_suites.core.case import AUTOCAST, DRAWS
from gradwatch_suites.core.expectation import ALGORITHM
from gradwatch_suites.core.judge import differ, judge
from gradwatch_suites.core.outcome import Outcome
from gradwatch_suites.oracle import modules, optimizers
from gradwatch_suites.own_cases import casefile
from gradwatch_suites.runner.program import reproducer


@pytest.fixture(scope="module")
def answers():
    cases = [case for case in built_in_cases() if case.is_a_value_case]
    expected = expectations(cases)
    return [(case, expected[case.revision]) for case in cases]


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED))


def giving(values):
    return Outcome("ran", shape=[len(values)], output=values, grad={})


@pytest.mark.parametrize(
    ("step", "options", "by_hand"),
    [
        (optimizers.sgd, {"momentum": 0.5}, 1 - 0.1 * 2 - 0.1 * 3),
        (optimizers.sgd, {"momentum": 0.5, "nesterov": True}, 1 - 0.1 * 3 - 0.1 * 3.5),
        (optimizers.sgd, {"maximize": True}, 1.4),
        (optimizers.adam, {}, 0.8),  # a constant gradient moves it by lr in each step
        (optimizers.adamw, {"weight_decay": 1}, (0.9 - 0.1) * 0.9 - 0.1),
        (optimizers.adamax, {}, 0.8),
        (optimizers.radam, {}, 0.6),  # its first steps are those of plain momentum
        (optimizers.adagrad, {}, 1 - 0.1 - 0.1 / 2**0.5),
        (optimizers.rmsprop, {"alpha": 0.75}, 1 - 0.2 - 0.2 / 1.75**0.5),
        (optimizers.rprop, {}, 1 - 0.1 - 0.12),
    ],
)
def test_two_steps_at_a_gradient_of_2_are_those_worked_out_by_hand(step, options, by_hand):
    found = optimizers.after_steps(step, np.ones(1), [2, None, 2], {}, {"lr": 0.1, **options})
    assert found == pytest.approx(by_hand)


def test_running_statistics_take_the_unbiased_variance():
    mean, variance = modules.running_statistics(np.array([[[1.0], [3.0]]]), momentum=0.5)
    assert (mean, variance) == (1, 1.5)


def test_more_precision_is_never_wrong_and_a_spoilt_value_always_is(answers):
    computed = [(case, each) for case, each in answers if each.rule == ALGORITHM and each.output]
    assert len(computed) > 2000
    for case, expected in computed:
        exact = [target.value for target in expected.output]
        assert judge(expected, giving(exact)).verdict == "ok", case.name
        spoilt = giving([*exact[:-1], exact[-1] * 1.25 + np.copysign(0.1, exact[-1])])
        if not expected.excuse:
            assert judge(expected, spoilt).verdict == "wrong", case.name


def test_a_single_step_is_judged_in_bfloat16_and_several_are_not(answers):
    of_adam = {
        case.name: each for case, each in answers if (case.op, case.dtype) == ("Adam", "bfloat16")
    }
    assert not of_adam["adam-fused-one-step"].excuse
    assert of_adam["adam-fused-steps"].excuse


def test_no_random_stream_is_ever_wrong(history):
    record = history.changes()
    draws = history.cases[history.cases["mode"] == DRAWS]
    of_draws = record[record["case_id"].isin(draws.index)]
    assert set(of_draws["verdict_after"].dropna()) == {"unspecified"}
    assert set(record.loc[record["kind"] == "random", "case_id"]) <= set(draws.index)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("nadam-steps", [("fixed", "2.0.0")]),
        ("zero-grad-optimizer", [("changed", "2.0.0")]),
        ("load-namespace", [("changed", "2.6.0")]),
        (
            "transformer-encoder-module-biased-evaluation",
            [("changed", "1.12.0"), ("changed", "1.12.1"), ("broke", "2.0.0")],
        ),
        ("adam-whole-beta", [("changed", "2.6.0")]),
        ("adam-int-step", [("changed", "1.12.0")]),
        ("trunc-normal-seeded-8", [("random", "2.12.0")]),
    ],
)
def test_the_history_has_the_known_changes(history, name, steps):
    rows = history.changes().query("case == @name and dtype == 'float32' and kind != 'added'")
    assert list(rows[["kind", "after"]].itertuples(False, None)) == steps


def test_each_setup_has_a_reproducer_that_gives_the_published_values(new_python, history):
    """All run twice, since a case must change nothing that a later one in its process could see."""
    by_setup = {(case.setup, case.mode): case for case in built_in_cases() if case.is_a_value_case}
    newest = ((case, history.results_of(case)[-1][1].outcome) for case in by_setup.values())
    outcomes = [
        (case, each) for case, each in newest if each.status == "ran" and case.mode != DRAWS
    ]
    assert len(outcomes) > 40
    scripts = [reproducer(case, "cpu").replace("torch.__version__, ", "") for case, _ in outcomes]
    code = "import json, sys\nfor script in json.load(sys.stdin) * 2: exec(script, {})"
    printed = subprocess.check_output(
        [new_python, "-c", code], input=json.dumps(scripts), text=True
    )
    for (case, published), line in zip(outcomes * 2, printed.splitlines(), strict=True):
        values = np.ravel(eval(line, {"nan": np.nan, "inf": np.inf})).tolist()
        assert not differ(published, published._replace(output=values), None, case.dtype), case.name


def test_autocast_shows_which_operators_go_down_and_which_go_up(history):
    def types(op):
        cases = [c for c in built_in_cases([op]) if c.mode == AUTOCAST and c.dtype == "bfloat16"]
        cases = [case for case in cases if not case.description.topic]
        return {history.results_of(case)[-1][1].outcome.output_type for case in cases} - {None}

    assert (types("linear"), types("mse_loss")) == ({"bfloat16"}, {"float32"})


def test_a_users_case_runs_under_autocast(tmp_path, new_python, old_python):
    text = """
        [[case]]
        name = "product"
        expr = "x @ x"
        inputs = { x = [[1.0, 2.0], [3.0, 4.0]] }
        autocast = "bfloat16"
        judge = "differences"
    """
    _, rows = run_cases(tmp_path, text, old_python, new_python)
    assert one(rows, version="1.7.0")["status"] == "unsupported"
    row = one(rows, version=NEWEST)
    assert (row["way"], row["output_type"], row["verdict"]) == (AUTOCAST, "bfloat16", "ok")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"autocast": True}, "no type for autocast True"),
        ({"autocast": "bfloat16", "dtypes": ["float64"]}, "types in place of dtypes"),
        ({"autocast": "float16", "order": 2}, "only with order = 1"),
    ],
)
def test_a_mistake_about_autocast_is_named(keys, cause):
    with pytest.raises(ValueError, match=cause):
        casefile.cases_in({"name": "a", "expr": "x", "inputs": {"x": 1.0}} | keys, "")


def test_a_new_output_type_is_a_change_although_the_values_agree():
    case = next(each for each in built_in_cases(["relu"]) if each.mode == AUTOCAST)
    first, second = (giving([1.0])._replace(output_type=each) for each in ("float32", "bfloat16"))
    assert differ(first, second, None, case.dtype)
