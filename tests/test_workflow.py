"""The GitHub workflow: its form, and its steps against a repository on disk."""

import os
import shutil
import subprocess

import pytest
import yaml
from product import COMMAND, ROOT, exported

from matrix.nightly import nights
from matrix.nightly.nights import Announcement, Night
from matrix.store.store import Store

WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
ACTION = yaml.safe_load((ROOT / ".github/actions/store/action.yml").read_text())


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint isn't installed")
def test_actionlint_accepts_it():
    subprocess.run(["actionlint", ".github/workflows/nightly.yml"], cwd=ROOT, check=True)


def test_no_job_that_runs_torch_may_write():
    assert WORKFLOW["permissions"] == {"contents": "read"}
    writers = {name: job for name, job in WORKFLOW["jobs"].items() if "permissions" in job}
    assert list(writers) == ["merge"]
    steps = " ".join(
        step.get("run", "") for step in writers["merge"]["steps"] + ACTION["runs"]["steps"]
    )
    assert not {"run", "nightly", "time", "bisect"} & set(steps.split())


def merge_job(folder, origin, arrived):
    """Its real steps in a fresh clone, but for the install. Gives what it asked of gh."""
    subprocess.run(["git", "clone", "-q", origin, folder], check=True)
    shutil.copytree(arrived, folder / "arrived")
    (folder / "scripts").mkdir()
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/gradwatch").symlink_to(COMMAND)
    shutil.copy(ROOT / "scripts/data-branch", folder / "scripts")
    for name, text in (("scripts/setup", ""), (".venv/bin/gh", 'echo "$@" > asked')):
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    env = {**os.environ, "PATH": f"{folder}/.venv/bin:{os.environ['PATH']}"}
    env |= {"GITHUB_PATH": "path", "GITHUB_STEP_SUMMARY": "summary", "GITHUB_REPOSITORY": "a/fork"}
    for step in ACTION["runs"]["steps"] + WORKFLOW["jobs"]["merge"]["steps"]:
        subprocess.run(["bash", "-ec", step.get("run", "")], cwd=folder, env=env, check=True)
    return (folder / "asked").read_text() if (folder / "asked").exists() else None


def test_the_merge_keeps_results_on_a_branch_and_opens_one_issue(founding_store, tmp_path):
    origin = tmp_path / "origin"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q", origin], check=True)
    subprocess.run([*git, "commit", "-qm", "Begin", "--allow-empty"], cwd=origin, check=True)
    arrived = shutil.copytree(founding_store, tmp_path / "arrived")
    words = ("fixed", "cpu", "", "eager", "1.6.0", "1.7.0", "std-constant", "float32", "NaN → 0")
    nights.add(Store(arrived), Night(findings=[Announcement(*words, ["std"], ["r"], False, True)]))

    assert merge_job(tmp_path / "first", origin, arrived).startswith("issue create --repo a/fork")
    assert "NaN → 0" in (tmp_path / "first/summary").read_text()
    nights.add(Store(arrived), Night())
    assert merge_job(tmp_path / "second", origin, arrived) is None
    assert "no new build" in (tmp_path / "second/summary").read_text()

    subprocess.run([*git, "clone", "-qb", "gradwatch-data", origin, tmp_path / "data"], check=True)
    assert exported(tmp_path / "data") == exported(founding_store)
    assert len(nights.read(Store(tmp_path / "data"))) == 2
