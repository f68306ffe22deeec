"""Bisect a change of speed. Each build is timed in pairs with the oldest."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from matrix.bisecting.trial import Seen
from matrix.builds.specs import Build, is_build
from matrix.history import wording
from matrix.measuring.site import Site
from matrix.store.rows import Row
from matrix.timing.comparing import compare
from matrix.timing.estimate import Estimate, estimate
from suites.benchmarks.case import Case


@dataclass
class SpeedTrial:
    site: Site
    case: Case
    timed_pass: str
    device: str
    base: Build
    seen: dict[Build, Seen] = field(default_factory=dict)
    final: dict[tuple[Build, Build], Estimate] = field(default_factory=dict)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.case.name

    def recall(self, builds: Sequence[Build]) -> None:
        wanted = {"revision": [self.case.revision], "pass": [self.timed_pass]}
        wanted |= {"machine": [self.site.hardware.machine], "device": [self.device]}
        rows = self.site.store.table("comparisons", None, **wanted)
        frame = rows.to_pandas()
        for build in builds:
            for at in frame.index[is_build(frame, self.base, "base_") & is_build(frame, build)]:
                self._note(build, rows.slice(at, 1).to_pylist()[0])

    def measure(self, build: Build) -> None:
        self._note(build, self._paired(self.base, build))

    def behaviours(self, builds: Sequence[Build]) -> list[Hashable]:
        """Whether each is nearer to the newest than to the oldest, if those two differ at all."""
        found: list[Estimate] = [self.seen[build].value for build in builds]
        if not found or not found[-1].significant:
            return [False] * len(found)
        return [math.log(each.ratio) / math.log(found[-1].ratio) > 0.5 for each in found]

    def holds(self, before: Build, after: Build) -> bool:
        """The two sides are now timed against each other, which the search never did."""
        row = self._paired(before, after)
        if not row["samples"]:
            return False
        found = self.final[before, after] = estimate(row["base_samples"], row["samples"])
        searched = self.seen[after].value.ratio / self.seen[before].value.ratio
        return found.significant and (found.ratio > 1) == (searched > 1)

    def change(self, before: Build, after: Build) -> tuple[str, str]:
        found = self.final[before, after]
        row = {**vars(found), "subject": wording.subject(self.case), "pass": self.timed_pass}
        return "slower" if found.ratio > 1 else "faster", wording.speed_sentence(row)

    def _paired(self, first: Build, second: Build) -> Row:
        self.site.store.add_cases([self.case])
        return compare(self.site, first, second, [(self.case, self.timed_pass)], self.device)[0]

    def _note(self, build: Build, row: Row) -> None:
        if not row["samples"]:
            self.seen[build] = Seen(f"the case doesn't run on both it and {self.base}")
            return
        found = estimate(row["base_samples"], row["samples"])
        ratio, interval = wording.ratio(vars(found)), wording.interval(vars(found))
        said = f"{ratio}× the time of {self.base} ({interval})"
        self.seen[build] = Seen(said, row["commit"], row["previous"], None, found)
