"""Format changes of behaviour and of speed, as rows and as text for a terminal."""

from collections import Counter

import pandas as pd

from gradwatch.analysis import changes as behaviour
from gradwatch.analysis import speed, wording
from gradwatch.analysis.changes import STEP
from gradwatch.analysis.findings import findings
from gradwatch.model import Change, Kind, Row, Target, UpstreamIssue
from gradwatch.render.data import records
from gradwatch.render.text import aligned
from gradwatch_suites.core.case import EXTREME

INDENT = " " * 10
CONFIRMED = (
    f"A change is confirmed when its whole 95% interval lies beyond {speed.SMALLEST_CHANGE:g}× "
    f"either way, after at least {speed.ROUNDS_FOR_A_CLAIM} rounds. Across several releases, one "
    "of the steps has to be confirmed too. An unconfirmed ratio doesn't mean that nothing changed."
)
FALLBACK = "It ran on a fall-back kernel, since the device has no instructions for its dtype."
_FEW, _FOR_ONE_PAIR = (
    3,
    6,
)  # changes of speed, where many pairs of builds are listed and where one is


def as_changes(rows: pd.DataFrame) -> list[Change]:
    """Convert each row of a table of changes or of findings to a Change."""
    return [
        Change(
            case=row["case"],
            op=row["op"],
            dtype=row["dtype"],
            target=Target.of(row),
            kind=Kind(row["kind"]),
            before=row["before"],
            after=row["after"],
            adjacent=row["adjacent"],
            impact=row["impact"],
            sentence=row["sentence"],
            error=row["error"],
            own=row["own"],
            superseded=row["superseded"],
            also_on=row["also_on"],
            issues=row["threads"],
            tally=row.get("cases", ""),
        )
        for row in records(rows)
    ]


def empty_row() -> Row:
    """Return every field of a change of behaviour, unset, for the rows of other kinds of change."""
    empty: Row = dict.fromkeys([*behaviour.PUBLIC, "upstream", "intended", "upstream_note"])
    flags = dict.fromkeys(("founding", "own", "superseded", "repeats"), False)
    return empty | flags | {"threads": []}


def public_rows(changes: pd.DataFrame, speed_changes: pd.DataFrame) -> list[Row]:
    """Return the rows of `--json`: the changes of behaviour, and then the changes of speed."""
    listed = changes[changes["listed"].fillna(True)]
    listed = listed.assign(repeats=listed["repeats"] & listed["listed"].isna())
    return as_rows(listed, speed_changes)


def as_rows(changes: pd.DataFrame, speed_changes: pd.DataFrame) -> list[Row]:
    """Return a row with the public fields for each change of behaviour and of speed."""
    rows = records(changes[[*behaviour.PUBLIC, "threads"]])
    for row in rows:
        issues = row.pop("threads")
        last = issues[-1] if issues else None
        row["upstream"] = last and last.url
        row["intended"] = last.intended if last and not last.undone else None
        row["upstream_note"] = last and note(last)
        row["threads"] = [issue.url for issue in issues]
    return rows + records(speed_changes[speed.PUBLIC])


def intent(issue: UpstreamIssue) -> str:
    """Say in a few words whether an upstream issue calls the behaviour intended."""
    if issue.undone:
        return f"undoes a change of {issue.release}"
    if issue.intended is None:
        return "intent not stated"
    return "intended" if issue.intended else "not intended"


def dated_intent(issue: UpstreamIssue, change: Change) -> str:
    """Return an issue's intent, with the issue's release if the change spans several releases."""
    if change.adjacent or issue.undone or not issue.release:
        return intent(issue)
    return f"in {issue.release}, {intent(issue)}"


def intent_for_a_case(issue: UpstreamIssue) -> str:
    """Return an issue's intent, with its release, since the case may have changed in others too."""
    return f"on the change in {issue.release}, {intent(issue)}" if issue.release else intent(issue)


def note(issue: UpstreamIssue) -> str:
    """Return an issue's note. For a downgrade, add that the issue's change is undone."""
    if issue.undone:
        return f"Going back undoes what {issue.release} did. The thread on that: {issue.note}"
    return issue.note


def changes_text(
    changes: pd.DataFrame, speed_changes: pd.DataFrame, each: bool, in_full: bool
) -> str:
    """Lay out changes for a terminal, under a heading for each pair of builds.

    `each` lists every case instead of one case for each finding. `in_full` lists the added cases,
    the random streams and the extreme inputs, which are otherwise folded into a line each.
    """
    listed = changes[~changes["repeats"]] if each else findings(changes)
    blocks = []
    for _, rows in listed.groupby(STEP, sort=False):
        lines = _behaviour_lines(as_changes(rows), each or in_full)
        blocks.append("\n".join([wording.step(rows.iloc[0]), *lines]))
    pairs = speed_changes.groupby([*STEP, *speed.PAIRED_BY], sort=False)
    is_long = (pairs.ngroups > _FEW or not in_full) and not each  # it would bury the behaviour
    for _, rows in pairs:
        shown = records(speed.leading(rows) if is_long else speed.worst_first(rows))
        lines = [f"Speed. {wording.step(shown[0])}.{wording.pythons(shown[0])}"]
        most = (_FEW if pairs.ngroups > _FEW else _FOR_ONE_PAIR) if is_long else len(shown)
        for row in shown[:most]:
            details = row["case"], wording.whose(row["own"]), row.get("cases", "")
            lines.append(entry(row["kind"], row["sentence"], *details))
        if rest := Counter(row["kind"] for row in shown[most:]):
            counts = ", ".join(f"{count} {kind}" for kind, count in rest.items())
            lines.append(f"{INDENT}and more, which --each lists: {counts}")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _behaviour_lines(changes: list[Change], in_full: bool) -> list[str]:
    """Return the lines under one heading, citing each issue only once for an operator."""
    lines, added, extreme, random, cited = [], [], [], [], set[tuple[str, str]]()
    folds = not in_full and sum(change.impact == EXTREME for change in changes) > 1
    for change in changes:
        if change.kind == Kind.ADDED and not (in_full or change.own):
            added.append(change.op)
        elif change.impact == EXTREME and folds and not change.own:
            extreme.append(change.op)
        elif change.kind == Kind.RANDOM and not in_full:
            random.append(change.op + f" ({change.dtype})" * (change.dtype != "float32"))
        else:
            lines += change_lines(change, cited)
    if random:
        names = ", ".join(sorted(random))
        lines.append(f"  {Kind.RANDOM:<8}one seed gives other numbers in or after {names}")
    if extreme:
        lines.append(f"  extreme only at NaN, inf, overflow or empty inputs: {', '.join(extreme)}")
    if added:
        lines.append(f"  {Kind.ADDED:<8}cases that now run, of {', '.join(sorted(set(added)))}")
    return lines


def change_lines(change: Change, cited: set[tuple[str, str]]) -> list[str]:
    """Return the lines for one change, with the issues that aren't in `cited` yet.

    `cited` holds pairs of an operator and an issue's URL. This change's pairs are added to it.
    """
    whose = wording.whose(change.own, change.superseded)
    lines = [change.error, change.also_on and f"also seen on {change.also_on}"]
    for issue in change.issues:
        if (change.op, issue.url) not in cited:
            cited.add((change.op, issue.url))
            lines += [f"{dated_intent(issue, change)}: {issue.url}", note(issue)]
    first = entry(change.kind, change.sentence, change.case, whose, change.tally)
    return [first, *(INDENT + line for line in lines if line)]


def entry(kind: str, sentence: str, *details: str) -> str:
    """Return one line of a listing."""
    return f"  {kind:<8}{sentence}  [{'; '.join(filter(None, details))}]"


def ratio_table(ratios: pd.DataFrame) -> str:
    """Lay out the ratios of one pair of builds for a terminal."""
    first = ratios.iloc[0]
    before, after = first["before"], first["after"]
    title = f"{after} over the baseline {before}, on {Target.of(first)}."
    lines = [["case", "pass", before, after, "ratio", "95% interval", ""]]
    for row in records(ratios):
        times = [wording.amount(row, when) for when in ("before", "after")]
        verdict = row["kind"] or "no confirmed change"
        names = [row["case"] + " *" * row["fallback"], wording.pass_name(row["pass"])]
        lines.append([*names, *times, wording.ratio(row), wording.interval(row), verdict])
    note = f"\n* {FALLBACK}" if ratios["fallback"].any() else ""
    return f"{title}{wording.pythons(first)}\n{aligned(lines)}{note}"
