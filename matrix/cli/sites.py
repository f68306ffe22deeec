"""From a measuring command's options to its site and builds, and from its failures to its exit."""

from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from matrix.builds import cache, environments, extras, specs
from matrix.builds.index import Index
from matrix.cli.options import DEFAULT_TIMEOUT
from matrix.cli.terminal import Terminal
from matrix.errors import Unavailable
from matrix.measuring.hardware import Hardware
from matrix.measuring.site import Site
from matrix.store.store import Store


def site_at(
    results: Path | None,
    index: str | None,
    cache_limit: float,
    hardware: Hardware,
    packages: Sequence[extras.Extra],
    cuda: bool,
    timeout: float = DEFAULT_TIMEOUT,
) -> Site:
    terminal = Terminal()
    store = Store(Store.at(results).folder)  # the published history never stands in for work
    cached = environments.Environments(Index(index), cache_limit * cache.GB, terminal.say)
    return Site(store, cached, hardware, packages, cuda, timeout, terminal)


def resolved(site: Site, spec: str) -> list[specs.Build]:
    measured = site.store.read("observations", ["version"], source=["index"])["version"].unique()
    known = {*map(Version, measured), *environments.installed()}
    return specs.resolve(spec, lambda: list(site.environments.index.releases), known)


def raise_for(failures: Sequence[str]) -> None:
    if failures:
        raise Unavailable("\n  ".join(["Some work couldn't be done:", *failures[:20]]))
