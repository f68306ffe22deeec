"""Choose what a report is about, run what it quotes, and write it."""

from collections.abc import Mapping
from pathlib import Path

from matrix.bisecting import evidence, report
from matrix.bisecting.answer import Question
from matrix.bisecting.narrowing import Narrowing
from matrix.bisecting.of_case import CaseTrial, stored_series
from matrix.bisecting.of_script import ScriptTrial
from matrix.bisecting.of_speed import SpeedTrial
from matrix.bisecting.trial import Seen, Trial
from matrix.builds import specs
from matrix.builds.specs import Build
from matrix.folders import atomic
from matrix.store.rows import Row
from matrix.store.store import Store
from matrix.writing.privacy import anonymous
from suites.benchmarks.program import reproducer, timed_reproducer


def write_report(
    folder: Path,
    question: Question,
    narrowing: Narrowing,
    rows: list[Row],
    newest: Build,
    store: Store,
) -> tuple[Path, list[str]]:
    """Gives the draft, and any reasons not to file it."""
    trial, site, telling = narrowing.trial, narrowing.site, narrowing.telling
    focus = focus_of(rows, trial.seen[telling[-1]].verdict)
    sides = [telling[0], telling[-1]]
    if focus:
        found = narrowing.transitions[rows.index(focus)]
        sides = [found.before, found.after]
    affected = sides[0] if focus and focus["kind"] == "fixed" else sides[1]
    newest = max(newest, telling[-1], key=specs.version)
    if newest not in trial.seen and narrowing.can_afford(newest):
        narrowing.try_build(newest)

    expected = trial.expected if isinstance(trial, CaseTrial) else None
    script = _script(trial)
    text = script if isinstance(script, str) else script.read_text("utf-8-sig", "replace")
    estimated = trial.case if isinstance(trial, CaseTrial) and not expected else None
    facts = report.Facts(
        question=question,
        expected=expected,
        script=text,
        packages=[each.name for each in site.packages],
        rows=rows,
        focus=focus,
        sides=sides,
        affected=affected,
        newest=newest,
        persists=_persists(trial, sides, affected, newest),
        seen=trial.seen,
        by_device=_by_device(question, trial, store),
        evidence=evidence.gather(site, script, sides, affected, estimated),
    )
    if anonymous(text) != text:
        site.reporter.say(
            "The reproducer holds a path or a name of yours. Read it before you post."
        )
    for name, content in (("reproducer.py", text), ("report.md", report.draft(facts))):
        with atomic(folder / name) as draft:
            draft.write_text(content, encoding="utf-8")
    return folder / "report.md", report.reasons_not_to_file(facts)


def focus_of(rows: list[Row], newest_verdict: str | None) -> Row | None:
    """The break that is still there, or else the last fix, or else the last change."""
    wanted = "broke" if newest_verdict in ("wrong", None) else "fixed"
    pressing = [row for row in rows if row["kind"] == wanted]
    return (pressing or rows)[-1] if rows else None


def _script(trial: Trial) -> str | Path:
    if isinstance(trial, ScriptTrial):
        return trial.script
    if isinstance(trial, SpeedTrial):
        return timed_reproducer(trial.case, trial.device, trial.timed_pass)
    assert isinstance(trial, CaseTrial)
    return reproducer(trial.case, trial.device)


def _persists(trial: Trial, sides: list[Build], affected: Build, newest: Build) -> bool | None:
    if newest not in trial.seen or trial.seen[newest].value is None:
        return None
    builds = list(dict.fromkeys([*sides, newest]))
    if isinstance(trial, SpeedTrial):  # nearer to the affected side than to the other
        here, *ends = (trial.seen[build].value.ratio for build in (newest, *sides))
        return sides[int(abs(here - ends[1]) <= abs(here - ends[0]))] == affected
    keys = dict(zip(builds, trial.behaviours(builds), strict=True))
    return keys[newest] == keys[affected]


def _by_device(
    question: Question, trial: Trial, store: Store
) -> Mapping[str, Mapping[Build, Seen]]:
    found = {(question.device, question.hardware): trial.seen}
    if isinstance(trial, CaseTrial):
        for series, seen in stored_series(store, trial.case, trial.expected).items():
            found[series] = seen | found.get(series, {})
    named = {f"{device} ({hardware})": seen for (device, hardware), seen in sorted(found.items())}
    others = {"cpu", "cuda"} - {device for device, _ in found} if question.case else ()
    return named | {device: {} for device in others}
