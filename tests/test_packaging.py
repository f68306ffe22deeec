"""A wheel and a git URL each install, and run outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from product import ROOT, gradwatch
from uv import find_uv_bin


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, cwd=ROOT)


def as_wheel(folder):
    uv("build", "--out-dir", folder)  # by way of the source distribution
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy the checkout"]):
        subprocess.run([*git, *step], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize(
    "packaged", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.exhaustive)]
)
def test_it_installs_and_runs(packaged, founding_store, tmp_path):
    tool = tmp_path / "tool"
    uv("venv", "--python", sys.executable, tool)
    source = packaged(tmp_path / "source")
    uv("pip", "install", "--python", tool, "--constraints", "constraints.txt", source)
    options = {"command": tool / "bin/gradwatch", "cwd": tmp_path}

    arguments = ["1.6.0", "1.7.0", "--op=std_mean", "--no-timing", "--device=cpu"]
    gradwatch("run", *arguments, "--results=results", **options)
    assert "gradient NaN → 0" in gradwatch("changes", "--results=results", **options).stdout
    gradwatch("site", "site", "--results=results", **options)
    assert "NaN → 0" in (tmp_path / "site/index.html").read_text()
    (record,) = tool.glob("lib/*/site-packages/gradwatch-*.dist-info/RECORD")
    installed = [line for line in record.read_text().splitlines() if not line.startswith("..")]
    assert [line for line in installed if not line.startswith("gradwatch")] == []

    (tmp_path / "model.py").write_text("import torch\ntorch.clip(x, 0, 1)")
    fresh = {"GRADWATCH_CACHE": str(tmp_path / "cache")}
    done = gradwatch("diff", "2.9.1", "2.14.0", "--used-in=model.py", env=fresh, **options)
    assert "clamp at its bounds" in done.stdout
    assert not list(tmp_path.glob("cache/derived/*"))  # it answered from what it shipped with
