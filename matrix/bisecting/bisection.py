"""One bisection, from its ends to its answer."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from matrix.bisecting import answer, drafting
from matrix.bisecting.answer import Question
from matrix.bisecting.candidates import Candidates
from matrix.bisecting.handover import write_handover
from matrix.bisecting.narrowing import Narrowing
from matrix.bisecting.of_case import CaseTrial, stored_series
from matrix.bisecting.of_script import Flaky, ScriptTrial
from matrix.bisecting.of_speed import SpeedTrial
from matrix.builds import specs
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import Unavailable
from matrix.store.rows import Row
from matrix.store.store import Store


@dataclass
class Bisection:
    question: Question
    narrowing: Narrowing
    candidates: Candidates
    store: Store  # with the published history, unless --results is given
    again: bool
    rows: list[Row] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def run(self, folder: Path | None) -> None:
        self._recall()
        try:
            self.narrowing.run(self._nightlies)
        except Flaky as error:
            hint = "Seed it, print no times, or judge it with --by exit."
            raise Unavailable(f"{error} Nothing can be claimed. {hint}") from error
        narrowing = self.narrowing
        if not narrowing.telling:
            causes = (
                f"{b}: {s.said}" for b, s in narrowing.trial.seen.items() if b in narrowing.builds
            )
            raise Unavailable("\n  ".join(["No build could be put to the question:", *causes][:9]))
        is_fresh = self.again or bool(narrowing.tried) or not self.question.may_be_published
        self._answer(is_fresh)
        if len(narrowing.telling) == 1:
            self.failures.append("Only one build could be put to the question.")
        if not self.failures:
            self._write(folder or self._folder(), is_fresh)

    def _nightlies(self) -> Sequence[Version]:
        trial, inside = self.narrowing.trial, self.narrowing.inside(self.candidates.nightlies)
        if isinstance(trial, ScriptTrial | SpeedTrial) and not self.again:
            trial.recall(inside)
        return inside

    def _recall(self) -> None:
        trial, builds = self.narrowing.trial, self.narrowing.builds
        if isinstance(trial, ScriptTrial | SpeedTrial) and not self.again:
            trial.recall([*builds, *self.candidates.releases[-1:]])
        if not isinstance(trial, CaseTrial):
            return
        pythons = [build for build in builds if isinstance(build, Interpreter)]
        stored = stored_series(self.store, trial.case, trial.expected, pythons)
        trial.seen = stored.pop((self.question.device, self.question.hardware), {})
        if self.narrowing.is_done or not self.question.may_be_published:
            return
        for (device, hardware), seen in stored.items():
            other = replace(self.narrowing, trial=replace(trial, seen=seen))
            if device == trial.device and other.is_done and other.telling:
                self._borrow(other, hardware)
                return

    def _borrow(self, other: Narrowing, hardware: str) -> None:
        """Another kind of hardware has the answer. Its results never mix with those made here."""
        if not self.again and not (other.transitions and other.inside(self.candidates.nightlies)):
            self.narrowing, self.question = other, replace(self.question, hardware=hardware)
            return
        spans = [(t.before, *t.skipped, t.after) for t in other.transitions]
        kept = {build for span in spans for build in span} or {other.telling[0], other.telling[-1]}
        if len(kept) > 1:
            self.narrowing.builds = sorted(kept, key=specs.version)
            for build in self.narrowing.unmeasured:  # all, since a break and its fix cancel out
                self.narrowing.try_build(build)

    def _answer(self, repeat: bool) -> None:
        trial = self.narrowing.trial
        for found in self.narrowing.transitions:
            try:
                holds = not repeat or trial.holds(found.before, found.after)
                repeated = repeat
            except Unavailable as error:  # a stored nightly's wheel may be gone
                self.lines.append(
                    f"{found.before} and {found.after} couldn't both be run again. {error}"
                )
                holds, repeated = not self.question.is_speed, False
            if holds:
                self.rows.append(answer.row_of(self.question, trial, found, repeated))
                self.lines += [*answer.lines_of(self.question, self.rows[-1], found), ""]
            else:
                why = "gradual, or noise" if self.question.is_speed else "flaky"
                pair = f"between {found.before} and {found.after}"
                self.failures.append(
                    f"The difference {pair} didn't hold when repeated: it is {why}."
                )
        self.lines += answer.caveats(self.narrowing)

    def _write(self, folder: Path, with_report: bool) -> None:
        narrowing = self.narrowing
        for found in narrowing.transitions:
            pair = f"{specs.version(found.before)}-to-{specs.version(found.after)}"
            start = write_handover(folder / pair, narrowing.trial, found)
            self.lines.append(f"To go on to one commit, run this in a checkout of PyTorch: {start}")
        if not with_report:
            self.lines.append(
                "This is from stored results. --again runs both sides, and drafts a report."
            )
            return
        newest: Build = max(
            [*self.candidates.releases[-1:], narrowing.telling[-1]], key=specs.version
        )
        try:
            path, reasons = drafting.write_report(
                folder, self.question, narrowing, self.rows, newest, self.store
            )
        except (Unavailable, Flaky) as error:
            self.failures.append(
                f"No report was drafted, since what it quotes couldn't be run. {error}"
            )
            return
        self.lines += [*reasons, f"The draft of a report, which hasn't been posted: {path}"]
        for row in self.rows:
            row["report"] = str(path)

    def _folder(self) -> Path:
        question = self.question
        identity = (
            f"{question.case.revision if question.case else ''} {question.name} {question.device}"
        )
        digest = hashlib.sha256(f"{identity} {question.is_speed}".encode()).hexdigest()[:6]
        slug = "-".join(re.findall(r"[A-Za-z0-9_]+", question.name))[:50]
        return self.store.folder / "bisect" / f"{slug or 'case'}-{digest}"
