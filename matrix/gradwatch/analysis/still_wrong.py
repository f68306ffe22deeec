"""Answer "What is still wrong in this build?", over all the kinds of CPU that ran the build."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import pandas as pd
from packaging.version import Version

from gradwatch.analysis.fault_groups import Fault, grouped
from gradwatch.analysis.faults import CRASHES, WRONG, FaultyCase
from gradwatch.analysis.history import History
from gradwatch.model import BuildId, MeasuredBuild, Series, Verdict
from gradwatch_suites.core.case import EAGER, INDUCTOR, Case


@dataclass
class _Known:
    """What is slow to work out about a build, and is asked for at each visit to the dashboard."""

    cases: pd.DataFrame | None = None
    faults: list[Fault] | None = None
    sound_forms: dict[str, list[Case]] = field(default_factory=dict)  # by a case's revision


_known: WeakKeyDictionary[History, dict[tuple[MeasuredBuild, ...], _Known]] = WeakKeyDictionary()


@dataclass(frozen=True)
class StillWrong:
    """What is at fault in one build, on one device and under one execution."""

    history: History
    series: Series
    label: str  # of the build

    @classmethod
    def in_newest(cls, history: History, series: Series) -> "StillWrong":
        """Take the newest build with half the cases of the fullest, a published one if any."""
        every = builds_along(history, series)
        builds = [build for build in every if build.published] or every
        most = max(build.observed for build in builds)
        return cls(history, series, [b for b in builds if b.observed >= most / 2][-1].label)

    @classmethod
    def on_each_target(
        cls, history: History, build: Version | BuildId | None
    ) -> list["StillWrong"]:
        """Take a build, or else the newest, on each device and execution that ran it."""
        found: dict[object, StillWrong] = {}
        for series in history.series():
            if (target := series.target.on_any_hardware) in found:
                continue
            if build is None:
                found[target] = cls.in_newest(history, series)
            elif named := [
                b for b in builds_along(history, series) if b.identity.stands_for(build)
            ]:
                found[target] = cls(history, series, named[0].label)
        return list(found.values())

    @classmethod
    def in_newest_builds(cls, history: History) -> list["StillWrong"]:
        """Take the newest build in eager mode on each device, and under torch.compile's default."""
        return cls.on_each_target(history.under([EAGER, INDUCTOR]), None)

    @cached_property
    def builds(self) -> tuple[MeasuredBuild, ...]:
        """Return the build as each kind of hardware ran it, the fullest series first."""
        every = (build for each in _joined(self.history, self.series) for build in each.builds)
        return tuple(build for build in every if build.label == self.label)

    @property
    def _known(self) -> _Known:
        return _known.setdefault(self.history.origin, {}).setdefault(self.builds, _Known())

    @property
    def cases(self) -> pd.DataFrame:
        """Return the cases at fault, each with the `build_id` of the first series that ran it."""
        if self._known.cases is not None:
            return self._known.cases
        parts = []
        for at, build in enumerate(self.builds):
            cases = self.history.still_wrong(build)
            earlier = replace(self.series, builds=self.builds[:at])
            is_told = self.history.ran(earlier, cases.index.tolist())
            parts.append(cases[~is_told].assign(build_id=build.id))
        cases = self._known.cases = pd.concat(parts)
        return cases

    @property
    def faults(self) -> list[Fault]:
        """Return torch's faults, the most serious first.

        Under torch.compile, a case that is wrong in eager mode too is left to eager mode.
        """
        known = self._known
        if known.faults is None:
            cases = self.cases[self.cases["heading"].isin([WRONG, CRASHES])]
            traced = self.traced(cases[~cases.index.isin(self._wrong_in_eager_mode())])
            known.faults = grouped(c for c in traced if c.result.verdict == Verdict.WRONG)
        return known.faults

    def faults_of(self, ops: Collection[str] | None) -> list[Fault]:
        """Return the faults that show in any of some operators. None means all."""
        return [each for each in self.faults if ops is None or set(ops) & set(each.ops)]

    def fault_with(self, case: Case) -> Fault | None:
        return next((fault for fault in self.faults if fault.holds(case)), None)

    def traced(self, cases: pd.DataFrame) -> list[FaultyCase]:
        """Trace some rows of `cases` back to the builds in which they began to fail."""
        by_id: dict[Hashable, FaultyCase] = {}
        for series in _joined(self.history, self.series):
            for at, build in enumerate(series.builds):
                if ids := cases.index[cases["build_id"].to_numpy() == build.id].tolist():
                    lasting = self.history.lasting(series.builds[: at + 1], ids)
                    by_id |= dict(zip(ids, lasting, strict=True))
        return [by_id[case_id] for case_id in cases.index]

    def sound_forms(self, fault: Fault) -> list[Case]:
        """Return the sound cases that are like a fault's simplest, but for the call."""
        known, case, rows = self._known.sound_forms, fault.case, self.history.observed_cases
        if case.revision in known:
            return known[case.revision]
        rows = rows[rows["op"] == case.op]
        is_alike = (rows[["way", "layout", "dtype"]] == [case.way, case.layout, case.dtype]).all(
            axis=1
        )
        ids = rows.index[is_alike & ~rows["own"] & (rows["impact"] == case.impact)].tolist()
        results = self.history.results(fault.lead.builds[-1], ids)
        sound = [
            case_id
            for case_id, result in zip(ids, results, strict=True)
            if result and result.verdict not in (None, Verdict.WRONG)
        ]
        return known.setdefault(case.revision, [each.case for each in self.history.tracked(sound)])

    def _wrong_in_eager_mode(self) -> list[int]:
        if not self.series.target.is_compiled:
            return []
        eager = self.history.under([EAGER])
        twins = [
            twin
            for twin in eager.builds
            for build in self.builds
            if (twin.identity, twin.target.device) == (build.identity, build.target.device)
        ]
        wrong = (
            cases[cases["heading"].isin([WRONG, CRASHES])]
            for cases in map(eager.still_wrong, twins)
        )
        return [case_id for cases in wrong for case_id in cases.index]


def builds_along(history: History, series: Series) -> Sequence[MeasuredBuild]:
    """Return the builds that can be asked about for a series, oldest first."""
    every = (build for each in _joined(history, series) for build in each.builds)
    return sorted(every, key=lambda build: build.version)


def _joined(history: History, series: Series) -> list[Series]:
    """Return a series, and if it is a device's fullest, the like series on other kinds of CPU."""
    alike = [
        each
        for each in history.series()
        if each.target.on_any_hardware == series.target.on_any_hardware
        and each.published == series.published
    ]
    return alike if alike[0].name == series.name and series.target.device == "cpu" else [series]
