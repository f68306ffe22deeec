"""The text of `gradwatch history`: what an operator's cases, or single cases, did in each build."""

from gradwatch.analysis.history import History
from gradwatch.render import disagreements, notices
from gradwatch.render.faults import last_evidence
from gradwatch.render.timelines import case_text, cases_text, safe_form_of
from gradwatch_suites.core.case import EAGER


def history_text(
    history: History, of_operator: list[list[int]], named: list[list[int]], each: bool, width: int
) -> str:
    """Lay out groups of case ids, for a history that has one execution in view.

    Each group `of_operator` gets one summary, and each `named` case is shown with its values. With
    `each`, a summary also lists the cases that never changed.
    """
    texts = [
        cases_text(history.timelines(series, group), each)
        for group in of_operator
        for series in history.distinct_series(history.series(group), group)
    ]
    for tracked in history.tracked([case_id for group in named for case_id in group]):
        if shown := history.distinct_timelines(tracked.id):
            safe_form = history.in_each_dtype(safe_form_of(shown[0]))
            evidence = last_evidence(shown[0])
            texts.append(case_text(shown, history.issues_of(tracked), safe_form, evidence, width))
    (execution,) = history.executions
    if not texts:
        return notices.not_run(execution)
    if execution != EAGER:
        ids = [case_id for group in (*of_operator, *named) for case_id in group]
        texts.append(disagreements.text(history.disagreements(cases=ids), each=True))
    return "\n\n".join(filter(None, texts))
