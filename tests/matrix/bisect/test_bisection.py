"""`gradwatch bisect`, on real releases and on an index on loopback."""

import json
import os
import re
import subprocess

import pytest
from made_up import add, ran
from nightly_index import commit_of, nightly, repackaged
from product import (
    NEWEST,
    gradwatch,
)

from matrix.bisect import report
from matrix.folders import PUBLISHED
from matrix.measure.machine import this_machine
from suites.benchmarks.script import run_script

ENDS = ["--from=1.6.0", "--to=1.7.0"]


STD = "import torch\nx = torch.zeros(3, requires_grad=True)\nx.std().backward()\n"


def steps(rows):
    return [(row["kind"], row["before"], row["after"]) for row in rows]


@pytest.mark.parametrize("vectors", ["", "default"])
def test_a_published_case_is_answered_without_an_install_or_a_network(own_cache, vectors):
    offline = {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple", "ATEN_CPU_CAPABILITY": vectors}
    rows = json.loads(gradwatch("bisect", "det-1x1-zero", "--json", env=offline).stdout)
    assert steps(rows) == [("broke", "1.9.1", "1.10.0"), ("fixed", "2.11.0", "2.12.0")]
    assert re.fullmatch(r".*/compare/[0-9a-f]{40}\.\.\.[0-9a-f]{40}", rows[0]["compare"])
    assert not (own_cache / "environments").exists()
    assert not (PUBLISHED / "bisect").exists()


def test_on_other_hardware_again_runs_only_the_two_sides(
    founding_store, newest_store, releases, tmp_path
):
    env = {"ATEN_CPU_CAPABILITY": "default", "XDG_DATA_HOME": str(tmp_path)}
    done = gradwatch("bisect", "std-constant", "--again", "--to=1.7.0", "--json", releases, env=env)
    (row,) = json.loads(done.stdout)
    assert (row["after"], row["repeated"]) == ("1.7.0", True)
    assert "default" in row["hardware"]
    assert "torch 1.0.0" not in done.stderr


def bisect(results, *arguments, **options):
    done = gradwatch("bisect", *arguments, "--json", "--results", results, **options)
    return json.loads(done.stdout or "null"), done.stderr


def draft_in(results):
    (path,) = results.glob("bisect/*/report.md")
    return path.read_text()


def test_every_transition_from_an_empty_store_and_then_without_work(
    newest_store, founding_store, releases, tmp_path
):
    gradwatch(
        "run", "1.5.1", "--op=neg", "--no-timing", "--device=cpu", "--results", tmp_path / "other"
    )
    arguments = ["max-ties", "--from=1.7.0", "--to=1.5.1", releases]
    rows, _ = bisect(tmp_path, *arguments)
    assert steps(rows) == [("fixed", "1.5.1", "1.6.0"), ("changed", "1.6.0", "1.7.0")]
    assert all(row["repeated"] and row["adjacent"] for row in rows)
    assert draft_in(tmp_path).startswith("> **Don't file this: it was already fixed, in 1.6.0.")
    rows, said = bisect(tmp_path, *arguments)
    assert len(rows) == 2
    assert "Trying" not in said


def test_the_report_of_a_fault_that_is_still_there(new_python, founding_store, releases, tmp_path):
    rows, said = bisect(tmp_path, "det-singular", "--from=1.7.0", releases)
    assert rows == []
    assert f"1.7.0 and {NEWEST} behave alike" in said
    text = draft_in(tmp_path)
    assert len(text) < report.LIMIT
    assert text.startswith("# ")
    assert re.findall("^### (.*)", text, re.MULTILINE) == ["🐛 Describe the bug", "Versions"]
    for part in (
        "[4, -2, -2, 1]",
        "differentiable",
        "still does this",
        "not run",
        "/issues/104675",
    ):
        assert part in text
    assert f"PyTorch version: {NEWEST}" in text
    assert os.environ["GRADWATCH_CACHE"] not in text
    source = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    assert subprocess.check_output([new_python, "-c", source], text=True).strip() in text
    assert "On torch `1.7.0` it prints" in text


def test_an_expression_gets_an_estimate_and_a_script_for_git(
    newest_store, nan_python, old_python, releases, tmp_path
):
    rows, _ = bisect(tmp_path, "--expr=x.std()", "--input=x=[0., 0]", *ENDS, releases)
    assert steps(rows) == [("changed", "1.6.0", "1.7.0")]
    assert "estimate only" in draft_in(tmp_path)
    assert "[pip3] torch==1.7.0" in draft_in(tmp_path)  # and not the packages of another Python
    assert "[-0.70711, -0.70711]` from the left" in draft_in(tmp_path)  # std is |a - b| / √2
    (step,) = tmp_path.glob("bisect/*/*/step.sh")

    def status(python, build="true"):
        return subprocess.run(
            [step], env={**os.environ, "PYTHON": python, "BUILD": build}
        ).returncode

    assert [status(nan_python), status(old_python), status(old_python, "false")] == [0, 1, 125]


def script(folder, text):
    (folder / "mon script é.py").write_text(text)
    return ["--script", folder / "mon script é.py"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (STD + "assert not torch.isnan(x.grad).any()", "fixed"),
        (STD + "print(torch.__version__, x.grad)", "changed"),
        (
            "import torch as t\nprint(t.__version__, object(), t.ones(1).requires_grad_().max())",
            None,
        ),
    ],
)
def test_a_script_is_judged_by_its_exit_or_its_output(
    newest_store, founding_store, releases, tmp_path, text, kind
):
    rows, _ = bisect(tmp_path, *script(tmp_path, text), *ENDS, releases)
    assert steps(rows) == ([(kind, "1.6.0", "1.7.0")] if kind else [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import random\nprint(random.random())", "two different things"),
        ("import torch\ntorch.maximum", "has no attribute 'maximum'"),
        ("import sys\nsys.exit(125)", "No build could be put"),
    ],
)
def test_a_script_that_proves_nothing_claims_nothing(
    founding_store, releases, tmp_path, text, cause
):
    rows, said = bisect(tmp_path, *script(tmp_path, text), *ENDS, releases, status=3)
    assert not rows
    assert cause in said


def test_it_narrows_to_a_night_and_round_a_broken_wheel(
    index, old_python, nan_python, own_cache, tmp_path
):
    for day in (1, 2, 3, 5, 6, 7):
        index.add(old_python if day < 5 else nan_python, day)
    index.add(nan_python, 5).write_bytes(b"not a zip file")
    results = tmp_path / "results"
    arguments = [*script(tmp_path, STD + "assert x.grad.sum() == 0"), "--index", index.url]
    rows, said = bisect(results, *arguments)
    assert steps(rows) == [("broke", nightly(3), nightly(6))]
    assert (rows[0]["skipped"], rows[0]["adjacent"]) == ([nightly(5)], False)
    assert "steps left" in said

    index.add(nan_python, 5)
    rows, said = bisect(results, *arguments)
    assert re.findall(r"Trying torch (\S+)\.", said) == [nightly(5)]
    assert (rows[0]["after"], rows[0]["adjacent"]) == (nightly(5), True)
    assert rows[0]["compare"].endswith(f"{commit_of(nightly(3))}...{commit_of(nightly(5))}")


def test_it_goes_from_releases_to_the_nightlies_between_them(
    index, nan_python, old_python, tmp_path, own_cache
):
    versions = ["1.7.0.dev20200801", "1.7.0.dev20200802", "1.7.0.dev20200803"]
    for version, python in zip(versions, (nan_python, nan_python, old_python), strict=True):
        repackaged(python, version, index.folder)
    ends = ["--from", nan_python, "--to", old_python]
    rows, _ = bisect(tmp_path / "results", "std-constant", *ends, "--index", index.url)
    assert steps(rows) == [("fixed", *versions[1:])]


def test_a_slowdown_is_narrowed_by_paired_times(index, old_python, own_cache, tmp_path):
    slow = "_neg = neg\ndef neg(x):\n    __import__('time').sleep(0.002)\n    return _neg(x)"
    for day in (1, 2, 3):
        index.add(old_python, day, extra=slow if day == 3 else "")
    arguments = ["--expr=torch.neg(x)", "--input=x=1", "--timing", "--index", index.url]
    rows, _ = bisect(tmp_path / "results", *arguments)
    assert steps(rows) == [("slower", nightly(2), nightly(3))]
    assert draft_in(tmp_path / "results").count("microseconds") == 3  # the source, and two runs


def test_a_patched_build_does_not_replace_the_release(users_store, releases):
    here = this_machine().target("cpu")
    for hardware in {here.hardware, "x86_64 avx512"}:
        patched = {"build": "1.6.0+patched", "source": "interpreter", "hardware": hardware}
        add(users_store, "1.6.0", ran(*[0] * 5, output=[0]), "std-constant", **patched)
    rows = json.loads(gradwatch("bisect", "std-constant", "--json", releases).stdout)
    assert steps(rows) == [("fixed", "1.6.0", "1.7.0")]


def test_a_users_own_refusal_is_a_behaviour_and_typed_inputs_reach_the_reproducer(
    founding_store, newest_store, releases, old_python, tmp_path
):
    setup = (
        "def check(x):\n    assert torch.__version__ >= '1.7', 'only supports 2-D'\n    return x"
    )
    inputs = ["--input=x=[1, 2]", "--input=i=[1, 1]", "--type=i=long", "--input=m=[True, False]"]
    arguments = ["--expr=check(x)[i], x[m]", f"--setup={setup}", *inputs, *ENDS, releases]
    (row,), _ = bisect(tmp_path, *arguments)
    assert row["sentence"].endswith("an error → gradient [1, 2]")
    (reproducer,) = tmp_path.glob("bisect/*/reproducer.py")
    assert "(tensor([1., 2.]),)" in run_script(old_python, str(reproducer), {}, 300).output


def test_the_reproducer_keeps_to_the_time_limit(nan_python, old_python, index, tmp_path):
    # Only the reproducer runs as __main__. It would end after a minute, if it were let.
    setup = (
        "import time; time.sleep(60 if __name__ == '__main__' and torch.__version__ < '1.7' else 0)"
    )
    ends = ["--from", nan_python, "--to", old_python, "--no-nightlies"]
    arguments = ["--expr=x.std()", "--input=x=[0, 0]", f"--setup={setup}", "--timeout=1"]
    bisect(tmp_path, *arguments, *ends, "--index", index.url)  # which lists no other build
    assert "On torch `1.6.0` it hangs" in draft_in(tmp_path)
