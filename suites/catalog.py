"""All the built-in cases."""

import functools
import importlib
import pkgutil

import suites.cases
from suites.benchmarks.case import Case
from suites.oracle.answers import Answer


@functools.cache
def declarations() -> dict[str, tuple[Case, Answer]]:
    """Return each case with its answer, by revision. Of two that run alike, a titled one stands."""
    from suites.declare import DECLARED

    for module in pkgutil.iter_modules(suites.cases.__path__, "suites.cases."):
        importlib.import_module(module.name)
    found: dict[str, tuple[Case, Answer]] = {}
    for case, answer in sorted(DECLARED, key=lambda declared: not declared[0].title):
        found.setdefault(case.revision, (case, answer))
    return found


def cases() -> list[Case]:
    return [case for case, _ in declarations().values()]
