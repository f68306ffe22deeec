"""What the search asks of anything that can be bisected."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from matrix.builds.specs import Build
from matrix.measuring.site import Site


@dataclass(frozen=True)
class Seen:
    """What one build did."""

    said: str  # in a few words
    commit: str = ""
    previous: str | None = None  # the build before it on its index
    verdict: str | None = None
    value: Any = None  # the trial's own record; None if the build told nothing


class Trial(Protocol):
    name: str
    site: Site
    seen: dict[Build, Seen]  # it starts with what is stored

    def measure(self, build: Build) -> None:
        """Add to `seen`. Raises Unavailable if the build can't be put to the question."""

    def behaviours(self, builds: Sequence[Build]) -> list[Hashable]:
        """For builds that told something, oldest first: keys that are equal where they agree."""

    def holds(self, before: Build, after: Build) -> bool:
        """Run both again, and say whether each does as it did."""

    def change(self, before: Build, after: Build) -> tuple[str, str]:
        """Its kind, and a sentence."""
