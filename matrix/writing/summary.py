"""A night, as Markdown and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from matrix.history import wording
from matrix.nightly.news import FLOOD
from matrix.nightly.nights import DEVICES_DIFFER, Finding, Night
from matrix.store.rows import Row
from matrix.writing.text import code, fenced, table

_MOST = 60  # lines of one list, which keeps an issue within GitHub's limit
_HEADLINES = {
    "failed": "Some work couldn't be done. It is tried again next time.",
    "findings": "There are new findings.",
    "recovered": "An earlier finding is gone.",
    "quiet": "No new finding.",
    "no new build": "There was no new build, so nothing was measured.",
}


def headline(night: Night) -> str:
    return _HEADLINES[night.outcome]


def as_markdown(night: Night) -> str:
    parts = [f"# gradwatch, {night.date:%Y-%m-%d %H:%M} UTC: {night.outcome}", headline(night)]
    for title, builds in (("Measured", night.measured), ("Left for next time", night.left)):
        parts += [f"{title}: {', '.join(map(code, builds))}"] * bool(builds)
    parts += [announcement(night.findings)] * bool(night.findings)
    if night.failures:
        parts += ["## Failures", *(fenced(failure) for failure in night.failures[:_MOST])]
    if night.against_release:
        lines = (f"- {code(line)}" for line in night.against_release[-_MOST:])
        parts += ["## Against the newest release", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def announcement(found: Sequence[Finding]) -> str:
    parts = []
    for title, recovery in (("New findings", False), ("Recovered", True)):
        rows = [
            [
                *map(code, (each.kind, builds(each), each.sentence[:300], extent(each))),
                "yes" if each.confirmed else "no",
            ]
            for each in found
            if each.recovery == recovery
        ]
        if rows:
            headings = ["Kind", "Builds", "Change", "Cases", "Both run again"]
            parts += [f"## {title}", table(headings, rows[:_MOST])]
            parts += [f"And {len(rows) - _MOST} more, in the JSON file."] * (len(rows) > _MOST)
    return "\n\n".join(parts)


def builds(finding: Finding) -> str:
    if finding.kind == DEVICES_DIFFER:
        return f"{finding.after}, from the CPU to {finding.hardware}"
    return f"{finding.before} → {finding.after}, on {finding.device} ({finding.hardware})"


def extent(finding: Finding) -> str:
    cases = wording.count(len(finding.revisions), "case")
    if len(finding.ops) > FLOOD:
        return f"a flood: {cases} of {len(finding.ops)} operators, such as {finding.case}"
    return f"{cases}, such as {finding.case}" if len(finding.revisions) > 1 else finding.case


def as_row(night: Night) -> Row:
    return {"outcome": night.outcome, **asdict(night)}
