"""Drive the search: through the releases, and then through the nightlies between the two sides."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from matrix.bisecting import search
from matrix.bisecting.trial import Seen, Trial
from matrix.builds import specs
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.history import wording
from matrix.measuring.site import Site


@dataclass(frozen=True)
class Transition:
    before: Build
    after: Build
    skipped: list[Build]  # between them, and they told nothing


@dataclass
class Narrowing:
    trial: Trial
    builds: list[Build]  # oldest first
    tried: list[Build] = field(default_factory=list)

    @property
    def site(self) -> Site:
        return self.trial.site

    def run(self, nightlies: Callable[[], Sequence[Version]]) -> None:
        self._search()
        if self.transitions:
            self.builds = sorted([*self.builds, *self.inside(nightlies())], key=specs.version)
            self._search()

    def inside(self, others: Sequence[Version]) -> list[Version]:
        """Those that could narrow a transition."""
        spans = [(specs.version(t.before), specs.version(t.after)) for t in self.transitions]
        new = (each for each in others if each not in self.builds)
        return [each for each in new if any(start < each < end for start, end in spans)]

    @property
    def is_done(self) -> bool:
        return search.next_build(len(self.builds), self._known()) is None

    @property
    def telling(self) -> list[Build]:
        seen = self.trial.seen
        return [build for build in self.builds if build in seen and seen[build].value is not None]

    @property
    def unmeasured(self) -> list[Build]:
        return [build for build in self.builds if build not in self.trial.seen]

    @property
    def transitions(self) -> list[Transition]:
        builds = self.builds
        found = search.transitions(self._known())
        return [Transition(builds[a], builds[b], builds[a + 1 : b]) for a, b in found]

    def can_afford(self, build: Build) -> bool:
        """Whether trying it keeps the installs within ⌈log₂ n⌉ + 2."""
        most = math.ceil(math.log2(len(self.builds))) + 2
        return self.site.environments.has(build, self.site.cuda) or len(self.tried) < most

    def try_build(self, build: Build) -> None:
        self.tried.append(build)
        try:
            self.trial.measure(build)
        except Unavailable as error:
            self.trial.seen[build] = Seen(str(error))
        seen = self.trial.seen[build]
        self.site.reporter.say(f"torch {build}: {'skipped. ' * (seen.value is None)}{seen.said}")

    def _search(self) -> None:
        site, count = self.site, len(self.builds)
        while True:
            known = self._known()
            cached = [at for at, b in enumerate(self.builds) if site.environments.has(b, site.cuda)]
            at = search.next_build(count, known, cached)
            if at is None:
                return
            left = wording.count(search.steps_left(count, known), "step")
            site.reporter.say(f"Trying torch {self.builds[at]}. About {left} left.")
            self.try_build(self.builds[at])

    def _known(self) -> dict[int, Hashable | None]:
        telling = self.telling
        keys = dict(zip(telling, self.trial.behaviours(telling), strict=True))
        return {
            at: keys.get(build) for at, build in enumerate(self.builds) if build in self.trial.seen
        }
