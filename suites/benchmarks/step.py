"""Take one step of `git bisect run`: exit 0 for the old behaviour, 1 for the new, and else 125.

What to try is in trial.json, beside this package.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from .case import Case
from .compiled_sweep import observe_alone
from .expectation import Expectation
from .judge import differ
from .outcome import Outcome
from .plan import Plan
from .program import EAGER
from .script import SKIP, run_patiently
from .workers import import_torch, observe_all

TRIAL = "trial.json"


def main() -> None:
    trial = json.loads((Path(__file__).parents[1] / TRIAL).read_text())
    try:
        matches = _of_case(trial) if "case" in trial else _of_script(trial)
    except Exception as error:  # a failure of ours must not pass for the new behaviour
        print(f"Skipping this commit: {error!r}", file=sys.stderr)
        matches = []
    sys.exit(matches.index(True) if any(matches) else SKIP)


def _of_case(trial: dict[str, Any]) -> list[bool]:
    case = Case.from_json(trial["case"])
    expected = trial["expected"] and Expectation.from_json(trial["expected"])
    plan = Plan(trial["device"], trial["timeout"], {}, {}, *trial["compiling"])
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty  # another commit's kernels must not be used
        import_torch()
        if plan.execution == EAGER:
            ((_, outcome, _),) = observe_all([case], plan.device, plan.timeout)
        else:
            outcome = observe_alone(case, plan)
    return [
        not differ(outcome, Outcome.from_json(side), expected, case.dtype)
        for side in trial["sides"]
    ]


def _of_script(trial: dict[str, Any]) -> list[bool]:
    import torch

    ending = run_patiently(sys.executable, trial["script"], os.environ, trial["timeout"])
    found = [ending.by_exit, ending.by_output(torch.__version__)]
    return [ending.tells and found[: len(side)] == side for side in trial["sides"]]
