"""A pack, run without a network, and `import`."""

import gzip
import json
import os
import shutil
import subprocess

import pyarrow as pa
import pytest
from product import NEWEST, exported, gradwatch, one

from matrix.store.store import Store


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    path = tmp_path_factory.mktemp("pack") / "pack.pyz"
    gradwatch("pack", "--python=3.11.7", "--output", path)
    return path


def on_a_host(python, pack, *arguments):
    can_unshare = (
        shutil.which("unshare") and not subprocess.run(["unshare", "-rn", "true"]).returncode
    )
    command = ["unshare", "-rn"] * bool(can_unshare) + [python, pack, *arguments]
    bare = {"PATH": os.defpath, "HOME": str(pack.parent), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=pack.parent, env=bare, capture_output=True, text=True)


@pytest.fixture(scope="module")
def brought_home(packed, new_python):
    done = on_a_host(new_python, packed, "--op=relu")
    assert done.returncode == 0, done.stderr
    assert "cuda: not run" in done.stderr
    return packed.parent / "gradwatch-results"


def test_a_pack_measures_as_the_product_does(packed, brought_home, newest_store, tmp_path):
    assert packed.stat().st_size < 50e6
    gradwatch("import", brought_home, "--results", tmp_path)
    files = sorted(tmp_path.rglob("*"))
    assert "Imported 0 files" in gradwatch("import", brought_home, "--results", tmp_path).stderr
    assert sorted(tmp_path.rglob("*")) == files

    def essence(rows):
        return [[row[key] for key in ("revision", "version", "grad", "verdict")] for row in rows]

    assert essence(exported(tmp_path)) == essence(exported(newest_store, "--op=relu"))
    assert set(Store(tmp_path).read("timings").dropna(subset="seconds")["version"]) == {NEWEST}


def test_a_pack_says_what_it_cannot_do(packed, old_python, new_python):
    done = on_a_host(old_python, packed)
    assert (done.returncode, "--python 3.8" in done.stderr) == (2, True)
    done = on_a_host(new_python, packed, "--device=cuda")
    assert (done.returncode, "no GPU" in done.stderr) == (3, True)
    assert "from 3.9 on" in gradwatch("pack", "--python=3.8", status=2).stderr


def test_a_store_imports_once(founding_store, tmp_path):
    by_way_of = tmp_path / "another"
    gradwatch("import", founding_store, "--results", by_way_of)
    for _ in range(2):
        gradwatch("import", founding_store, by_way_of, "--results", tmp_path)
    assert exported(tmp_path) == exported(founding_store)
    for table in ("observations", "timings", "comparisons"):
        assert len(Store(tmp_path).files(table)) == len(Store(founding_store).files(table))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda d: d["run"].update(version="../../up"), "Invalid version"),
        (lambda d: d["run"].update(device="tpu"), "holds 'tpu'"),
        (lambda d: d["rows"][0].update(status=None), "empty cells"),
        (lambda d: d["rows"][0].update(grad=[[1.0] * 99]), "don't fit"),
        (lambda d: d["rows"][0].update(output=[None]), "empty cells"),
        (lambda d: d["cases"][0].update(expr="__import__('os')"), "isn't what its revision says"),
        (lambda d: d.update(cases=[]), "cases are missing"),
        (lambda d: d.update(format=2), "Upgrade gradwatch"),
        (lambda d: d.pop("rows"), "lacks 'rows'"),
    ],
)
def test_one_bad_file_stops_the_whole_import(brought_home, tmp_path, spoil, cause):
    folder = shutil.copytree(brought_home, tmp_path / "arrived")
    (path,) = folder.glob("observations-*")
    document = json.loads(gzip.decompress(path.read_bytes()))
    spoil(document)
    path.write_bytes(gzip.compress(json.dumps(document).encode()))
    done = gradwatch("import", folder, "--results", tmp_path / "store", status=2)
    assert cause in done.stderr
    assert path.name in done.stderr
    assert not (tmp_path / "store").exists()


def test_a_foreign_file_is_refused(tmp_path):
    Store(tmp_path / "arrived").add_table("observations", "other", pa.table({"a": [1]}))
    assert "columns aren't" in gradwatch("import", tmp_path / "arrived", status=2).stderr


def test_a_build_too_old_for_the_gpu_is_unsupported(old_python, tmp_path):
    error = "CUDA error: no kernel image is available for execution on the device"
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-0, Made-up GPU, 1.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    # Real torch, up to the moment at which it would load a kernel.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif sys.version_info < (3, 9):\n    import torch\n"
        f"    def fail(*_, **__): raise RuntimeError({error!r})\n    torch.ones = fail\n"
    )
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path)}
    env["CUDA_VISIBLE_DEVICES"] = "GPU-0"
    results = tmp_path / "results"
    gradwatch("run", old_python, "--op=neg", "--device=cuda", "--results", results, env=env)
    row = one(exported(results), case="neg-control", dtype="float32")
    assert (row["device"], row["status"], row["verdict"], row["error"]) == (
        "cuda",
        "unsupported",
        None,
        error,
    )
