"""Run the code that a report quotes: the reproducer, the regression test and collect_env."""

import textwrap
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from gradwatch import progress
from gradwatch.bisect import compiled
from gradwatch.bisect.checks import CheckWriter
from gradwatch.bisect.formula import formulas
from gradwatch.bisect.ranges import RangeSubject
from gradwatch.bisect.signature import SignatureSubject
from gradwatch.bisect.snippets import CaseSnippets, GradientCheck, SlopeEstimates
from gradwatch.bisect.speed import SpeedSubject
from gradwatch.bisect.subjects import BuildResult, CaseSubject, Subject, run_on
from gradwatch.builds.index import configured_url
from gradwatch.builds.installing import with_extras
from gradwatch.builds.interpreter import Interpreter
from gradwatch.builds.specs import Build
from gradwatch.errors import Unavailable
from gradwatch.folders import scratch
from gradwatch.measure.machine import lend_runners
from gradwatch.model import RIGHT, Status, Verdict
from gradwatch.render.text import anonymous
from gradwatch_suites.core.case import EAGER
from gradwatch_suites.core.outcome import retry_timeout
from gradwatch_suites.runner.script import ScriptResult

_TIMEOUT = 300  # seconds for a script of ours, such as collect_env
_AS_A_TEST = """\
import unittest
import torch
class Test(unittest.TestCase):
{method}
Test(*[name for name in vars(Test) if name.startswith("test_")]).debug()
"""


@dataclass
class Evidence:
    """The code and the output that a report quotes."""

    script: str | Path  # the reproducer, as its text or as the user's own file
    runs: dict[Build, ScriptResult] = field(default_factory=dict)  # of the reproducer
    environment: str | None = None
    estimates: SlopeEstimates | None = None
    torch_matches_differences: bool = False  # finite differences agree with torch's gradient
    check: GradientCheck | None = None  # the check that the reproducer ends with
    test: str | None = None  # a regression test, which fails on the affected build only
    formula: str | None = None
    in_float64: str | None = None  # what a compiled case prints in eager mode, as a baseline
    # For a compiled case, whether each backend that was tried differs from eager mode.
    backends: dict[str, bool | None] | None = None

    @property
    def first_backend(self) -> str | None:
        """Return the first backend that differs from eager mode, if any does."""
        return next((name for name, differs in (self.backends or {}).items() if differs), None)


@dataclass(frozen=True)
class _ScriptRunner:
    """Runs scripts on one build, with a subject's target and time limit."""

    subject: Subject
    python: Interpreter
    limit: float

    @classmethod
    def on(cls, subject: Subject, python: Interpreter) -> "_ScriptRunner":
        """Return a runner whose limit is a case's limit plus the time to import torch."""
        start = time.monotonic()
        _run(python, "import torch")
        return cls(
            subject, python, retry_timeout(subject.context.timeout) + time.monotonic() - start
        )

    def run(self, script: str | Path) -> ScriptResult:
        if self.subject.target.is_compiled:
            ending = compiled.run_script(self.subject, self.python, str(script), self.limit)
        else:
            ending = _run(self.python, script, self.limit)
        # A traceback keeps the part of its paths that is the same on every machine.
        texts = (text.replace(f"{self.python.site_packages}/", "") for text in ending[1:])
        return ScriptResult(ending.status, *map(anonymous, texts))

    def run_test(self, method: str) -> ScriptResult:
        return self.run(_AS_A_TEST.format(method=textwrap.indent(method, " " * 4)))


def gather(
    subject: Subject, affected: Build, affected_result: BuildResult, others: Sequence[Build]
) -> Evidence:
    """Collect the evidence on the affected build, and run the reproducer on the other builds."""
    evidence = Evidence(subject.reproducer())
    with subject.context.open(affected) as python:
        progress.note(f"torch {affected}: running the reproducer")
        runner, nodes = _ScriptRunner.on(subject, python), list[str]()
        if isinstance(subject, CaseSubject):
            result, nodes = affected_result.value, [*affected_result.value.outcome.nodes]
            snippets = CaseSnippets(
                subject.case, subject.target, subject.gives_several, result.outcome
            )
            writer = CheckWriter(snippets, result, result.resolved_expectation(subject.expected))
            evidence.runs[affected] = _find_a_check(evidence, writer, runner)
        else:
            evidence.runs[affected] = runner.run(evidence.script)
        evidence.environment = _environment(python)
        if isinstance(subject, CaseSubject) and subject.target.is_compiled:
            evidence.in_float64 = _in_float64(subject, runner)
            progress.note(f"torch {affected}: trying each backend")
            evidence.backends = compiled.try_backends(subject, python, runner.limit)
        elif not (
            isinstance(subject, SpeedSubject | SignatureSubject | RangeSubject)
            or (subject.case and subject.case.is_a_value_case)
        ):
            evidence.formula = formulas(python, subject.ops, nodes)
    for build in others:
        with subject.context.open(build) as python:
            progress.note(f"torch {build}: running the reproducer")
            runner = _ScriptRunner.on(subject, python)
            evidence.runs[build] = runner.run(evidence.script)
            is_right = subject.results[build].verdict in RIGHT
            if evidence.test and is_right and runner.run_test(evidence.test).status != 0:
                evidence.test = None
    return evidence


def _in_float64(subject: Subject, runner: _ScriptRunner) -> str | None:
    case = subject.case
    if not isinstance(subject, CaseSubject) or case is None or case.is_complex:
        return None
    eager = subject.target._replace(execution=EAGER)
    snippets = CaseSnippets(replace(case, dtype="float64"), eager, subject.gives_several)
    ending = runner.run(snippets.reproducer(None))
    return ending.output.strip() if ending.status == 0 else None


def _find_a_check(evidence: Evidence, writer: CheckWriter, runner: _ScriptRunner) -> ScriptResult:
    """Record the first check that fails on the build, and return the run of its reproducer."""
    snippets, raises = writer.snippets, writer.result.status == Status.RAISED
    if script := snippets.estimates_script():
        estimated = _run(runner.python, script, runner.limit)
        if estimated.status == 0:
            evidence.estimates = SlopeEstimates.read(estimated.output)
            evidence.torch_matches_differences = writer.confirms_torch(evidence.estimates)
    for check in writer.checks(evidence.estimates):
        ending = runner.run(snippets.reproducer(check))
        if ending.status == 0 and ending.output.rstrip().endswith("False"):
            evidence.check = check
            break
    else:
        ending = runner.run(snippets.reproducer(None, raises))
    evidence.script = snippets.reproducer(evidence.check, raises)
    assertion = evidence.check or writer.after_an_error()
    if assertion and (evidence.check or writer.result.verdict == Verdict.WRONG):
        test = snippets.regression_test(assertion)
        expected_exit = "fails with AssertionError" if evidence.check else ending.by_exit
        if expected_exit != "passes" and runner.run_test(test).by_exit == expected_exit:
            evidence.test = test
    return ending


def _run(python: Interpreter, script: str | Path, timeout: float = _TIMEOUT) -> ScriptResult:
    if isinstance(script, Path):
        return run_on(python, script, timeout, patient=False)
    with scratch() as folder:
        (folder / "reproducer.py").write_text(script, encoding="utf-8")
        if python.asv_suite:  # a user's benchmark is set up by asv's runner
            lend_runners(folder, python)
        return run_on(python, folder / "reproducer.py", timeout, patient=False)


def _environment(python: Interpreter) -> str | None:
    """Return the output of torch's collect_env. It needs pip, so pip is added to the build."""
    needs = [Requirement("pip")] if python.managed else []
    try:
        with with_extras(python, needs, configured_url()) as lent:
            ending = _run(lent, "from torch.utils.collect_env import main\nmain()")
    except Unavailable as error:
        ending = ScriptResult(1, "", str(error))
    if ending.status != 0:
        progress.warn(f"torch.utils.collect_env failed on {python}: {ending.error}")
    return anonymous(ending.output) if ending.status == 0 else None
