"""Changes between made-up builds, in stores that only these tests see."""

from math import nan

import pytest
from made_up import add, add_pair, ran
from packaging.version import Version
from product import changes, gradwatch, one

from matrix.history.changes import findings
from matrix.history.history import History
from matrix.questions.diff import diff
from matrix.questions.observations import observations
from matrix.store.store import Store
from suites.benchmarks.outcome import Outcome


def rows_of(store):
    return [row for batch in observations(History(store)) for row in batch]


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
    flags = [row["flags"] for row in rows_of(store)]
    assert flags == [[], ["device-dependent"], ["device-dependent"]]


def test_rows_that_leave_out_amd_join_its_series_and_not_intels(store):
    add(store, "1.0.0", ran(1, 0, 0), hardware="avx2", cpu="Intel Xeon")
    add(store, "1.1.0", ran(1, 1, 0), hardware="avx2", cpu="AMD EPYC")
    add(store, "1.2.0", ran(1, 0, 0), hardware="avx2 AMD", cpu="AMD Ryzen")
    add(store, "1.2.0", ran(1, 0, 0), hardware="a GPU", cpu="AMD Ryzen", device="cuda")
    assert steps(store) == [("1.1.0", "1.2.0", "fixed")]
    assert [row["hardware"] for row in rows_of(store)] == ["avx2", "avx2 AMD", "avx2 AMD", "a GPU"]
    assert store.distinct("observations", "version", hardware=["avx2 AMD"]) == {"1.1.0", "1.2.0"}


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
    (row,) = rows_of(store)
    assert (row["verdict"], list(row["flags"])) == ("ok", ["position-dependent"])


def test_diff_across_kinds_of_hardware_answers_with_a_warning(store):
    add(store, "1.0.0", ran(1, 1, 0), hardware="avx2")
    add(store, "1.1.0", ran(1, 0, 0), hardware="avx512")
    found = diff(History(store), Version("1.0.0"), Version("1.1.0"))
    assert list(found.changes["kind"]) == ["fixed"]
    assert "hardware differs (avx2, then avx512)" in found.warnings[0]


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


def test_one_error_in_place_of_another_removes_nothing(store):
    add(store, "1.0.0", Outcome("raised", "forward", "RuntimeError: no"))
    add(store, "1.1.0", Outcome("unsupported"))
    assert steps(store) == []


def test_noise_from_cancellation_is_no_change_but_its_arrival_is(store):
    def normed(*grad):
        return Outcome("ran", shape=[3], output=[0, 0, 0], grad={"x": grad})

    # The variance of three times 18,022.4 cancels to rounding errors, which then set the scale.
    right = [w / 1e-5**0.5 for w in (1 / 6, -4 / 3, 7 / 6)]
    for minor, grad in enumerate([right, (-128, -512, 256), (0, -512, 256)]):
        add(store, f"1.{minor}.0", normed(*grad), "layer_norm-at-large-constant")
    assert steps(store) == [("1.0.0", "1.1.0", "changed")]


def test_the_newer_of_two_measurements_stands(store):
    add(store, "1.0.0", ran(1, 1, 0))
    add(store, "1.0.0", ran(1, 0, 0))
    assert [row["grad"] for row in rows_of(store)] == [{"x": [1, 0, 0]}]


def test_results_that_differ_only_in_order_are_told_apart(store):
    add(store, "1.0.0", ran(1, 0, 0))
    add(store, "1.1.0", ran(0, 1, 0))
    assert steps(store) == [("1.0.0", "1.1.0", "changed")]


def test_ratios_multiply_along_a_chain_and_stand_in_for_other_patches(store):
    for base, version, ratio in [
        ("1.0.1", "1.1.0", 2),
        ("1.1.0", "1.2.1", 1.5),
        ("1.2.1", "1.3.0", 1 / 3),
    ]:
        add_pair(store, base, version, ratio)

    def between(first, second):
        return diff(History(store), Version(first), Version(second))

    assert list(between("1.0.1", "1.2.1").speed_changes["ratio"]) == [pytest.approx(3)]
    assert list(between("1.2.1", "1.0.1").speed_changes["kind"]) == ["faster"]
    assert between("1.0.1", "1.3.0").speed_changes.empty
    found = between("1.0.0", "1.2.0")
    assert found.speed_changes.empty
    assert list(found.speed_nearby[["before", "after"]].itertuples(False, None)) == [
        ("1.0.1", "1.2.1")
    ]


def test_small_steps_never_add_up_to_a_claim(store):
    for minor in range(5):
        add_pair(store, f"1.{minor}.0", f"1.{minor + 1}.0", 1.04)
    found = diff(History(store), Version("1.0.0"), Version("1.5.0"))
    assert found.timed
    assert found.speed_changes.empty


def test_a_disagreement_of_devices_is_a_finding_where_it_begins(store):
    for version, on_gpu in [
        ("1.0.0", ran(1, 0, 0)),
        ("1.1.0", ran(0, 1, 0)),
        ("1.2.0", ran(0, 1, 0)),
    ]:
        add(store, version, ran(1, 0, 0))
        add(store, version, on_gpu, device="cuda", hardware="a GPU")
    row = one(changes(store.folder), kind="device-dependent")
    assert (row["after"], row["sentence"]) == (
        "1.1.0",
        "max at a tie: gradient [1, 0, 0] → [0, 1, 0]",
    )
    assert (
        "In 1.1.0, from the CPU to CUDA (a GPU)"
        in gradwatch("changes", "--results", store.folder).stdout
    )
