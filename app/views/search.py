"""The page that leads from an operator, a module or a symptom to the cases that show it."""

import pandas as pd

from app import markup, tables
from app.choice import typed
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.history import History
from matrix.render.timelines import blame, story

_EXAMPLES = ("std nan", "LayerNorm", "StdBackward0", "normalize huge", "clamp", "crash")
_SHOWN = 25


def show(history: History) -> None:
    markup.show(tag("h1", "Is it torch or me?"))
    label = "An operator, a module, a symptom, or the error from detect_anomaly"
    query = typed(label, "q", "std nan")
    examples = markup.joined(markup.link(each, "search", q=each) for each in _EXAMPLES)
    if not query.strip():
        markup.show(tag("p", "For example: ", examples))
        return
    hits = history.search(query)
    ops = markup.joined(markup.link(op, "grid", op=op) for op in hits.ops)
    parts = [tag("p", "All cases by version: ", ops)] if hits.ops else []
    if not hits.cases.empty:
        for own, cases in hits.cases.groupby("own"):
            count = f"{wording.count(len(cases), 'case')}, the likeliest first."
            if len(cases) > _SHOWN:
                count += f" The first {_SHOWN} are shown."
            if own:
                parts.append(tag("h2", "Your cases"))
            parts += [markup.remark(count), _table(history, cases[:_SHOWN])]
    elif hits.ops:
        parts.append(markup.notice("No case of it has shown that symptom on a measured build."))
    else:
        nearest = markup.joined(markup.link(op, "search", q=op) for op in hits.nearest)
        hint = ("Did you mean ", nearest, "?") if hits.nearest else ("Try ", examples, ".")
        said = "No case matches, which says nothing about whether torch is right there. "
        parts.append(markup.notice(said, *hint))
    markup.show(*parts)


def _table(history: History, cases: pd.DataFrame) -> Html:
    ids = cases.index.tolist()
    timelines = [timeline for group in history.best_timelines(ids) for timeline in group]
    rows = []
    for timeline in sorted(timelines, key=lambda each: ids.index(each.tracked.id)):
        case = timeline.tracked.case
        link = tables.link_to(timeline.tracked, wording.title(case))
        rows.append([link, story(timeline) or tables.state(timeline.results[-1]), blame(timeline)])
    return markup.table(["Case", "What torch gives", "Is it torch?"], rows)
