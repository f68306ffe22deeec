"""Bring the published history up to date: measure what it lacks, and compact it for shipping."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from packaging.version import Version

from gradwatch import progress
from gradwatch.analysis import snapshots
from gradwatch.analysis.history import History
from gradwatch.analysis.slowdowns import (
    FIRST_BENCHMARKED,
    HEADLINES,
    NewestRelease,
    one_for_each_operator,
)
from gradwatch.analysis.suite import built_in_cases, suite_snapshots
from gradwatch.errors import BadInput, Unavailable
from gradwatch.measure.measurer import Failure, Measurer
from gradwatch.measure.paired import compare, passes_here
from gradwatch.measure.run_context import RunContext, Suite
from gradwatch.store.store import PUBLISHED_STEM, SAME_MEASUREMENT, Store, is_published
from gradwatch_suites.accuracy.functions import FUNCTIONS
from gradwatch_suites.benchmarks.workloads import workloads
from gradwatch_suites.core.benchmark import COMPILED
from gradwatch_suites.core.case import EAGER, Case
from gradwatch_suites.training.benchmarks import benchmarks
from gradwatch_suites.training.models import PLAIN_STEPS

_COMPILED_MINORS = 4  # the newest, whose steps are timed under inductor too
_COMPRESSION = {"compression_level": 15, "row_group_size": 250_000}


def measure_missing(
    context: RunContext, releases: Sequence[Version], timing: bool
) -> list[Failure]:
    """Measure the cases and the times that the releases lack, and return the failures."""
    suite = Suite.read(None)
    failures = []
    if EAGER in context.executions:
        failures += _measure_eagerly(replace(context, executions=[EAGER]), suite, releases, timing)
    for release in sorted(releases, reverse=True):  # the newest matter most, and this takes long
        for execution in (each for each in context.executions if each != EAGER):
            observed = _observed(context.store, release, execution)
            cases = [case for case in suite.compiled if case.revision not in observed]
            measurer = Measurer(replace(context, executions=[execution]), Suite(cases))
            measurer.run([release])
            failures += measurer.failures
    if timing:
        failures += pair_benchmarks(context, releases, benchmarks())
        failures += pair_with_the_newest(context, releases, benchmarks())
    return failures


def pair_benchmarks(
    context: RunContext, releases: Sequence[Version], cases: Sequence[Case]
) -> list[Failure]:
    """Pair each minor with the minor before, on the benchmarks that no machine has paired yet."""
    baselines = timed_releases(list(context.index.releases))
    compiled = list(baselines)[1 - _COMPILED_MINORS :]
    failures = []
    for release in sorted(baselines.keys() & {*releases}, reverse=True):
        if (baseline := baselines[release]) and baseline >= FIRST_BENCHMARKED:
            wanted = [case for case in cases if case.mode != COMPILED or release in compiled]
            failures += _pair(context, baseline, release, passes_here(context, wanted, "cpu"))
    return failures


def pair_with_the_newest(
    context: RunContext, releases: Sequence[Version], cases: Sequence[Case]
) -> list[Failure]:
    """Pair the whole steps and the largest slowdowns directly with the newest release."""
    # What has just been measured counts as a user's until the store is compacted.
    groups = NewestRelease.each_in(History(context.store).ratios.assign(yours=False))
    if EAGER not in context.executions or not groups or Version(groups[0].version) not in releases:
        return []
    newest, timed = groups[0], {case.revision: case for case in (*cases, *Suite.read(None).timed)}
    steps = passes_here(context, [case for case in cases if case.name in PLAIN_STEPS], "cpu")
    older = [
        each
        for each in timed_releases(list(context.index.releases))
        if each < Version(newest.version)
    ]
    due = {release: [*steps] for release in older if release >= FIRST_BENCHMARKED}
    # Twice the headlines, since a direct pair may show that a slowdown has shrunk.
    candidates = one_for_each_operator(newest.unmended).groupby("kind").head(2 * HEADLINES)
    for revision, name, base in candidates[["revision", "pass", "base_version"]].to_numpy():
        if revision in timed:
            due.setdefault(Version(base), []).append((timed[revision], name))
    return [
        failure
        for base in sorted(due, reverse=True)
        for failure in _pair(context, base, Version(newest.version), list(dict.fromkeys(due[base])))
    ]


def _pair(
    context: RunContext, base: Version, release: Version, passes: Sequence[tuple[Case, str]]
) -> list[Failure]:
    """Pair two releases on the passes that the store lacks for them."""
    stored = context.store.read(
        "comparisons", ["revision", "pass"], version=[str(release)], base_version=[str(base)]
    )
    done = set(stored[["revision", "pass"]].itertuples(index=False))
    try:
        if due := [(case, name) for case, name in passes if (case.revision, name) not in done]:
            compare(context, base, release, due, "cpu")
    except Unavailable as error:
        progress.warn(f"torch {release} wasn't paired with {base}. {error}")
        return [Failure(f"torch {release} wasn't paired with {base}", str(error))]
    return []


def _measure_eagerly(
    context: RunContext, suite: Suite, releases: Sequence[Version], timing: bool
) -> list[Failure]:
    listed = list(context.index.releases)
    baselines = timed_releases(listed) if timing else {}
    previous = dict(zip(listed[1:], listed, strict=False))
    failures = []
    for release in releases:
        observed, baseline = _observed(context.store, release), baselines.get(release)
        cases = [case for case in suite.observed if case.revision not in observed]
        if cases and release in previous:
            failures += _measure_predecessor(context, cases, previous[release])
        untimed = (
            _untimed(context.store, suite.timed, release, baseline) if release in baselines else []
        )
        swept = context.store.distinct("accuracy", "revision", version=[str(release)])
        unswept = [each for each in suite.swept if each not in swept]
        measurer = Measurer(context, Suite(cases, untimed, with_names=True, swept=unswept))
        measurer.run([release], baseline)
        failures += measurer.failures
    return failures


def timed_releases(releases: Sequence[Version]) -> dict[Version, Version | None]:
    """Map the newest patch of each minor release to its baseline, the previous minor's newest."""
    newest = list({release.release[:2]: release for release in sorted(releases)}.values())
    return dict(zip(newest, [None, *newest], strict=False))


def _measure_predecessor(
    context: RunContext, cases: Sequence[Case], before: Version
) -> list[Failure]:
    """Measure the preceding release here too, since builds are compared on the same hardware."""
    observed = _observed(context.store, before)
    measurer = Measurer(context, Suite([case for case in cases if case.revision in observed]))
    if measurer.lacks(before):
        measurer.run([before])
    return measurer.failures


def _observed(store: Store, release: Version, execution: str = EAGER) -> set[str]:
    """Return the revisions that a release has run, on any kind of CPU."""
    wanted = {"version": [str(release)], "device": ["cpu"], "execution": [execution]}
    return store.distinct("observations", "revision", **wanted)


def _untimed(
    store: Store, cases: Sequence[Case], release: Version, baseline: Version | None
) -> list[Case]:
    """Return the cases that a release has no times for. Another machine's times count too."""
    times = store.read("timings", ["revision", "seconds"], version=[str(release)])
    pairs = store.read(
        "comparisons", ["revision"], version=[str(release)], base_version=[str(baseline)]
    )
    is_done = times["revision"].isin(pairs["revision"]) | times["seconds"].isna() | (not baseline)
    done = set(times.loc[is_done, "revision"])
    return [case for case in cases if case.revision not in done]


def refuse_own_cases(store: Store, folder: Path) -> None:
    """Raise BadInput if the store has a user's cases, since compacting would drop them."""
    if any(case.own for case in store.cases().values()):
        raise BadInput(f"{folder} has cases of your own, which publishing would drop.")


def prepare_to_ship(store: Store) -> None:
    """Compact each of a store's tables, and write the derived tables beside them."""
    revisions = {case.revision for case in (*built_in_cases(), *workloads(), *benchmarks())}
    for table in SAME_MEASUREMENT:
        _compact(store, table, set(FUNCTIONS) if table == "accuracy" else revisions)
    shutil.rmtree(store.folder / "asv", ignore_errors=True)
    snapshots.ship([*History(store).snapshots(), *suite_snapshots()], store.folder)


def _compact(store: Store, table: str, revisions: set[str]) -> None:
    """Rewrite a table as one file, sorted by case so that repeated values compress well.

    Cases that have left the suite are dropped. The old files are deleted last, so an interruption
    loses nothing.
    """
    files = store.files(table)
    is_of_cases = "revision" in SAME_MEASUREMENT[table]
    has_strays = is_of_cases and not store.distinct(table, "revision") <= revisions
    if not files or ([is_published(path) for path in files] == [True] and not has_strays):
        return
    rows = store.current(table, None, **{"revision": revisions} if is_of_cases else {})
    of_case = ["op", "name" if table == "cases" else "case", "dtype"] if is_of_cases else []
    of_case = ["op"] if table == "accuracy" else of_case
    order = [(name, "ascending") for name in (*of_case, *SAME_MEASUREMENT[table])]
    # A dictionary would break up the runs of numbers that repeat from build to build.
    coded = [field.name for field in rows.schema if not pa.types.is_nested(field.type)]
    coded = [
        name for name in coded if name != "levels"
    ]  # too many for one, and they repeat in runs
    coded += ["nodes.list.element", "wrt.list.element", "names.list.element"]
    store.add_table(
        table, PUBLISHED_STEM, rows.sort_by(order), use_dictionary=coded, **_COMPRESSION
    )
    for path in set(files) - store.damaged:
        path.unlink()
