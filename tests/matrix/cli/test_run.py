import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
from product import ROOT, case, changes, exported, gradwatch, one, run_cases

from gradwatch.store.store import Store

NO_INDEX = {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple"}


def test_own_cases_make_changes_and_an_edit_starts_afresh(founding_store, tmp_path):
    text = case("flat", "(x * 0).std()", more="grad = { x = [0, 0] }")
    run_cases(tmp_path, text, "1.6.0", "1.7.0")
    (change,) = changes(tmp_path / "results")
    assert (change["case"], change["op"], change["kind"]) == ("flat", "std", "fixed")

    done, _ = run_cases(tmp_path, text.replace("[0, 0]", "[nan, nan]"), "1.6.0", "1.7.0")
    assert done.stderr.count("already stored") == 2
    assert [change["kind"] for change in changes(tmp_path / "results")] == ["broke"]

    _, rows = run_cases(tmp_path, case("flat", "x.std()"), "1.7.0")
    assert len(rows) == 3
    assert len(changes(tmp_path / "results")) == 1


def test_stored_work_needs_no_index_and_no_environment(founding_store, tmp_path):
    files = sorted(founding_store.rglob("*.parquet"))
    env = {**NO_INDEX, "GRADWATCH_CACHE": str(tmp_path)}
    arguments = ["v1.6.0", "torch==1.7.0+cpu", "--op=std", "--device=cpu"]
    done = gradwatch("run", *arguments, "--results", founding_store, env=env)
    assert done.stderr.count("already stored") == 2
    assert sorted(founding_store.rglob("*.parquet")) == files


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


def test_a_slow_case_gets_more_time_and_is_no_hang(old_python, tmp_path):
    text = case("slow", setup="import time; time.sleep(1.5)", more="grad = { x = [2, 2] }")
    done, (row,) = run_cases(tmp_path, text, old_python, "--timeout=1")
    assert (row["status"], row["verdict"]) == ("ran", "ok")
    assert "Timed out at 1 s, but ended when given more time: slow" in done.stderr


def test_a_stored_time_out_is_tried_again_with_more_time(founding_store, old_python, tmp_path):
    results = shutil.copytree(ROOT / "tests/stores/format-1-own-cases", tmp_path / "results")
    here = Store(founding_store).read("observations", ["hardware", "cpu"]).iloc[0]
    for path in results.glob("observations/*"):  # as if this machine had measured them
        rows = pq.read_table(path)
        moved = [
            row | {"hardware": here["hardware"], "cpu": here["cpu"]} for row in rows.to_pylist()
        ]
        pq.write_table(pa.Table.from_pylist(moved, rows.schema), path)
    done, rows = run_cases(tmp_path, (results / "cases.toml").read_text(), "1.7.0", status=3)
    assert "running 1 case\n" in done.stderr
    assert one(rows, case="slow", version="1.7.0")["verdict"] == "ok"


def test_again_measures_what_is_stored(old_python, tmp_path):
    (tmp_path / "factor").write_text("2")
    text = case("reads", "x * factor", f"factor = int(open('{tmp_path}/factor').read())")
    run_cases(tmp_path, text, old_python)
    (tmp_path / "factor").write_text("3")
    assert run_cases(tmp_path, text, old_python)[1][0]["grad"] == {"x": [2, 2]}
    assert run_cases(tmp_path, text, old_python, "--again")[1][0]["grad"] == {"x": [3, 3]}


def test_it_ends_with_what_it_found_and_where_to_look(founding_store, tmp_path):
    text = case("flat", "(x * 0).std()", more="grad = { x = [0, 0] }") + case("plain")
    text += case("floats", "F.cross_entropy(x[None], x[:1])")
    said = run_cases(tmp_path, text, "1.6.0", "1.7.0")[0].stderr
    assert "torch 1.6.0 on cpu: 2 ran, 1 raised. 1 wrong by your file.\n" in said
    assert "flat (float32): gradient NaN, and your file expects 0" in said
    assert "torch 1.7.0 on cpu: 2 ran, 1 raised. 1 changed from" in said
    assert 'types = { labels = "int64" }' in said
    command = said.partition("To see more:\n")[2].splitlines()[0].split()
    assert "gradient NaN → 0" in gradwatch(*command[1:]).stdout


def test_a_mistyped_name_is_the_users_slip_each_time(old_python, tmp_path):
    for _ in range(2):
        done, (row,) = run_cases(tmp_path, case("typo", "x.clmap(0, 1)"), old_python, status=3)
        assert row["status"] == "raised"
        assert "Did you mean clamp?" in done.stderr
    assert "no attribute 'clmap'" in " ".join(
        gradwatch("history", "typo", "--results", tmp_path / "results").stdout.split()
    )


def test_a_package_that_cannot_be_imported_is_not_a_lack_of_torchs(founding_store, tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (package / "mine.py").write_text(
        "import torch\nif torch.__version__ >= '1.7':\n    torch.jit.gone"
    )
    text = case("mine", setup="import mine")
    done, (row,) = run_cases(tmp_path, text, "1.7.0", "--with", package, status=3)
    assert (row["status"], row["stage"]) == ("raised", "import")
    assert "no attribute 'gone'" in done.stderr
    run_cases(tmp_path, text, "1.6.0", "1.7.0", "--with", package)  # now it is a finding
    gate = ["1.6.0", "1.7.0", "--fail-on-findings", "--results", tmp_path / "results"]
    assert "no attribute 'gone'" in gradwatch("diff", *gate, status=1).stdout


def test_a_gradient_that_is_garbage_on_every_run_is_wrong(new_python, tmp_path):
    expr = "checkpoint(lambda u: F.rrelu(-u, 0.25, 0.25, training=True), x, use_reentrant=False)"
    setup = "from torch.utils.checkpoint import checkpoint"
    # The first bytes of fresh memory may be the allocator's own pointers, alike in every fork.
    text = case("rrelu", expr, setup, f"grad = {{ x = {[-0.25] * 64} }}")
    text = text.replace("[1.0, 2.0]", str([1.0] * 64))
    (row,) = run_cases(tmp_path, text, new_python)[1]
    assert (row["status"], row["verdict"], row["runs"]) == ("unstable", "wrong", 3)
    gradwatch("import", tmp_path / "results", "--results", tmp_path / "imported")
    assert exported(tmp_path / "imported")[0]["verdict"] == "wrong"
