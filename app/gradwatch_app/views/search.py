"""This page leads from a symptom, an operator or a pasted error to the matching cases."""

from functools import partial

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.history import History
from gradwatch.analysis.search import Hits
from gradwatch.errors import BadInput
from gradwatch.render.search import WATCH, WEAK, Answer, all_notes, answers, wants_watching
from gradwatch_app import markup, tables
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface

_EXAMPLES = ("layer norm nan", "triplet loss nan", "SqrtBackward0", "my loss is nan", "clamp")
_ON_A_PAGE = 10


def show(history: History) -> None:
    markup.show(markup.title("Is it torch or me?"))
    query = surface().text_box(
        "Say what happened, or paste the output of detect_anomaly", "q", _EXAMPLES[0]
    )
    examples = markup.joined(markup.link(each, "search", q=each) for each in _EXAMPLES)
    if not query.strip():
        markup.show(tag("p", "For example: ", examples))
        return
    try:
        hits = history.search(query)
    except BadInput as error:
        markup.show(markup.notice(str(error)))
        return
    markup.title(f"Search: {query[:60]}")
    notice: list[str] = [" ".join(all_notes(history, query, hits))]
    if hits.nearest:
        nearest = markup.joined(markup.link(op, "search", q=op) for op in hits.nearest)
        notice += [" Did you mean ", nearest, "?"]
    elif hits.cases.empty:
        notice += [" Try ", examples, "."]
    parts = [markup.notice(*notice)] if any(notice) else []
    for yours, cases in hits.cases.groupby("yours"):
        if yours:
            parts.append(tag("h2", "In your results"))
        page = partial(_answers, history, hits, cases)
        parts.append(markup.paged(len(cases), _ON_A_PAGE, "page-yours" if yours else "page", page))
    if hits.ops:
        ops = markup.joined(markup.link(op, "grid", op=op) for op in hits.ops)
        parts.append(tag("p", "All cases by version: ", ops))
    if wants_watching(hits):
        parts.append(tag("p", "To find the line in your own program: ", tag("code", WATCH)))
    markup.show(*parts)


def _answers(history: History, hits: Hits, cases: pd.DataFrame, at: slice) -> Html:
    return tag("div", *map(_answer, answers(history, hits, cases[at])))


def _answer(answer: Answer) -> Html:
    case = answer.tracked.case
    lines: list[str] = [
        tag("h3", tables.link_to(answer.tracked, wording.title(case))),
        tag("p", tag("code", case.expr), f" in {case.dtype}: {answer.story}."),
        tag("p", tag("b", answer.verdict) if answer.verdict else markup.faint(WEAK)),
    ]
    if answer.advice:
        lines.append(tag("p", answer.advice))
    if answer.safe_code:
        measured = markup.link("as measured", "case", case=answer.safe_form)
        lines.append(tag("p", "The safe form, ", measured, ": ", tag("code", answer.safe_code)))
    if answer.similar:
        count = wording.count(answer.similar, "more case")
        like = markup.link(f"{count} of {case.op} like it", "grid", op=case.op, dtype=case.dtype)
        lines.append(markup.remark(like))
    return tag("div", *lines, class_="gw-answer")
