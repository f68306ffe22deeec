"""Changes between made-up builds, in stores that only these tests see."""

from math import nan

from made_up import add, ran, rows_of, steps
from product import changes, gradwatch, one

from matrix.history.changes import findings
from matrix.history.history import History
from suites.benchmarks.outcome import Outcome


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
    assert not History(store).changes()["adjacent"].any()


def test_other_hardware_and_devices_make_no_change_but_a_flag(store):
    add(store, "1.0.0", ran(1, 1, 0), hardware="avx2")
    add(store, "1.1.0", ran(1, 0, 0), hardware="avx512")
    add(store, "1.1.0", ran(0, 1, 0), device="cuda")
    assert steps(store) == []
    flags = [row["flags"] for row in rows_of(store)]
    assert flags == [[], ["device-dependent"], ["device-dependent"]]


def test_builds_that_share_a_version_are_told_apart(store):
    add(store, "2.0.0", ran(1, 1, 0), commit="a" * 40)
    add(store, "2.0.0", ran(1, 0, 0), commit="b" * 40)
    assert steps(store) == [("2.0.0 aaaaaaa", "2.0.0 bbbbbbb", "fixed")]


def test_related_cases_are_one_finding(store):
    for name in ("max-at-tie-for-smallest", "max-ties"):
        add(store, "1.0.0", ran(1, 1, 0), name)
        add(store, "1.1.0", ran(1, 0, 0), name)
    (finding,) = findings(History(store).changes()).to_dict("records")
    assert finding["sentence"] == "max at a tie: gradient [1, 1, 0] → [1, 0, 0]"
    assert finding["cases"] == "2 fixed"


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
