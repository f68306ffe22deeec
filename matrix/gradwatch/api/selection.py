"""Turn the names that a user gives into the executions, operators and builds of a history."""

from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from gradwatch import operators
from gradwatch.analysis.history import History
from gradwatch.analysis.suite import built_in_operators
from gradwatch.builds import specs
from gradwatch.errors import BadInput
from gradwatch.model import BuildId
from gradwatch.render.notices import NOTHING_MEASURED
from gradwatch.store.store import Store
from gradwatch_suites.accuracy.functions import revisions_of
from gradwatch_suites.accuracy.grids import DTYPES
from gradwatch_suites.core.case import EAGER, EXECUTIONS
from gradwatch_suites.training.benchmarks import benchmarks

_ALL = "all"


def open_history(results: Path | None, execution_names: Sequence[str] | None = None) -> History:
    """Return the history in the folder `results`, or else the published one with the user's."""
    return History(Store.at(results), executions(execution_names))


def executions(names: Sequence[str] | None) -> list[str]:
    """Return the named executions, eager mode first. Without names, that is eager mode alone."""
    names = names or [EAGER]
    for name in names:
        if name not in (*EXECUTIONS, _ALL):
            choices = ", ".join([*EXECUTIONS, _ALL])
            raise BadInput(f"No execution is called {name[:200]!r}. Choose from {choices}.")
    return [each for each in EXECUTIONS if each in names or _ALL in names]


def stored_operators(history: History, names: Sequence[str] | None) -> list[str] | None:
    """Return the operators with these names, or None for all operators.

    An operator that has a built-in case is accepted even if the history has no result for it.
    """
    if not names:
        return None
    known = set(history.operators)
    asv = history.own_benchmarks
    if not all(operators.resolve(name, known) for name in names):
        known |= {*built_in_operators(), *(case.op for case in benchmarks())}
    return operators.resolve_all(names, known, asv=asv)


def measured_build(history: History, spec: str) -> Version | BuildId:
    """Return the measured build that a text such as "2.14" or "latest" means."""
    # A compiled case has run in eager mode too, and a compiled step may only have been timed.
    versions = history.under([EAGER]).versions or history.versions
    if not versions:
        raise BadInput(NOTHING_MEASURED)
    # A name without its digest means the latest such build, unless it is an official wheel's.
    is_local = BuildId("0", spec.strip(), "").is_built_locally
    if named := [b for b in history.builds if is_local and b.identity.is_called(spec.strip())]:
        return max(named, key=lambda each: each.date).identity
    nightlies = [version for version in versions if version.is_devrelease]
    # A build from source, such as 2.17.0a0, is `latest` only where there is no release.
    releases = [version for version in versions if not version.is_prerelease] or versions
    if spec.strip().lower() == "nightly" and not nightlies:
        raise BadInput("No nightly has been measured. Run `gradwatch run nightly`.")
    try:
        builds = specs.resolve(spec, lambda: releases, versions, lambda: nightlies)
        return specs.version_or_identity(specs.only(spec, builds))
    except specs.NoSuchRelease as error:
        hint = f"Nearest: {error.nearest}. To measure it, run `gradwatch run {spec}`."
        raise BadInput(f"torch {spec} hasn't been measured. {hint}") from error


def swept_operators(name: str) -> list[str]:
    """Return the operators that a name stands for, and refuse one that has no sweep."""
    ops = operators.resolve_all([name], built_in_operators())
    if not revisions_of(ops):
        raise BadInput(
            f"{', '.join(ops)} isn't swept. Most elementwise operators, activations, losses and "
            f"small reductions are. `gradwatch history {ops[0]}` has its cases."
        )
    return ops


def swept_dtypes(dtype: str | None) -> list[str]:
    """Return the dtype of `--dtype`, or all that are swept."""
    if dtype and dtype not in DTYPES:
        raise BadInput(f"--dtype takes one of {', '.join(DTYPES)}.")
    return [dtype] if dtype else list(DTYPES)
