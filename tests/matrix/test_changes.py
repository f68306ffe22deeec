"""Changes between made-up builds, in stores that only these tests see."""

from datetime import UTC, datetime
from math import nan

import pytest
from packaging.version import Version
from product import built_in

from matrix.history.changes import findings
from matrix.history.diff import diff
from matrix.history.history import History
from matrix.store.rows import case_key, observation_row
from matrix.store.schema import BASE, Run
from matrix.store.store import Store
from suites.benchmarks.outcome import Outcome


def ran(*grad, output=(3.0,)):
    return Outcome("ran", shape=[], output=output, grad={"x": grad})


def run_of(version, **details):
    run = dict.fromkeys(Run.__annotations__, "")
    run |= {"version": version, "build": version, "device": "cpu", "threads": 1, "tf32": False}
    return Run(**run | {"date": datetime.now(UTC)} | details)


def add(store, version, outcome, name="max-ties", **details):
    store.add_cases([built_in(name)])
    store.add(
        "observations", run_of(version, **details), [observation_row(built_in(name), outcome)]
    )


def steps(store):
    return list(History(store).changes[["before", "after", "kind"]].itertuples(False, None))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_every_kind_in_version_order(store):
    history = {
        "1.2.0": Outcome("unsupported"),
        "1.9.0": ran(1, 1, 0),
        "1.10.0": ran(1, 0, 0),
        "1.11.0": ran(0.5, 0.5, 0),
        "1.12.0": ran(0.5000001, 0.4999999, 0),
        "2.0.0": Outcome("crashed"),
        "2.1.0": Outcome("unsupported"),
    }
    for version in sorted(history):
        add(store, version, history[version])
    assert steps(store) == [
        ("1.2.0", "1.9.0", "added"),
        ("1.9.0", "1.10.0", "fixed"),
        ("1.10.0", "1.11.0", "changed"),
        ("1.12.0", "2.0.0", "broke"),
        ("2.0.0", "2.1.0", "removed"),
    ]


def test_an_unstable_build_is_passed_over_and_the_change_lies_between(store):
    add(store, "1.0.0", ran(1, 1, 0))
    add(store, "1.1.0", ran(nan, 7, 0)._replace(status="unstable"), previous="1.0.0")
    add(store, "1.2.0", ran(1, 0, 0), previous="1.1.0")
    assert steps(store) == [("1.0.0", "1.2.0", "fixed")]
    assert not History(store).changes["adjacent"].any()


def test_other_hardware_and_devices_make_no_change_but_a_flag(store):
    add(store, "1.0.0", ran(1, 1, 0), hardware="avx2")
    add(store, "1.1.0", ran(1, 0, 0), hardware="avx512")
    add(store, "1.1.0", ran(0, 1, 0), device="cuda")
    assert steps(store) == []
    flags = [list(found) for found in History(store).observations["flags"]]
    assert flags == [[], ["device-dependent"], ["device-dependent"]]


def test_builds_that_share_a_version_are_told_apart(store):
    add(store, "2.0.0", ran(1, 1, 0), commit="a" * 40)
    add(store, "2.0.0", ran(1, 0, 0), commit="b" * 40)
    assert steps(store) == [("2.0.0 aaaaaaa", "2.0.0 bbbbbbb", "fixed")]


def test_related_cases_are_one_finding(store):
    for name in ("max-at-tie-for-smallest", "max-ties"):
        add(store, "1.0.0", ran(1, 1, 0), name)
        add(store, "1.1.0", ran(1, 0, 0), name)
    (finding,) = findings(History(store).changes).to_dict("records")
    assert finding["sentence"] == "max at a tie: gradient [1, 1, 0] → [1, 0, 0]"
    assert finding["cases"] == "2 fixed"


def test_a_scalar_tail_that_differs_is_flagged(store):
    add(store, "1.0.0", ran(*[1] * 32, *[1.5] * 3, output=[3] * 35), "hardswish-knee-long")
    (row,) = History(store).observations.to_dict("records")
    assert (row["verdict"], list(row["flags"])) == ("ok", ["position-dependent"])


def test_diff_across_kinds_of_hardware_answers_with_a_warning(store):
    add(store, "1.0.0", ran(1, 1, 0), hardware="avx2")
    add(store, "1.1.0", ran(1, 0, 0), hardware="avx512")
    found = diff(History(store), Version("1.0.0"), Version("1.1.0"))
    assert list(found.changes["kind"]) == ["fixed"]
    assert "hardware differs (avx2, then avx512)" in found.warnings[0]


def add_pair(store, base, version, ratio, machine="a"):
    case = built_in("std-constant")
    store.add_cases([case])
    rounds = [[1e-3 * (1 + at / 100)] * 4 for at in range(5)]
    row = case_key(case) | dict.fromkeys(BASE.values(), base) | {"pass": "forward"}
    row["base_commit"] = ""
    row |= {"base_samples": rounds, "samples": [[t * ratio for t in times] for times in rounds]}
    store.add("comparisons", run_of(version, machine=machine), [row])


def test_a_change_of_speed_is_listed_once_for_the_narrowest_pair(store):
    add_pair(store, "1.0.0", "1.1.0", 1.01)
    add_pair(store, "1.2.0", "1.0.0", 0.5)  # asked for the other way round
    add_pair(store, "1.0.0", "1.3.0", 2)
    add_pair(store, "1.3.0", "1.3.0", 2)
    add_pair(store, "1.0.0", "1.4.0", 0.5)
    add_pair(store, "1.0.0", "1.3.0", 2, machine="b")
    listed = History(store).speed_changes[["machine", "before", "after", "kind"]]
    assert sorted(listed.itertuples(False, None)) == [
        ("a", "1.0.0", "1.2.0", "slower"),
        ("a", "1.0.0", "1.4.0", "faster"),
        ("b", "1.0.0", "1.3.0", "slower"),
    ]
    back = diff(History(store), Version("1.4.0"), Version("1.0.0")).speed_changes
    assert list(back["ratio"]) == [pytest.approx(2)]


def test_a_build_is_held_to_the_docs_of_its_day(store):
    def cosine(*grad):
        return Outcome("ran", shape=[], output=[0], grad={"x": grad, "y": [0, 0]})

    # y / eps when the product of the norms is bounded, and y / (|y| eps) when each norm is.
    add(store, "1.11.0", cosine(3e8, 4e8), "cosine-zero")
    add(store, "1.12.0", cosine(6e7, 8e7), "cosine-zero")
    add(store, "1.13.0", cosine(3e8, 4e8), "cosine-zero")
    assert [kind for _, _, kind in steps(store)] == ["changed", "broke"]
