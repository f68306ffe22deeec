import json
import re

import pytest
from made_up import add, own_case, ran
from product import (
    gradwatch,
    one,
    said,
)


def test_a_lucky_rounding_is_not_called_a_fix():
    text = said("history", "det-at-3-3-matrix-rank-2")
    assert "earlier builds aren't blamed. Rounding, which differs between CPUs" in text
    assert "with the fix" not in text


def test_history_of_a_case_and_of_an_operator():
    assert "The first release with the fix is 1.7.0" in said("history", "std-constant")
    rows = json.loads(said("history", "det-1x1-zero", "--json"))
    assert one(rows, verdict="wrong")["last"] == "2.11.0"
    assert re.search(
        r"layer_norm-at-constant +1\.0\.0 to 1\.1\.0 +ok", said("history", "LayerNorm")
    )
    assert "Nearest: std-constant" in gradwatch("history", "std-constnt", status=2).stderr


def test_an_ok_within_rounding_shows_both_values():
    text = said("history", "tanh-at-10")
    assert "torch gives 0 where the true gradient is 8.245e-09" in text
    assert "within rounding" not in said("history", "tanh-control")


def test_a_users_own_expectation_never_blames_torch(store):
    add(store, "1.0.0", ran(2), own_case(grad={"x": [3]}))
    text = said("history", "mine", "--results", store.folder)
    assert "The result differs from what your case file expects in 1.0.0" in text
    assert "torch" not in text


@pytest.mark.parametrize("name", ["std-constant", "std"])
def test_a_users_case_is_shown_after_whatever_else_has_its_name(users_store, name):
    before = gradwatch("history", name).stdout
    add(users_store, "2.16.0", ran(2), own_case(name, dtypes=["float64"]))
    after = gradwatch("history", name).stdout
    assert after.startswith(before)
    assert f"{name}, in float64 (your case)" in after
    assert one(json.loads(gradwatch("history", name, "--json").stdout), own=True)["grad"] == {
        "x": [2]
    }


def test_an_operators_cases_that_always_gave_inf_or_nan_are_shown():
    text = said("history", "acos")
    assert re.search(r"acos-at-1 +1\.0\.0 to \S+ +ok +-inf", text)
    assert re.search(r"acos-at-2 +1\.0\.0 to \S+ +unspecified +NaN", text)
    assert "acos-at-nan" not in text
