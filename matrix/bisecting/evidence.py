"""What a report quotes, got by running it: the reproducer, the environment, and an estimate."""

import json
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from matrix.bisecting.of_script import run_on
from matrix.builds import extras
from matrix.builds.index import configured_url
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.folders import scratch
from matrix.measuring.site import Site
from matrix.writing.privacy import anonymous
from suites.benchmarks.case import Case
from suites.benchmarks.program import IMPORTS, program
from suites.benchmarks.script import Ending

_TIMEOUT = 300  # seconds, with the import of torch
_LARGEST = 64  # elements that get an estimate
_DIFFERENCES = """
import json
def total():
    with torch.no_grad():
{forward}
        return (result * upstream).sum().item()
here, sides = total(), [[], []]
for values in [{wrt}]:
    values = values.data.view(-1)
    for at in range(len(values)):
        value = values[at].item()
        for side, step in zip(sides, (-1e-6, 1e-6)):
            step *= max(1, abs(value))
            values[at] = value + step
            side.append((total() - here) / step)
        values[at] = value
print(json.dumps(sides))
"""


@dataclass(frozen=True)
class Evidence:
    runs: dict[Build, Ending]  # of the reproducer
    environment: str | None
    differences: list[list[float]] | None  # from the left, and from the right


def gather(
    site: Site, script: str | Path, sides: list[Build], affected: Build, estimated: Case | None
) -> Evidence:
    runs, environment, differences = {}, None, None
    for build in dict.fromkeys([*sides, affected]):
        with site.open(build) as python:
            site.reporter.say(f"torch {build}: running the reproducer")
            ending = _run(python, script, max(site.timeout, _TIMEOUT))
            runs[build] = Ending(ending.status, anonymous(ending.output), anonymous(ending.error))
            if build == affected:
                environment = _environment(site, python)
                differences = estimated and _differences(python, estimated)
    return Evidence(runs, environment, differences or None)


def _run(python: Interpreter, script: str | Path, timeout: float = _TIMEOUT) -> Ending:
    if isinstance(script, Path):
        return run_on(python, script, timeout)
    with scratch() as folder:
        (folder / "reproducer.py").write_text(script, encoding="utf-8")
        return run_on(python, folder / "reproducer.py", timeout)


def _environment(site: Site, python: Interpreter) -> str | None:
    """collect_env asks pip for the packages, and uv's environments have no pip."""
    try:
        with extras.added(python, [Requirement("pip")] * python.managed, configured_url()) as lent:
            ending = _run(lent, "from torch.utils.collect_env import main\nmain()")
    except Unavailable as error:
        ending = Ending(1, "", str(error))
    if ending.status != 0:
        site.reporter.say(f"torch.utils.collect_env failed on {python}: {ending.error}")
    return anonymous(ending.output) if ending.status == 0 else None


def _differences(python: Interpreter, case: Case) -> list[list[float]] | None:
    if case.order != 1 or sum(t.size for t in case.inputs if t.name in case.wrt) > _LARGEST:
        return None
    stages = program(case._replace(dtype="float64"), "cpu")
    forward = " " * 8 + stages.forward  # an expression of several lines is in brackets
    source = _DIFFERENCES.format(forward=forward, wrt=", ".join(case.wrt))
    ending = _run(python, "\n".join([IMPORTS, *stages[:-1], source]))
    return json.loads(ending.output.splitlines()[-1]) if ending.status == 0 else None
