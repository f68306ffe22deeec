"""Measure what the published history lacks: every release, and the speed of each minor."""

from collections.abc import Sequence

from packaging.version import Version

from matrix.history.built_in import built_in_cases
from matrix.measuring.job import Job
from matrix.measuring.site import Site
from matrix.store.store import Store
from suites.benchmarks.case import Case
from suites.workloads import workloads


def sweep(site: Site, releases: Sequence[Version], timing: bool) -> list[str]:
    """Gives what couldn't be done."""
    suite = built_in_cases()
    timed = [*workloads(), *(case for case in suite if case.timed)]
    baselines = timed_releases(list(site.environments.index.releases)) if timing else {}
    failures = []
    for release in releases:
        baseline = baselines.get(release)
        due = _untimed(site.store, timed, release, baseline) if release in baselines else []
        job = Job(site, suite, due, ["cpu"], cuda_required=False)
        job.run([release], baseline)
        failures += job.failures
    return failures


def timed_releases(releases: Sequence[Version]) -> dict[Version, Version | None]:
    """The newest patch of each minor, with that of the minor before, to which it is paired."""
    newest = list({release.release[:2]: release for release in sorted(releases)}.values())
    return dict(zip(newest, [None, *newest], strict=False))


def _untimed(
    store: Store, cases: Sequence[Case], release: Version, baseline: Version | None
) -> list[Case]:
    """Unlike `run`, this accepts another machine's times: a pair holds wherever it was measured."""
    times = store.read("timings", ["revision", "seconds"], version=[str(release)])
    pairs = store.read(
        "comparisons", ["revision"], version=[str(release)], base_version=[str(baseline)]
    )
    is_done = times["revision"].isin(pairs["revision"]) | times["seconds"].isna() | (not baseline)
    done = set(times.loc[is_done, "revision"])
    return [case for case in cases if case.revision not in done]
