"""Format a comparison of two builds: its coverage in words, and all of it as Markdown or CSV."""

import io

import pandas as pd

from gradwatch.analysis import speed, wording
from gradwatch.analysis.diff import Diff
from gradwatch.analysis.findings import findings
from gradwatch.analysis.slowdowns import whole_steps
from gradwatch.analysis.speed_chains import Speeds
from gradwatch.model import ON_ANY_HARDWARE, TARGET, Change, Kind, Row, Target
from gradwatch.render import accuracy, signatures
from gradwatch.render.changes import CONFIRMED, as_changes, as_rows, dated_intent
from gradwatch.render.data import records, write_csv
from gradwatch.render.text import code, fenced, table
from gradwatch_suites.core.case import EAGER

UNCHECKED_OWN = "These cases of yours couldn't be checked:"
DOWNGRADE = (
    "This is a downgrade, so it undoes the changes of the releases between. What they fixed is "
    "broken again, and a thread is about the change that is undone."
)

RANDOM_STREAMS = "A new random stream is no fault, and may be another on a CPU of another maker."

_UNCONFIRMED = "no confirmed change"
_UNCHECKED = 20  # cases that are named
_CSV = [
    *("kind", "op", "case", "dtype", "device", "hardware", "before", "after", "sentence"),
    *("verdict_before", "verdict_after", "ratio", "low", "high"),
    *("upstream", "intended", "upstream_note", "own", "error", "impact", "threads", "significant"),
    "execution",
]


def shown_ratios(diff: Diff) -> pd.DataFrame:
    """Return every ratio if operators were chosen, and otherwise only the confirmed ratios."""
    return diff.speeds.confirmed if diff.ops is None else diff.speeds.every


def by_pair(ratios: pd.DataFrame) -> list[pd.DataFrame]:
    """Split ratios by their builds and by the hardware that timed them."""
    keys = ["before", "after", "device", "execution", *speed.PAIRED_BY]
    return [rows for _, rows in ratios.groupby(keys, sort=False)]


def step_lines(speeds: Speeds) -> list[str]:
    """Say in one line how each model's whole training step changes, for each device that ran it."""
    lines = []
    for rows in by_pair(whole_steps(speeds.every)):
        steps = records(rows.sort_values("ratio", ascending=False))
        by_kind: dict[str, list[str]] = {speed.SLOWER: [], speed.FASTER: [], _UNCONFIRMED: []}
        for row in steps:
            model = row["case"].partition("-")[0]
            by_kind[row["kind"] or _UNCONFIRMED].append(f"{model} {wording.ratio(row)}×")
        parts = [f"{kind} for {', '.join(models)}" for kind, models in by_kind.items() if models]
        pair, target = f"{steps[0]['before']} to {steps[0]['after']}", Target.of(steps[0])
        whose = ", in your runs" if steps[0]["yours"] else ""
        lines.append(f"A training step, {pair}, on {target}{whose}: {'; '.join(parts)}.")
    return lines


def other_rows(diff: Diff) -> list[Row]:
    """Return the rows for a diff's changes of signatures and of ranges."""
    rows = [] if diff.signatures is None else signatures.public_rows(diff.signatures)
    return rows + ([] if diff.ranges is None else accuracy.public_rows(diff.ranges))


def as_csv(diff: Diff) -> str:
    """Return a row for each change that the page shows or counts, on the page's hardware."""
    rows = as_rows(diff.changes[~diff.changes["repeats"]], shown_ratios(diff)) + other_rows(diff)
    file = io.StringIO()
    write_csv([dict.fromkeys(_CSV) | row for row in rows], _CSV, file)
    return file.getvalue()


def as_markdown(diff: Diff, first: str, second: str, execution: str, has_gaps: bool) -> str:
    """Return what the page shows: each finding, or for chosen operators each changed case."""
    only = "" if diff.ops is None else f" in {', '.join(map(code, diff.ops))}"
    parts = [f"# What changes{only} from torch {code(first)} to {code(second)}"]
    parts[0] += f", under {execution}" * (execution != EAGER)
    if only:
        parts.append("No other operator is covered here.")
    if diff.is_downgrade:
        parts.append(DOWNGRADE)
    parts += [tally(diff), *map(code, diff.coverage.warnings)]
    if has_gaps:
        parts.append("This may be incomplete, since part of the store couldn't be read.")
    if diff.coverage.unchecked_own:
        parts += [UNCHECKED_OWN, fenced("\n".join(unchecked_own(diff)))]
    for _, changes in diff.changes[~diff.changes["repeats"]].groupby(TARGET, sort=False):
        rows = map(_markdown_cells, as_changes(changes if only else findings(changes)))
        headings = ["Kind", "Change", "Case", *["Cases"] * (not only), "Impact", "Upstream"]
        parts += [f"## Behaviour on {code(str(Target.of(changes.iloc[0])))}", table(headings, rows)]
    for heading, others in (("Signatures", diff.signatures), ("Ranges of values", diff.ranges)):
        if others is not None and len(others):
            parts += [f"## {heading}", "\n".join(f"- {code(each)}" for each in others["sentence"])]
    parts += map(code, step_lines(diff.speeds))
    for pair in by_pair(shown_ratios(diff)):
        listed = records(speed.worst_first(pair) if only else speed.leading(pair))
        lines = [[row["kind"] or "not confirmed", code(row["sentence"])] for row in listed]
        parts += [f"## Speed. {code(wording.step(pair.iloc[0]))}", table(["Kind", ""], lines)]
    notes = speed_notes(diff.speeds, bool(only)) if execution == EAGER else []
    return "\n\n".join([*parts, *notes]) + "\n"


def _markdown_cells(finding: Change) -> list[str]:
    links = "; ".join(f"[{dated_intent(each, finding)}]({each.url})" for each in finding.issues)
    description = " ".join(code(text) for text in (finding.sentence, finding.error) if text)
    name = f"{code(finding.case)} {wording.whose(finding.own)}".strip()
    return [finding.kind, description, name, *filter(None, [finding.tally]), finding.impact, links]


def tally(diff: Diff) -> str:
    """Say how many cases differ, and account for the cases that couldn't be compared."""
    coverage, differing = diff.coverage, diff.differing
    count = len(differing.drop_duplicates(["revision", *ON_ANY_HARDWARE]))
    compared = wording.count(diff.compared, "compared case")
    leads = differing.drop_duplicates(["op", "own", *ON_ANY_HARDWARE])
    in_findings = wording.count(len(leads), "finding")
    parts = [f"{count:,} of {compared} {'differs' if count == 1 else 'differ'}, in {in_findings}."]
    if not diff.compared:
        parts = ["No case could be compared."]
    left_out = {
        "that only the second build can run": coverage.added,
        "that both builds refuse or lack, or that gave no steady result": coverage.refused,
        "that only one of the builds was measured on": coverage.one_sided,
        "of yours from before an edit": diff.superseded,
    }
    if reasons := [f"{number:,} {why}" for why, number in left_out.items() if number]:
        parts.append(f"Not compared: {'; '.join(reasons)}.")
    if (differing["kind"] == Kind.RANDOM).any():
        parts.append(RANDOM_STREAMS)
    if diff.signatures is None:
        parts.append(signatures.NOT_RECORDED)
    if diff.ranges is None:
        parts.append(accuracy.NOT_SWEPT)
    elif len(diff.ranges):
        parts.append(f"Besides, {wording.count(len(diff.ranges), 'range')} of values changed.")
    return " ".join(parts)


def unchecked_own(diff: Diff) -> list[str]:
    """Name the user's cases that a diff couldn't check, each with what the builds did."""
    reasons = [f"{case.name} ({case.dtype}): {why}" for case, why in diff.coverage.unchecked_own]
    if len(reasons) <= _UNCHECKED:
        return reasons
    return [*reasons[:_UNCHECKED], f"and {len(reasons) - _UNCHECKED:,} more"]


def speed_notes(speeds: Speeds, are_all_shown: bool) -> list[str]:
    """Return the caveats on a diff's ratios, or the reason why there are no ratios."""
    if speeds.every.empty and speeds.can_be_timed:
        return ["Speed: not run for this pair. `gradwatch time` measures it."]
    if speeds.every.empty:
        return ["Speed: not run, since it takes two builds and a case that is timed."]
    notes = []
    if not speeds.nearby.empty:
        notes.append("These two weren't both timed, so the speeds are of the patches that were.")
    if are_all_shown:
        notes.append(CONFIRMED)
    elif speeds.confirmed.empty:
        count = wording.count(len(speeds.every), "ratio")
        notes.append(f"Speed: no confirmed change in {count}. Choose an operator to see them.")
    return notes
