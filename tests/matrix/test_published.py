"""The history that ships is whole, up to date, and agrees with what is measured here."""

import re

import pytest
from packaging.version import Version
from product import (
    NEWEST,
    ROOT,
    gradwatch,
    one,
    strict_json,
)

from gradwatch.analysis import upstream_issues
from gradwatch.analysis.findings import findings
from gradwatch.analysis.history import History
from gradwatch.analysis.slowdowns import FIRST_BENCHMARKED, HEADLINES, whole_steps
from gradwatch.analysis.suite import built_in_cases, expectations
from gradwatch.folders import PUBLISHED
from gradwatch.publish import timed_releases
from gradwatch.render.timelines import advice, safe_form_of
from gradwatch.store.rows import outcomes_in, with_current_status
from gradwatch.store.store import Store
from gradwatch_suites.benchmarks.workloads import workloads
from gradwatch_suites.core.case import AUTOCAST, COMPILED, DRAWS, LARGE
from gradwatch_suites.core.judge import differ
from gradwatch_suites.oracle.advice import advice_on_failure
from gradwatch_suites.training.benchmarks import benchmarks
from gradwatch_suites.training.models import MODELS

# The kinds of hardware that have the operators' cases, and those of the rest of training.
FULLEST, OF_TRAINING = "x86_64 avx512 AMD", "x86_64 avx2 AMD"
OF_MATRICES = "det$|cond|inv|solve|svd|eig|qr|^lu|lstsq|cholesky|polar|matrix_|norm$"


@pytest.fixture(scope="module")
def history():
    return History(Store(PUBLISHED)).complete()


def test_every_release_has_every_case(history):
    builds = history.series()[0].builds
    versions = [build.identity.version for build in builds]
    assert [build.previous for build in builds] == [None, *versions[:-1]]
    assert (len(versions), versions[0], versions[-1]) == (53, "1.0.0", NEWEST)
    due = {case.revision for case in built_in_cases() if not case.scheduling.cuda_only}
    assert set(history.cases.loc[history.cases["observed"], "revision"]) == due
    alike = ([each for each in history.builds if each.label == build.label] for build in builds)
    counts = {history.count_run(each) for each in alike}
    assert counts == {len(due)}, "Run scripts/publish"


def test_every_release_has_its_public_names(history):
    jit = history.store.read("names", module=["torch.jit"])
    assert len(jit) == 53
    has_script = {row.version: "script" in row.names for row in jit.itertuples()}
    assert (has_script["1.7.0"], has_script[NEWEST]) == (True, False)
    assert len(history.signatures.snapshot["builds"]) == 53


def timeline_of(history, name):
    return next(t for t in history.in_each_dtype(name) if t.tracked.case.dtype == "float32")


@pytest.mark.parametrize(
    ("name", "on_2_13", "on_2_16"),
    [
        ("ldexp-int-exponent", "wrong", "ok"),
        ("interpolate-nearest-1d", "wrong", "wrong"),
        ("sdpa-finite-mask-row", "wrong", "wrong"),
        ("nll-loss-permuted", "wrong", "wrong"),
        ("layer-norm-jvp-jvp", "wrong", "wrong"),
        ("rrelu-checkpoint", "wrong", "wrong"),
        ("logaddexp-second-far", "wrong", "wrong"),
        ("ctc-raw-log-probs", "unspecified", "unspecified"),
        ("tanh-tail", "ok", "ok"),
        ("entropy-masked-logit", "unspecified", "unspecified"),
        ("acos-of-clamp-at-one", "unspecified", "ok"),
    ],
)
def test_it_shows_the_reported_faults(history, name, on_2_13, on_2_16):
    spans = timeline_of(history, name).spans
    verdicts = {build.label: span.result.verdict for span in spans for build in span.builds}
    assert (verdicts["2.13.0"], verdicts["2.16.0"]) == (on_2_13, on_2_16)


def test_it_names_the_releases_in_which_ldexp_broke_and_was_fixed(history):
    rows = history.changes(["ldexp"]).query("case == 'ldexp-int-exponent' and dtype == 'float32'")
    rows = rows[rows["kind"] != "added"]
    assert rows[["kind", "after"]].to_numpy().tolist() == [["broke", "2.11.0"], ["fixed", "2.14.0"]]
    assert rows["adjacent"].all()


def test_an_error_from_inside_torch_is_a_break(history):
    rows = history.changes(["fft"]).query("case == 'fft-70f77-control-expanded'")
    rows = rows[rows["kind"] != "added"]
    assert rows[["kind", "after"]].to_numpy().tolist() == [["broke", "2.5.0"], ["fixed", "2.9.0"]]


def test_whatever_gives_nan_inf_or_an_explosion_in_training_has_advice(history):
    cases = history.cases[history.cases["observed"] & (history.cases["impact"] != "extreme")]
    results = history.results(history.series()[0].builds[-1], cases.index)
    failing = [
        at
        for at, result in zip(cases.index, results, strict=True)
        if result and result.status == "ran" and {"nan", "inf", "huge"} & set(result.flags)
    ]
    assert len(failing) > 1000
    cases = [each.case for each in history.tracked(failing)]
    assert {
        case.op for case in cases if not (case.description.advice or advice_on_failure(case))
    } == set()


def test_a_case_that_is_right_and_finite_has_no_advice_and_only_an_idiom_has_code(history):
    ids = history.observed_cases.index[history.observed_cases["dtype"] == "float32"].tolist()
    timelines = [each for group in history.best_timelines(ids) for each in group]
    with_code = [each.tracked.case for each in timelines if safe_form_of(each)]
    assert len(with_code) > 80
    assert all(case.description.title for case in with_code)
    for each in (each for each in timelines if advice(each)):
        assert any(r.flags or r.verdict != "ok" for r in each.results), each.tracked.case.name
    too_short = [
        advice(each)
        for each in timelines
        if each.tracked.case.op == "ctc_loss" and "no-path" in each.tracked.case.name
        if {"inf", "nan"} & set(each.results[-1].flags)
    ]
    assert too_short
    assert all("zero_infinity" in each for each in too_short)


def test_an_error_of_our_own_harness_counts_as_not_run(history):
    wrong = history.still_wrong(history.series()[0].builds[-1])
    assert not {"conj", "hfft", "resolve_conj"} & set(wrong["op"])


def test_a_safe_form_says_where_it_is_not_safe():
    said = " ".join(gradwatch("history", "acos-of-cosine").stdout.split())
    assert re.search(r"NaN or inf in bfloat16 on \S+ to 2.13.0; in float16 on \S+ to 2.13.0", said)
    assert "isn't safe" not in gradwatch("history", "acos-of-clamp-at-one").stdout


def test_a_sentence_names_the_way_of_differentiating():
    assert "under checkpointing" in gradwatch("history", "rrelu-checkpoint").stdout.splitlines()[0]
    assert (
        "reverse over reverse" in gradwatch("history", "sinc-second-order").stdout.splitlines()[0]
    )


def test_a_change_that_both_published_series_show_is_told_once(history):
    rows = history.changes(["std"]).query("case == 'std-constant' and dtype == 'float32'")
    assert rows["repeats"].tolist() == [False, True]
    listed = strict_json(gradwatch("changes", "--op=std", "--json").stdout)
    row = one([each for each in listed if "repeats" in each], case="std-constant", dtype="float32")
    assert (row["hardware"], row["repeats"]) == ("x86_64 avx512", False)  # as it always was
    rows = map(strict_json, gradwatch("export", "--op=std_mean").stdout.splitlines())
    row = one(rows, case="std-mean-constant", dtype="float32", version="1.6.0")
    assert (row["hardware"], row["first_nan"][:7]) == ("x86_64 avx512", "StdMean")
    assert gradwatch("history", "std-constant").stdout.count("On cpu") == 1


def test_each_minor_is_timed_against_the_one_before(history):
    due = timed_releases([build.version for build in history.builds])
    assert set(history.timings["version"]) == set(map(str, due))
    pairs = history.ratios.groupby(["base_version", "version"])["revision"].agg(set)
    steps = {(str(base), str(version)) for version, base in due.items() if base}
    assert steps <= set(pairs.index)
    assert {version for _, version in set(pairs.index) - steps} == {NEWEST}
    eager = [case for case in benchmarks() if case.mode != "compiled"]
    timed = {case.revision for case in (*workloads(), *eager)}
    assert timed <= pairs[str(due[Version(NEWEST)]), NEWEST]


def test_whole_steps_and_headlines_are_paired_directly_with_the_newest(history):
    (newest,) = history.newest_releases
    steps = whole_steps(newest.against_older)
    minors = timed_releases([build.version for build in history.builds])
    older = [str(each) for each in minors if FIRST_BENCHMARKED <= each < Version(NEWEST)]
    assert steps.groupby("base_version").size().to_dict() == dict.fromkeys(older, len(MODELS))
    assert steps["is_direct"].all()
    assert newest.lasting.groupby("kind").head(HEADLINES)["is_direct_now"].all()
    (compiled,) = history.under(["inductor"]).newest_releases
    assert sorted(set(compiled.against_older["base_version"])) == older[-3:]


def test_every_thread_on_a_slowdown_is_tied_to_a_confirmed_one(history):
    slower = history.speed_changes.query("kind == 'slower'")
    for issue in upstream_issues.all_issues("slowdown"):
        in_release = slower[slower["version"].str.startswith(issue.release.removesuffix("0"))]
        assert set(issue.cases) <= set(in_release["case"]), issue.url


def test_it_is_small_and_needs_no_working_out(own_cache):
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*")) < 41e6
    History(Store(PUBLISHED)).complete()
    expectations(built_in_cases())
    assert not own_cache.exists(), "Run scripts/publish --no-measure"


def test_it_holds_only_releases_and_no_path(history):
    assert not history.cases["own"].any()
    rows = history.store.read("observations", ["source", "error"])
    assert set(rows["source"].unique()) == {"index"}
    assert not rows["error"].str.contains(r"(?:^|[\s'\"])/\w+/").any()


def test_patch_releases_change_little(history):
    found = findings(history.changes().query("kind != 'added'"))
    patches = found.loc[~found["after"].str.endswith(".0"), "after"]
    assert set(patches) == {
        "1.0.1",
        "1.3.1",
        "1.5.1",
        "1.8.1",
        "1.12.1",
        "1.13.1",
        "2.0.1",
        "2.1.2",
    }


def test_every_thread_is_tied_to_something_measured(history):
    linked = {issue for issues in history.changes()["threads"] for issue in issues}
    cases = history.cases
    beyond_founding = set()
    for issue in upstream_issues.all_issues():
        assert re.fullmatch(r"https://github\.com/pytorch/pytorch/(issues|pull)/\d+", issue.url)
        matched = cases[
            cases["name"].map(lambda name, t=issue: bool(upstream_issues.names_in(t).match(name)))
        ]
        assert issue in linked if issue.release else len(matched), issue.url
        beyond_founding |= set() if matched["founding"].any() else {issue.url}
    assert len(beyond_founding) >= 25


def test_the_readme_has_the_counts(history):
    counts = history.findings["kind"].value_counts()
    readme = " ".join((ROOT / "README.md").read_text().split())
    observed = sum(
        build.observed
        for build in history.builds
        if build.target.hardware in (FULLEST, OF_TRAINING)
    )
    assert f"{observed:,} observations" in readme
    assert (
        f"{counts['fixed']} fixed, {counts['broke']} broke and {counts['changed']} changed"
        in readme
    )


def departures(results, version, published_version):
    """The cases that do otherwise here than is published, and those published on this CPU model."""
    here = Store(results).table("observations", None, version=[version])
    wanted = {"version": [published_version], "revision": here["revision"].to_pylist()}
    wanted |= {"hardware": [FULLEST, OF_TRAINING], "execution": ["eager"]}
    there = Store(PUBLISHED).table("observations", None, **wanted)[
        ::-1
    ]  # so that the earlier stands
    ours, theirs = (
        dict(zip(t["revision"].to_pylist(), outcomes_in(t), strict=True)) for t in (here, there)
    )
    cases = [case for case in built_in_cases(set(here["op"].to_pylist())) if case.revision in ours]
    expected = expectations(cases)
    apart, stable = [], 0
    for case in cases:
        mine, published = (
            with_current_status(case, side[case.revision]) for side in (ours, theirs)
        )
        if "unstable" not in (mine.status, published.status):
            stable += 1
            apart += [case] if differ(mine, published, expected[case.revision], case.dtype) else []
    machine = here["cpu"][0].as_py(), here["hardware"][0].as_py()
    machines = zip(there["cpu"].to_pylist(), there["hardware"].to_pylist(), strict=True)
    alike = dict(
        zip(there["revision"].to_pylist(), (each == machine for each in machines), strict=True)
    )
    return apart, stable, {revision for revision in alike if alike[revision]}


def agrees(apart, alike):
    """Another CPU takes other kernels of MKL, which decides some results at singular matrices.

    oneDNN's kernels depend on the vector width too, and they decide what gelu makes of inf, and
    what runs under autocast or at a large size in a half type. A random stream may depend on the
    maker.
    """
    if any(case.revision in alike for case in apart):
        return False
    apart = [case for case in apart if case.mode not in (AUTOCAST, DRAWS)]
    apart = [c for c in apart if c.description.topic != LARGE or c.dtype == "float32"]
    others = {case.name for case in apart if not re.search(OF_MATRICES, case.op)}
    return len(apart) <= 40 and others <= {"gelu-at-inf-in-long"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "version"),
    [
        ("founding_store", "1.6.0"),
        ("founding_store", "1.7.0"),
        ("newest_store", NEWEST),
        pytest.param("broad_store", NEWEST, marks=pytest.mark.exhaustive),
    ],
)
def test_a_sample_measured_again_agrees(request, store, version):
    found = departures(request.getfixturevalue(store), version, version)
    assert found[1] > 300
    assert agrees(found[0], found[2]), [(case.name, case.dtype) for case in found[0]]


def test_that_check_can_fail_even_on_other_hardware(founding_store):
    apart, _, _ = departures(founding_store, "1.6.0", "1.7.0")
    assert not agrees(apart, alike=set())


@pytest.mark.parametrize(
    ("name", "execution", "verdict"),
    [
        ("avg-pool-ceil", "inductor", "wrong"),
        ("unfold-gap-inplace", "aot_eager", "wrong"),
        ("std-tiny", "inductor", "unspecified"),
    ],
)
def test_it_shows_the_reported_faults_of_compiling(history, name, execution, verdict):
    rows = history.under([execution]).disagreements().query("case == @name").to_dict("records")
    told = [(row["right"], row["verdict_after"], row["stage"], row["last"]) for row in rows]
    assert told == [("eager", verdict, execution, NEWEST)]
    assert "To see them, add --execution" in gradwatch("history", name).stderr


def test_only_a_graph_that_was_compiled_has_a_compiled_result(history):
    rows = history.store.read("observations", ["status", "compiled"], execution=COMPILED)
    assert rows.loc[rows["status"] == "ran", "compiled"].tolist().count(True) > 8000
    assert set(rows.loc[rows["status"] == "ran", "compiled"]) == {True}
    assert [series.target.hardware for series in history.series()] == [
        FULLEST,
        "x86_64 avx512",
        OF_TRAINING,
    ]
    of_training = history.series()[-1]
    assert not history.ran(
        of_training, history.cases.index[history.cases["founding"]].tolist()
    ).any()
