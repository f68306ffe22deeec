"""All the built-in cases."""

import functools
import hashlib
import importlib
import pkgutil
from pathlib import Path

import suites.cases
from suites.benchmarks.case import Case
from suites.oracle.answers import Answer


@functools.cache
def declarations() -> dict[str, tuple[Case, Answer]]:
    """By revision. Where a family repeats a case that has a title, the titled one stands."""
    from suites.declare import DECLARED

    for module in pkgutil.iter_modules(suites.cases.__path__, "suites.cases."):
        importlib.import_module(module.name)
    found: dict[str, tuple[Case, Answer]] = {}
    for case, answer in sorted(DECLARED, key=lambda declared: not declared[0].title):
        found.setdefault(case.revision, (case, answer))
    return found


def cases() -> list[Case]:
    return [case for case, _ in declarations().values()]


@functools.cache
def digest() -> str:
    """Changes with any case, reference or rule, and is known without declaring them."""
    root = Path(__file__).parent
    running = {*root.glob("benchmarks/*.py"), root / "casefile.py"}
    judging = {root / f"benchmarks/{name}.py" for name in ("case", "judge", "outcome")}
    sources = sorted(set(root.rglob("*.py")) - running | judging)
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
