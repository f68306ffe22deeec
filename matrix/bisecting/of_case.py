"""Bisect what a case does."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from matrix.bisecting.trial import Seen
from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.history import wording
from matrix.history.changes import kind
from matrix.history.record import Judged
from matrix.measuring.again import observe_again
from matrix.measuring.job import Job
from matrix.measuring.site import Site
from matrix.store.rows import OUTCOME, outcomes_in
from matrix.store.store import Store
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, differ, judge
from suites.benchmarks.outcome import Outcome
from suites.oracle.eras import in_its_day

Series = tuple[str, str]  # a device and its kind of hardware
_DETAILS = ["device", "hardware", "version", "build", "commit", "previous"]


def stored_series(
    store: Store, case: Case, expected: Expectation | None, pythons: Sequence[Interpreter] = ()
) -> dict[Series, dict[Build, Seen]]:
    """All that a store holds of the case. A Python's own torch counts only where it is named."""
    rows = store.table("observations", [*_DETAILS, *OUTCOME], revision=[case.revision])
    found: dict[Series, dict[Build, Seen]] = {}
    for row, outcome in zip(rows.select(_DETAILS).to_pylist(), outcomes_in(rows), strict=True):
        version = Version(row["version"])
        verdict = judge(in_its_day(case, expected, version), outcome).verdict
        tells = outcome.status not in ("unsupported", "unstable")
        said = wording.gives(case, expected, Judged(outcome, verdict, None, []))
        seen = Seen(
            f"{said}: {outcome.error}" if outcome.error else said,
            *(row["commit"], row["previous"], verdict, outcome if tells else None),
        )
        named: list[Build] = [
            p for p in pythons if (p.build, p.commit) == (row["build"], row["commit"])
        ]
        is_official = version.is_devrelease or not version.is_prerelease
        for build in named + [version] * is_official:
            found.setdefault((row["device"], row["hardware"]), {})[build] = seen
    return found


@dataclass
class CaseTrial:
    site: Site
    case: Case
    expected: Expectation | None
    device: str
    seen: dict[Build, Seen] = field(default_factory=dict)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.case.name

    def measure(self, build: Build) -> None:
        job = Job(self.site, [self.case], [], [self.device], cuda_required=True)
        job.run([build])
        if job.failures:
            raise Unavailable(job.causes[0])
        pythons = [build] if isinstance(build, Interpreter) else []
        stored = stored_series(self.site.store, self.case, self.expected, pythons)
        self.seen[build] = stored[self.device, self.site.hardware.kind(self.device)][build]

    def behaviours(self, builds: Sequence[Build]) -> list[Hashable]:
        firsts: list[Outcome] = []
        keys: list[Hashable] = []
        for outcome in (self.seen[build].value for build in builds):
            alike = (at for at, first in enumerate(firsts) if not self._differ(first, outcome))
            keys.append(next(alike, len(firsts)))
            firsts += [outcome] * (keys[-1] == len(firsts))
        return keys

    def holds(self, before: Build, after: Build) -> bool:
        return all(
            observe_again(self.site, build, self.device, [(self.case, self.seen[build].value)])
            for build in sorted({before, after}, key=specs.version)
        )

    def change(self, before: Build, after: Build) -> tuple[str, str]:
        first, second = (
            Judged(s.value, s.verdict, None, [])
            for s in map(self.seen.__getitem__, (before, after))
        )
        sentence = wording.sentence(self.case, self.expected, first.outcome, second.outcome)
        return kind(first, second), sentence

    def _differ(self, first: Outcome, second: Outcome) -> bool:
        return differ(first, second, self.expected, self.case.dtype)
