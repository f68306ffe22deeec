"""`gradwatch run` and `gradwatch time`."""

from typing import Annotated

import pandas as pd
import typer

from matrix.builds import extras, specs
from matrix.cli import listing, options
from matrix.cli.sites import devices_for, raise_for, resolved, site_at, suite_for
from matrix.errors import BadInput, Unavailable
from matrix.history import speed
from matrix.measuring.hardware import NO_GPU, this_machine
from matrix.measuring.job import Job
from matrix.timing.comparing import compare
from matrix.writing import formats
from matrix.writing.text import printable
from suites.benchmarks.stopwatch import PASSES


def run(
    builds: options.Builds,
    op: options.Ops = None,
    cases: options.CaseFile = None,
    with_: options.With = None,
    device: options.Devices = None,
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
    """Measure builds of torch. Work that is already stored isn't repeated.

    Example: gradwatch run 2.13 latest --op clamp --no-timing
    """
    if baseline and not timing:
        raise BadInput("--baseline is for timing, so it can't go with --no-timing.")
    packages = [extras.parse(text) for text in with_ or ()]
    suite, timed = suite_for(cases, packages, op)
    hardware = this_machine()
    devices, cuda_required = devices_for(device, hardware)
    site = site_at(results, index, cache_limit, hardware, packages, "cuda" in devices, timeout)
    job = Job(site, suite, timed if timing else [], devices, cuda_required)

    base = specs.only(baseline, resolved(site, baseline)) if baseline else None
    chosen: list[specs.Build] = []
    for spec in builds:
        try:
            chosen += resolved(site, spec)
        except Unavailable as error:
            job.fail(f"torch {spec} wasn't measured", error)
    if not hardware.gpu and cuda_required:
        job.fail("cuda wasn't run", NO_GPU)
    elif not hardware.gpu and not device:
        site.reporter.say(f"cuda: not run. {NO_GPU}")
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
    """Time builds in pairs with the first one, and say which differences are real.

    Example: gradwatch time 1.6.0 1.7.1 --op std
    """
    packages = [extras.parse(text) for text in with_ or ()]
    timed = {case.revision: case for case in suite_for(cases, packages, op, timed_only=True)[1]}
    hardware, on_gpu = this_machine(), device == "cuda"
    site = site_at(results, index, cache_limit, hardware, packages, on_gpu, timeout)
    base = specs.only(baseline, resolved(site, baseline))
    others = [build for spec in builds for build in resolved(site, spec)]
    if on_gpu and not hardware.gpu:
        raise Unavailable(f"cuda wasn't run. {NO_GPU}")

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
