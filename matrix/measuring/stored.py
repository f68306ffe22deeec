"""What the store already holds for one build on one device."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.measuring.hardware import Hardware
from matrix.store.rows import OUTCOME, outcomes_in
from matrix.store.store import Store
from suites.benchmarks.outcome import Outcome


@dataclass(frozen=True)
class Stored:
    store: Store
    build: Build
    device: str
    hardware: Hardware

    @cached_property
    def statuses(self) -> dict[str, str]:
        """By revision. It is read once, and whoever observes more adds to it."""
        found = self.store.read("observations", ["revision", "status"], **self._this_build)
        return dict(zip(found["revision"].tolist(), found["status"].tolist(), strict=True))

    def outcomes(self, revisions: Collection[str]) -> dict[str, Outcome]:
        held = [revision for revision in revisions if revision in self.statuses]
        return self._outcomes(revision=held, **self._this_build)

    def timed(self) -> set[str]:
        machine = [self.hardware.machine]
        return self.store.distinct("timings", "revision", machine=machine, **self._this_build)

    def neighbours(self, revisions: Collection[str]) -> dict[str, list[Outcome]]:
        """For each case, what the nearest measured build on either side did."""
        own = specs.version(self.build)
        held = self.store.distinct(
            "observations", "version", revision=revisions, **self._this_series
        )
        versions = sorted(held, key=Version)
        earlier = [version for version in versions if Version(version) <= own]
        neighbours: dict[str, list[Outcome]] = {}
        for side in (earlier[::-1], versions[len(earlier) :]):
            wanted = {"version": side, "revision": revisions, **self._this_series}
            lacking = self.store.distinct("observations", "revision", **wanted)
            for version in side:
                did = self._outcomes(version=[version], revision=lacking, **self._this_series)
                for revision, outcome in did.items():
                    neighbours.setdefault(revision, []).append(outcome)
                    lacking.remove(revision)
        return neighbours

    def _outcomes(self, **wanted: Collection[str]) -> dict[str, Outcome]:
        rows = self.store.table("observations", ["revision", *OUTCOME], **wanted)
        return dict(zip(rows["revision"].to_pylist(), outcomes_in(rows), strict=True))

    @property
    def _this_series(self) -> dict[str, list[str]]:
        return {"device": [self.device], "hardware": [self.hardware.kind(self.device)]}

    @property
    def _this_build(self) -> dict[str, list[str]]:
        """A release counts as measured whichever of its wheels the index gave."""
        if isinstance(self.build, Interpreter):
            return {**self._this_series, "build": [self.build.build], "commit": [self.build.commit]}
        return {**self._this_series, "version": [str(self.build)], "source": ["index"]}
