"""The real command, as the tests drive it."""

import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from forked_command import run_forked

from gradwatch.analysis.suite import built_in_cases, operators_with
from gradwatch.store.rows import outcomes_in
from gradwatch.store.store import Store

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("gradwatch"))
NEWEST = "2.16.0"  # of the published history, whatever the package index has since
SMALL = ["--op=std_mean", "--no-timing", "--device=cpu"]  # the options for a short run


@functools.cache
def built_in(name, dtype="float32"):
    cases = built_in_cases(operators_with(name))
    return next(case for case in cases if (case.name, case.dtype) == (name, dtype))


def is_control(case):
    """Say whether a case is an operator's or a form's ordinary point, with nothing else varied."""
    if not case.condition:
        return False
    return case.name.endswith("-control") if case.probed else "-control" in case.name


def gradwatch(*arguments, status=0, env=None, command=COMMAND, cwd=None):
    """Run the command, and check its status. It starts afresh where the start itself may matter."""
    words, variables = list(map(str, arguments)), {**os.environ, **(env or {})}
    sets_up_python = any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env or ())
    if command != COMMAND or sets_up_python or words[:1] == ["watch"]:
        done = subprocess.run(
            [command, *words], env=variables, cwd=cwd, capture_output=True, text=True
        )
    else:
        done = run_forked(command, words, variables, cwd)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def said(*arguments):
    """Return a command's answer on one line, however it was folded."""
    return " ".join(gradwatch(*arguments).stdout.split())


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} isn't JSON")

    return json.loads(text, parse_constant=refuse)


def exported(results, *arguments):
    lines = gradwatch("export", "--results", results, *arguments).stdout.splitlines()
    return [strict_json(line) for line in lines]


def observed(results):
    rows = Store(results).table("observations")
    keys = zip(rows["revision"].to_pylist(), rows["version"].to_pylist(), strict=True)
    return {key: repr(outcome) for key, outcome in zip(keys, outcomes_in(rows), strict=True)}


def changes(results, *arguments):
    return strict_json(gradwatch("changes", "--json", "--results", results, *arguments).stdout)


def one(rows, **wanted):
    (row,) = [row for row in rows if all(row[key] == value for key, value in wanted.items())]
    return row


def case(name, expr="x * 2", setup="", more=""):
    """Return the text of one case in a case file."""
    return (
        f"[[case]]\nname = '{name}'\nexpr = '''{expr}'''\ninputs = {{ x = [1.0, 2.0] }}\n"
        f"setup = '''{setup}'''\n{more}\n"
    )


def run_cases(folder, text, *arguments, status=0):
    """Run a case file on the CPU, and give the process and the rows of its store."""
    path, results = folder / "cases.toml", folder / "results"
    path.write_text(text)
    options = ["--cases", path, "--results", results, "--no-timing", "--device", "cpu"]
    return gradwatch("run", *arguments, *options, status=status), exported(results)


def on_a_host(python, pack, *arguments):
    can_unshare = (
        shutil.which("unshare") and not subprocess.run(["unshare", "-rn", "true"]).returncode
    )
    command = [python, pack, *arguments]
    if can_unshare:
        command = ["unshare", "-rn", *command]
    bare = {"PATH": os.defpath, "HOME": str(pack.parent), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=pack.parent, env=bare, capture_output=True, text=True)


@contextlib.contextmanager
def served(*options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with psutil.Popen([COMMAND, "app", "--port", str(port), *options]) as server:
        try:
            while not (listening := [c for c in server.net_connections() if c.status == "LISTEN"]):
                assert server.poll() is None
                time.sleep(0.1)
            assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
