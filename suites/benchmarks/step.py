"""One step of `git bisect run`: 0 for the old behaviour, 1 for the new one, and else 125.

It reads question.json, beside this package.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from .case import Case
from .judge import Expectation, differ
from .outcome import Outcome
from .script import SKIP, run_script
from .workers import import_torch, observe_all

QUESTION = "question.json"


def main() -> None:
    question = json.loads((Path(__file__).parents[1] / QUESTION).read_text())
    try:
        matches = _of_case(question) if "case" in question else _of_script(question)
    except Exception as error:  # a failure of ours must not pass for the new behaviour
        print(f"Skipping this commit: {error!r}", file=sys.stderr)
        matches = []
    sys.exit(matches.index(True) if any(matches) else SKIP)


def _of_case(question: dict[str, Any]) -> list[bool]:
    case = Case.from_json(question["case"])
    expected = question["expected"] and Expectation.from_json(question["expected"])
    import_torch()
    ((_, outcome),) = observe_all([case], question["device"], question["timeout"])
    return [not differ(outcome, Outcome(*side), expected, case.dtype) for side in question["sides"]]


def _of_script(question: dict[str, Any]) -> list[bool]:
    import torch

    ending = run_script(sys.executable, question["script"], os.environ, question["timeout"])
    found = [ending.by_exit, ending.by_output(torch.__version__)]
    return [ending.tells and found[: len(side)] == side for side in question["sides"]]
