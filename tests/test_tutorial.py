"""The tutorial's commands print what it shows."""

import re
import shlex
import subprocess

from product import COMMAND, ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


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


def test_it_is_true(users_store, founding_store, newest_store, releases, tmp_path):
    files = re.findall(r"Save this[\w ]* as `(\S+)`.*?```\w+\n(.*?)```", TUTORIAL, re.DOTALL)
    for name, text in files:
        (tmp_path / name).write_text(text)
    steps = re.findall(r"```console\n\$ gradwatch (.*?)\n(.*?)```", TUTORIAL, re.DOTALL)
    assert (len(files), len(steps)) == (2, 5)
    for command, shown in steps:
        arguments = shlex.split(command)
        if arguments[0] == "bisect":  # or it would install whatever release is the newest today
            arguments.append(releases)
        done = subprocess.run(
            [COMMAND, *arguments],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=True,
        )
        assert shows(shown, done.stdout), done.stdout
