"""The command `gradwatch run`."""

from typing import Annotated

import typer

from matrix.builds import specs
from matrix.builds.installing import parse_extra
from matrix.cli import options
from matrix.errors import BadInput, Unavailable, raise_for
from matrix.measure.lab import Lab, Suite
from matrix.measure.machine import NO_GPU
from matrix.measure.measurer import Measurer
from matrix.render.terminal import say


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
    packages = [parse_extra(text) for text in with_ or ()]
    suite = Suite.read(cases, packages).of_operators(op)
    lab = Lab.set_up(results, index, cache_limit, device, timeout, packages)
    measurer = Measurer(lab, suite if timing else suite.untimed())

    base = specs.only(baseline, lab.resolve(baseline)) if baseline else None
    chosen: list[specs.Build] = []
    for spec in builds:
        try:
            chosen += lab.resolve(spec)
        except Unavailable as error:
            measurer.fail(f"torch {spec} wasn't measured", error)
    if not lab.machine.gpu and lab.needs_cuda:
        measurer.fail("cuda wasn't run", NO_GPU)
    elif not lab.machine.gpu and not device:
        say(f"cuda: not run. {NO_GPU}")
    if lab.devices:
        measurer.run(list(dict.fromkeys(chosen)), base)
    raise_for(measurer.failures)
