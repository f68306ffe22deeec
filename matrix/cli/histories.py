"""From what a user typed to what a history holds."""

from matrix.builds import specs
from matrix.cli import options
from matrix.errors import BadInput
from matrix.history.built_in import built_in_cases
from matrix.history.history import History
from matrix.questions.diff import measured_versions

EMPTY = "Nothing has been measured yet. Start with `gradwatch run 1.6.0 1.7.0 --op std`."


def stored_operators(history: History, given: list[str] | None) -> list[str]:
    if not given:
        return []
    known = set(history.record.cases["op"].unique())
    if not known.issuperset(given):
        known |= {case.op for case in built_in_cases()}
    return options.operators(given, known)


def measured(history: History, spec: str) -> specs.Build:
    versions = measured_versions(history)
    if not versions:
        raise BadInput(EMPTY)
    nightlies = [version for version in versions if version.is_devrelease]
    releases = [version for version in versions if not version.is_devrelease] or versions
    if spec.strip().lower() == "nightly" and not nightlies:
        raise BadInput("No nightly has been measured. Run `gradwatch run nightly`.")
    try:
        return specs.only(spec, specs.resolve(spec, lambda: releases, (), lambda: nightlies))
    except specs.NoSuchRelease as error:
        hint = f"Nearest: {error.nearest}. To measure it, run `gradwatch run {spec}`."
        raise BadInput(f"torch {spec} hasn't been measured. {hint}") from error
