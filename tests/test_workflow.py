"""The GitHub workflows: their form, and their steps against a repository on disk."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from made_up import run_of
from product import COMMAND, ROOT, exported

from gradwatch.nightly import nights
from gradwatch.nightly.nights import Announcement, Night
from gradwatch.store.formats import TABLES
from gradwatch.store.store import Store


def loaded(name):
    return yaml.safe_load((ROOT / ".github" / name).read_text())


NIGHTLY, ON_GPU = loaded("workflows/nightly.yml"), loaded("workflows/nightly-gpu.yml")


def scripts_of(job):
    """Yield the shell code of a job's steps, with that of the repository's own actions."""
    for step in job["steps"]:
        if step.get("uses", "").startswith("./.github/"):
            yield from scripts_of(loaded(f"{step['uses'][10:]}/action.yml")["runs"])
        elif "run" in step:
            yield step["run"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint isn't installed")
def test_actionlint_accepts_them():
    subprocess.run(["actionlint"], cwd=ROOT, check=True)


@pytest.mark.parametrize("workflow", [NIGHTLY, ON_GPU])
def test_no_job_that_runs_torch_may_write(workflow):
    assert workflow["permissions"] == {"contents": "read"}
    writers = [
        job for job in workflow["jobs"].values() if "write" in job.get("permissions", {}).values()
    ]
    words = " ".join(script for job in writers for script in scripts_of(job)).split()
    assert "import" in words
    assert not {"run", "nightly", "time", "bisect"} & set(words)


def test_the_data_branch_takes_every_table_of_a_store():
    listed = re.search(r"\{([a-z,]+)\}/", (ROOT / "scripts/data-branch").read_text())
    assert set(listed[1].split(",")) == set(TABLES)


@pytest.mark.exhaustive
def test_the_site_has_the_published_history_and_the_nights(tmp_path):
    nights.add(Store(tmp_path / "data"), Night(failures=["The index is down."]))
    env = {**os.environ, "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    *_, script = scripts_of(NIGHTLY["jobs"]["site"])
    env |= {"URL": "https://example.invalid/fork", "GITHUB_REPOSITORY": "a/fork"}
    env["GITHUB_SERVER_URL"] = "https://example.invalid"
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True)
    assert "The index is down." in (tmp_path / "site/nights.html").read_text()
    assert "example.invalid/fork/op/std.html" in (tmp_path / "site/sitemap.xml").read_text()


def test_nothing_of_the_cpus_night_waits_for_a_runner_of_ones_own():
    assert {job["runs-on"] for job in NIGHTLY["jobs"].values()} == {"ubuntu-latest"}
    assert NIGHTLY["concurrency"] != ON_GPU["concurrency"]
    assert NIGHTLY["jobs"]["merge"]["concurrency"] == ON_GPU["jobs"]["merge"]["concurrency"]


def merge_job(folder, origin, arrived, gh='echo "$@" >> asked; cat "$6" >> asked'):
    """Run its real steps in a fresh clone, but for the install. Give what it asked of gh."""
    subprocess.run(["git", "clone", "-q", origin, folder], check=True)
    shutil.copytree(arrived, folder / "arrived")
    (folder / "scripts").mkdir()
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/gradwatch").symlink_to(COMMAND)
    shutil.copy(ROOT / "scripts/data-branch", folder / "scripts")
    for name, text in (("scripts/setup", ""), (".venv/bin/gh", gh)):
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    env = {**os.environ, "PATH": f"{folder}/.venv/bin:{os.environ['PATH']}"}
    env |= {"GITHUB_PATH": "path", "GITHUB_STEP_SUMMARY": "summary", "GITHUB_REPOSITORY": "a/fork"}
    for script in scripts_of(NIGHTLY["jobs"]["merge"]):
        subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True)
    return (folder / "asked").read_text() if (folder / "asked").exists() else None


def test_the_merge_keeps_results_on_a_branch_and_opens_one_issue(founding_store, tmp_path):
    origin = tmp_path / "origin"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q", origin], check=True)
    subprocess.run([*git, "commit", "-qm", "Begin", "--allow-empty"], cwd=origin, check=True)
    arrived = shutil.copytree(founding_store, tmp_path / "arrived")
    words = ("fixed", "cpu", "", "eager", "1.6.0", "1.7.0", "std-constant", "float32", "NaN → 0")
    nights.add(Store(arrived), Night(findings=[Announcement(*words, ["std"], ["r"], False, True)]))
    Store(arrived).add(
        "names", run_of("1.7.0"), [{"module": "torch", "names": [], "open_ended": False}]
    )

    with pytest.raises(subprocess.CalledProcessError):
        merge_job(tmp_path / "first", origin, arrived, gh="echo 'Issues are disabled' >&2; exit 1")
    assert "NaN → 0" in (tmp_path / "first/summary").read_text()
    nights.add(Store(arrived), Night())
    asked = merge_job(tmp_path / "second", origin, arrived)
    assert asked.count("issue create --repo a/fork") == 1
    assert "NaN → 0" in asked
    assert "no new build" in (tmp_path / "second/summary").read_text()

    subprocess.run([*git, "clone", "-qb", "gradwatch-data", origin, tmp_path / "data"], check=True)
    assert exported(tmp_path / "data") == exported(founding_store)
    assert len(nights.read(Store(tmp_path / "data"))) == 2
    assert Store(tmp_path / "data").files("names")
    assert not (tmp_path / "data/unannounced").exists()
