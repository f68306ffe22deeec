"""What the report of a compiled case needs: runs with an empty cache, and the backend at fault."""

import json

from matrix.bisect.trials import Trial, run_on
from matrix.builds.interpreter import Interpreter
from matrix.folders import scratch
from matrix.measure.machine import build_variables, copy_benchmarks, for_compiling
from suites.benchmarks.ablation import BACKENDS
from suites.benchmarks.plan import Plan
from suites.benchmarks.script import Ending


def run_script(trial: Trial, python: Interpreter, text: str, seconds: float) -> Ending:
    """Run a script that compiles. It gets the time for that on top of `seconds`."""
    with scratch() as folder:
        (folder / "reproducer.py").write_text(text, encoding="utf-8")
        copy_benchmarks(folder / "lent/gradwatch_benchmarks")
        variables = build_variables(python, folder / "lent")
        variables = for_compiling(variables, trial.target.device, folder)
        limit = seconds + trial.lab.compile_timeout
        return run_on(python, folder / "reproducer.py", limit, patient=False, variables=variables)


def try_backends(
    trial: Trial, python: Interpreter, seconds: float
) -> dict[str, bool | None] | None:
    """Say whether each backend differs from eager mode, or return None if that can't be run."""
    lab, target = trial.lab, trial.target
    plan = Plan(target.device, lab.timeout, {}, {}, target.execution, lab.compile_timeout)
    question = json.dumps([trial.case, trial.expected, plan])
    script = f"from gradwatch_benchmarks.ablation import main\nmain({question!r})"
    ending = run_script(trial, python, script, len(BACKENDS) * (seconds + lab.compile_timeout))
    return json.loads(ending.output.splitlines()[-1]) if ending.status == 0 else None


def backends_told(backends: dict[str, bool | None] | None) -> str:
    """Name the first backend that shows a difference, and those that don't."""
    if not backends:
        return "The backends couldn't be tried one by one."
    said = [
        f"The first backend that shows it is `{name}`, which adds {BACKENDS[name]}."
        for name, differs in backends.items()
        if differs
    ]
    for state, words in ((False, "As without torch.compile"), (None, "No result")):
        if names := [f"`{name}`" for name, differs in backends.items() if differs is state]:
            said.append(f"{words}: {', '.join(names)}.")
    return " ".join(said)
