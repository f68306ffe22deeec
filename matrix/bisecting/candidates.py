"""The builds between two ends, either of which may be left out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from matrix.builds import specs
from matrix.builds.index import Index
from matrix.builds.specs import Build
from matrix.errors import BadInput, Unavailable


@dataclass
class Candidates:
    """What an index offers, with what is stored. Where an index is down, the store has to do."""

    index: Index
    stored: Collection[Version]
    say: Callable[[str], None]
    use_nightlies: bool = True
    down: list[Unavailable] = field(default_factory=list)

    @cached_property
    def releases(self) -> list[Version]:
        return self._listed("releases", [v for v in self.stored if not v.is_prerelease])

    @cached_property
    def nightlies(self) -> list[Version]:
        if not self.use_nightlies:
            return []
        return self._listed("nightlies", [v for v in self.stored if v.is_devrelease])

    def between(self, first: str | None, last: str | None) -> list[Build]:
        """Releases, and nightlies too where an end is one, or where there are no releases."""
        ends = [self._end(spec) if spec else None for spec in (first, last)]
        has_nightly = any(end and specs.version(end).is_devrelease for end in ends)
        pool = self.releases or self.nightlies
        if has_nightly and not ends[1]:
            pool = sorted({*pool, *self.nightlies})
        if not pool and not all(ends):
            raise self.down[0] if self.down else Unavailable("The index has no build of torch.")
        start, end = ends[0] or pool[0], ends[1] or pool[-1]
        if start == end:
            raise BadInput(f"Both ends are torch {start}, and a search needs two builds.")
        if specs.version(start) > specs.version(end):
            start, end = end, start  # the user needn't know which end is which
        inside = [each for each in pool if specs.version(start) < each < specs.version(end)]
        return [start, *inside, end]

    def _end(self, spec: str) -> Build:
        try:
            found = specs.resolve(spec, lambda: self.releases, self.stored, lambda: self.nightlies)
        except (specs.NoSuchRelease, Unavailable) as error:
            raise (self.down[0] if self.down else error) from None
        return specs.only(spec, found)

    def _listed(self, kind: str, stored: Sequence[Version]) -> list[Version]:
        try:
            return sorted({*getattr(self.index, kind), *stored})
        except Unavailable as error:
            self.down.append(error)
            self.say(f"Only stored {kind} are searched. {str(error).splitlines()[0]}")
            return sorted(stored)
