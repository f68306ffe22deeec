"""The history that ships is whole, up to date, and agrees with what is measured here."""

import re

import pytest
from packaging.version import Version
from product import (
    NEWEST,
    ROOT,
)

from matrix.folders import PUBLISHED
from matrix.history import threads
from matrix.history.changes import findings
from matrix.history.history import History
from matrix.history.suite import expectations
from matrix.publish import timed_releases
from matrix.store.rows import outcomes_in
from matrix.store.store import Store
from suites import catalog
from suites.benchmarks.judge import differ
from suites.workloads import workloads


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED)).complete()


def test_every_release_has_every_case(history):
    builds = [build for build in history.builds if build.target.device == "cpu"]
    versions = list(dict.fromkeys(build.identity.version for build in builds))
    assert list(dict.fromkeys(build.previous for build in builds)) == [None, *versions[:-1]]
    assert (len(versions), versions[0], versions[-1]) == (53, "1.0.0", NEWEST)
    due = {case.revision for case in catalog.cases() if not case.cuda_only}
    rows = history.store.read("observations", ["revision", "version"], device=["cpu"])
    for _, revisions in rows.groupby("version")["revision"]:
        assert set(revisions.tolist()) == due, "Run scripts/publish"


def test_each_minor_is_timed_against_the_one_before(history):
    due = timed_releases([build.version for build in history.builds])
    assert set(history.timings["version"]) == set(map(str, due))
    pairs = history.ratios.groupby(["base_version", "version"])["revision"].agg(set)
    assert set(pairs.index) == {(str(base), str(version)) for version, base in due.items() if base}
    assert {case.revision for case in workloads()} <= pairs[str(due[Version(NEWEST)]), NEWEST]


def test_it_is_small_and_needs_no_working_out(own_cache):
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*")) < 20e6
    History(Store(PUBLISHED)).complete()
    expectations(catalog.cases())
    assert not own_cache.exists(), "Run scripts/publish --no-measure"


def test_it_holds_only_releases_and_no_path(history):
    assert not history.cases["own"].any()
    rows = history.store.read("observations", ["source", "error"])
    assert set(rows["source"].unique()) == {"index"}
    assert not rows["error"].str.contains(r"(?:^|[\s'\"])/\w+/").any()


def test_patch_releases_change_little(history):
    found = findings(history.changes().query("kind != 'added'"))
    patches = found.loc[~found["after"].str.endswith(".0"), "after"]
    assert set(patches) == {"1.0.1", "1.8.1"}


def test_every_thread_is_tied_to_something_measured(history):
    linked = set(history.changes()["thread"])
    cases = history.cases
    beyond_founding = set()
    for thread in threads.all_threads():
        assert re.fullmatch(r"https://github\.com/pytorch/pytorch/(issues|pull)/\d+", thread.url)
        matched = cases[
            cases["name"].map(lambda name, t=thread: bool(threads.names_in(t).match(name)))
        ]
        assert thread in linked if thread.release else len(matched), thread.url
        beyond_founding |= set() if matched["founding"].any() else {thread.url}
    assert len(beyond_founding) >= 25


def test_the_readme_has_the_counts(history):
    counts = history.findings["kind"].value_counts()
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{history.count_observations():,} observations" in readme
    assert (
        f"{counts['fixed']} fixed, {counts['broke']} broke and {counts['changed']} changed"
        in readme
    )


def departures(results, version, published_version):
    """The cases that do otherwise here than is published, and whether the CPU is the same model."""
    here, there = (
        Store(folder).table("observations", None, version=[each], revision=revisions)
        for revisions in [Store(results).read("cases", ["revision"])["revision"].tolist()]
        for folder, each in ((results, version), (PUBLISHED, published_version))
    )
    ours, theirs = (
        dict(zip(t["revision"].to_pylist(), outcomes_in(t), strict=True)) for t in (here, there)
    )
    cases = [case for case in catalog.cases() if case.revision in ours]
    expected = expectations(cases)
    stable = [
        c for c in cases if "unstable" not in (ours[c.revision].status, theirs[c.revision].status)
    ]
    apart = [
        c
        for c in stable
        if differ(ours[c.revision], theirs[c.revision], expected[c.revision], c.dtype)
    ]
    alike = all(here[name][0] == there[name][0] for name in ("cpu", "hardware"))
    return apart, len(stable), alike


def agrees(apart, alike):
    """Another CPU takes other kernels of MKL, which decides 13 results at singular matrices."""
    if alike:
        return not apart
    return len(apart) <= 13 and {case.op for case in apart} <= {"det", "logdet", "slogdet", "cond"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "version"),
    [("founding_store", "1.6.0"), ("founding_store", "1.7.0"), ("newest_store", NEWEST)],
)
def test_a_sample_measured_again_agrees(request, store, version):
    found = departures(request.getfixturevalue(store), version, version)
    assert found[1] > 300
    assert agrees(found[0], found[2]), [(case.name, case.dtype) for case in found[0]]


def test_that_check_can_fail_even_on_other_hardware(founding_store):
    apart, _, _ = departures(founding_store, "1.6.0", "1.7.0")
    assert not agrees(apart, alike=False)
