"""This page answers: I am upgrading from A to B. What changes?"""

import re
from functools import partial
from weakref import WeakKeyDictionary

import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.diff import Diff
from gradwatch.analysis.findings import findings
from gradwatch.analysis.history import History
from gradwatch.model import Change, Target
from gradwatch.render import diffs
from gradwatch_app import markup, source, tables
from gradwatch_app.choice import a_version, an_operator, choose, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.core.case import EAGER, EXECUTIONS

_ALL = "all operators"
_UNFOLDED = 3  # unchecked cases; a longer list would push the answer off the first screen
_SAME_BUILD = "From and To are the same build. Choose two."
_ONLY_ONE_BUILD = (
    "Only one build is stored here, and a comparison takes two. Measure another one first."
)
_last_diff: WeakKeyDictionary[History, tuple[tuple[str, str, str], Diff]] = WeakKeyDictionary()


def show(full_history: History) -> None:
    title = surface().slot()
    versions = [str(version) for version in reversed(full_history.versions)]
    published = {str(build.version) for build in full_history.builds if build.published}
    defaults = [version for version in versions if version in published] or versions
    columns = surface().columns(4)
    with columns[0]:
        first = choose_subject("From", "from", versions, a_version, defaults[:6][-1])
    with columns[1]:
        second = choose_subject("To", "to", versions, a_version, defaults[0])
    with columns[2]:
        op = choose_subject("Operator", "op", [_ALL, *full_history.operators], an_operator)
    with columns[3]:
        execution = choose("Execution", "execution", EXECUTIONS)
    with title:
        markup.show(markup.title(_heading(first, second, op)))
    if first is None or second is None or op is None:
        return
    if first == second:
        markup.show(markup.notice(_SAME_BUILD if len(versions) > 1 else _ONLY_ONE_BUILD))
        return
    history, flags = (
        full_history.under([execution]),
        ["--execution", execution] * (execution != EAGER),
    )
    diff = _diff(history, first, second, op)
    if diff.is_empty:
        markup.show(markup.notice("No case was measured on both builds. To measure them:"))
        only = [] if op == _ALL else ["--op", op]
        surface().code(source.command("run", first, second, *only, *flags))
        return
    notices = [diffs.DOWNGRADE] * diff.is_downgrade + diff.coverage.warnings
    markup.show(tag("p", diffs.tally(diff)), *map(markup.notice, notices))
    if count := len(diff.coverage.unchecked_own):
        reasons = (tag("div", tag("code", reason)) for reason in diffs.unchecked_own(diff))
        summary = f"{diffs.UNCHECKED_OWN} {count:,}"
        markup.show(markup.notice(markup.folded(summary, *reasons, is_open=count <= _UNFOLDED)))
    _downloads(diff, first, second, execution, bool(history.gaps))
    chosen = {"from": first, "to": second} | (
        {} if execution == EAGER else {"execution": execution}
    )
    markup.show(*_behaviour(diff.changes, chosen, op != _ALL))
    if diff.signatures is not None:
        markup.show(*tables.signatures(diff.signatures))
    if diff.ranges is not None:
        markup.show(*tables.ranges(diff.ranges))
    if execution == EAGER:
        markup.show(*_speed(diff))
    markup.show(tag("h2", "Only the operators that your code uses"))
    command = source.command("diff", first, second, *flags, "--used-in", "src/")
    surface().code(command)


def _diff(history: History, first: str, second: str, op: str) -> Diff:
    """Return a comparison. The last one is kept, since turning a page or Back asks for it again."""
    asked, diff = _last_diff.get(history, (None, None))
    if diff is None or asked != (first, second, op):
        diff = history.diff(Version(first), Version(second), None if op == _ALL else [op])
        _last_diff[history] = (first, second, op), diff
    return diff


def _heading(first: str | None, second: str | None, op: str | None) -> str:
    if not (first and second) or first == second:
        return "What changes in an upgrade"
    return f"What changes{f' in {op}' if op not in (None, _ALL) else ''} from {first} to {second}"


def _downloads(diff: Diff, first: str, second: str, execution: str, has_gaps: bool) -> None:
    only = [*(diff.ops or ()), *([] if execution == EAGER else [execution])]
    name = re.sub(r"[^\w.-]", "_", "-".join(["torch", first, "to", second, *only]))[:150]
    markdown = partial(diffs.as_markdown, diff, first, second, execution, has_gaps)
    surface().downloads(
        {
            "Download Markdown": (f"{name}.md", markdown),
            "Download CSV": (f"{name}.csv", partial(diffs.as_csv, diff)),
        }
    )


def _behaviour(changes: pd.DataFrame, chosen: dict[str, str], each: bool) -> list[Html]:
    def cases_link(finding: Change) -> Html:
        return markup.link(finding.tally, "compare", **chosen, op=finding.op)

    parts = []
    distinct = changes[~changes["repeats"]]
    for at, (_, rows) in enumerate(distinct.groupby(["device", "hardware"], sort=False)):
        parts.append(tag("h2", f"Behaviour on {Target.of(rows.iloc[0])}"))
        listed = rows if each else findings(rows)
        parts.append(tables.findings(listed, None if each else cases_link, str(at or "")))
    return parts


def _speed(diff: Diff) -> list[Html]:
    each = diff.ops is not None
    notes = diffs.speed_notes(diff.speeds, each)
    parts = [tag("h2", "Speed"), *(tag("p", note.replace("`", "")) for note in notes)]
    for at, rows in enumerate(diffs.by_pair(diffs.shown_ratios(diff))):
        listed = tables.speed(rows, each, str(at or ""))
        if not each:
            is_open = f"page-speed{at or ''}" in surface().parameters
            count = wording.count(rows["op"].nunique(), "operator")
            listed = markup.folded(f"Confirmed changes in {count}", listed, is_open=is_open)
        parts += [tag("h3", wording.step(rows.iloc[0])), listed]
    return parts
