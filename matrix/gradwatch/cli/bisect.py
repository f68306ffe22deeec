"""The command `gradwatch bisect`."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gradwatch.api import selection
from gradwatch.api.selection import swept_dtypes, swept_operators
from gradwatch.bisect import summary
from gradwatch.bisect.bisection import Bisection
from gradwatch.bisect.choosing import (
    built_in_benchmark,
    expression_case,
    named_case,
    one_of,
    subjects_for,
)
from gradwatch.bisect.ranges import RangeSubject
from gradwatch.bisect.signature import SignatureSubject
from gradwatch.bisect.subjects import ScriptCriterion, ScriptSubject, Subject
from gradwatch.builds import specs
from gradwatch.builds.installing import parse_extra
from gradwatch.builds.interpreter import probe
from gradwatch.cli import options
from gradwatch.cli.terminal import say
from gradwatch.errors import BadInput, raise_for
from gradwatch.measure import asv_suite
from gradwatch.measure.run_context import RunContext
from gradwatch.render import data
from gradwatch.render.text import printable
from gradwatch.upgrade.script_operators import script_operators
from gradwatch_suites.core.benchmark import benchmark_kind
from gradwatch_suites.core.case import EAGER
from gradwatch_suites.runner.plan import COMPILE_TIMEOUT

_SCRIPT_TIMEOUT = 600  # seconds


class TimedPass(StrEnum):
    forward = "forward"
    forward_backward = "forward_backward"
    call = "call"
    compile = "compile"
    memory = "memory"


def bisect(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[CASE]",
            help="A built-in case, one of yours, or a name such as torch.load for its signature.",
        ),
    ] = None,
    expr: Annotated[str | None, typer.Option(metavar="E", help="An expression: x.std()")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="x=[…]", help="One for each input.")
    ] = None,
    grad: Annotated[
        list[str] | None, typer.Option(metavar="x=[…]", help="The gradient that you expect.")
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="x=int64", help="For an input that isn't of --dtype."),
    ] = None,
    setup: Annotated[str, typer.Option(metavar="CODE", help="Runs before --expr.")] = "",
    cases: options.CaseFile = None,
    benchmarks: options.Benchmarks = None,
    script: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Python script. Exit status 125 skips.")
    ] = None,
    by: Annotated[
        ScriptCriterion | None,
        typer.Option(help="By default the script's exit status if it varies, and else its output."),
    ] = None,
    timing: Annotated[bool, typer.Option("--timing", help="Bisect the case's speed.")] = False,
    timed_pass: Annotated[
        TimedPass | None,
        typer.Option(
            "--pass", help="For --timing. By default forward_backward, or a benchmark's call."
        ),
    ] = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="BUILD", help="By default the oldest release.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="BUILD", help="By default the newest release.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Run the two sides even if they are stored.")
    ] = False,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Draft the report on this Python's own torch."),
    ] = None,
    nightlies: Annotated[bool, typer.Option(help="Go on through the nightlies.")] = True,
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the report. By default, under the store's bisect/."),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="By default float32, or all with --ranges.")
    ] = None,
    device: options.Device = options.Device.cpu,
    execution: options.Executions = None,
    with_: options.With = None,
    as_json: options.Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.1, max=86400, help="20 for a case, 600 for a script."
        ),
    ] = None,
    compile_timeout: options.CompileTimeout = COMPILE_TIMEOUT,
    ranges: Annotated[
        bool,
        typer.Option("--ranges", help="Bisect the values at which an operator's gradient fails."),
    ] = False,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Narrow a change to two neighbouring builds, and draft the upstream report.

    Example: gradwatch bisect --expr 'x.clamp(0, 1)' --input 'x=[0, 0.5, 1]' --from 2.9.1
    """
    if name and not cases and name.endswith(".toml"):
        cases, name = Path(name), None
    if cases and benchmarks:
        raise BadInput("Give --cases or --benchmarks, and not both.")
    timing, is_own = timing or bool(benchmarks), bool(cases or benchmarks)
    _check_options(
        bool(name) or is_own, expr, script, bool(inputs or grad or types or setup), by, timing
    )
    executions = selection.executions(execution)
    if not (execution or is_own) and (benchmark := built_in_benchmark(name)):
        executions = [benchmark_kind(benchmark).execution]
    if executions != [EAGER] and script:
        raise BadInput(
            "--execution goes with a case or --expr. A script calls torch.compile itself."
        )
    if python and (script or timing):
        raise BadInput("--python goes with a case or --expr, and not with --script or --timing.")
    own = probe(Path(shutil.which(python) or python)) if python else None
    packages = [parse_extra(text) for text in with_ or ()]
    if packages and name and not is_own:
        raise BadInput(
            "--with is for your own code, so it needs --expr, --cases, --benchmarks or --script."
        )
    if output and output.exists() and not output.is_dir():
        raise BadInput(f"--output needs a folder, and {output} is a file.")
    seconds = timeout or (_SCRIPT_TIMEOUT if script else options.DEFAULT_TIMEOUT)
    settings = executions, compile_timeout, asv_suite.checked_folder(benchmarks)
    context = RunContext.set_up(results, index, cache_limit, [device], seconds, packages, *settings)
    target = context.machine.target(device.value)

    subjects: list[Subject]
    if script:
        subjects = [ScriptSubject(context, target, script, script_operators(script), by)]
    elif ranges:
        if not name or is_own or timing or executions != [EAGER] or device.value != "cpu":
            raise BadInput("--ranges takes an operator's name, and runs in eager mode on the CPU.")
        subjects = [RangeSubject(context, target, swept_operators(name), swept_dtypes(dtype))]
    elif name and name.startswith("torch.") and not is_own:
        if timing or python or executions != [EAGER]:
            raise BadInput("A signature is bisected without --timing, --python or --execution.")
        subjects = [SignatureSubject(context, target, name)]
    else:
        if benchmarks:
            ends = [
                build
                for spec in (first, last or "latest")
                if spec
                for build in context.resolve(spec)
            ]
            found = asv_suite.discover(
                context, max(ends, key=specs.version), [name] if name else None
            )
            case = one_of(found, None, None, benchmarks)
        elif expr is None:
            case = named_case(name, cases, packages, dtype)
        else:
            case = expression_case(
                expr, inputs or [], grad or [], types or [], setup, dtype, packages
            )
        subjects = subjects_for(context, target, case, timing, timed_pass and timed_pass.value)
    context.check_for_gpu()
    context.check_for_compiler()

    rows, failures = [], []
    for subject in subjects:
        heading, folder = [], output
        if len(subjects) > 1:
            heading = [f"Under {subject.target.execution}:"]
            folder = output and output / subject.target.execution
        result = Bisection.between(subject, first, last, nightlies, again, own).run(folder)
        (say if as_json else print)(printable("\n".join([*heading, *summary.lines(result)])))
        rows += result.rows
        failures += summary.failures(result)
    if as_json:
        print(data.as_json(rows))
    raise_for(failures)


def _check_options(
    is_case: bool,
    expr: str | None,
    script: Path | None,
    has_inputs: bool,
    by: ScriptCriterion | None,
    timing: bool,
) -> None:
    """Refuse options that don't go together."""
    if is_case + (expr is not None) + bool(script) != 1:
        raise BadInput("Name one thing to bisect: a CASE, --cases FILE, --expr E or --script FILE.")
    if has_inputs and expr is None:
        raise BadInput("--input, --grad, --type and --setup go with --expr.")
    if by and not script:
        raise BadInput("--by goes with --script.")
    if timing and script:
        raise BadInput("--timing needs a case or --expr. A script can time itself, and exit 1.")
