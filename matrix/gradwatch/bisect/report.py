"""Choose the transition that a report is about, gather its evidence, and write its files."""

from pathlib import Path

from gradwatch import progress
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.bisect.draft import ReportData, TitledFault, draft, form_for, reasons_not_to_file
from gradwatch.bisect.evidence import gather
from gradwatch.bisect.narrowing import Narrowing
from gradwatch.bisect.result import DraftedReport
from gradwatch.bisect.subjects import CaseSubject, Subject
from gradwatch.builds import specs
from gradwatch.builds.interpreter import Interpreter
from gradwatch.builds.specs import Build
from gradwatch.folders import atomic
from gradwatch.model import Kind, Row, Verdict
from gradwatch.render import faults
from gradwatch.render.text import anonymous


def write_report(
    folder: Path, narrowing: Narrowing, rows: list[Row], newest: Build, own: Interpreter | None
) -> DraftedReport:
    """Write the report and its reproducer to a folder.

    If `own` is the user's Python, everything runs on its torch, and nothing is installed.
    """
    subject, conclusive = narrowing.subject, narrowing.conclusive
    focus = _focus(rows, subject.results[conclusive[-1]].verdict)
    sides = [conclusive[0], conclusive[-1]]
    if focus:
        found = narrowing.transitions[rows.index(focus)]
        sides = [found.before, found.after]
    affected = sides[0] if focus and focus["kind"] == Kind.FIXED else sides[1]
    newest = max(newest, conclusive[-1], key=specs.version)
    if not own and newest not in subject.results and narrowing.can_afford(newest):
        narrowing.try_build(newest)
    persists = None
    if newest in subject.results and subject.results[newest].value is not None:
        persists = subject.persists(sides, affected, newest)

    fault = _fault_of(subject, newest if persists else affected)
    if fault and persists and not own and subject.results[newest].verdict == Verdict.WRONG:
        affected = newest  # PyTorch's form asks whether the newest build has a fault
    affected_result, others = (
        subject.results[affected],
        [side for side in sides[: 1 if fault and affected == newest else 2] if side != affected],
    )
    if own and isinstance(subject, CaseSubject):
        affected, affected_result, others = own, subject.reproduce_on(own, affected), []
        if specs.version(own) >= specs.version(newest) and newest not in subject.results:
            newest, persists = own, True
    evidence = gather(subject, affected, affected_result, others)
    script = evidence.script
    text = script if isinstance(script, str) else script.read_text("utf-8-sig", "replace")
    data = ReportData(
        subject,
        text,
        rows,
        focus,
        sides,
        affected,
        affected_result,
        newest,
        persists,
        evidence,
        fault,
    )
    if anonymous(text) != text:
        progress.warn("The reproducer holds a path or a name of yours. Read it before you post.")
    for name, content in (("reproducer.py", text), ("report.md", draft(data))):
        with atomic(folder / name) as file:
            file.write_text(content, encoding="utf-8")
    return DraftedReport(
        folder / "report.md", form_for(data), reasons_not_to_file(data), evidence.backends
    )


def _fault_of(subject: Subject, build: Build) -> TitledFault | None:
    """Return the fault under which `gradwatch wrong` lists a built-in case in a build, if any."""
    if not (isinstance(subject, CaseSubject) and subject.is_built_in):
        return None
    history = History(subject.context.store, [subject.target.execution])
    for listing in StillWrong.on_each_target(history, specs.version_or_identity(build)):
        is_here = listing.series.target.device == subject.target.device
        if is_here and (fault := listing.fault_with(subject.case)):
            return TitledFault(fault, faults.title(listing, fault.in_the_call_of(subject.case)))
    return None


def _focus(rows: list[Row], newest_verdict: Verdict | None) -> Row | None:
    """Return the break that persists, or else the last fix, or else the last change."""
    wanted = Kind.BROKE if newest_verdict in (Verdict.WRONG, None) else Kind.FIXED
    of_that_kind = [row for row in rows if row["kind"] == wanted]
    return (of_that_kind or rows)[-1] if rows else None
