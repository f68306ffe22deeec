"""The sweep of every value: measuring it, its published ranges, and the commands that show them."""

import math
import random
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from packaging.version import Version
from product import NEWEST, changes, gradwatch, one, strict_json

from gradwatch.analysis.accuracy import Accuracy
from gradwatch.analysis.history import History
from gradwatch.bisect.ranges import script_at
from gradwatch.folders import PUBLISHED
from gradwatch.nightly import news
from gradwatch.nightly.nights import Night
from gradwatch.render.accuracy import key_of
from gradwatch.store.rows import Run
from gradwatch.store.store import Store
from gradwatch_suites.accuracy import grids, levels
from gradwatch_suites.accuracy.functions import FUNCTIONS, revisions_of
from gradwatch_suites.runner.program import as_script

(EXP,) = revisions_of(["exp"])
VALUES = grids.axis("float16", 1)
RUN = Run(
    *("", "", "abc", "index", None, "3.11", "", "cpu", "made-up", "eager", "machine", "cpu"),
    *(None, None, None, 1, False, datetime(2026, 1, 1, tzinfo=UTC)),
)


@pytest.fixture(scope="module")
def published():
    return Accuracy(Store(PUBLISHED))


def ranges(op, *arguments):
    return strict_json(gradwatch("accuracy", op, "--json", *arguments).stdout)


def holds(row, *values):
    pairs = zip(row["bounds"].values(), values, strict=True)
    return all(least <= value <= greatest for (least, greatest), value in pairs)


def add(store, version, previous, *intervals, hardware="made-up"):
    """Store a made-up sweep of exp in float16, whose gradient is NaN in some intervals."""
    found = np.zeros(len(VALUES), np.uint8)
    for least, greatest in intervals:
        found[(least <= VALUES) & (greatest >= VALUES)] = levels.NAN
    row = {"revision": EXP, "op": "exp", "expr": "torch.exp(x)", "dtype": "float16", "order": 1}
    row |= {"upstream": 1.0, "levels": levels.as_text(found), "examples": []}
    run = replace(RUN, version=version, build=version, previous=previous, hardware=hardware)
    store.add("accuracy", run, [row])


@pytest.fixture
def moving(store):
    """One range stays but for rounding. Another appears, moves and goes."""
    add(store, "9.0.0", None, (-8, -4))
    add(store, "9.1.0", "9.0.0", (-8, -4.1), (2, 3))
    add(store, "9.2.0", "9.1.0", (-8, -4), (2, 6))
    add(store, "9.3.0", "9.2.0", (-8, -4))
    return store


def test_a_range_lasts_until_a_change_touches_it(moving):
    rows = ranges("exp", "--results", moving.folder)
    assert sorted((row["bounds"]["x"], row["first"], row["last"]) for row in rows) == [
        ([-8, -4], "9.0.0", "9.3.0"),
        ([2, 3], "9.1.0", "9.1.0"),
        ([2, 6], "9.2.0", "9.2.0"),
    ]
    assert all(row["true"] == pytest.approx(math.exp(row["at"]["x"])) for row in rows)


def test_a_range_that_appears_moves_or_goes_is_a_change(moving):
    steps = History(moving).range_steps()
    assert list(steps[["after", "appears"]].itertuples(False, None)) == [
        ("9.1.0", True),
        ("9.2.0", True),
        ("9.3.0", False),
    ]
    assert "the gradient is now NaN from 2 to 3." in steps["sentence"].iloc[0]
    assert "no longer NaN from 2 to 6." in steps["sentence"].iloc[2]
    accuracy, versions = Accuracy(moving), [Version(f"9.{minor}.0") for minor in range(5)]
    assert accuracy.between(versions[0], versions[3], None).empty
    assert list(accuracy.between(versions[2], versions[0], None)["appears"]) == [False]
    assert accuracy.between(versions[0], versions[4], None) is None


def test_builds_from_two_kinds_of_cpu_are_not_compared(store):
    add(store, "9.0.0", None)
    add(store, "9.1.0", "9.0.0", (2, 3), hardware="another")
    assert Accuracy(store).steps().empty
    assert Accuracy(store).between(Version("9.0.0"), Version("9.1.0"), None) is None


def test_a_night_announces_a_range_once(moving):
    history, published = History(moving), Version("9.1.0")
    found = news.new_ranges(history, [], published)
    assert [(each.kind, each.after) for each in found] == [("range", "9.2.0"), ("range", "9.3.0")]
    assert news.new_ranges(history, [Night(findings=found)], published) == []


def test_maps_are_imported_and_a_spoilt_one_is_refused(moving, tmp_path):
    gradwatch("import", moving.folder, "--results", tmp_path / "copy")
    assert ranges("exp", "--results", tmp_path / "copy") == ranges(
        "exp", "--results", moving.folder
    )
    row = moving.table("accuracy").to_pylist()[0]
    moving.add_rows("accuracy", "spoilt", [row | {"levels": "5s"}])
    done = gradwatch("import", moving.folder, "--results", tmp_path / "other", status=2)
    assert "levels aren't those of" in done.stderr


def test_every_release_is_swept(published):
    rows = Store(PUBLISHED).read("accuracy", ["version", "revision"])
    assert len(published.builds) == 53
    assert set(rows.groupby("version")["revision"].nunique()) == {len(FUNCTIONS)}, "Run publish"


@pytest.mark.parametrize(
    ("op", "dtype", "order", "kind", "values"),
    [
        ("atan2", "float16", 1, "not-finite", (0.001, 0.003)),
        ("norm", "float16", 1, "not-finite", (1e-4, 1e-4)),
        ("exp2", "float64", 1, "not-finite", (1024.25,)),
        ("sigmoid", "float64", 1, "lost", (45,)),
        ("logsigmoid", "float64", 2, "lost", (45,)),
        ("cross_entropy", "float64", 1, "lost", (0, 45)),
    ],
)
def test_the_reported_ranges_are_published(op, dtype, order, kind, values):
    rows = [row for row in ranges(op, "--dtype", dtype) if row["last"] == NEWEST]
    rows = [row for row in rows if (row["order"], row["kind"], row["upstream"]) == (order, kind, 1)]
    assert any(holds(row, *values) for row in rows)
    assert not any(holds(row, *[1] * len(values)) for row in rows)


def test_each_example_fails_in_a_script_of_its_own(published, new_python):
    ops = ["atan2", "asinh", "tanh", "gelu", "softmax", "norm", "pow", "soft_margin_loss"]
    rows = [row for row in published.ranges(ops) if row["last"] == NEWEST]
    # On another kind of CPU, a result whose digits cancel may be right by chance.
    rows = [row for row in rows if not math.isfinite(row["got"]) or row["got"] == 0]
    rows = random.Random(0).sample(rows, 150)
    parts = [key_of(row).function.parts(row["order"]).index(row["wrt"]) for row in rows]
    stages = [
        f"{script_at(key_of(row), row['at'])}print('=', got[{part}])"
        for row, part in zip(rows, parts, strict=True)
    ]
    printed = subprocess.check_output([new_python, "-"], input=as_script(stages, "cpu"), text=True)
    got = [float(line[2:]) for line in printed.splitlines() if line.startswith("= ")]
    agree = [repr(a + 0.0) == repr(row["got"] + 0.0) for a, row in zip(got, rows, strict=True)]
    assert sum(agree) >= 145


def test_run_sweeps_the_chosen_operator_as_it_was_published(tmp_path, new_python):
    options = ["--op=asinh", "--no-timing", "--device=cpu", "--results", tmp_path]
    assert "sweeping 1 function" in gradwatch("run", new_python, *options).stderr
    assert "sweeping" not in gradwatch("run", new_python, *options).stderr
    wanted = {"dtype": "float16", "order": 1, "upstream": 1, "last": NEWEST}
    ours, theirs = (
        [row["bounds"] for row in rows if wanted.items() <= row.items()]
        for rows in (ranges("asinh", "--results", tmp_path), ranges("asinh"))
    )
    assert ours == theirs
    assert {"x": [256, 16376]} in ours  # where the square overflows, and 1 / x is still normal


def test_changes_and_diff_have_ranges_but_only_a_gate_that_names_them_fails(published):
    step = published.steps(["asinh", "atan2", "hypot", "logaddexp"]).iloc[-1]
    pair, op = step[["before", "after"]].tolist(), f"--op={step['op']}"
    assert one(changes(PUBLISHED, op), sentence=step["sentence"], after=pair[1])["kind"] == "range"
    assert step["sentence"] in gradwatch("diff", *pair, op, "--each").stdout
    gradwatch("diff", *pair, op, "--fail-on", "range", status=1)
    gradwatch("diff", *pair, op, "--fail-on", "api-changed")
    gradwatch("diff", *pair, "--op=neg", "--fail-on", "range")


def test_bisect_finds_the_published_changes(published, releases, tmp_path):
    steps = published.steps(["sinh"])
    options = ["--ranges", "--json", "--no-nightlies", "--output", tmp_path]
    rows = strict_json(gradwatch("bisect", "sinh", *options, releases).stdout)
    assert {row["after"] for row in rows} == set(steps["after"]) != set()
    assert list(tmp_path.rglob("range_check.py"))


@pytest.mark.parametrize(
    ("question", "is_cited"),
    [
        ("atan2(0.001, 0.003) gradient is inf in float16", True),
        ("atan2(0.1, 0.3) gradient is inf in float16", False),
        ("atan2(0.001, 0.003) gradient is inf", False),
        ("sigmoid gradient is zero at 45 in float64", True),
        ("sigmoid gradient is zero in torch 2.16.0 float16", False),
        ("tanh gradient is zero after 10 epochs in float32", False),
        ("tanh gradient is zero at 10 epochs with a batch size of 16", False),
        ("tanh gradient zero in bfloat16 on 8 GPUs with CUDA 12.1", False),
        ("softmax of shape (32, 1) has a zero gradient", False),
        ("sinh(89) has a gradient of inf on torch 2.9", True),
        ("sinh(89) has a gradient of inf", False),
        ("x.norm(3) is nan at [1e-4, 1e-4] in half precision", True),
        ("x.norm() is nan at [1e-4, 1e-4] in half precision", False),
    ],
)
def test_search_cites_the_range_of_a_value(question, is_cited):
    done = gradwatch("search", question)
    assert ("lies in a range where torch's formula" in done.stdout + done.stderr) == is_cited
    assert ("the nearest values" in " ".join((done.stdout + done.stderr).split())) == is_cited
    assert not (is_cited and "may lie in an earlier operator" in done.stdout + done.stderr)


def test_no_failure_is_said_only_with_the_builds_that_were_swept():
    sound, failing = (gradwatch("accuracy", op, "--dtype", "float16") for op in ("neg", "atan2"))
    assert "No failure was found." in sound.stderr
    assert "was swept on the CPU: in float16 on " in sound.stderr
    assert "No failure" not in failing.stdout + failing.stderr


def test_watch_cites_the_range(tmp_path, new_python):
    program = tmp_path / "heading.py"
    program.write_text(
        "import torch\nx = torch.tensor([1, 0.001], dtype=torch.half, requires_grad=True)\n"
        "torch.atan2(x, torch.tensor([1, 0.003]).half()).sum().backward()\n"
    )
    report = tmp_path / "report.json"
    gradwatch("watch", "--report", report, "--", new_python, program)
    (finding,) = strict_json(report.read_text())
    assert finding["is_torch"]
    assert "torch.atan2(x, y) fails in float16" in finding["range"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["conv2d"], "isn't swept"), (["tahn"], "Nearest: tan"), (["tanh", "--dtype=int8"], "one of")],
)
def test_what_was_not_swept_is_refused(arguments, cause):
    assert cause in gradwatch("accuracy", *arguments, status=2).stderr
