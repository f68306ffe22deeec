"""`gradwatch wrong`, on the published history and on made-up builds."""

import contextlib
import functools
import os
import pty
import re
import subprocess
import termios

import pytest
from made_up import add, own_case, ran
from product import COMMAND, NEWEST, ROOT, gradwatch, one, strict_json

from gradwatch.analysis.departures import departure
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.folders import PUBLISHED
from gradwatch.render import faults as words
from gradwatch.store.store import Store


@functools.cache
def listed(*arguments):
    return strict_json(gradwatch("wrong", "--json", *arguments).stdout)


def in_a_terminal(command, columns):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    arguments, printed = [COMMAND, *command.split()], b""
    with subprocess.Popen(arguments, stdout=theirs, stderr=subprocess.DEVNULL, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how a terminal's output ends
            while part := os.read(ours, 65536):
                printed += part
    os.close(ours)
    return printed.decode()


def fault_with(name):
    (row,) = [row for row in listed() if name in row["cases"]]
    return row


@pytest.mark.parametrize(
    ("name", "simplest"),
    [
        ("interpolate-fbbf4-control-channels-last", "interpolate-nearest-1d"),
        ("nll_loss-ded51-control-transposed", "nll-loss-permuted"),
        ("vander-56fc2-control-expanded", "vander-56fc2-control"),
        ("index_fill-292e8-control-vmap-of-grad", "index_fill-292e8-control"),
        ("hypot-cfc0f-zeros-checkpoint", "hypot-at-0-0"),
        ("adam-fused-transposed", "sgd-fused-transposed"),
        ("poisson_distribution-54eba-at-rate-0", "xlogy-scalar-0-at-0"),
    ],
)
def test_a_fault_is_led_by_its_simplest_case(name, simplest):
    assert fault_with(name)["case"] == simplest


def test_what_is_built_on_a_faulty_operator_is_no_fault_of_its_own():
    row = fault_with("cross_entropy-07063-control-reverse-over-forward")
    assert {"log_softmax", "cross_entropy", "scaled_dot_product_attention"} <= set(row["ops"])
    assert listed("--op=F.cross_entropy") == [row]
    assert "instance_norm" in fault_with("batch_norm-346da-control-func-hessian")["ops"]


@pytest.mark.parametrize(
    "names",
    [
        ("interpolate-nearest-1d", "interpolate-20d6f-control"),  # they broke in two releases
        ("cond-1ba84-control", "vander-56fc2-control"),  # one error, from two functions
        ("det-singular", "det-41c8d-zeros-reverse-over-forward"),
        ("sdpa-finite-mask-row", "scaled_dot_product_attention-151cc-control-reverse-over-forward"),
        (
            "instance_norm-65fac-control-upstream-channels-last",
            "instance_norm-4732d-control-func-hessian",
        ),
        ("hardshrink-lambd-0-at-0", "polar-at-0-0"),
    ],
)
def test_faults_that_only_look_alike_stay_apart(names):
    assert len({fault_with(name)["case"] for name in names}) == 2


def test_two_errors_with_one_wording_and_other_numbers_stay_apart():
    rows = [row for row in listed("2.0.1") if "slice_scatter" in row["ops"]]
    assert rows
    assert not any("cross_entropy" in row["ops"] for row in rows)


def test_one_cause_at_two_points_or_in_two_calls_is_told_once():
    assert fault_with("std-dim-at-inexact-constant")["case"] == "std-constant-nonzero"
    compiled = listed("--execution=inductor")
    assert [row["ops"] for row in compiled].count(["unfold"]) == 1
    assert "with weight" in one(compiled, ops=["l1_loss"])["title"]


def test_a_silent_second_derivative_is_not_hidden_behind_a_nan():
    assert fault_with("cumprod-03c8e-zeros-forward-over-forward")["failure"] == "silent"


def test_no_operator_is_blamed_for_what_the_suite_puts_around_it():
    assert not {"abs", "real", "imag"} & {op for row in listed("1.7.0") for op in row["ops"]}
    assert [r for r in listed("1.6.0") if "finfo" in r["expr"] and r["failure"] == "crash"] == []


def test_each_written_subject_is_of_a_fault_of_the_newest_release():
    assert set(words.WRITTEN_SUBJECTS) <= {f"{row['case']} {row['since']}" for row in listed()}


def test_a_break_that_mends_the_output_says_what_is_still_wrong():
    said = gradwatch("diff", "1.6.0", "2.0.1", "--op=Poisson", "--each").stdout
    assert "output NaN → 0, and the gradient still has NaN" in said


def test_a_row_says_what_is_wrong_in_numbers():
    median = fault_with("median-60a99-control-expanded")
    assert (median["pass"], median["since"]) == ("forward", "1.8.0")
    assert median["title"] == "median along a dimension of an expanded tensor: wrong output"
    assert "Element [0, 1] of the output is 0.1406, and should be 1.547" in median["evidence"]
    assert "sums to -0.5" in fault_with("segment_reduce-08389-ties")["evidence"]
    assert "between -1 and 1" in fault_with("hypot-at-0-0")["evidence"]
    assert (
        "bias and no weight" in fault_with("layer_norm-4a072-control-reverse-over-reverse")["title"]
    )
    rrelu = listed()[0]
    assert (rrelu["case"], rrelu["since"], rrelu["pass"]) == (
        "rrelu-checkpoint",
        "2.1.0",
        "backward",
    )
    assert rrelu["upstream"].endswith("/193671")


def test_silent_faults_of_a_plain_pass_come_first():
    plain = ("reverse", "none", "checkpoint", "autocast")
    is_silent = [row["failure"] == "silent" and row["way"] in plain for row in listed()]
    assert is_silent == sorted(is_silent, reverse=True)
    assert 10 < sum(is_silent) < len(is_silent) / 2


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_each_wrong_case_is_in_one_fault_and_each_sentence_has_its_evidence(every):
    history = History(Store(PUBLISHED))
    series = history.series()[0]
    for label in [b.label for b in series.builds] if every else ["1.0.1", "1.8.1", "2.0.1", NEWEST]:
        listing = StillWrong(history, series, label)
        members = [each for fault in listing.faults for each in fault.cases]
        is_listed = listing.cases["heading"].isin(["Wrong results", "Crashes and hangs"])
        wrong = [c for c in listing.traced(listing.cases[is_listed]) if c.result.verdict == "wrong"]
        assert sorted(c.tracked.id for c in members) == sorted(c.tracked.id for c in wrong)
        for each in members:
            if each.result.outcome.grad is not None and not each.tracked.expected.raises:
                assert departure(each.tracked, each.result), (label, each.tracked.case.name)
        for fault in listing.faults:
            lead, title = fault.lead, words.title(listing, fault)
            assert not re.search(r"control|ordinary|squared", title), title
            verdicts = {history.results(b, [lead.tracked.id])[0].verdict for b in lead.builds}
            assert verdicts == {"wrong"}, title


def test_the_readme_counts_the_same_faults():
    assert f"has {len(listed())} faults" in " ".join((ROOT / "README.md").read_text().split())


def test_what_eager_mode_gets_wrong_is_not_blamed_on_the_compiler():
    ops = {row["ops"][0] for row in listed("--execution=inductor")}
    assert "avg_pool1d" in ops
    assert "interpolate" not in ops


def test_no_fault_is_said_only_of_what_ran(store):
    add(store, "2.0.0", ran(0.5, 0.5, 0))
    add(store, "2.2.0", ran(7, 7, 0))
    add(store, "2.2.0", ran(5), own_case(grad={"x": [2.0]}))
    results = ["--results", store.folder]
    assert "no fault in the 1 case" in gradwatch("wrong", "2.0.0", *results).stdout
    assert "no case of std was run" in gradwatch("wrong", "--op=std", *results).stdout
    row = one(strict_json(gradwatch("wrong", "--json", *results).stdout))
    assert (row["case"], row["since"], row["before"]) == ("max-ties", "2.2.0", "2.0.0")
    assert "after 2.0.0, up to 2.2.0" in gradwatch("wrong", *results).stdout
    assert "hasn't been measured" in gradwatch("wrong", "2.1.0", *results, status=2).stderr
    assert "No case has run" in gradwatch("wrong", "1.6.0", "--execution=inductor", status=2).stderr


def test_only_a_case_with_a_verdict_clears_a_build(store):
    said = gradwatch("wrong", "1.0.1", "--op=scaled_dot_product_attention").stdout
    assert "nothing is known" in " ".join(said.split())  # that release lacks the operator
    add(store, "2.0.0", ran(5), own_case(grad={"x": [2.0]}))
    add(store, "2.1.0", ran(5), own_case(grad={"x": [2.0]}))
    add(store, "2.1.0", ran(0.5, 0.5, 0))
    results = ["--results", store.folder]
    assert "nothing is known" in gradwatch("wrong", "2.0.0", *results).stdout
    assert "no fault in the 1 case " in gradwatch("wrong", "2.1.0", *results).stdout


@pytest.mark.parametrize(
    "command",
    ["history interpolate", "history instance_norm-65fac-control", "history Adam", "wrong"],
)
def test_a_pipe_gets_lines_that_fit_a_terminal(command):
    assert max(map(len, gradwatch(*command.split()).stdout.splitlines())) <= 100


@pytest.mark.parametrize(
    "command",
    ["changes", "diff 2.9.1 2.14.0", "search nan in std", "accuracy atan2", "history std"],
)
def test_an_answer_is_folded_to_the_terminal_and_loses_no_word(command):
    narrow, wide = (in_a_terminal(command, columns) for columns in (80, 9999))
    assert max(map(len, wide.splitlines())) > 80
    assert [line for line in narrow.splitlines() if len(line) > 80 and " " in line.strip()] == []
    assert narrow.split() == wide.split()


def test_a_case_says_what_changed_and_what_is_summed():
    assert "1, with output [1, 2, 3] → [1, 1, 2]" in gradwatch("history", "interpolate").stdout
    said = " ".join(gradwatch("history", "median-60a99-control-expanded").stdout.split())
    assert "a weighted sum of the output" in said
    assert "The forward pass is wrong already" in said
    assert "kink" not in said
    assert "weighted" not in gradwatch("history", "std-constant").stdout


def drafted(name, python, releases, folder):
    gradwatch("bisect", name, "--python", python, releases, "--output", folder)
    return (folder / "report.md").read_text().partition("### Versions")[0]


def test_a_draft_of_a_wrong_output_says_nothing_of_gradients(new_python, releases, tmp_path):
    report = drafted("median-60a99-control-expanded", new_python, releases, tmp_path)
    assert report.startswith(
        "# median along a dimension of an expanded tensor: wrong output since 1.8.0"
    )
    assert "They agree: False" in report
    assert "`nanmedian`" in report
    assert not re.search("kink|autograd.grad|The formula", report)


def test_a_draft_blames_no_layout_that_the_fault_does_not_need(new_python, releases, tmp_path):
    report = drafted("interpolate-fbbf4-control-channels-last", new_python, releases, tmp_path)
    title = re.search(r"(?m)^# .*", report)[0]
    assert not re.search("channels|nearest", title)
    assert "Draft that: `gradwatch bisect interpolate-nearest-1d`" in report
    assert "has a thread already" in report
