"""uv, asv, parquet and changes, end to end on real releases."""

import csv
import getpass
import io
import json
import math
import os
import platform
import shutil
import subprocess

import pandas as pd
from product import changes, exported, gradwatch, one

NO_INDEX = {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple"}


def test_std_of_a_constant_was_fixed_in_1_7_0(founding_store):
    rows = exported(founding_store, "--op", "std")
    before = one(rows, case="std-constant", dtype="float32", version="1.6.0")
    after = one(rows, case="std-constant", dtype="float32", version="1.7.0")
    assert (before["grad"], before["verdict"]) == ({"x": ["nan"] * 5}, "wrong")
    assert (after["grad"], after["verdict"]) == ({"x": [0.0] * 5}, "ok")

    change = one(changes(founding_store), case="std-constant", dtype="float32", kind="fixed")
    assert (change["before"], change["after"]) == ("1.6.0", "1.7.0")
    text = gradwatch("changes", "--results", founding_store).stdout
    assert "In 1.7.0 (after 1.6.0)" in text
    assert "fixed   std at a constant input: gradient NaN → 0" in text


def test_a_terminal_without_unicode_still_gets_the_changes(founding_store):
    done = gradwatch("changes", "--results", founding_store, env={"PYTHONIOENCODING": "ascii"})
    assert "gradient NaN \\u2192 0" in done.stdout


def test_the_fix_leaves_a_hand_written_layer_norm_unsafe(founding_store):
    rows = exported(founding_store, "--op", "std")
    row = one(rows, case="manual-layer-norm-ramp", dtype="float32", version="1.7.0")
    # d/dx mean((y - t)²) = -2/5 (t - mean t) / eps
    assert [round(g / 1e5) for g in row["grad"]["x"]] == [8, 4, 0, -4, -8]
    assert (row["verdict"], row["flags"]) == ("ok", ["huge"])


def test_a_valid_subgradient_that_moves_to_the_rule_is_changed_not_fixed(founding_store):
    change = one(changes(founding_store, "--op", "max"), case="max-ties", dtype="float32")
    assert (change["verdict_before"], change["verdict_after"]) == ("off-rule", "ok")
    assert change["kind"] == "changed"


def test_rounding_and_ordinary_points_make_no_changes(founding_store):
    real = [row for row in changes(founding_store) if row["dtype"] in ("float32", "float64")]
    assert real
    assert not [row for row in real if "control" in row["case"]]


def test_stored_work_needs_no_index_and_no_environment(founding_store, tmp_path):
    files = sorted(founding_store.rglob("*.parquet"))
    env = {**NO_INDEX, "GRADWATCH_CACHE": str(tmp_path)}
    arguments = ["v1.6.0", "torch==1.7.0+cpu", "--op=std", "--device=cpu"]
    done = gradwatch("run", *arguments, "--results", founding_store, env=env)
    assert done.stderr.count("already stored") == 2
    assert sorted(founding_store.rglob("*.parquet")) == files


def test_plain_pandas_reads_the_store_and_it_names_no_one(founding_store):
    frame = pd.read_parquet(founding_store / "observations")
    row = frame.query("case == 'std-constant' and version == '1.6.0'").iloc[0]
    assert all(map(math.isnan, row["grad"][0]))
    assert len(row["commit"]) == 40
    cells = {cell for column in frame.select_dtypes("str") for cell in frame[column].dropna()}
    assert not cells & {platform.node(), getpass.getuser()}
    assert not [cell for cell in cells if "/site-packages/" in cell or "/tmp/" in cell]


def test_times_are_stored_with_their_samples(founding_store):
    frame = pd.read_parquet(founding_store / "timings").query("case == 'std-constant'")
    assert set(zip(frame["version"], frame["pass"], strict=True)) == {
        (version, name)
        for version in ("1.6.0", "1.7.0")
        for name in ("forward", "forward_backward")
    }
    assert all(len(samples) > 1 and min(samples) > 0 for samples in frame["samples"])


def test_asv_compares_and_publishes(founding_store, tmp_path):
    results = shutil.copytree(founding_store, tmp_path / "results")
    table = gradwatch("asv", "compare", "1.6.0", "1.7.0", "--results", results).stdout
    (line,) = [line for line in table.splitlines() if "wrong.track_std " in line]
    wrong = [r["version"] for r in exported(results, "--op=std") if r["verdict"] == "wrong"]
    counts = [int(cell) for cell in line.split("|")[2:4]]
    assert counts == [wrong.count("1.6.0"), wrong.count("1.7.0")]
    assert "times.std_constant.time_call" in table

    gradwatch("asv", "publish", "--results", results)
    index = json.loads((results / "asv/html/index.json").read_text())
    assert index["tags"] == {"1.6.0": 0, "1.7.0": 1}


def test_export_formats_hold_the_same_rows(founding_store):
    rows = exported(founding_store, "--op=max")
    arguments = ["export", "--op=max", "--results", founding_store, "--format"]
    table = list(csv.DictReader(io.StringIO(gradwatch(*arguments, "csv").stdout)))
    assert [json.loads(row["grad"] or "null") for row in table] == [row["grad"] for row in rows]
    binary = subprocess.check_output([*gradwatch(*arguments, "csv").args[:-1], "parquet"])
    assert list(pd.read_parquet(io.BytesIO(binary))["case"]) == [row["case"] for row in rows]


def test_two_stores_merge_by_putting_their_files_together(founding_store, old_python, tmp_path):
    gradwatch("run", old_python, "--op=prod", "--no-timing", "--device=cpu", "--results", tmp_path)
    alone = len(exported(tmp_path))
    shutil.copytree(founding_store, tmp_path, dirs_exist_ok=True)
    assert len(exported(tmp_path)) == alone + len(exported(founding_store))


def test_a_damaged_file_is_named_and_the_rest_opens(founding_store, tmp_path):
    results = shutil.copytree(founding_store, tmp_path / "results")
    (results / "observations/cut.parquet").write_bytes(b"PAR1")
    done = gradwatch("changes", "--results", results)
    assert "cut.parquet is damaged" in done.stderr
    assert "NaN → 0" in done.stdout


def test_an_index_that_is_down_fails_its_builds_and_the_others_go_on(old_python, tmp_path):
    env = {"UV_DEFAULT_INDEX": "http://me:secret@127.0.0.1:9/simple"}
    arguments = ["--op=neg", "--device=cpu", "--results", tmp_path]
    done = gradwatch("run", "latest", old_python, *arguments, env=env, status=3)
    assert "latest wasn't measured" in done.stderr
    assert "secret" not in done.stderr
    assert {row["version"] for row in exported(tmp_path)} == {"1.7.0"}


def test_cuda_without_a_gpu_is_not_run(old_python, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": ""}
    arguments = ["run", old_python, "--op=neg", "--results", tmp_path]
    assert "no GPU" in gradwatch(*arguments, "--device=cuda", env=env, status=3).stderr
    assert exported(tmp_path) == []
    assert "cuda: not run" in gradwatch(*arguments, env=env).stderr
    assert {row["device"] for row in exported(tmp_path)} == {"cpu"}


def test_a_build_that_cannot_use_the_gpu_is_not_run_on_it(old_python, tmp_path):
    listing = tmp_path / "nvidia-smi"
    listing.write_text("#!/bin/sh\necho '0, GPU-0, Made-up GPU, 1.0'\n")
    listing.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "GPU-0"}
    arguments = ["run", old_python, "--op=neg", "--results", tmp_path]
    assert "1.7.0: cuda not run" in gradwatch(*arguments, env=env).stderr
    assert "wasn't run on cuda" in gradwatch(*arguments, "--device=cuda", env=env, status=3).stderr
    assert {row["device"] for row in exported(tmp_path)} == {"cpu"}


def test_an_unknown_operator_gets_the_nearest(tmp_path):
    done = gradwatch("run", "1.7.0", "--op=normalise", "--results", tmp_path, status=2)
    assert "Nearest: normalize" in done.stderr


def test_diff_goes_either_way_and_needs_measured_builds(founding_store):
    def diff(*builds, **options):
        return gradwatch("diff", *builds, "--json", "--results", founding_store, **options)

    forth, back = (json.loads(diff(*builds).stdout) for builds in (["1.6", "1.7"], ["1.7", "1.6"]))
    assert one(forth, case="std-constant", dtype="float32", kind="fixed")["after"] == "1.7.0"
    assert one(back, case="std-constant", dtype="float32", kind="broke")["after"] == "1.6.0"
    assert json.loads(diff("1.7.0", "1.7.0").stdout) == []
    assert "gradwatch run 2.0.0" in diff("1.7.0", "2.0.0", status=2).stderr
