"""What gradwatch assumes of GPUs, Triton and GitHub, against stand-ins with the real quirks."""

import http.server
import json
import re
import subprocess
import threading

import pytest
from packaging.version import Version
from product import ROOT, case, exported, gradwatch, one, run_cases
from stand_in_gpu import H100, with_gpu

from gradwatch.analysis.suite import built_in_cases
from gradwatch.bisect.commits import compare_link
from gradwatch.builds.interpreter import probe
from gradwatch.measure.machine import build_variables, gpu_processes
from gradwatch_suites.generators.subset import is_an_idle_twin

# Real torch, in which CUDA is the CPU. A process that has used it holds a lock until it ends.
ON_A_GPU = """
import sys
if sys.version_info < (3, 9):
    import fcntl, os, torch
    held = {{}}
    def moved(plain):
        def call(*args, **options):
            if "cuda" in [options.get("device"), *(a for a in args if isinstance(a, str))]:
                {first_use}
                args = ["cpu" if isinstance(a, str) and a == "cuda" else a for a in args]
                options.pop("device", None)
            return plain(*args, **options)
        return call
    for name in ("ones", "eye", "full", "tensor", "zeros"):
        setattr(torch, name, moved(getattr(torch, name)))
    torch.Tensor.to = moved(torch.Tensor.to)
"""
EXCLUSIVELY = (
    "fcntl.flock(held.setdefault(os.getpid(), open(__file__)), fcntl.LOCK_EX | fcntl.LOCK_NB)"
)


def run_on_gpu(python, folder, first_use, *options, state="80000 MiB, Default", status=0):
    (folder / "sitecustomize.py").write_text(ON_A_GPU.format(first_use=first_use))
    env = with_gpu(folder, "580.65", H100, state) | {"PYTHONPATH": str(folder)}
    options = [*options, "--device=cuda", "--no-timing", "--results", folder / "results"]
    return gradwatch("run", python, *options, env=env, status=status)


@pytest.mark.parametrize(
    ("state", "processes"),
    [
        ("80000 MiB, Default", 52),
        ("2000 MiB, Default", 1),
        ("80000 MiB, Exclusive_Process", 1),
        ("[N/A], Default", 2),
    ],
)
def test_a_gpu_takes_as_many_processes_as_it_has_room_for(tmp_path, monkeypatch, state, processes):
    for name, value in with_gpu(tmp_path, "580.65", H100, state).items():
        monkeypatch.setenv(name, value)
    assert gpu_processes() == processes


@pytest.mark.parametrize(("mode", "status"), [("Exclusive_Process", 0), ("Default", 3)])
def test_a_gpu_that_takes_one_process_is_never_torchs_fault(old_python, tmp_path, mode, status):
    """If nvidia-smi doesn't say so, the cases that lack a process are reported as not run."""
    # The thread keeps the first worker, and so its hold on the GPU, until gradwatch ends it.
    setup = "import threading, time; threading.Timer(60, print).start(); time.sleep(1)"
    (tmp_path / "cases.toml").write_text(case("slow", "x.abs()", setup))
    options = ["--cases", tmp_path / "cases.toml"]
    state = f"80000 MiB, {mode}"
    done = run_on_gpu(old_python, tmp_path, EXCLUSIVELY, *options, state=state, status=status)
    assert [row["status"] for row in exported(tmp_path / "results")] == ["ran"] * (not status)
    assert ("busy or full GPU" in done.stderr) == bool(status)


def test_a_release_that_would_compile_its_ptx_is_unsupported_at_once(nan_python, tmp_path):
    run_on_gpu(nan_python, tmp_path, "__import__('time').sleep(450)", "--op=neg")
    row = one(exported(tmp_path / "results"), case="neg-control", dtype="float32")
    assert (row["device"], row["status"]) == ("cuda", "unsupported")


def test_a_driver_that_triton_cannot_build_is_no_error_of_torchs(old_python, tmp_path):
    (tmp_path / "triton/runtime").mkdir(parents=True)
    build = "import subprocess\ndef build(x):\n    subprocess.check_call(['false'])\n"
    (tmp_path / "triton/runtime/build.py").write_text(build)
    setup = f"import runpy; build = runpy.run_path('{tmp_path}/triton/runtime/build.py')['build']"
    done, rows = run_cases(tmp_path, case("outer", "build(x)", setup), old_python, status=3)
    assert rows == [] and "Triton needs a C compiler and Python.h" in done.stderr


def test_no_twin_runs_in_a_dtype_that_cudnn_refuses():
    twins = [case for case in built_in_cases() if case.scheduling.cuda_only]
    run = {(case.op, case.dtype) for case in twins if not is_an_idle_twin(case)}
    assert {("batch_norm", "float32"), ("ctc_loss", "float32")} <= run
    assert (
        not {("batch_norm", "float16"), ("batch_norm", "bfloat16"), ("ctc_loss", "float64")} & run
    )


def test_a_cap_on_the_vector_width_reaches_onednn(new_python, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    variables = build_variables(probe(ROOT / new_python)) | {"ONEDNN_VERBOSE": "1"}
    convolve = "import torch; torch.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3))"
    done = subprocess.run(
        [new_python, "-c", convolve], env=variables, capture_output=True, text=True
    )
    assert "AVX" not in re.search(r"isa:.*", done.stdout)[0]


def test_a_nightlys_link_is_between_commits_of_main(monkeypatch):
    class GitHub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.path == f"/repos/pytorch/pytorch/git/commits/{'b' * 40}"
            message = f"2026-12-03 nightly release ({'c' * 40})" if is_known else "Not Found"
            self.send_response(200 if is_known else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"message": message}).encode())

    release, nightly = (Version("2.16.0"), "a" * 40), Version("2.17.0.dev20261203")
    with http.server.HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GRADWATCH_GITHUB_API", f"http://127.0.0.1:{server.server_port}")
        links = [compare_link([release, (nightly, commit * 40)]) for commit in "bd"]
        server.shutdown()
    assert links[0].endswith(f"/compare/{'a' * 40}...{'c' * 40}") and links[1] is None


@pytest.mark.exhaustive
def test_a_fault_of_the_compiler_is_drafted_for_its_own_form(new_python, releases, tmp_path):
    options = ["--execution=inductor", "--from=2.15", "--python", new_python, "--no-nightlies"]
    done = gradwatch("bisect", "avg-pool-ceil", *options, releases, "--output", tmp_path)
    text = (tmp_path / "report.md").read_text()
    assert "template=pt2-bug-report.yml" in done.stdout
    assert re.findall(r"\n### (.*)", text) == ["🐛 Describe the bug", "Error logs", "Versions"]
    assert "In float64 and without `torch.compile`" in text


def test_an_annotations_path_starts_at_the_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "backend").mkdir()
    (tmp_path / "backend/model.py").write_text("import torch\ntorch.clamp(x, min=0)\n")
    arguments = ["diff", "2.13.0", "2.14.0", "--used-in", "model.py", "--format=github"]
    assert " file=backend/model.py," in gradwatch(*arguments, cwd=tmp_path / "backend").stdout


def test_no_action_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "upload-artifact": 6, "download-artifact": 7}
    first_on_node_24 |= {"upload-pages-artifact": 5, "deploy-pages": 5}
    files = [*(ROOT / ".github").rglob("*.yml"), *(ROOT / "docs").glob("*.md")]
    used = {
        found for each in files for found in re.findall(r"actions/(\S+)@v(\d+)", each.read_text())
    }
    assert used and all(int(version) >= first_on_node_24[name] for name, version in used)
