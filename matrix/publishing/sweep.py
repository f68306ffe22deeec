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
    listed = list(site.environments.index.releases)
    baselines = timed_releases(listed) if timing else {}
    previous = dict(zip(listed[1:], listed, strict=False))
    failures = []
    for release in releases:
        held, baseline = _observed(site.store, release), baselines.get(release)
        cases = [case for case in suite if case.revision not in held]
        if cases and release in previous:
            failures += _bridge(site, cases, previous[release])
        due = _untimed(site.store, timed, release, baseline) if release in baselines else []
        job = Job(site, cases, due, ["cpu"], cuda_required=False)
        job.run([release], baseline)
        failures += job.failures
    return failures


def timed_releases(releases: Sequence[Version]) -> dict[Version, Version | None]:
    """The newest patch of each minor, with that of the minor before, to which it is paired."""
    newest = list({release.release[:2]: release for release in sorted(releases)}.values())
    return dict(zip(newest, [None, *newest], strict=False))


def _bridge(site: Site, cases: Sequence[Case], before: Version) -> list[str]:
    """A change shows only within one kind of hardware, and the history's may be another."""
    held = _observed(site.store, before)
    job = Job(site, [c for c in cases if c.revision in held], [], ["cpu"], cuda_required=False)
    if job.cases and job.lacks(before):
        job.run([before])
    return job.failures


def _observed(store: Store, release: Version) -> set[str]:
    """On any kind of CPU."""
    return store.distinct("observations", "revision", version=[str(release)], device=["cpu"])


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
