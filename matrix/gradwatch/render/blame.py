"""Word the answer to "Is it torch or me?" in a sentence or two."""

from collections.abc import Sequence

from gradwatch.analysis.blame import (
    AlwaysRight,
    CaseBlame,
    Excused,
    FindingBlame,
    ForeignCode,
    JudgedByFiniteDifferences,
    JudgedByUser,
    NoVerdict,
    PlainArithmetic,
    TorchFault,
    TorchFormula,
    TrueResult,
    Undecided,
    VerdictRun,
    WrongInCall,
)
from gradwatch.analysis.wording import extent
from gradwatch.model import Verdict
from gradwatch_suites.agent import messages as m


def case_blame_text(blame: CaseBlame, on_a_wrong_build: bool = False) -> str:
    """Word the blame for a case.

    A fault that has ended is told in the past tense, unless the reader is `on_a_wrong_build`.
    """
    match blame:
        case NoVerdict(has_run=True):
            return "There is no verdict, since nothing is expected of this case."
        case NoVerdict():
            return "There is no verdict, since no measured build gave steady values for it."
        case JudgedByUser(runs):
            return _against_the_case_file(runs)
        case JudgedByFiniteDifferences(runs):
            return _against_finite_differences(runs)
        case AlwaysRight(newest, rounding_gap):
            evidence = f"no measured build is wrong, and {newest.label} is right"
            return f"It isn't a fault of torch: {evidence}. {rounding_gap}".rstrip()
        case Excused(newest, is_newest_right=True, excuse=excuse):
            return f"{newest.label} is right, and earlier builds aren't blamed. {excuse}"
        case Excused(excuse=excuse):
            return f"torch isn't blamed. {excuse}"
        case TorchFault():
            verb = "is" if on_a_wrong_build or blame.is_newest_wrong else "was"
            return f"It {verb} torch: wrong in {_wrong_builds(blame)}. {_fix(blame)}"


def finding_blame_text(blame: FindingBlame) -> str:
    """Word the blame for a finding of `gradwatch watch`."""
    match blame:
        case WrongInCall(case_blame, other_device=None):
            return case_blame_text(case_blame, on_a_wrong_build=True)
        case WrongInCall(case_blame, other_device):
            fault = case_blame_text(case_blame, on_a_wrong_build=True)
            return f"{fault} That was measured on {other_device}."
        case TorchFormula(op, slope, dtype):
            return (
                f"It is torch's formula for the gradient of {op}: differences in float64 give a "
                f"slope of {slope:.4g} here, which {dtype} holds."
            )
        case TrueResult():
            return f"It is the code, not torch: {_true_result(blame)}."
        case PlainArithmetic():
            return "It is the code, not torch: this is what the arithmetic gives."
        case ForeignCode(is_extension=True):
            return "The kernel is an extension's, and not one of torch's own."
        case ForeignCode():
            return "It is the code, not torch: this line is a backward pass written in Python."
        case Undecided():
            return f"It can't be told whether this is torch or the code: {_doubt(blame)}."


def _true_result(blame: TrueResult) -> str:
    outcome, true = blame.replay
    if outcome == m.NO_SLOPE:
        return f"differences in float64 show that {blame.op} has no finite slope here"
    if outcome == m.NO_VALUE:
        return f"{blame.op} has no finite value here in float64 either"
    if outcome == m.AS_LARGE:
        return f"float64 confirms this size, with {true:.4g}"
    what = "slope" if outcome == m.SLOPE_TOO_LARGE else "value"
    return f"the true {what} is {true:.4g}, which {blame.dtype} can't hold"


def _doubt(blame: Undecided) -> str:
    if blame.replay is None:
        return "the call couldn't be judged by itself in float64"
    if blame.replay.outcome == m.KINK:
        return f"{blame.op} has a kink or the edge of its domain here, and so no one true slope"
    return (
        f"float64 gives {blame.replay.true_value:.4g}, which {blame.dtype} holds, but PyTorch's "
        f"notes allow a step inside {blame.op} to leave the range or lose its digits"
    )


def _wrong_builds(fault: TorchFault) -> str:
    builds = " and in ".join(extent(run.builds) for run in fault.wrong)
    return f"{builds}, and perhaps earlier" if fault.may_be_older else builds


def _fix(fault: TorchFault) -> str:
    fix, newest = fault.fix, fault.newest.label
    if fault.is_newest_wrong:
        return "No measured build has a fix."
    if fix is None:
        return f"What {newest} does isn't blamed."
    first = "The first release" if fix.is_first_release else "The first measured build"
    sentence = f"{first} with the fix is {fix.build.label}."
    if fix.still_explodes:
        return f"{sentence} The gradient still explodes in {newest}, and that is its true value."
    return sentence


def _against_the_case_file(runs: Sequence[VerdictRun]) -> str:
    if all(run.verdict != Verdict.WRONG for run in runs):
        builds = extent([build for run in runs for build in run.builds])
        return f"The result is what your case file expects in {builds}."
    clauses = [
        f"{'differs from' if run.verdict == Verdict.WRONG else 'is'} what your case file expects "
        f"in {extent(run.builds)}"
        for run in runs
    ]
    doubt = "That expectation is yours, and is unchecked, so the fault may lie on either side."
    return f"The result {', and '.join(clauses)}. {doubt}"


def _against_finite_differences(runs: Sequence[VerdictRun]) -> str:
    verbs = {Verdict.OK: "agrees with", Verdict.WRONG: "departs from"}
    clauses = [
        f"{verbs.get(run.verdict, 'could not be judged by')} differences in {extent(run.builds)}"
        for run in runs
    ]
    sentence = f"The gradient {', and '.join(clauses)}."
    if all(run.verdict != Verdict.WRONG for run in runs):
        return sentence
    return f"{sentence} That comes from the expression, unless one of its operators is wrong there."
