"""The commands of the tutorial, and of the other docs, print what is shown there."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from product import COMMAND, ROOT

TUTORIAL, UPGRADE, COMMANDS, FAULTS = (
    (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    for name in ("tutorial", "upgrade", "commands", "faults")
)


def shows(shown, printed):
    """Say whether the printed text is the shown one. A line that is only … stands for any lines."""
    lines = [
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None


def test_that_check_can_fail():
    assert shows("a … c\n…\nz", "a b c\nx\ny\nz\n")
    assert not shows("a … c\n…\nz", "a b d\nx\nz\n")
    assert not shows("a\nz", "a\nx\nz\n")


def steps_in(page):
    found = re.findall(r"```console\n\$ gradwatch (.*?)\n(.*?)```", page, re.DOTALL)
    return [(shlex.split(command), shown) for command, shown in found]


def block_in(page, language):
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def check_step(arguments, shown, folder):
    done = subprocess.run(
        [COMMAND, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == (1 if arguments[0] in ("watch", "compare") else 0), done.stdout
    assert shows(shown, done.stdout), done.stdout


@pytest.mark.parametrize("compares", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_it_is_true(users_store, founding_store, new_python, releases, tmp_path, compares):
    """The step that compares needs a second large torch, and so is left to the exhaustive tier."""
    files = re.findall(r"Save this[\w ]* as `(\S+)`.*?```\w+\n(.*?)```", TUTORIAL, re.DOTALL)
    for name, text in files:
        (tmp_path / name).write_text(text)
    steps = steps_in(TUTORIAL)
    assert (len(files), len(steps)) == (4, 7)
    for arguments, shown in (step for step in steps if (step[0][0] == "compare") == compares):
        if arguments[0] == "bisect":  # or it would install whatever release is the newest today
            arguments.append(releases)
        check_step(
            [new_python if word == "python" else word for word in arguments], shown, tmp_path
        )


def test_the_examples_that_need_no_torch_are_true(users_store, tmp_path):
    (tmp_path / "model.py").write_text(block_in(UPGRADE, "python"))
    steps = [
        step for step in steps_in(UPGRADE + COMMANDS + FAULTS) if "--reached-by" not in step[0]
    ]
    assert len(steps) == 4
    for arguments, shown in steps:
        check_step(arguments, shown, tmp_path)
    assert block_in(UPGRADE, "toml") in (tmp_path / "accepted.toml").read_text()


def test_the_job_for_a_pull_request_annotates_a_bump_of_torch(users_store, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_text(block_in(UPGRADE, "python"))
    (tmp_path / "accepted.toml").touch()
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for version in ("2.13.0", "2.14.0"):
        (tmp_path / "requirements.txt").write_text(f"numpy\ntorch=={version}\n")
        subprocess.run([*git, "add", "requirements.txt"], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", version], check=True)
    script = yaml.safe_load(block_in(UPGRADE, "yaml"))["jobs"]["torch-upgrade"]["steps"][-1]["run"]
    variables = os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("::error file=src/model.py,title=torch 2.14.0%3A clamp,line=5::")
