"""Argument forms, and the cases that the machinery makes of them."""

import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from gradwatch.analysis.suite import built_in_cases
from gradwatch_suites.core.case import FUNC_WAYS, LAYOUTS, UPSTREAM, WAYS
from gradwatch_suites.generators import forms


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_every_pair_of_alternatives_meets(sizes):
    axes = [[{name: value} for value in range(size)] for name, size in enumerate(sizes)]
    rows = list(forms._in_pairs(axes, lambda _: False))
    assert rows[0] == dict.fromkeys(range(len(sizes)), 0)
    for first, second in itertools.combinations(range(len(sizes)), 2):
        assert len({(row[first], row[second]) for row in rows}) == sizes[first] * sizes[second]


def test_the_suite_has_its_stated_size():
    cases = built_in_cases()
    assert 60_000 <= len(cases) <= 90_000
    assert len({case.op for case in cases if not case.op.endswith("_distribution")}) >= 430


def test_each_form_runs_in_every_way_and_layout():
    by_form = {}
    for case in built_in_cases(["avg_pool2d"]):
        if case.probed and "-control" in case.name and len(case.inputs[0].shape) == 4:
            by_form.setdefault(case.name.split("-")[1], []).append(case)
    assert len(by_form) >= 4
    assert sum(any(case.way == "autocast" for case in cases) for cases in by_form.values()) >= 3
    assert {case.way for case in next(iter(by_form.values()))} >= set(FUNC_WAYS)
    for cases in by_form.values():
        ways = {case.way for case in cases} | {"autocast", *FUNC_WAYS}
        assert ways == set(WAYS.values()) - {"none"}
        due = {whose + layout for whose in ("", UPSTREAM) for layout in LAYOUTS}
        assert {case.layout for case in cases} >= due - {"expanded"}  # a batch of one has no rows


def test_what_depends_on_strides_keeps_its_inputs_layout():
    layouts = {case.layout for case in built_in_cases(["as_strided"])}
    assert not layouts & set(LAYOUTS)
    assert f"{UPSTREAM}transposed" in layouts


def test_every_mode_of_interpolation_and_padding_is_called():
    text = " ".join({case.expr for case in built_in_cases(["interpolate", "pad"])})
    modes = (
        "nearest nearest-exact area linear bilinear bicubic trilinear reflect replicate circular"
    )
    assert set(re.findall(r"'([\w-]+)'", text)) >= set(modes.split())


def test_the_forms_with_a_twin_without_cudnn_would_reach_it():
    twins = [case for case in built_in_cases() if case.scheduling.cuda_only and case.probed]
    assert {case.op for case in twins} == {"batch_norm", "instance_norm", "ctc_loss"}
    for case in twins:
        assert "int32" in case.expr or {"weight", "bias"} <= {t.name for t in case.inputs}
