"""Which builds a night has to measure, and in which order."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from matrix.builds.index import Index
from matrix.errors import Unavailable
from matrix.folders import PUBLISHED
from matrix.history.history import History
from matrix.store.store import Store


@dataclass(frozen=True)
class Due:
    builds: list[Version]  # the most pressing first
    urgent: int  # so many of them are measured whatever the budget
    newest: Version | None  # of the index's nightlies
    failures: list[str]


def newest_published() -> Version:
    return max(map(Version, History(Store(PUBLISHED)).builds["version"]))


def due(index: Index, lacks: Callable[[Version], bool]) -> Due:
    """One index may be down while the other answers."""
    listed: dict[str, list[Version]] = {"releases": [], "nightlies": []}
    failures = []
    for kind in listed:
        try:
            listed[kind] = list(getattr(index, kind))
        except Unavailable as error:
            failures.append(str(error))
    if not failures and not listed["nightlies"]:
        failures.append("The index has no nightly of torch for this kind of machine.")
    first, rest = in_order(listed["releases"], listed["nightlies"], newest_published())
    urgent = list(filter(lacks, first))
    newest = max(listed["nightlies"], default=None)
    return Due([*urgent, *filter(lacks, rest)], len(urgent), newest, list(dict.fromkeys(failures)))


def in_order(
    releases: Sequence[Version], nightlies: Sequence[Version], published: Version
) -> tuple[list[Version], list[Version]]:
    """The newest of each kind comes first. Then the oldest nightlies, which vanish soonest.

    The newest release is due even where it is published: a nightly is compared with it, and that
    needs the same kind of hardware.
    """
    unpublished = [release for release in releases[:-1] if release > published]
    return [*releases[-1:], *nightlies[-1:]], [*nightlies[:-1], *unpublished]


def predecessor(index: Index, build: Version) -> Version | None:
    with contextlib.suppress(Unavailable):
        return found.previous if (found := index.find(build)) else None
    return None
