"""Changes of behaviour and of speed as rows, as text for a terminal, and as Markdown."""

import io
from collections.abc import Mapping, Sequence

import pandas as pd

from matrix.history import changes as behaviour
from matrix.history import speed, wording
from matrix.history.changes import STEP, findings
from matrix.history.diff import Diff
from matrix.model import ON_ANY_HARDWARE, Change, Kind, Row, Target, Thread
from matrix.render.data import records, write_csv
from matrix.render.text import aligned, code, fenced, table

UNCHECKED_OWN = "These cases of yours couldn't be checked:"

INDENT = " " * 10
_FEW = 3
_UNCHECKED = 20  # cases that are named
_PLACES = 10  # listed for one operator
_CSV = [
    *("kind", "op", "case", "dtype", "device", "hardware", "before", "after", "sentence"),
    *("verdict_before", "verdict_after", "ratio", "low", "high"),
    *("upstream", "intended", "upstream_note", "own", "error"),
]

Places = Mapping[str, Sequence[str]]  # by operator, where a user's code uses it


def as_changes(rows: pd.DataFrame) -> list[Change]:
    """Return the rows of a table of changes or of findings as records."""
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
            sentence=row["sentence"],
            error=row["error"],
            own=row["own"],
            superseded=row["superseded"],
            also_on=row["also_on"],
            thread=row["thread"],
            tally=row.get("cases", ""),
        )
        for row in records(rows)
    ]


def public_rows(changes: pd.DataFrame, speed_changes: pd.DataFrame) -> list[Row]:
    """Return the rows of `--json`: the changes of behaviour, and then those of speed."""
    listed = changes[changes["listed"].fillna(True)]
    listed = listed.assign(repeats=listed["repeats"] & listed["listed"].isna())
    rows = records(listed[[*behaviour.PUBLIC, "thread"]])
    for row in rows:
        thread = row.pop("thread")
        row["upstream"] = thread and thread.url
        row["intended"] = thread and thread.intended
        row["upstream_note"] = thread and thread.note
    return rows + records(speed_changes[speed.PUBLIC])


def intent(thread: Thread) -> str:
    """Say in a few words whether a thread says that the behaviour was meant."""
    if thread.intended is None:
        return "intent not stated"
    return "intended" if thread.intended else "not intended"


def changes_text(
    changes: pd.DataFrame,
    speed_changes: pd.DataFrame,
    each: bool,
    in_full: bool,
    places: Places | None = None,
) -> str:
    """Lay out changes for a terminal, under a heading for each pair of builds.

    `each` lists every case, and not one for each finding. `in_full` spells out what is otherwise
    folded into a line. An operator's `places` are listed under its first line.
    """
    listed = changes[~changes["repeats"]] if each else findings(changes)
    unlisted = dict(places or {})
    blocks = []
    for _, rows in listed.groupby(STEP, sort=False):
        lines = _behaviour_lines(as_changes(rows), each or in_full, unlisted)
        blocks.append("\n".join([wording.step(rows.iloc[0]), *lines]))
    pairs = speed_changes.groupby([*STEP, *speed.TIMED_BY], sort=False)
    is_long = pairs.ngroups > _FEW and not each  # speed would bury the changes of behaviour
    for _, rows in pairs:
        shown = records(rows if (each or in_full) and not is_long else speed.leading(rows))
        lines = [f"Speed. {wording.step(shown[0])}.{wording.pythons(shown[0])}"]
        for row in shown[:_FEW] if is_long else shown:
            details = row["case"], wording.whose(row["own"]), row.get("cases", "")
            lines.append(entry(row["kind"], row["sentence"], *details))
            lines += _place_lines(unlisted.pop(row["op"], ()))
        if is_long and len(shown) > _FEW:
            lines.append(f"{INDENT}and {len(shown) - _FEW} smaller ones, which --each lists")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _behaviour_lines(
    changes: list[Change], spell_out_added: bool, unlisted: dict[str, Sequence[str]]
) -> list[str]:
    """Return the lines under one heading. An operator's thread is given only once there."""
    lines, folded, told = [], [], set()
    for change in changes:
        if change.kind == Kind.ADDED and not (spell_out_added or change.own):
            folded.append(change.op)
            continue
        whose = wording.whose(change.own, change.superseded)
        lines.append(entry(change.kind, change.sentence, change.case, whose, change.tally))
        if change.error:
            lines.append(f"{INDENT}{change.error}")
        if change.also_on:
            lines.append(f"{INDENT}also seen on {change.also_on}")
        if change.thread and (change.op, change.thread.url) not in told:
            told.add((change.op, change.thread.url))
            lines.append(f"{INDENT}{intent(change.thread)}: {change.thread.url}")
            lines.append(f"{INDENT}{change.thread.note}")
        lines += _place_lines(unlisted.pop(change.op, ()))
    if folded:
        lines.append(f"  {Kind.ADDED:<8}cases that now run, of {', '.join(sorted(set(folded)))}")
    return lines


def entry(kind: str, sentence: str, *details: str) -> str:
    """Return one line of a listing."""
    return f"  {kind:<8}{sentence}  [{'; '.join(filter(None, details))}]"


def _place_lines(places: Sequence[str]) -> list[str]:
    lines = [f"{INDENT}used at {place}" for place in places[:_PLACES]]
    if len(places) > _PLACES:
        lines.append(f"{INDENT}and in {len(places) - _PLACES} more places, which --json lists")
    return lines


def ratio_table(ratios: pd.DataFrame) -> str:
    """Lay out the ratios of one pair of builds for a terminal."""
    first = ratios.iloc[0]
    before, after = first["before"], first["after"]
    title = f"{after} over the baseline {before}, on {Target.of(first)}."
    lines = [["case", "pass", before, after, "ratio", "95% interval", ""]]
    for row in records(ratios):
        times = [wording.duration(row[f"seconds_{when}"]) for when in ("before", "after")]
        verdict = row["kind"] or "no confirmed change"
        names = [row["case"], wording.pass_name(row["pass"])]
        lines.append([*names, *times, wording.ratio(row), wording.interval(row), verdict])
    return f"{title}{wording.pythons(first)}\n{aligned(lines)}"


def diff_as_csv(found: Diff) -> str:
    rows = public_rows(found.changes, found.all_speed_changes)
    rows = [row for row in rows if not row.get("repeats")]
    file = io.StringIO()
    write_csv([dict.fromkeys(_CSV) | row for row in rows], _CSV, file)
    return file.getvalue()


def diff_as_markdown(found: Diff, first: str, second: str, has_gaps: bool) -> str:
    parts = [f"# What changes from torch {code(first)} to {code(second)}", tally(found)]
    parts += map(code, found.coverage.warnings)
    if has_gaps:
        parts.append("This may be incomplete, since part of the store couldn't be read.")
    if found.coverage.unchecked_own:
        parts += [UNCHECKED_OWN, fenced("\n".join(unchecked_own(found)))]
    if not found.changes.empty:
        rows = map(_markdown_cells, as_changes(findings(found.changes)))
        parts.append(table(["Kind", "Change", "Case", "Cases", "Upstream"], rows))
    for changes in (found.speed_changes, found.speed_nearby):
        for _, pair in changes.groupby(["before", "after", "device", *speed.TIMED_BY]):
            lines = [[row["kind"], code(row["sentence"])] for row in records(speed.leading(pair))]
            parts += [f"## Speed. {code(wording.step(pair.iloc[0]))}", table(["Kind", ""], lines)]
    return "\n\n".join([*parts, *speed_notes(found)]) + "\n"


def _markdown_cells(finding: Change) -> list[str]:
    link = f"[{intent(finding.thread)}]({finding.thread.url})" if finding.thread else ""
    said = " ".join(code(text) for text in (finding.sentence, finding.error) if text)
    name = f"{code(finding.case)} {wording.whose(finding.own)}".strip()
    return [finding.kind, said, name, finding.tally, link]


def tally(found: Diff) -> str:
    """Say how many cases differ, and account for those that couldn't be compared."""
    coverage, differing = found.coverage, found.differing
    count = len(differing.drop_duplicates(["revision", *ON_ANY_HARDWARE]))
    compared = wording.count(found.compared, "compared case")
    leads = differing.drop_duplicates(["op", "own", *ON_ANY_HARDWARE])
    in_findings = wording.count(len(leads), "finding")
    parts = [f"{count:,} of {compared} {'differs' if count == 1 else 'differ'}, in {in_findings}."]
    if not found.compared:
        parts = ["No case could be compared."]
    left_out = {
        "that only the second build can run": coverage.added,
        "that both builds refuse or lack, or that gave no steady result": coverage.refused,
        "that only one of the builds was measured on": coverage.one_sided,
        "of yours from before an edit": found.superseded,
    }
    if reasons := [f"{number:,} {why}" for why, number in left_out.items() if number]:
        parts.append(f"Not compared: {'; '.join(reasons)}.")
    return " ".join(parts)


def unchecked_own(found: Diff) -> list[str]:
    """Name the user's cases that a diff couldn't check, each with what the builds did."""
    reasons = [f"{case.name} ({case.dtype}): {why}" for case, why in found.coverage.unchecked_own]
    if len(reasons) <= _UNCHECKED:
        return reasons
    return [*reasons[:_UNCHECKED], f"and {len(reasons) - _UNCHECKED:,} more"]


def speed_notes(found: Diff) -> list[str]:
    """Say what a reader has to know about the speeds of a diff, or about their absence."""
    if not found.timed:
        return ["Speed: not run for this pair. `gradwatch time` measures it."]
    if not found.speed_nearby.empty:
        return ["These two weren't both timed, so the speeds are of the patches that were."]
    if found.speed_changes.empty:
        return ["Speed: no confirmed change."]
    return []
