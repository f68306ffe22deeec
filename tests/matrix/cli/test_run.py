import os

from product import changes, exported, gradwatch, run_cases

NO_INDEX = {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple"}


def case(name, expr="x * 2", setup="", more=""):
    return (
        f"[[case]]\nname = '{name}'\nexpr = '''{expr}'''\ninputs = {{ x = [1.0, 2.0] }}\n"
        f"setup = '''{setup}'''\n{more}\n"
    )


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
