"""Each kind of blame, as a value and as its sentence."""

from dataclasses import replace
from math import nan

import pytest
from made_up import add, own_case, ran

from gradwatch.analysis import blame
from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.history import History
from gradwatch.analysis.timelines import Span
from gradwatch.model import Result, Verdict
from gradwatch.render import watch
from gradwatch.render.blame import case_blame_text, finding_blame_text
from gradwatch.store.store import Store
from gradwatch.watching.explaining import Explainer
from gradwatch_suites.agent import messages as m
from gradwatch_suites.core.outcome import Outcome

VERSIONS = ["2.0.0", "2.1.0", "2.2.0", "2.3.0"]
RESULTS = {
    "ok": Result(ran(0.5, 0.5, 0), Verdict.OK, "A reason.", []),
    "huge": Result(ran(0.5, 0.5, 0), Verdict.OK, "A reason.", ["huge"]),
    "off-rule": Result(ran(1, 0, 0), Verdict.OFF_RULE, "A reason.", []),
    "wrong": Result(ran(1, 1, 0), Verdict.WRONG, "A reason.", []),
    "excused": Result(ran(1, 1, 1), Verdict.UNSPECIFIED, "An excuse.", []),
    "unjudged": Result(ran(1, 1, 1), None, None, []),
    "unsupported": Result(Outcome("unsupported"), None, None, []),
    "not-run": None,
}


def only_timeline(store):
    history = History(store)
    ((timeline,),) = history.best_timelines(history.cases.index.tolist())
    return timeline


@pytest.fixture(scope="module")
def max_ties(tmp_path_factory):
    """The timeline of max-ties along four consecutive releases, wrong only in the second."""
    store = Store(tmp_path_factory.mktemp("blame"))
    for previous, version in zip([None, *VERSIONS], VERSIONS, strict=False):
        outcome = RESULTS["wrong" if version == "2.1.0" else "ok"].outcome
        add(store, version, outcome, previous=previous)
    return only_timeline(store)


def with_results(timeline, names, case=None):
    """Return a timeline in which the builds give the named results, oldest first."""
    pairs = zip(timeline.series.builds, names.split(), strict=False)
    spans = [Span([build], RESULTS[name]) for build, name in pairs]
    tracked = replace(timeline.tracked, case=case or timeline.tracked.case)
    return replace(timeline, tracked=tracked, spans=spans)


def test_a_fault_names_its_wrong_builds_and_its_fix(max_ties):
    _, second, third, newest = max_ties.series.builds
    assert blame_of(max_ties) == blame.TorchFault(
        wrong=(blame.VerdictRun(Verdict.WRONG, (second,)),),
        may_be_older=False,
        newest=newest,
        fix=blame.Fix(third, is_first_release=True, still_explodes=False),
    )


@pytest.mark.parametrize(
    ("results", "kind", "sentence"),
    [
        (
            "unjudged",
            blame.NoVerdict,
            "There is no verdict, since nothing is expected of this case.",
        ),
        (
            "unsupported",
            blame.NoVerdict,
            "There is no verdict, since no measured build gave steady values for it.",
        ),
        (
            "ok off-rule unsupported",
            blame.AlwaysRight,
            "It isn't a fault of torch: no measured build is wrong, and 2.1.0 is right.",
        ),
        (
            "excused ok",
            blame.Excused,
            "2.1.0 is right, and earlier builds aren't blamed. An excuse.",
        ),
        ("ok excused", blame.Excused, "torch isn't blamed. An excuse."),
        (
            "wrong ok wrong wrong",
            blame.TorchFault,
            "It is torch: wrong in 2.0.0 and in 2.2.0 to 2.3.0, and perhaps earlier. "
            "No measured build has a fix.",
        ),
        (
            "ok wrong excused",
            blame.TorchFault,
            "It was torch: wrong in 2.1.0. What 2.2.0 does isn't blamed.",
        ),
        (
            "ok wrong off-rule ok",
            blame.TorchFault,
            "It was torch: wrong in 2.1.0. The first release with the fix is 2.2.0.",
        ),
        (
            "ok wrong not-run huge",
            blame.TorchFault,
            "It was torch: wrong in 2.1.0. The first measured build with the fix is 2.3.0. "
            "The gradient still explodes in 2.3.0, and that is its true value.",
        ),
    ],
)
def test_the_blame_for_a_built_in_case(max_ties, results, kind, sentence):
    decided = blame_of(with_results(max_ties, results))
    assert (type(decided), case_blame_text(decided)) == (kind, sentence)


def test_a_nightly_is_not_the_first_release_with_a_fix(store):
    add(store, "2.0.0", RESULTS["wrong"].outcome)
    add(store, "2.1.0.dev20230101", RESULTS["ok"].outcome, previous="2.0.0")
    assert not blame_of(only_timeline(store)).fix.is_first_release


def test_a_gradient_that_only_rounding_makes_right_is_given_beside_the_true_one(store):
    add(store, "2.0.0", ran(0, output=(1.0,)), "tanh-at-10")
    assert case_blame_text(blame_of(only_timeline(store))) == (
        "It isn't a fault of torch: no measured build is wrong, and 2.0.0 is right. "
        "This is right only within rounding: torch gives 0 where the true gradient is 8.245e-09."
    )


@pytest.mark.parametrize(
    ("keys", "results", "kind", "sentence"),
    [
        (
            {"grad": {"x": [2]}},
            "ok ok",
            blame.JudgedByUser,
            "The result is what your case file expects in 2.0.0 to 2.1.0.",
        ),
        (
            {"grad": {"x": [2]}},
            "ok wrong",
            blame.JudgedByUser,
            "The result is what your case file expects in 2.0.0, and differs from what your case "
            "file expects in 2.1.0. That expectation is yours, and is unchecked, so the fault may "
            "lie on either side.",
        ),
        (
            {"judge": "differences"},
            "excused ok",
            blame.JudgedByFiniteDifferences,
            "The gradient could not be judged by differences in 2.0.0, and agrees with differences "
            "in 2.1.0.",
        ),
        (
            {"judge": "differences"},
            "wrong wrong",
            blame.JudgedByFiniteDifferences,
            "The gradient departs from differences in 2.0.0 to 2.1.0. That comes from the "
            "expression, unless one of its operators is wrong there.",
        ),
    ],
)
def test_a_users_case_never_blames_torch(max_ties, keys, results, kind, sentence):
    decided = blame_of(with_results(max_ties, results, own_case(**keys)))
    assert (type(decided), case_blame_text(decided)) == (kind, sentence)


SITE = m.CallSite(m.Line("train.py", 1, "x.std()"))
IN_BACKWARD = m.KernelEvent(SITE, "std", "div", m.BACKWARD, [0.0, 0.0], nan, "float32")
DIVISION = m.KernelEvent(SITE, "div", "div", m.FORWARD, [0.0, 0.0], nan, "float32", [0], True)


@pytest.mark.parametrize(
    ("fields", "kind", "words"),
    [
        ({"replay": m.Replay(m.SLOPE_FITS, 300)}, blame.TorchFormula, "a slope of 300 here"),
        ({"replay": m.Replay(m.NO_SLOPE)}, blame.TrueResult, "std has no finite slope here"),
        ({"replay": m.Replay(m.NO_VALUE)}, blame.TrueResult, "no finite value here in float64"),
        ({"replay": m.Replay(m.AS_LARGE, 1e9)}, blame.TrueResult, "confirms this size, with 1e+09"),
        ({"replay": m.Replay(m.SLOPE_TOO_LARGE, 1e40)}, blame.TrueResult, "true slope is 1e+40"),
        ({"replay": m.Replay(m.VALUE_TOO_LARGE, 1e40)}, blame.TrueResult, "true value is 1e+40"),
        ({"replay": m.Replay(m.KINK)}, blame.Undecided, "std has a kink"),
        ({"replay": m.Replay(m.VALUE_FITS, 2)}, blame.Undecided, "float64 gives 2, which"),
        ({}, blame.Undecided, "couldn't be judged"),
        ({"origin": DIVISION}, blame.PlainArithmetic, "what the arithmetic gives"),
        ({"origin": DIVISION._replace(op="normalize")}, blame.Undecided, "couldn't be judged"),
        ({"is_custom": True, "replay": m.Replay(m.SLOPE_FITS, 1)}, blame.ForeignCode, "in Python"),
        (
            {"is_extension": True, "replay": m.Replay(m.SLOPE_FITS, 1)},
            blame.ForeignCode,
            "extension",
        ),
    ],
)
def test_the_blame_for_a_finding_follows_its_evidence(fields, kind, words):
    finding = m.Finding(m.NAN, m.POLE, IN_BACKWARD, 0, m.GRADIENT)._replace(**fields)
    decided = blame.blame_by_replay(finding)
    assert type(decided) is kind
    assert words in finding_blame_text(decided)


def test_a_report_says_is_torch_only_for_a_call_that_meets_a_wrong_case(store):
    add(store, "2.0.0", ran(*[nan] * 5, output=(0.0,)), "std-constant")
    add(store, "2.1.0", ran(*[0] * 5, output=(0.0,)), "std-constant", previous="2.0.0")
    explainer = Explainer(History(store), "2.0.0+cpu")

    def reported(**fields):
        finding = m.Finding(m.NAN, m.POLE, IN_BACKWARD, 0, m.GRADIENT)._replace(**fields)
        row = watch.row(finding, explainer.explain(finding), None, "2.0.0+cpu")
        return row["is_torch"], row["blame"]

    fault = (
        "It is torch: wrong in 2.0.0, and perhaps earlier. The first release with the fix is 2.1.0."
    )
    met = [only_timeline(store).tracked.case.revision]
    assert reported(cases=met) == (True, fault)
    assert reported(cases=met, device="cuda") == (True, f"{fault} That was measured on cpu.")
    assert reported()[0] is False
    assert reported()[1].startswith("It can't be told")
    assert reported(reason=m.LOADED) == (False, None)
