"""The history that ships."""

import json
import re

import pyarrow.compute as pc
import pytest
from packaging.version import Version
from product import NEWEST, ROOT, changes, gradwatch, one

from matrix.folders import PUBLISHED
from matrix.history import derived
from matrix.history.changes import findings
from matrix.history.expectations import answer_table, expectations
from matrix.history.history import History
from matrix.history.record import NOT_RUN
from matrix.publishing.sweep import timed_releases
from matrix.questions import upstream
from matrix.store.rows import outcomes_in
from matrix.store.store import Store
from suites import catalog
from suites.benchmarks.judge import differ
from suites.workloads import workloads


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED)).complete()


@pytest.fixture(scope="module")
def listed():
    return json.loads(gradwatch("changes", "--json").stdout)


def test_every_release_has_every_case(history):
    builds, record = history.builds[history.builds["device"] == "cpu"], history.record
    versions = list(builds["version"].unique())
    assert list(builds["previous"].dropna().unique()) == versions[:-1]
    assert (len(versions), versions[0], versions[-1]) == (53, "1.0.0", NEWEST)
    due = {case.revision for case in catalog.cases() if not case.cuda_only}
    for _, rows in builds.groupby("version"):
        has_run = (record.grid[rows.index] != NOT_RUN).any(axis=0)
        assert set(record.cases["revision"][has_run]) == due, "Run scripts/publish"


def test_each_minor_is_timed_against_the_one_before(history):
    due = timed_releases(list(map(Version, history.builds["version"])))
    assert set(history.timings["version"]) == set(map(str, due))
    pairs = history.ratios.groupby(["base_version", "version"])["revision"].agg(set)
    assert set(pairs.index) == {(str(base), str(version)) for version, base in due.items() if base}
    assert {case.revision for case in workloads()} <= pairs[str(due[Version(NEWEST)]), NEWEST]


def test_it_is_small_and_needs_no_working_out(history):
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*")) < 20e6
    due = {derived.shipped(name) for name in history.tables | answer_table()}
    assert due == set(PUBLISHED.glob("derived/*")), "Run scripts/publish --no-measure"


def test_it_holds_only_releases_and_no_path(history):
    assert not history.record.cases["own"].any()
    rows = history.store.read("observations", ["source", "error"])
    assert set(rows["source"].unique()) == {"index"}
    assert not rows["error"].str.contains(r"(?:^|[\s'\"])/\w+/").any()


@pytest.mark.parametrize(
    ("case", "steps"),
    [
        ("std-constant", [("fixed", "1.7.0")]),
        ("det-1x1-zero", [("broke", "1.10.0"), ("fixed", "2.12.0")]),
        ("clamp-bounds", [("changed", "2.14.0")]),
        ("max-ties", [("fixed", "1.6.0"), ("changed", "1.7.0")]),
    ],
)
def test_the_well_known_changes_with_their_threads(listed, case, steps):
    rows = [r for r in listed if (r["case"], r["dtype"]) == (case, "float32") and "ratio" not in r]
    assert [(row["kind"], row["after"]) for row in rows] == steps
    assert all(row["adjacent"] and "/pytorch/pytorch/" in row["upstream"] for row in rows)


def test_changes_shows_the_link_and_whether_it_was_meant():
    text = gradwatch("changes", "--op=det").stdout
    assert "not intended: https://github.com/pytorch/pytorch/issues/80761" in text


def test_patch_releases_change_little(history):
    found = findings(history.changes[history.changes["kind"] != "added"])
    patches = found.loc[~found["after"].str.endswith(".0"), "after"]
    assert set(patches) == {"1.0.1", "1.8.1"}


def test_every_thread_is_tied_to_something_measured(history):
    notes = set(upstream.linked(history.changes)["upstream_note"])
    cases = history.record.cases
    beyond_founding = set()
    for thread in upstream.threads():
        assert re.fullmatch(r"https://github\.com/pytorch/pytorch/(issues|pull)/\d+", thread.url)
        matched = cases[cases["name"].map(lambda name, t=thread: bool(t.pattern.match(name)))]
        assert thread.note in notes if thread.release else len(matched), thread.url
        beyond_founding |= set() if matched["founding"].any() else {thread.url}
    assert len(beyond_founding) >= 25


def test_the_readme_has_the_counts(history):
    counts = findings(history.changes)["kind"].value_counts()
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{history.builds['observed'].sum():,} observations" in readme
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


def agrees(apart, compared, alike):
    """MKL's choice of kernels, and vector width, decide a few results, as at a singular matrix."""
    return not apart if alike else len(apart) <= compared / 100 and not any(c.timed for c in apart)


@pytest.mark.parametrize(
    ("store", "version"),
    [("founding_store", "1.6.0"), ("founding_store", "1.7.0"), ("newest_store", NEWEST)],
)
def test_a_sample_measured_again_agrees(request, store, version):
    found = departures(request.getfixturevalue(store), version, version)
    assert found[1] > 300
    assert agrees(*found), [(case.name, case.dtype) for case in found[0]]


def test_that_check_can_fail_even_on_other_hardware(founding_store):
    apart, compared, _ = departures(founding_store, "1.6.0", "1.7.0")
    assert not agrees(apart, compared, alike=False)


def test_publishing_measures_only_what_is_missing_and_its_neighbour(founding_store, tmp_path):
    """The rows are the published ones, less one case of 1.7.0. This is other hardware."""
    published, store = Store(PUBLISHED), Store(tmp_path)
    rows = published.table("observations", version=["1.6.0", "1.7.0"])
    is_cut = (pc.field("case") == "max-ties") & (pc.field("version") == "1.7.0")
    store.add_table("cases", "cases", published.table("cases"))
    store.add_table("observations", "cut", rows.filter(~is_cut))
    arguments = ["publish", "1.7.0", "--no-timing", "--results", tmp_path]
    env = {"ATEN_CPU_CAPABILITY": "default"}

    assert gradwatch(*arguments, env=env).stderr.count("running 2 cases") == 2
    assert len(store.files("observations")) == 1
    assert len(store.read("observations", ["op"])) == len(rows) + 2
    change = one(changes(tmp_path, "--op=max"), case="max-ties", dtype="float32")
    assert (change["after"], change["adjacent"]) == ("1.7.0", True)
    assert "default" in change["hardware"]

    before = sorted(tmp_path.rglob("*"))
    assert "already stored" in gradwatch(*arguments, env=env).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_lucky_rounding_is_not_called_a_fix():
    text = gradwatch("history", "det-at-3-3-matrix-rank-2").stdout
    assert "earlier builds aren't blamed. Rounding, which differs between CPUs" in text
    assert "with the fix" not in text


def test_history_of_a_case_and_of_an_operator():
    assert "The first release with the fix is 1.7.0" in gradwatch("history", "std-constant").stdout
    rows = json.loads(gradwatch("history", "det-1x1-zero", "--json").stdout)
    assert one(rows, verdict="wrong")["last"] == "2.11.0"
    assert re.search(
        r"layer_norm-at-constant +1\.0\.0 to 1\.1\.0 +ok", gradwatch("history", "LayerNorm").stdout
    )
    assert "Nearest: std-constant" in gradwatch("history", "std-constnt", status=2).stderr
