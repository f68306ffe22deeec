"""Explain a finding from the history: whether torch or the code is at fault, and the cure."""

import re
from dataclasses import replace
from functools import partial

from gradwatch.analysis.blame import (
    FindingBlame,
    TorchFormula,
    WatchedBuild,
    WrongInCall,
    blame_by_fault,
    blame_by_replay,
)
from gradwatch.analysis.history import History
from gradwatch.analysis.timelines import Timeline
from gradwatch.model import Verdict
from gradwatch.operators import operators_of
from gradwatch.render import timelines
from gradwatch.render.watch import Explanation
from gradwatch.watching import causes
from gradwatch.watching.faults import builds_like, version_in
from gradwatch.watching.ranges import cited_range
from gradwatch_suites.accuracy.levels import UPSTREAMS
from gradwatch_suites.agent import messages as m
from gradwatch_suites.agent.messages import Finding
from gradwatch_suites.core.case import BOUNDARY, Case
from gradwatch_suites.oracle.advice import advice_on_failure

_LOWER_THE_RATE = "Lower the learning rate, clip the gradients, or normalise inputs and targets."
_WIDER = "Compute this in float32 or bfloat16, or scale its inputs down. float16 ends at 65504."
_SMALLER_MASK = "float16 ends at 65504. Mask with torch.finfo(dtype).min, by masked_fill."
_OPTIMIZERS_EPS = (
    "An eps such as 1e-8 is 0 in float16, and so is the square of a small gradient. Keep the "
    "parameters in float32 and use autocast, or pass an eps of 1e-4 or more."
)
_AROUND_THE_FORMULA = "Compute this call in a wider dtype, or scale its inputs toward 1."
_BY_REASON = {
    m.OUTSIDE: "Check the data where it is loaded, with torch.isfinite, and mend or drop it there.",
    m.LOADED: "Check the checkpoint that was loaded, or watch from an earlier step.",
    m.UNINITIALISED: "Fill the tensor before it is used, or make it with torch.zeros.",
    m.BYPASSED: "Look at the kernel or the library that this tensor is handed to, and its inputs.",
    m.UNWRITTEN: "Try torch.zeros here. If the value stays, look at the kernel that fills it.",
    m.UNKNOWN: "If --from-step was given, watch from step 0. If not, check with torch.isfinite "
    "where this tensor is loaded, or filled by code outside torch.",
}
_MASKED_TARGET = (
    "Keep what the mask hides out of the loss: no target may point at a masked logit, and label "
    "smoothing points at all of them. Or mask with a finite number."
)


class Explainer:
    """Explains the findings of a program, given the program's torch.__version__."""

    def __init__(self, history: History, build: str) -> None:
        self._history = history
        self._build = WatchedBuild(version_in(build), builds_like(history.builds, build))

    def explain(self, finding: Finding) -> Explanation:
        if causes.has_diverged(finding):
            return Explanation(has_diverged=True, advice=_LOWER_THE_RATE)
        explanation = self._from_the_cases(finding)
        cite = partial(cited_range, self._history.accuracy, self._build.version, finding)
        if isinstance(explanation.blame, TorchFormula | WrongInCall):
            return replace(explanation, range=cite(1.0))
        # The replay takes an upstream gradient of 1. Under a smaller one the true gradient may fit.
        is_steep = finding.replay is not None and finding.replay.outcome == m.SLOPE_TOO_LARGE
        if is_steep and (cited := cite(min(UPSTREAMS))):
            return replace(explanation, blame=None, range=cited)
        return explanation

    def _from_the_cases(self, finding: Finding) -> Explanation:
        """Look for a known fault of torch, then for a case with the same cause, then for advice."""
        dtype, is_computed = finding.origin.dtype, finding.reason not in m.GIVEN
        if fault := self._matching_fault(finding):
            return _from_case(fault, blame_by_fault(fault, finding.device))
        blame = blame_by_replay(finding) if is_computed else None
        if isinstance(blame, TorchFormula):
            return Explanation(blame=blame, advice=_AROUND_THE_FORMULA)
        if timeline := self._timeline(causes.case_for(finding), dtype):
            return _from_case(timeline, blame)
        return Explanation(blame=blame, advice=_general_advice(finding))

    def _matching_fault(self, finding: Finding) -> Timeline | None:
        """Return a case that is like the call, and in which this build fails as the call did."""
        cases = self._history.cases
        ids = cases.index[cases["revision"].isin(finding.cases)].tolist()
        matches = []
        for timeline in (each for group in self._history.best_timelines(ids) for each in group):
            result = self._build.result_in(timeline)
            if result and result.verdict == Verdict.WRONG:
                is_silent = not {m.NAN, m.INF} & set(result.flags)
                if is_silent == (finding.kind == m.WRONG) and finding.kind != m.HUGE:
                    matches.append(timeline)

        def distance(timeline: Timeline) -> tuple[object, ...]:
            case = timeline.tracked.case
            is_other_dtype = case.dtype != finding.origin.dtype
            return not case.description.title, is_other_dtype, len(case.name), case.name

        return min(matches, key=distance, default=None)

    def _timeline(self, name: str | None, dtype: str) -> Timeline | None:
        """Return a built-in case's timeline in a dtype, or in float32 if that dtype never ran."""
        measured = self._history.in_each_dtype(name) if name else []
        by_dtype = {timeline.tracked.case.dtype: timeline for timeline in measured}
        exact = by_dtype.get(dtype)
        return exact if exact and exact.has_run else by_dtype.get("float32") or exact


def _from_case(timeline: Timeline, blame: FindingBlame | None) -> Explanation:
    case = timeline.tracked.case
    return Explanation(
        case.name, blame, advice=timelines.advice(timeline) or case.description.advice
    )


def _general_advice(finding: Finding) -> str:
    """Return the advice for a finding that no case explains."""
    origin = finding.origin
    if finding.reason in m.GIVEN:
        return _BY_REASON.get(finding.reason, "")
    if finding.reason == m.MASK and re.search("cross_entropy|nll_loss", origin.op):
        return _MASKED_TARGET
    if origin.dtype == "float16" and origin.phase == m.OPTIMIZER:
        return _OPTIMIZERS_EPS
    if origin.dtype == "float16" and finding.reason == m.OVERFLOW and origin.kernel != "exp":
        is_mask = finding.turn is not None and "softmax" in finding.turn.kernel
        return _SMALLER_MASK if is_mask and origin.value < 0 else _WIDER
    if finding.reason == m.OVERFLOW and origin.kernel in ("pow", "div"):
        return ""
    names = [origin.op] if origin.phase == m.BACKWARD else [origin.op, origin.kernel]
    for op in (each for name in names for each in operators_of(name)):
        if advice := advice_on_failure(Case(origin.dtype, "", (), (), op=op, impact=BOUNDARY)):
            return advice
    return ""
