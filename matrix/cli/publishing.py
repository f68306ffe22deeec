"""`gradwatch publish`, which scripts/publish runs. It is for a checkout, so --help omits it."""

from pathlib import Path
from typing import Annotated

import typer
from packaging.version import Version

from matrix.cli import options
from matrix.cli.sites import raise_for, resolved, site_at
from matrix.errors import BadInput
from matrix.folders import PUBLISHED
from matrix.measuring.hardware import this_machine
from matrix.publishing.packing import pack
from matrix.publishing.sweep import sweep
from matrix.store.store import Store


def publish(
    builds: Annotated[
        list[str] | None, typer.Argument(metavar="BUILD...", help="By default, every release.")
    ] = None,
    timing: Annotated[bool, typer.Option(help="Time the newest patch of each minor.")] = True,
    measure: Annotated[bool, typer.Option(help="Without it, only pack what is there.")] = True,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: Annotated[
        Path, typer.Option(metavar="DIR", help="The history to update.", show_default=False)
    ] = PUBLISHED,
) -> None:
    """Measure what the published history lacks, and pack it for shipping.

    Example: scripts/publish 2.16..
    """
    store, failures = Store.at(results), []
    if any(case.own for case in store.cases().values()):
        raise BadInput(f"{results} has cases of your own, which packing would drop.")
    if measure:
        site = site_at(results, index, cache_limit, this_machine(), [], False)
        chosen = [build for spec in builds or ["all"] for build in resolved(site, spec)]
        releases = [build for build in chosen if isinstance(build, Version)]
        if len(releases) < len(chosen):
            raise BadInput("Only releases from the index are published, not a Python's own torch.")
        failures = sweep(site, releases, timing)
    pack(store)
    raise_for(failures)
