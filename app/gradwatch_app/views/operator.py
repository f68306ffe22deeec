"""This page shows one operator: its cases by version, and its findings."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.analysis.timelines import Span, Timeline
from gradwatch.analysis.wording import extent
from gradwatch.model import ON_ANY_HARDWARE, Kind, Series, TrackedCase
from gradwatch.render import faults
from gradwatch.render.timelines import hidden_changes
from gradwatch.store.hidden import without_hidden
from gradwatch_app import markup, tables
from gradwatch_app.choice import an_operator, choose, choose_series, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.accuracy.functions import revisions_of
from gradwatch_suites.core.case import EXECUTIONS, EXTREME, NO_DERIVATIVE, PLAIN_WAYS
from gradwatch_suites.core.expectation import DIFFERENCES

_FOUNDING = "the founding cases"
_NOTABLE, _WRONG, _EVERY = "notable", "wrong", "all"
# The parts into which an operator's cases are split: each part's name in a URL, and its label.
_PARTS = {
    _NOTABLE: "Worth a look",
    _WRONG: "Wrong",
    "points": "Boundaries",
    "arguments": "Arguments",
    "values": "Without a derivative",
    "layouts": "Layouts",
    "ways": "Ways of differentiating",
    "extreme": "Extreme inputs",
    _EVERY: "All",
}
_WHY = {
    _NOTABLE: "Worth a look are the cases that changed, went wrong, or gave NaN, inf or an error.",
    _WRONG: "These are wrong in some measured build.",
}


def show(full_history: History) -> None:
    cases = without_hidden(full_history.observed_cases, full_history.store)
    title = surface().slot()
    left, middle, right = surface().columns(3)
    with left:
        ops = sorted(cases["op"].unique())
        if cases["founding"].any():
            ops.insert(0, _FOUNDING)
        op = choose_subject("Operator", "op", ops, an_operator, resets=["call", "show"])
    with title:
        markup.show(markup.title(f"Cases by version: {op or 'an operator'}"))
    if op is None:
        return
    cases = cases[cases["founding"] if op == _FOUNDING else cases["op"] == op]
    with middle:
        dtype = choose("dtype", "dtype", sorted(cases["dtype"].unique()), "float32")
    cases = cases[cases["dtype"] == dtype]
    built_in = cases[~cases["own"]]
    with right:
        ids = (built_in if len(built_in) else cases).index.tolist()
        all_series = full_history.under(EXECUTIONS).series(ids)
        series = choose_series(full_history, all_series)
    history = full_history.under(EXECUTIONS) if series.target.is_compiled else full_history

    parts = [_other_pages(full_history, op), *_newer_elsewhere(series, all_series)]
    parts += [*_faults(full_history, op), *_built_in(history, series, built_in)]
    for at, timelines in enumerate(full_history.best_timelines(cases.index[cases["own"]].tolist())):
        parts.append(tag("h2", f"Your cases on {timelines[0].series.name}"))
        page = partial(_grid_page, timelines)
        parts.append(markup.paged(len(timelines), tables.ON_A_PAGE, f"page-yours{at}", page))
    parts.append(
        markup.remark(
            "Each cell has the verdict, and the derivative or the values. ", tables.LEGEND
        )
    )
    findings = history.findings
    findings = findings[findings["op"] == op]
    is_alike = findings[ON_ANY_HARDWARE] == [series.target.device, series.target.execution]
    only_elsewhere = is_alike.all(axis=1) & ~history.ran(series, findings["case_id"].tolist())
    findings = findings[(findings["series"] == series.name) | only_elsewhere]
    markup.show(*parts, *_findings(findings, series))
    markup.show(*tables.signatures(full_history.signature_steps([op]), when=True))


def _other_pages(history: History, op: str) -> Html:
    links = []
    if revisions_of([op]):
        links.append(markup.onward(f"The accuracy of {op}, at every value", "accuracy", op=op))
    if (history.timings["op"] == op).any() or (history.ratios["op"] == op).any():
        links.append(markup.onward(f"The speed of {op}", "speed", op=op))
    return tag("p", markup.joined(links, " · "))


def _newer_elsewhere(series: Series, all_series: Sequence[Series]) -> list[Html]:
    """Link to each like series that goes on to a later build than this one."""
    notices = []
    for each in all_series:
        is_alike = each.target.on_any_hardware == series.target.on_any_hardware
        if is_alike and each.builds[-1].version > series.builds[-1].version:
            link = markup.link(each.name, "grid", **{**surface().parameters, "device": each.name})
            notices.append(markup.notice(f"The newer {each.builds[-1].label} ran on ", link, "."))
    return notices


def _built_in(history: History, series: Series, cases: pd.DataFrame) -> list[Html]:
    """Return links to the parts of an operator's cases, and a grid of the part that is chosen."""
    call, parts = surface().parameters.get("call"), []
    if call and (cases["expr"] == call).any():
        cases = cases[cases["expr"] == call]
        parts.append(tag("p", "Only the cases of ", tag("code", call)))
    ran_on, count = _by_series(history, series, cases), len(cases)
    if not ran_on:
        return []
    cases = pd.concat(
        rows.assign(
            place=at,
            is_dull=~history.notable(each, rows.index.tolist()),
            is_wrong=history.ever_wrong(each, rows.index.tolist()),
        )
        for at, (each, rows) in enumerate(ran_on)
    )
    by_part = _by_part(cases)
    default = _NOTABLE if _NOTABLE in by_part and not call else _EVERY
    asked = surface().parameters.get("show", default)
    chosen = asked if asked in by_part else default
    kept = {name: v for name, v in surface().parameters.items() if not name.startswith("page")}
    links: list[str] = []
    for name, rows in by_part.items():
        text = f"{_PARTS[name]}: {len(rows):,}"
        link = markup.link(text, "grid", **kept | {"show": name})
        links.append(tag("b", text) if name == chosen else link)
    if not surface().is_interactive:
        links = [f"These are {len(by_part[chosen]):,} of its {len(cases):,} cases in this dtype."]
    parts += [tag("p", markup.joined(links, " · ")), markup.remark(_WHY.get(chosen, ""))]
    if asked == _WRONG != chosen:
        none = f"None of these cases was judged wrong on {series.name}."
        parts.append(
            markup.notice(none, " That says nothing of other dtypes, hardware or executions.")
        )
    for at, (each, _) in enumerate(ran_on):
        if ids := by_part[chosen].index[by_part[chosen]["place"] == at].tolist():
            page = partial(_grid_of_some, history, each, ids)
            parts += [tag("h2", f"Run only on {each.name}")] * (each.name != series.name)
            parts.append(
                markup.paged(
                    len(ids), tables.ON_A_PAGE, f"page-only{at - 1}" if at else "page", page
                )
            )
    if count > len(cases):
        parts.append(markup.remark(f"{count - len(cases):,} more weren't run on {series.name}."))
    return parts


def _by_series(
    history: History, series: Series, cases: pd.DataFrame
) -> list[tuple[Series, pd.DataFrame]]:
    """Return the cases that a series ran. The fullest series brings those that only others ran."""
    is_fullest = series.name == history.series()[0].name
    groups = []
    for each in [series, *history.series(cases.index.tolist()) * is_fullest]:
        has_run = history.ran(each, cases.index.tolist())
        if has_run.any():
            groups.append((each, cases[has_run]))
        cases = cases[~has_run]
    return groups


def _grid_of_some(history: History, series: Series, cases: list[int], at: slice) -> Html:
    return _grid(history.timelines(series, cases[at]))


def _by_part(cases: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Split cases by what is varied in them. Each part begins with its plainest notable cases."""
    cases = cases.assign(
        is_extreme=cases["impact"] == EXTREME,
        is_untitled=cases["title"] == "",
        in_another_way=~cases["way"].isin(PLAIN_WAYS),
        is_strided=cases["layout"] != "",
        is_a_form=cases["rule"] == DIFFERENCES,
    )
    order = ["is_extreme", "is_untitled", "is_dull", "in_another_way", "is_strided", "is_a_form"]
    cases = cases.sort_values(order, kind="stable")
    usual = cases[~cases["is_extreme"]]
    plain = usual[~usual["in_another_way"] & ~usual["is_strided"]]
    is_worth_a_look = ~cases["is_untitled"] | ~(cases["is_dull"] | cases["is_extreme"])
    parts = {
        _NOTABLE: cases[is_worth_a_look],
        _WRONG: cases[cases["is_wrong"]],
        "points": plain[~plain["is_a_form"] & (plain["way"] != NO_DERIVATIVE)],
        "arguments": plain[plain["is_a_form"]],
        "values": plain[plain["way"] == NO_DERIVATIVE],
        "layouts": usual[usual["is_strided"]],
        "ways": usual[usual["in_another_way"]],
        "extreme": cases[cases["is_extreme"]],
        _EVERY: cases,
    }
    return {name: rows for name, rows in parts.items() if len(rows)}


def _grid_page(timelines: Sequence[Timeline], at: slice) -> Html:
    return _grid(timelines[at])


def _grid(timelines: Sequence[Timeline]) -> Html:
    """Return a table in which a column is a run of builds where none of the cases changes."""
    builds = timelines[0].series.builds
    place = {build: at for at, build in enumerate(builds)}
    starts = sorted({place[span.builds[0]] for each in timelines for span in each.spans})
    runs = [builds[a:b] for a, b in zip(starts, [*starts[1:], len(builds)], strict=True)]
    column = {build: at for at, run in enumerate(runs) for build in run}

    def cell(tracked: TrackedCase, span: Span, hidden: str) -> Html:
        case, versions = tracked.case, extent(span.builds)
        width = column[span.builds[-1]] - column[span.builds[0]] + 1
        text = tag("span", tables.brief(span.result), hidden)
        link = markup.case_link(case.name, case.dtype, text, case.own)
        return tag("td", link, colspan=str(width), title=versions, data_label=versions)

    rows = [
        [_name(each.tracked), *map(partial(cell, each.tracked), each.spans, hidden_changes(each))]
        for each in timelines
    ]
    return markup.table(["Case", *map(extent, runs)], rows, "gw-grid")


def _name(tracked: TrackedCase) -> Html:
    """Return a link to a case. A probed case's name says little, so its call is added."""
    link = tables.link_to(tracked, tracked.case.name)
    if tracked.case.description.topic:
        return tag("div", link, tag("div", markup.faint(tracked.case.description.where)))
    if tracked.case.probed:
        return tag("div", link, tag("div", markup.faint(tracked.case.expr)))
    return link


def _faults(history: History, op: str) -> list[Html]:
    """Return links to the faults that the newest build has in an operator, compiled or not."""
    by_label: dict[str, list[Html]] = {}
    for listing in StillWrong.in_newest_builds(history):
        for fault in listing.faults_of([op]):
            link = tables.link_to(fault.lead.tracked, faults.title(listing, fault))
            by_label.setdefault(listing.label, []).append(tag("div", link))
    return [
        markup.notice(tag("b", f"Still wrong in {at}"), *links) for at, links in by_label.items()
    ]


def _findings(rows: pd.DataFrame, series: Series) -> list[Html]:
    rows = newest_first(rows[rows["kind"] != Kind.ADDED])
    table = tables.findings(rows, tables.link_to_cases(series.name), "-findings", when=True)
    return [tag("h2", "Findings, in all dtypes"), table] if len(rows) else []
