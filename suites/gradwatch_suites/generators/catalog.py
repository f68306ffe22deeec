"""Load the built-in cases that the files in cases/ declare, and look them up by revision."""

import functools
import importlib
import pkgutil
from typing import NamedTuple

import gradwatch_suites.cases
from gradwatch_suites.core.case import Case
from gradwatch_suites.oracle.answers import Answer

_FORMS_SUFFIX = "_calls"  # the ending of a module that declares argument forms


class Declaration(NamedTuple):
    """A built-in case with its right answer."""

    case: Case
    answer: Answer


def cases() -> list[Case]:
    return [case for case, _ in declarations().values()]


@functools.cache
def declarations() -> dict[str, Declaration]:
    """Return each case with its answer, by revision."""
    return {revision: declared for revision, (declared, _) in _load_declarations(True).items()}


@functools.cache
def families() -> dict[str, str]:
    """Return, by revision, the module in cases/ that declares each case."""
    return {revision: family for revision, (_, family) in _load_declarations(True).items()}


def load_references() -> None:
    """Declare the cases that have a reference, so that `declaration_of` finds them at once."""
    _load_declarations(False)


def declaration_of(revision: str) -> Declaration | None:
    """Return one case with its answer. Argument forms take seconds to load, so they come last."""
    found = _load_declarations(False).get(revision) or _load_declarations(True).get(revision)
    return found[0] if found else None


@functools.cache
def _load_declarations(with_forms: bool) -> dict[str, tuple[Declaration, str]]:
    """Import the files in cases/, and return each declaration and its module, by revision.

    If two cases have one revision, a case with a title wins, then one with a reference, and then
    one without a topic.
    """
    from gradwatch_suites.generators.declare import DECLARED

    for module in pkgutil.iter_modules(gradwatch_suites.cases.__path__, "gradwatch_suites.cases."):
        if with_forms or not module.name.endswith(_FORMS_SUFFIX):
            importlib.import_module(module.name)
    by_revision: dict[str, tuple[Declaration, str]] = {}
    for case, answer, family in sorted(DECLARED, key=lambda each: _precedence(each[0])):
        by_revision.setdefault(case.revision, (Declaration(case, answer), family))
    return by_revision


def _precedence(case: Case) -> tuple[bool, bool, bool]:
    return not case.description.title, case.probed, bool(case.description.topic)
