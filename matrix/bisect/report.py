"""Decide which transition a report is about and where its code is run, and write its files."""

from pathlib import Path

from matrix.bisect import compiled
from matrix.bisect.draft import POLICY, Facts, draft, reasons_not_to_file
from matrix.bisect.evidence import gather
from matrix.bisect.narrowing import Narrowing
from matrix.bisect.trials import CaseTrial
from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.folders import atomic
from matrix.model import Kind, Row, Verdict
from matrix.render.terminal import say
from matrix.render.text import anonymous


def write_report(
    folder: Path, narrowing: Narrowing, rows: list[Row], newest: Build, own: Interpreter | None
) -> tuple[Path, list[str]]:
    """Write the draft and its reproducer. Return the draft, and what to know before filing it.

    With a Python of the user's `own`, everything is run on that, and nothing is installed.
    """
    trial, telling = narrowing.trial, narrowing.telling
    focus = _focus(rows, trial.seen[telling[-1]].verdict)
    sides = [telling[0], telling[-1]]
    if focus:
        found = narrowing.transitions[rows.index(focus)]
        sides = [found.before, found.after]
    affected = sides[0] if focus and focus["kind"] == Kind.FIXED else sides[1]
    newest = max(newest, telling[-1], key=specs.version)
    if not own and newest not in trial.seen and narrowing.can_afford(newest):
        narrowing.try_build(newest)
    persists = None
    if newest in trial.seen and trial.seen[newest].value is not None:
        persists = trial.persists(sides, affected, newest)

    seen, others = trial.seen[affected], [side for side in sides if side != affected]
    if own and isinstance(trial, CaseTrial):
        affected, seen, others = own, trial.seen_again_on(own, affected), []
        if specs.version(own) >= specs.version(newest) and newest not in trial.seen:
            newest, persists = own, True
    evidence = gather(trial, affected, seen, others)
    script = evidence.script
    text = script if isinstance(script, str) else script.read_text("utf-8-sig", "replace")
    facts = Facts(trial, text, rows, focus, sides, affected, seen, newest, persists, evidence)
    if anonymous(text) != text:
        say("The reproducer holds a path or a name of yours. Read it before you post.")
    for name, content in (("reproducer.py", text), ("report.md", draft(facts))):
        with atomic(folder / name) as file:
            file.write_text(content, encoding="utf-8")
    said = [compiled.backends_told(evidence.backends)] if trial.target.is_compiled else []
    own_words = f"Before you file it, check it and add your own words, as PyTorch asks: {POLICY}"
    return folder / "report.md", [*said, *(reasons_not_to_file(facts) or [own_words])]


def _focus(rows: list[Row], newest_verdict: Verdict | None) -> Row | None:
    """Return the break that is still there, or else the last fix, or else the last change."""
    wanted = Kind.BROKE if newest_verdict in (Verdict.WRONG, None) else Kind.FIXED
    pressing = [row for row in rows if row["kind"] == wanted]
    return (pressing or rows)[-1] if rows else None
