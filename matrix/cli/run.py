"""`gradwatch run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from packaging.version import Version

from matrix.builds import cache, environments, extras, specs
from matrix.builds.index import Index
from matrix.cli import options
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable
from matrix.measuring.hardware import this_machine
from matrix.measuring.job import Job
from matrix.store.store import Store
from suites import casefile, catalog


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def run(
    builds: Annotated[
        list[str],
        typer.Argument(
            metavar="BUILD...",
            help="A version (2.14.0), a minor (2.14), a range (1.6..2.0), latest, all, "
            "or the path of a Python that has torch.",
        ),
    ],
    op: options.Ops = None,
    cases: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run this file's cases in place of the built-in ones."),
    ] = None,
    with_: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="REQUIREMENT|PATH",
            help="Install this package for the file's cases. May be repeated.",
        ),
    ] = None,
    device: Annotated[
        list[Device] | None,
        typer.Option(help="By default cpu, and cuda too where there is a GPU."),
    ] = None,
    timing: Annotated[bool, typer.Option(help="Time the founding cases, or the file's.")] = True,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=86400, help="The limit for one case.")
    ] = 20,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Measure builds of torch. Work that is already stored isn't repeated."""
    if with_ and cases is None:
        raise BadInput("--with installs a package for your own cases, so it needs --cases FILE.")
    packages = [extras.parse(text) for text in with_ or ()]
    try:
        suite = casefile.read(cases, extras.digest(packages)) if cases else catalog.cases()
    except casefile.BadCaseFile as error:
        raise BadInput(error) from error
    ops = options.operators(op, {case.op for case in suite})

    terminal, hardware, source = Terminal(), this_machine(), Index(index)
    store = Store(Store.at(results).folder)  # the published history never stands in for work
    asked = list(dict.fromkeys(each.value for each in device or ()))
    job = Job(
        store=store,
        environments=environments.Environments(source, cache_limit * cache.GB, terminal.say),
        hardware=hardware,
        reporter=terminal,
        cases=[case for case in suite if case.op in ops or not ops],
        extras=packages,
        devices=[each for each in asked or ("cpu", "cuda") if each == "cpu" or hardware.gpu],
        cuda_required="cuda" in asked,
        timing=timing,
        timeout=timeout,
    )

    measured = store.read("observations", ["version"], source=["index"])["version"].unique()
    known = {*map(Version, measured), *environments.installed()}
    chosen: list[specs.Build] = []
    for spec in builds:
        try:
            chosen += specs.resolve(spec, lambda: list(source.releases), known)
        except Unavailable as error:
            job.fail(f"torch {spec} wasn't measured", error)
    if not hardware.gpu and "cuda" in asked:
        job.fail("cuda wasn't run", "nvidia-smi shows no GPU on this machine.")
    elif not hardware.gpu and not asked:
        terminal.say("cuda: not run, because this machine shows no NVIDIA GPU")
    if job.devices:
        job.run(list(dict.fromkeys(chosen)))
    if job.failures:
        raise Unavailable("\n  ".join(["Some work couldn't be done:", *job.failures[:20]]))
