"""`History` answers every question about the results in a store."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from packaging.version import Version

from gradwatch.analysis import (
    disagreements,
    faults,
    signatures,
    snapshots,
    speed,
    symptoms,
    timelines,
    upstream_issues,
)
from gradwatch.analysis.accuracy import Accuracy
from gradwatch.analysis.changes import Comparer, period, version_ranks
from gradwatch.analysis.diff import Diff, compare
from gradwatch.analysis.disagreements import Pair
from gradwatch.analysis.faults import FaultyCase
from gradwatch.analysis.findings import breaks, findings
from gradwatch.analysis.grid import NOT_RUN, Ids
from gradwatch.analysis.names import Names, names_of
from gradwatch.analysis.record import Mask, Record
from gradwatch.analysis.slowdowns import NewestRelease
from gradwatch.analysis.snapshots import DerivedTables, Snapshot
from gradwatch.analysis.speed_chains import Speeds, speed_between
from gradwatch.analysis.timelines import Timeline
from gradwatch.model import (
    RIGHT,
    BuildId,
    Kind,
    MeasuredBuild,
    Result,
    Series,
    Status,
    TrackedCase,
    UpstreamIssue,
    Verdict,
)
from gradwatch.store.store import SAME_MEASUREMENT, Store
from gradwatch_suites.benchmarks.workloads import workloads
from gradwatch_suites.core.case import COMPILED, EAGER, EXECUTIONS, IMPACTS, Case
from gradwatch_suites.training.benchmarks import benchmarks

if TYPE_CHECKING:
    from gradwatch.analysis.search import Hits, Searcher


class CaseCounts(NamedTuple):
    """How many cases have a conclusive result on a build: neither unsupported nor unstable."""

    built_in: int
    own: int


@dataclass(frozen=True)
class Agreement:
    """The comparison of one build's results on two targets."""

    compared: set[str]  # the revisions that both targets could run
    on_one_side: int  # the cases that can't be compared, and so neither agree nor differ
    apart: pd.DataFrame  # the disagreements


class History:
    """The verdicts, changes and speeds of a store, as the store was when the History was made.

    Each table is read from a snapshot, or derived, when it is first needed. Cases are known by the
    ids that index `cases`, which mean nothing to another History. Only the builds that ran under
    `executions` are in view.
    """

    def __init__(self, store: Store, executions: Sequence[str] = (EAGER,)) -> None:
        self.store, self.executions = store.frozen(), tuple(executions)
        self._views: dict[tuple[str, ...], History] = {}
        self.origin = self  # of which this is a view
        self._by_series: dict[str, History] = {}
        self._cpus: dict[str, str] = {}
        self._coverage: dict[MeasuredBuild, CaseCounts] = {}
        paths = [path for table in SAME_MEASUREMENT for path in self.store.files(table)]
        # The key changes whenever a file of the store does.
        self.key = hash(tuple(map(snapshots.file_identity, paths)))

    def under(self, executions: Sequence[str]) -> "History":
        """Return the same history with other executions in view. The cases keep their ids."""
        key = tuple(executions)
        if key == self.executions:
            return self
        if key not in self._views:
            view = self._views[key] = History(self.store, executions)
            view.store, view._behaviour = self.store, self._behaviour
            view._record, view.origin = self._record.under(executions), self.origin
        return self._views[key]

    def seen_from(self, series: Series) -> "History":
        """Return a view in which a series has all its changes, even those that another shows."""
        steps = self._steps
        if series.name == self.series()[0].name:
            return self
        if series.name not in self._by_series:
            own = self.changes_along([series.builds]).assign(series=series.name, also_on="")
            view = self._by_series[series.name] = copy.copy(self)
            for derived in ("_all_changes", "findings", "breaks"):
                vars(view).pop(derived, None)
            view._steps = pd.concat([steps[steps["series"] != series.name], own], ignore_index=True)
        return self._by_series[series.name]

    @property
    def compiled_but_unseen(self) -> "History":
        """Return the history under the compiled executions that this history leaves out of view."""
        return self.under([each for each in COMPILED if each not in self.executions])

    def complete(self) -> "History":
        """Load the tables that most questions need, so that no later question has to wait."""
        _ = (
            self.observed_cases,
            self.findings,
            self.breaks,
            self._comparer,
            self._symptoms,
            self.versions,
        )
        _ = self.signatures.steps
        _ = self.timings, self.speed_changes, self._record.states, self._record.grid.whole()
        return self

    def look_ahead(self) -> None:
        """Load the tables that only search and the questions about torch.compile need."""
        if not self.builds:
            return
        self.under(EXECUTIONS).complete()
        self.under(COMPILED).complete()
        _ = [each.lasting for each in self.under(EXECUTIONS).newest_releases]
        _ = self._searcher, self._record.is_conclusive, list(map(self.coverage, self.builds))

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots of the derived tables, for `gradwatch publish` to ship."""
        of_cases = [self._behaviour, self._timings, self._ratios]
        return [*of_cases, self.signatures.snapshot, self.accuracy.snapshots[0]]

    @property
    def gaps(self) -> list[str]:
        """Return a sentence for each part of the store that has turned out to be unreadable."""
        is_whole = self._behaviour.is_whole
        cure = "Restore it, or delete it and measure again."
        sentences = [f"{path} is damaged. {cure}" for path in sorted(self.store.damaged)]
        if not is_whole:
            sentences.append(
                "Some results can't be read, since the store lacks the file of their cases."
            )
        return sentences

    # What was measured

    @cached_property
    def cases(self) -> pd.DataFrame:
        """Return one row for each revision of a case, sorted by operator, impact and name."""
        cases = self._behaviour["cases"]
        ranks = pd.Index(IMPACTS).get_indexer(pd.Index(cases["impact"]))
        ordered = cases.assign(rank=ranks).sort_values(["op", "rank", "name", "dtype", "revision"])
        return ordered.drop(columns="rank")

    @cached_property
    def observed_cases(self) -> pd.DataFrame:
        """Return `cases` without the workloads, which are only timed."""
        return self.cases[self.cases["observed"]]

    @cached_property
    def operators(self) -> list[str]:
        return sorted(self._behaviour["cases"]["op"].unique())

    @cached_property
    def own_benchmarks(self) -> set[str]:
        """Return the operators under which the benchmarks of a user's asv suite are filed."""
        return set(
            self._behaviour["cases"]["op"][self._is_a_benchmark & self._behaviour["cases"]["own"]]
        )

    @property
    def builds(self) -> list[MeasuredBuild]:
        """Return each build on each target, oldest first."""
        return self._record.measured

    @cached_property
    def versions(self) -> list[Version]:
        """Return the versions that were observed, or timed in pairs, oldest first."""
        names = {build.identity.version for build in self.builds}
        names.update(self.ratios["version"].unique(), self.ratios["base_version"].unique())
        return sorted(map(Version, names))

    def coverage(self, build: MeasuredBuild) -> CaseCounts:
        """Count the built-in cases and the user's cases that are conclusive on a build."""
        if build not in self._coverage:
            record = self._record
            is_conclusive = record.is_conclusive[record.row(build)]
            own = np.count_nonzero(is_conclusive & record.cases["own"].to_numpy())
            self._coverage[build] = CaseCounts(int(np.count_nonzero(is_conclusive) - own), int(own))
        return self._coverage[build]

    def cpu_of(self, series: Series) -> str:
        """Return the name of one CPU that ran a series, or "" if none is stored."""
        hardware, known = series.target.hardware, self.origin._cpus
        if hardware not in known:
            batches = self.store.of_origin(series.published).batches(
                "observations", ["cpu"], hardware=[hardware]
            )
            names = (batch["cpu"][0].as_py() for batch in batches if len(batch))
            known[hardware] = next(names, None) or ""
        return known[hardware]

    def tracked(self, cases: Ids) -> list[TrackedCase]:
        """Return the cases with these ids, each with its right answer."""
        return self._record.tracked(cases)

    def results(self, build: MeasuredBuild, cases: Ids) -> list[Result | None]:
        """Return a build's result for each case, or None for a case that the build didn't run."""
        ids = self._record.cells([build], cases)[0].tolist()
        return list(map(self._record.decoded(ids).get, ids))

    def results_of(self, case: Case) -> list[tuple[MeasuredBuild, Result]]:
        """Return each build that ran a case, with the build's result, oldest first."""
        record = self._record
        case_ids = np.flatnonzero(record.cases["revision"] == case.revision)
        ids = record.cells(record.measured, case_ids).max(axis=1, initial=NOT_RUN).tolist()
        results = record.decoded(ids)
        builds = zip(record.measured, ids, strict=True)
        return [(build, results[at]) for build, at in builds if at != NOT_RUN]

    def observations(self, ops: Collection[str] | None = None) -> dict[str, Any]:
        """Return every observation with its verdict, as an Arrow array for each column."""
        from gradwatch.analysis.observations import observations

        ids = self.cases.index[self._of_operators(ops)[self.cases.index]]
        return observations(self._comparer, self.store, ids.to_numpy())

    # What changed

    def changes(self, ops: Collection[str] | None = None) -> pd.DataFrame:
        """Return the changes between neighbouring builds, with their upstream issues."""
        if ops is None:
            return self._all_changes
        changes = self._steps
        return _with_periods(upstream_issues.linked(changes[changes["op"].isin(ops)]))

    @cached_property
    def findings(self) -> pd.DataFrame:
        return findings(self._all_changes)

    @cached_property
    def breaks(self) -> pd.DataFrame:
        """Return the findings that broke a case, the newest first."""
        return breaks(self._all_changes, self._record)

    def count_compared(
        self,
        ops: Collection[str] | None = None,
        series: Series | None = None,
        builds: Collection[MeasuredBuild] | None = None,
    ) -> int:
        """Count the cases that ran on two builds of a series, and so could have shown a change.

        `series` narrows the count to one series, and `builds` to the changes into those builds.
        """
        record, wanted = self._record, self._of_operators(ops)
        ran, is_compared = record.has_status(Status.RAN), np.zeros(len(wanted), bool)
        for each in [series] if series else record.series:
            ran_earlier = np.zeros(len(wanted), bool)
            for build in each.builds:
                ran_here = ran[record.row(build)]
                if builds is None or build in builds:
                    is_compared |= ran_here & ran_earlier
                ran_earlier |= ran_here
        return int((is_compared & wanted).sum())

    def changes_along(self, tracks: Iterable[Sequence[MeasuredBuild]]) -> pd.DataFrame:
        """Return the changes between neighbours in each track, which is any sequence of builds."""
        return self._comparer.along(tracks)

    def have_same_result(self, case: int, first: MeasuredBuild, second: MeasuredBuild) -> bool:
        """Say whether two builds give the same result for a case, within rounding."""
        before, after = self._record.cells([first, second], [case])
        return not self._comparer.differ(before, after)[0]

    def diff(
        self,
        first: Version | BuildId,
        second: Version | BuildId,
        ops: Collection[str] | None = None,
    ) -> Diff:
        """Return what differs from one build to another, in all operators or in some."""
        wanted = self._of_operators(ops) & ~self._is_a_benchmark
        is_superseded = wanted & self._behaviour["cases"]["superseded"].to_numpy()
        changes, coverage = compare(self._comparer, first, second, wanted & ~is_superseded)
        return Diff(
            changes=upstream_issues.linked_across(
                changes, self._steps, version_ranks(self._record)
            ),
            coverage=coverage,
            superseded=int(is_superseded.sum()),
            speeds=self.speeds(first, second, ops),
            signatures=self._signature_changes(first, second, ops),
            ranges=self.accuracy.between(first, second, ops if EAGER in self.executions else ()),
            ops=ops,
            is_downgrade=_version(first) > _version(second),
        )

    def passes(self, changes: pd.DataFrame) -> list[str]:
        """Name the first pass that differs in each change: "forward" or "backward"."""
        return self._comparer.passes(changes)

    def releases_of(self, changes: pd.DataFrame) -> dict[int, set[str]]:
        """Map each case in a diff's changes to the releases in which the case changed.

        If no build between the diff's two builds ran a case, the second build stands for the
        release.
        """
        steps = upstream_issues.steps_within(changes, self._steps, version_ranks(self._record))
        releases: dict[int, set[str]] = {}
        for rows in (steps, changes[~changes["case_id"].isin(steps["case_id"])]):
            for case, label in zip(rows["case_id"].tolist(), rows["after"].tolist(), strict=True):
                releases.setdefault(case, set()).add(label)
        return releases

    def names(self, build: Version | BuildId) -> Names | None:
        """Return a build's public Python names, if they were recorded."""
        return names_of(self.store, build)

    @cached_property
    def signatures(self) -> signatures.Signatures:
        def derive(base: Snapshot | None, files: Store) -> DerivedTables:
            return signatures.derived(self.store)  # afresh, which takes about a second

        return signatures.Signatures(
            snapshots.up_to_date("signatures", self.store, ["names"], derive)
        )

    @cached_property
    def accuracy(self) -> Accuracy:
        return Accuracy(self.store)

    def range_steps(self, ops: Collection[str] | None = None) -> pd.DataFrame:
        """Return the changes of ranges between neighbours, if eager mode is in view."""
        return self.accuracy.steps(ops if EAGER in self.executions else ())

    def signature_steps(self, ops: Collection[str] | None = None) -> pd.DataFrame:
        """Return the changes of signatures between neighbours, if eager mode is in view."""
        steps = signatures.of_operators(self.signatures.steps, ops)
        return steps if EAGER in self.executions else steps[:0]

    def _signature_changes(
        self, first: Version | BuildId, second: Version | BuildId, ops: Collection[str] | None
    ) -> pd.DataFrame | None:
        if EAGER not in self.executions:
            return self.signatures.steps[:0]
        changes = self.signatures.between(first, second)
        return None if changes is None else signatures.of_operators(changes, ops)

    # One case, or a few

    def series(self, cases: Ids | None = None) -> list[Series]:
        """Return the series that ran any of the cases, the most informative series first."""
        return timelines.series_with(self._record, cases)

    def timelines(self, series: Series, cases: Ids) -> list[Timeline]:
        """Return a timeline for each case that a series ran. Rounding alone starts no new span."""
        return timelines.timelines(self._record, self._steps, series, cases)

    def best_timelines(self, cases: Ids) -> list[list[Timeline]]:
        """Return each observed case's timeline along its best series, in a list for each series."""
        groups = timelines.by_best_series(self._record, cases)
        return [self.timelines(series, members) for series, members in groups]

    def distinct_series(self, all_series: Sequence[Series], cases: Ids) -> list[Series]:
        """Drop each published series whose results for some cases only repeat the first series'."""
        first = {build.identity: build for build in all_series[0].builds} if all_series else {}

        def is_repeat(series: Series) -> bool:
            has_twins = all(build.published and build.identity in first for build in series.builds)
            if (
                not has_twins
                or series.target.on_any_hardware != all_series[0].target.on_any_hardware
            ):
                return False
            repeated = self._record.cells(series.builds, cases)
            original = self._record.cells([first[build.identity] for build in series.builds], cases)
            is_run = repeated != NOT_RUN
            if (original[is_run] == NOT_RUN).any():
                return False
            return not self._comparer.differ(original[is_run], repeated[is_run]).any()

        return [*all_series[:1], *(series for series in all_series[1:] if not is_repeat(series))]

    def distinct_timelines(self, case: int) -> list[Timeline]:
        """Return a case's exact timelines, without the series that only repeat the first series."""
        shown = self.distinct_series(self.series([case]), [case])
        return [timelines.exact_timeline(self._record, each, case) for each in shown]

    def listed_timelines(self, case: int) -> list[Timeline]:
        """Return a case's exact timelines for JSON.

        Where two published series agree, JSON lists the series that was published first.
        """
        all_series = self.series([case])
        shown = self.distinct_series(all_series, [case])
        repeats = [series for series in all_series if series not in shown]
        listed = [*repeats, *shown[1:]] if repeats else shown
        return [timelines.exact_timeline(self._record, each, case) for each in listed]

    def in_each_dtype(self, name: str) -> list[Timeline]:
        """Return a built-in case's timeline in each dtype that the case was measured in."""
        cases = self.cases
        named = cases[(cases["name"] == name) & cases["observed"] & ~cases["own"]]
        return [each for group in self.best_timelines(named.index.tolist()) for each in group]

    def issues_of(self, tracked: TrackedCase) -> list[UpstreamIssue]:
        """Return the upstream issues about a case's changes, and about its lasting behaviour."""
        changes = self._steps
        return upstream_issues.of_case(tracked.case, changes[changes["case_id"] == tracked.id])

    def notable(self, series: Series, cases: Ids) -> Mask:
        """Mark the cases that changed along a series, or ever showed a symptom there."""
        steps = self._steps
        is_here = steps["after_id"].isin([build.id for build in series.builds])
        changed = steps["case_id"][is_here & (steps["kind"] != Kind.ADDED)]
        shown = symptoms.ever_shown(self._record, self._symptoms, series.builds, cases)
        is_notable: Mask = (shown != 0) | np.isin(cases, changed)
        return is_notable

    def ever_wrong(self, series: Series, cases: Ids) -> Mask:
        """Mark the cases that some build of a series gets wrong."""
        shown = symptoms.ever_shown(self._record, self._symptoms, series.builds, cases)
        is_wrong: Mask = shown & symptoms.Symptom.WRONG != 0
        return is_wrong

    def ran(self, series: Series, cases: Ids) -> Mask:
        """Mark the cases that were run on some build of a series."""
        has_run: Mask = (self._record.cells(series.builds, cases) != NOT_RUN).any(axis=0)
        return has_run

    def count_run(self, builds: Iterable[MeasuredBuild], ops: Collection[str] | None = None) -> int:
        """Count the cases, of all operators or of some, that were run on any of some builds."""
        has_run = np.any([self._record.row(each) != NOT_RUN for each in builds], axis=0)
        return int((has_run & self._of_operators(ops)).sum())

    def count_judged(self, builds: Iterable[MeasuredBuild], ops: Collection[str] | None) -> int:
        """Count the built-in cases that any of some builds gets right or wrong."""
        record = self._record
        is_judged = record.where(record.results["verdict"].isin([*RIGHT, Verdict.WRONG]))
        on_any = np.any([is_judged[record.row(each)] for each in builds], axis=0)
        return int((on_any & self._of_operators(ops) & ~record.cases["own"].to_numpy()).sum())

    def still_wrong(self, build: MeasuredBuild) -> pd.DataFrame:
        """Return the cases that are at fault in a build, each with its `heading`."""
        return faults.faulty_cases(self._record, self._symptoms, build)

    def lasting(self, builds: Sequence[MeasuredBuild], cases: Ids) -> list[FaultyCase]:
        """Return the last build's fault in each case, traced back through the earlier builds."""
        return faults.lasting(self._record, self._symptoms, builds, cases)

    def search(self, text: str) -> "Hits":
        """Return the cases that answer a typed question or a pasted error, the best first."""
        return self._searcher.search(text)

    # The CPU against CUDA, and eager mode against torch.compile

    @cached_property
    def pairs(self) -> list[Pair]:
        """Return the builds that were measured on two targets, oldest first."""
        return disagreements.pairs_in(self._record)

    def count_comparable(self, pair: Pair) -> int:
        """Count the cases that are conclusive on both targets of a pair."""
        return int(disagreements.comparable(self._record, pair).sum())

    def agreement(self, pair: Pair, ops: Collection[str] | None = None) -> Agreement:
        """Compare the results on the two targets of a pair, in all operators or in some."""
        record, wanted = self._record, self._of_operators(ops)
        is_compared = disagreements.comparable(record, pair) & wanted
        is_run = record.row(pair.second) != NOT_RUN
        if not pair.second.target.is_compiled:  # a compiled target runs only a subset, by design
            is_run |= record.row(pair.first) != NOT_RUN
        return Agreement(
            compared=set(record.cases["revision"][is_compared].tolist()),
            on_one_side=int((is_run & wanted & ~is_compared).sum()),
            apart=disagreements.table(self._comparer, [pair], [np.flatnonzero(is_compared)]),
        )

    def disagreements(
        self, ops: Collection[str] | None = None, cases: Ids | None = None
    ) -> pd.DataFrame:
        """Return each disagreement at the build in which it begins, for some operators or cases."""
        rows = self._in_view(self._behaviour["disagreements"])
        if ops is not None:
            rows = rows[rows["op"].isin(ops)]
        return rows if cases is None else rows[rows["case_id"].isin(cases)]

    def disagreements_in(
        self, build: Version | BuildId, ops: Collection[str] | None = None
    ) -> pd.DataFrame:
        """Return a build's disagreements between targets, inherited ones included."""
        pairs = [pair for pair in self.pairs if pair.second.identity.stands_for(build)]
        wanted = self._of_operators(ops) & ~self._behaviour["cases"]["superseded"].to_numpy()
        return disagreements.table(self._comparer, pairs, [np.flatnonzero(wanted)] * len(pairs))

    # Speed

    def speeds(
        self, first: Version | BuildId, second: Version | BuildId, ops: Collection[str] | None
    ) -> Speeds:
        """Return the second build's times over the first's, in all operators or in some."""
        ratios = self.ratios if ops is None else self.ratios[self.ratios["op"].isin(ops)]
        has_cases = (
            ops is None
            or len(ratios) > 0
            or any(case.op in ops for case in (*workloads(), *benchmarks()))
        )
        return Speeds(*speed_between(ratios, first, second), first != second and has_cases)

    @cached_property
    def timings(self) -> pd.DataFrame:
        """Return each build's median times, oldest build first. They can't confirm a change."""
        return self._in_view(self._timings["timings"])

    @cached_property
    def ratios(self) -> pd.DataFrame:
        """Return the ratio of times in each paired measurement."""
        return self._in_view(self._ratios["ratios"])

    @cached_property
    def speed_changes(self) -> pd.DataFrame:
        """Return each confirmed change of speed, for the narrowest pair that shows it."""
        return self._in_view(self._ratios["changes"])

    @cached_property
    def newest_releases(self) -> list[NewestRelease]:
        """Return the newest timed release of each origin, device and execution."""
        cases = self._behaviour["cases"]
        is_stale = self.ratios["revision"].isin(cases.loc[cases["superseded"], "revision"])
        return NewestRelease.each_in(self.ratios[~is_stale])

    # The compressed form

    @cached_property
    def _behaviour(self) -> Snapshot:
        def extend(base: Snapshot | None, files: Store) -> DerivedTables:
            from gradwatch.analysis.deriving import extended  # few commands need to import it

            return extended(base, files)

        return snapshots.up_to_date("behaviour", self.store, ["cases", "observations"], extend)

    @cached_property
    def _timings(self) -> Snapshot:
        def extend(base: Snapshot | None, files: Store) -> DerivedTables:
            return speed.with_new_timings(base, files, self._behaviour["cases"])

        return snapshots.up_to_date("timings", self.store, ["timings"], extend)

    @cached_property
    def _ratios(self) -> Snapshot:
        def extend(base: Snapshot | None, files: Store) -> DerivedTables:
            revisions = files.distinct("comparisons", "revision")
            timed = self.tracked(self.cases.index[self.cases["revision"].isin(revisions)].tolist())
            return speed.with_new_ratios(base, files, [each.case for each in timed])

        return snapshots.up_to_date("ratios", self.store, ["comparisons"], extend)

    @cached_property
    def _record(self) -> Record:
        self._behaviour.decode("results", "differences", "changes", "cases", "moves", "builds")
        return Record.from_snapshot(self._behaviour).under(self.executions)

    @cached_property
    def _symptoms(self) -> symptoms.Symptoms:
        return symptoms.of_results(self._record)

    @cached_property
    def _searcher(self) -> "Searcher":
        from gradwatch.analysis.search import Searcher  # few commands need to import it

        changed = self._steps["case_id"][self._steps["kind"] != Kind.ADDED]
        return Searcher(self._record, self._symptoms, self._behaviour["disagreements"], changed)

    @cached_property
    def _steps(self) -> pd.DataFrame:
        """Return the changes between neighbouring builds in view, without their upstream issues."""
        return self._in_view(self._behaviour["changes"])

    def _in_view(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Keep the rows whose execution is in view."""
        is_shown = rows["execution"].isin(self.executions).to_numpy()
        count = np.count_nonzero(is_shown)
        if is_shown[:count].all():  # eager mode's rows come first, and a slice copies nothing
            return rows[:count]
        return rows[is_shown].reset_index(drop=True)

    @cached_property
    def _comparer(self) -> Comparer:
        return Comparer(self._record, self._behaviour["differences"])

    @cached_property
    def _all_changes(self) -> pd.DataFrame:
        return _with_periods(upstream_issues.linked(self._steps))

    @cached_property
    def _is_a_benchmark(self) -> Mask:
        """Return a mask by case id. A benchmark is the one kind of case that has no `way`."""
        is_a_benchmark: Mask = (self._behaviour["cases"]["way"] == "").to_numpy()
        return is_a_benchmark

    def _of_operators(self, ops: Collection[str] | None) -> Mask:
        """Return a mask, indexed by case id, of the cases of some operators. None means all."""
        of_case = self._behaviour["cases"]["op"]
        return np.full(len(of_case), True) if ops is None else of_case.isin(ops).to_numpy()


def _version(build: Version | BuildId) -> Version:
    return Version(build.version) if isinstance(build, BuildId) else build


def _with_periods(changes: pd.DataFrame) -> pd.DataFrame:
    periods = {label: period(label) for label in changes["after"].unique()}
    return changes.assign(period=changes["after"].map(periods).astype("str"))
