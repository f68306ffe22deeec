"""`gradwatch run` and `gradwatch time`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from matrix.builds import extras, specs
from matrix.cli import listing, options
from matrix.cli.sites import raise_for, resolved, site_at
from matrix.errors import BadInput, Unavailable
from matrix.history import speed
from matrix.history.built_in import built_in_cases
from matrix.measuring.hardware import this_machine
from matrix.measuring.job import Job
from matrix.timing.comparing import compare
from matrix.writing import formats
from matrix.writing.text import printable
from suites import casefile
from suites.benchmarks.case import Case
from suites.benchmarks.stopwatch import PASSES
from suites.workloads import workloads

_NO_GPU = "nvidia-smi shows no GPU on this machine."


def run(
    builds: options.Builds,
    op: options.Ops = None,
    cases: options.CaseFile = None,
    with_: options.With = None,
    device: Annotated[
        list[options.Device] | None,
        typer.Option(help="By default cpu, and cuda too where there is a GPU."),
    ] = None,
    timing: Annotated[bool, typer.Option(help="Time the builds too.")] = True,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="BUILD", help="Also time each build in pairs with this one."),
    ] = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Measure builds of torch. Work that is already stored isn't repeated."""
    if baseline and not timing:
        raise BadInput("--baseline is for timing, so it can't go with --no-timing.")
    packages = [extras.parse(text) for text in with_ or ()]
    suite, timed = _suite(cases, packages, op)
    hardware = this_machine()
    asked = list(dict.fromkeys(each.value for each in device or ()))
    devices = [each for each in asked or ("cpu", "cuda") if each == "cpu" or hardware.gpu]
    site = site_at(results, index, cache_limit, hardware, packages, "cuda" in devices, timeout)
    job = Job(site, suite, timed if timing else [], devices, "cuda" in asked)

    base = specs.only(baseline, resolved(site, baseline)) if baseline else None
    chosen: list[specs.Build] = []
    for spec in builds:
        try:
            chosen += resolved(site, spec)
        except Unavailable as error:
            job.fail(f"torch {spec} wasn't measured", error)
    if not hardware.gpu and "cuda" in asked:
        job.fail("cuda wasn't run", _NO_GPU)
    elif not hardware.gpu and not asked:
        site.reporter.say(f"cuda: not run. {_NO_GPU}")
    if devices:
        job.run(list(dict.fromkeys(chosen)), base)
    raise_for(job.failures)


def time(
    baseline: Annotated[str, typer.Argument(metavar="BUILD", help="The baseline.")],
    builds: options.Builds,
    op: options.Ops = None,
    cases: options.CaseFile = None,
    with_: options.With = None,
    device: options.Device = options.Device.cpu,
    as_json: options.Json = False,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Time builds in pairs with the first one, and say which differences are real."""
    packages = [extras.parse(text) for text in with_ or ()]
    timed = {case.revision: case for case in _suite(cases, packages, op, timed_only=True)[1]}
    hardware, on_gpu = this_machine(), device == "cuda"
    site = site_at(results, index, cache_limit, hardware, packages, on_gpu, timeout)
    base = specs.only(baseline, resolved(site, baseline))
    others = [build for spec in builds for build in resolved(site, spec)]
    if on_gpu and not hardware.gpu:
        raise Unavailable(f"cuda wasn't run. {_NO_GPU}")

    site.store.add_cases(timed.values())
    passes = [(case, timed_pass) for case in timed.values() for timed_pass in PASSES]
    found, failures = [], []
    for other in dict.fromkeys(others):
        try:
            rows = compare(site, base, other, passes, device.value)
            if failed := ", ".join(sorted({row["case"] for row in rows if not row["samples"]})):
                site.reporter.say(f"Not timed, since they don't run on both builds: {failed}")
            if not any(row["samples"] for row in rows):
                raise Unavailable("No case runs on both builds.")
            found.append(speed.ratios(rows, timed)[speed.PUBLIC])
        except Unavailable as error:
            failures.append(f"torch {other} wasn't timed. {error}")
    if as_json:
        print(formats.as_json(formats.records(pd.concat(found)) if found else []))
    elif found:
        print(printable("\n\n".join(map(listing.ratio_table, found))))
    raise_for(failures)


def _suite(
    file: Path | None, packages: list[extras.Extra], ops: list[str] | None, timed_only: bool = False
) -> tuple[list[Case], list[Case]]:
    """The cases to observe, and those to time."""
    if packages and file is None:
        raise BadInput("--with installs a package for your own cases, so it needs --cases FILE.")
    try:
        suite = casefile.read(file, extras.digest(packages)) if file else built_in_cases()
    except casefile.BadCaseFile as error:
        raise BadInput(error) from error
    timed = [*(() if file else workloads()), *(case for case in suite if case.timed)]
    known = {case.op for case in (timed if timed_only else suite)}
    chosen = options.operators(ops, known, "timed case" if timed_only else "case") or known
    return [c for c in suite if c.op in chosen], [c for c in timed if c.op in chosen]
