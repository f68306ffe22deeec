"""What the measuring commands share: from options to cases, a site and builds."""

from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from matrix.builds import cache, environments, extras, specs
from matrix.builds.index import Index
from matrix.cli import options
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable
from matrix.history.built_in import built_in_cases
from matrix.measuring.hardware import Hardware
from matrix.measuring.site import Site
from matrix.store.store import Store
from suites import casefile
from suites.benchmarks.case import Case
from suites.workloads import workloads


def suite_for(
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


def devices_for(asked: list[options.Device] | None, hardware: Hardware) -> tuple[list[str], bool]:
    """Those that this machine has, and whether CUDA was asked for by name."""
    named = list(dict.fromkeys(each.value for each in asked or ()))
    present = [each for each in named or ("cpu", "cuda") if each == "cpu" or hardware.gpu]
    return present, "cuda" in named


def site_at(
    results: Path | None,
    index: str | None,
    cache_limit: float,
    hardware: Hardware,
    packages: Sequence[extras.Extra],
    cuda: bool,
    timeout: float = options.DEFAULT_TIMEOUT,
) -> Site:
    terminal = Terminal()
    store = Store(Store.at(results).folder)  # the published history never stands in for work
    cached = environments.Environments(
        Index(index, hardware.driver if cuda else None), cache_limit * cache.GB, terminal.say
    )
    return Site(store, cached, hardware, packages, cuda, timeout, terminal)


def resolved(site: Site, spec: str) -> list[specs.Build]:
    measured = site.store.distinct("observations", "version", source=["index"])
    known = {*map(Version, measured), *environments.installed()}
    index = site.environments.index
    return specs.resolve(spec, lambda: list(index.releases), known, lambda: list(index.nightlies))


def raise_for(failures: Sequence[str]) -> None:
    if failures:
        raise Unavailable("\n  ".join(["Some work couldn't be done:", *failures[:20]]))
