"""Files with which `git bisect run` takes the last step, in a checkout of PyTorch."""

import json
import math
import shlex
import shutil
from pathlib import Path

from matrix.bisecting.answer import revision_of
from matrix.bisecting.narrowing import Transition
from matrix.bisecting.of_case import CaseTrial
from matrix.bisecting.of_script import ScriptTrial
from matrix.bisecting.of_speed import SpeedTrial
from matrix.bisecting.trial import Trial
from matrix.builds import specs
from matrix.builds.specs import Build
from matrix.measuring.launching import copy_benchmarks
from suites import casefile
from suites.benchmarks.step import QUESTION

START, STEP = "git-bisect.sh", "step.sh"

_START = """\
#!/bin/sh
# Run this in a checkout of PyTorch that has fetched its tags and its nightly branch.
set -eu
# A nightly's commit lies on the nightly branch, and its subject ends with main's in brackets.
on_main() {{ git log -1 --format=%s "$1" | grep -oE '[0-9a-f]{{40}}'; }}
old={old}
new={new}
git bisect start --term-old=old --term-new=new "$new" "$old"
git bisect run "$(cd "$(dirname "$0")" && pwd)/{step}"
"""
_STEP = """\
#!/bin/sh
# For `git bisect run`: 0 for the old behaviour, 1 for the new one, and 125 for anything else.
# Set BUILD to your own way of building the checkout, and PYTHON to the Python that it is built for.
here=$(cd "$(dirname "$0")" && pwd)
export PYTHON="${{PYTHON:-python}}"
usual='git submodule update --init --recursive &&
    "$PYTHON" -m pip install --no-build-isolation -e .'
sh -c "${{BUILD:-$usual}}" || exit 125
{check}
"""
_CHECK = """\
PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" "$PYTHON" -c \\
    'from gradwatch_benchmarks.step import main; main()'"""
_TIMED = """\
gradwatch time {base} "$(command -v "$PYTHON")" {options} \\
    --json --results "$here/times" >"$here/times.json" || exit 125
"$PYTHON" - "$here/times.json" {case} {timed_pass} <<'END'
import json, sys
rows = [row for row in json.load(open(sys.argv[1])) if [row["case"], row["pass"]] == sys.argv[2:]]
sys.exit(int(rows[0]["ratio"] {beyond} {halfway}) if rows else 125)
END"""


def write_handover(folder: Path, trial: Trial, found: Transition) -> Path:
    """Gives the script that starts it."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(trial, SpeedTrial):
        check = _timed(folder, trial, found)
    else:
        check = _CHECK
        shutil.rmtree(folder / "gradwatch_benchmarks", ignore_errors=True)
        copy_benchmarks(folder / "gradwatch_benchmarks")
        question = {
            "timeout": trial.site.timeout,
            **_question(trial, [found.before, found.after]),
        }
        (folder / QUESTION).write_text(json.dumps(question))
    ends = (
        (revision_of(trial, b), specs.version(b).is_devrelease) for b in (found.before, found.after)
    )
    texts = {START: start_script(*ends), STEP: _STEP.format(check=check)}
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o755)
    return folder / START


def start_script(*ends: tuple[str, bool]) -> str:
    """The old and the new end are each a revision, and whether it is a nightly's."""
    old, new = (
        f"$(on_main {shlex.quote(revision)})" if is_nightly else shlex.quote(revision)
        for revision, is_nightly in ends
    )
    return _START.format(old=old, new=new, step=STEP)


def _question(trial: Trial, sides: list[Build]) -> dict[str, object]:
    values = [trial.seen[build].value for build in sides]
    if isinstance(trial, CaseTrial):
        return {
            "case": trial.case,
            "expected": trial.expected,
            "device": trial.device,
            "sides": values,
        }
    assert isinstance(trial, ScriptTrial)
    by_output = trial.is_by_output(sides)
    keys = [trial.key(runs.endings[0], runs.build, by_output) for runs in values]
    return {"script": str(trial.script.absolute()), "sides": keys}


def _timed(folder: Path, trial: SpeedTrial, found: Transition) -> str:
    case, ratio = trial.case, trial.final[found.before, found.after].ratio
    options = f"--device {trial.device} --op={shlex.quote(case.op)}"
    if case.own:
        (folder / "cases.toml").write_text(casefile.as_text(case), encoding="utf-8")
        options += ' --cases "$here/cases.toml"'
    before = found.before
    return _TIMED.format(
        base=shlex.quote(str(getattr(before, "executable", before))),
        options=options,
        case=shlex.quote(case.name),
        timed_pass=trial.timed_pass,
        beyond=">" if ratio > 1 else "<",
        halfway=f"{math.sqrt(ratio):.4g}",
    )
