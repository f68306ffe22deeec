"""`gradwatch bisect`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from packaging.version import Version

from matrix.bisecting.answer import Question
from matrix.bisecting.bisection import Bisection
from matrix.bisecting.candidates import Candidates
from matrix.bisecting.narrowing import Narrowing
from matrix.bisecting.of_case import CaseTrial
from matrix.bisecting.of_script import By, ScriptTrial
from matrix.bisecting.of_speed import SpeedTrial
from matrix.bisecting.trial import Trial
from matrix.builds import extras
from matrix.cli import options, subjects
from matrix.cli.sites import raise_for, site_at
from matrix.errors import BadInput, Unavailable
from matrix.history.expectations import expectations
from matrix.measuring.hardware import NO_GPU, this_machine
from matrix.store.store import Store
from matrix.writing import formats
from matrix.writing.text import printable

_SCRIPT_TIMEOUT = 600


class Pass(StrEnum):
    forward = "forward"
    forward_backward = "forward_backward"


def bisect(
    name: Annotated[
        str | None, typer.Argument(metavar="[CASE]", help="A built-in case, or one of --cases.")
    ] = None,
    expr: Annotated[str | None, typer.Option(metavar="E", help="An expression: x.std()")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="x=[…]", help="One for each input.")
    ] = None,
    grad: Annotated[
        list[str] | None, typer.Option(metavar="x=[…]", help="The gradient that you expect.")
    ] = None,
    setup: Annotated[str, typer.Option(metavar="CODE", help="Runs before --expr.")] = "",
    cases: options.CaseFile = None,
    script: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Python script. Exit status 125 skips.")
    ] = None,
    by: Annotated[
        By | None,
        typer.Option(help="By default the script's exit status if it varies, and else its output."),
    ] = None,
    timing: Annotated[bool, typer.Option("--timing", help="Bisect the case's speed.")] = False,
    timed_pass: Annotated[
        Pass, typer.Option("--pass", help="For --timing.")
    ] = Pass.forward_backward,
    first: Annotated[
        str | None, typer.Option("--from", metavar="BUILD", help="By default the oldest release.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="BUILD", help="By default the newest release.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Run the two sides even if they are stored.")
    ] = False,
    nightlies: Annotated[bool, typer.Option(help="Go on through the nightlies.")] = True,
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the report. By default, under the store's bisect/."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="By default float32.")] = None,
    device: options.Device = options.Device.cpu,
    with_: options.With = None,
    as_json: options.Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.1, max=86400, help="20 for a case, 600 for a script."
        ),
    ] = None,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Narrow a change to two neighbouring builds, and draft the upstream report.

    Example: gradwatch bisect --expr 'x.clamp(0, 1)' --input 'x=[0, 0.5, 1]' --from 2.9.1
    """
    if name and not cases and name.endswith(".toml"):
        cases, name = Path(name), None
    _check_options(bool(name or cases), expr, script, bool(inputs or grad or setup), by, timing)
    packages = [extras.parse(text) for text in with_ or ()]
    if packages and name and not cases:
        raise BadInput("--with is for your own code, so it needs --expr, --cases or --script.")
    if output and output.exists() and not output.is_dir():
        raise BadInput(f"--output needs a folder, and {output} is a file.")
    digest, case = extras.digest(packages), None
    if expr is not None:
        case = subjects.expression_case(expr, inputs or [], grad or [], setup, dtype, digest)
    elif not script:
        case = subjects.named_case(name, cases, dtype, digest, timing)
    if case and case.cuda_only and device != "cuda":
        raise BadInput(f"{case.name} is for CUDA alone. Add --device cuda.")
    ops = [case.op] if case else subjects.script_operators(Path(script or ""))

    hardware, store = this_machine(), Store.at(results)
    seconds = timeout or (options.DEFAULT_TIMEOUT if case else _SCRIPT_TIMEOUT)
    site = site_at(results, index, cache_limit, hardware, packages, device == "cuda", seconds)
    if site.cuda and not hardware.gpu:
        raise Unavailable(f"cuda wasn't run. {NO_GPU}")
    revisions = [case.revision] if case else []
    known = list(map(Version, store.distinct("observations", "version", revision=revisions)))
    candidates = Candidates(site.environments.index, known, site.reporter.say, nightlies)
    builds = candidates.between(first, last)

    trial: Trial
    if case is None:
        trial = ScriptTrial(site, Path(script or ""), by)
    elif timing:
        trial = SpeedTrial(site, case, timed_pass.value, device.value, builds[0])
    else:
        trial = CaseTrial(site, case, expectations([case])[case.revision], device.value)
    question = Question(trial.name, case, ops, device.value, hardware.kind(device), timing)
    found = Bisection(question, Narrowing(trial, builds), candidates, store, again)
    found.run(output)
    if as_json:
        print(formats.as_json(found.rows))
    (site.reporter.say if as_json else print)(printable("\n".join(found.lines)))
    raise_for(found.failures)


def _check_options(
    is_case: bool,
    expr: str | None,
    script: Path | None,
    has_inputs: bool,
    by: By | None,
    timing: bool,
) -> None:
    if is_case + (expr is not None) + bool(script) != 1:
        raise BadInput("Name one thing to bisect: a CASE, --cases FILE, --expr E or --script FILE.")
    if has_inputs and expr is None:
        raise BadInput("--input, --grad and --setup go with --expr.")
    if by and not script:
        raise BadInput("--by goes with --script.")
    if timing and script:
        raise BadInput("--timing needs a case or --expr. A script can time itself, and exit 1.")
