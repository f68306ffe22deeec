"""This page lists the user's own cases."""

import pandas as pd

from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.history import History
from gradwatch.analysis.timelines import Timeline
from gradwatch.render.blame import case_blame_text
from gradwatch.render.timelines import story
from gradwatch.store.hidden import hidden_names
from gradwatch_app import markup, source, tables
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface


def show(history: History) -> None:
    markup.show(markup.title("Your cases"))
    cases = history.cases
    own = cases[cases["own"] & cases["observed"] & ~cases["superseded"]]
    timed = sorted(set(cases.loc[cases["own"] & ~cases["observed"] & ~cases["superseded"], "op"]))
    if timed:
        links = [markup.link(op, "speed", op=op) for op in timed]
        listed = markup.paged(
            len(links), tables.ON_A_PAGE, "page-timed", lambda at: markup.joined(links[at])
        )
        markup.show(tag("h2", "Only timed"), listed)
    if own.empty and timed:
        return
    if own.empty:
        notice = "No case of yours is stored here. Write some in a file, as docs/cases.md shows:"
        markup.show(tag("p", notice))
        command = source.command("run", "latest", "--cases", "mine.toml", "--no-timing")
        surface().code(command)
        return
    own = own.sort_values(["name", "dtype"])
    is_hidden = own["name"].isin(hidden_names(history.store))
    shown, hidden = own[~is_hidden], own["name"][is_hidden].unique().tolist()
    if len(shown):
        page = markup.paged(
            len(shown), tables.ON_A_PAGE, "page", lambda at: _table(history, shown[at])
        )
        markup.show(page, tag("p", "This hides a case that you have dropped, and deletes nothing:"))
        surface().code(source.command("hide", "CASE"))
    if hidden and surface().is_interactive:
        names = markup.joined(markup.link(name, "case", case=name, own="1") for name in hidden)
        undo = tag("code", source.command("hide", "--undo", "CASE"))
        markup.show(markup.folded(f"Hidden: {len(hidden):,}", tag("p", names), undo))


def _newest(timeline: Timeline) -> Html:
    """Return the badges of a case's newest result, with the text of any error."""
    result = timeline.results[-1]
    error = [tag("div", tag("code", result.outcome.error))] if result.outcome.error else []
    return tag("div", tables.state_with_symptoms(result), *error)


def _table(history: History, cases: pd.DataFrame) -> Html:
    ids = cases.index.tolist()
    timelines = {each.tracked.id: each for group in history.best_timelines(ids) for each in group}
    rows = []
    for timeline in map(timelines.__getitem__, ids):
        case = timeline.tracked.case
        link = markup.case_link(case.name, case.dtype, own=True)
        blame = case_blame_text(blame_of(timeline))
        summary = tag("div", story(timeline), tag("div", markup.faint(blame)))
        name = tag("div", link, tag("div", markup.faint(case.expr)))
        rows.append([name, case.dtype, timeline.series.name, summary, _newest(timeline)])
    return markup.table(["Case", "dtype", "Ran on", "The gradient", "Newest build"], rows)
