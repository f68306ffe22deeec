"""Bisect a user's script, by how it ends or by what it prints."""

import contextlib
import difflib
import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from matrix.bisecting.trial import Seen
from matrix.builds import extras
from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build
from matrix.errors import BadInput
from matrix.folders import atomic
from matrix.measuring.launching import build_variables
from matrix.measuring.site import Site
from matrix.quiet import busy
from suites.benchmarks.script import MAX_OUTPUT, Ending, Flood, run_script


class By(StrEnum):
    exit = "exit"
    output = "output"


class Flaky(Exception):
    """The script disagrees with itself, so no search of it could mean anything."""


@dataclass(frozen=True)
class Runs:
    build: str
    endings: tuple[Ending, ...]  # two, so that chance doesn't pass for a change


def run_on(interpreter: Interpreter, script: Path, timeout: float) -> Ending:
    try:
        with busy():
            python = str(interpreter.executable)
            return run_script(python, str(script), build_variables(interpreter), timeout)
    except Flood as error:
        raise BadInput(
            f"{script.name} prints more than the limit of {MAX_OUTPUT:,} bytes."
        ) from error


@dataclass
class ScriptTrial:
    site: Site
    script: Path
    by: By | None  # by default, the exit status if any two builds differ in it
    seen: dict[Build, Seen] = field(default_factory=dict)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.script.name
        sources = [self.script, *sorted(self.script.parent.glob("*.py"))[:200]]
        what_runs = [
            hashlib.sha256(path.read_bytes()).hexdigest() for path in sources if path.is_file()
        ]
        site = self.site
        what_runs += [
            extras.digest(site.packages),
            site.hardware.machine,
            f"{site.cuda} {site.timeout}",
        ]
        self._key = hashlib.sha256(" ".join(what_runs).encode()).hexdigest()[:16]

    def recall(self, builds: Sequence[Build]) -> None:
        """What earlier commands saw of this very script, with the same modules beside it."""
        for build in builds:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._note(build, *json.loads(self._journal(build).read_text()))

    def measure(self, build: Build) -> None:
        with self.site.open(build) as python:
            endings = [run_on(python, self.script, self.site.timeout) for _ in range(2)]
        entry = [python.build, python.commit, python.previous, endings]
        self._note(build, *json.loads(json.dumps(entry)))
        if self.seen[build].value is not None:  # the user may yet mend what made it fail
            with atomic(self._journal(build)) as draft:
                draft.write_text(json.dumps(entry))

    def behaviours(self, builds: Sequence[Build]) -> list[Hashable]:
        found: list[Hashable] = []
        by_output = self.is_by_output(builds)
        for build in builds:
            runs = self.seen[build].value
            first, *others = {self.key(ending, runs.build, by_output) for ending in runs.endings}
            if others:
                self._journal(build).unlink(missing_ok=True)
                raise Flaky(f"{self.name} did two different things in two runs on torch {build}.")
            found.append(first)
        return found

    def is_by_output(self, builds: Sequence[Build]) -> bool:
        exits = {self.seen[build].value.endings[0].by_exit for build in builds}
        return self.by == By.output or (self.by is None and len(exits) == 1 and len(builds) > 1)

    @staticmethod
    def key(ending: Ending, build: str, by_output: bool) -> tuple[str, ...]:
        return (ending.by_exit, ending.by_output(build)) if by_output else (ending.by_exit,)

    def holds(self, before: Build, after: Build) -> bool:
        by_output = self.is_by_output([before, after])
        for build in dict.fromkeys((before, after)):
            runs = self.seen[build].value
            with self.site.open(build) as python:
                again = run_on(python, self.script, self.site.timeout)
            if self.key(again, runs.build, by_output) != self.key(
                runs.endings[0], runs.build, by_output
            ):
                self._journal(build).unlink(missing_ok=True)
                return False
        return True

    def change(self, before: Build, after: Build) -> tuple[str, str]:
        sides = [self.seen[build].value for build in (before, after)]
        exits = [runs.endings[0].by_exit for runs in sides]
        if exits[0] != exits[1]:
            its_kind = (
                {0: "broke", 1: "fixed"}[exits.index("passes")] if "passes" in exits else "changed"
            )
            return its_kind, f"{self.name} {exits[0]} → {exits[1]}"
        old, new = (runs.endings[0].by_output(runs.build).splitlines() for runs in sides)
        edits = difflib.SequenceMatcher(None, old[:1000], new[:1000]).get_opcodes()
        a, b, c, d = next((edit[1:] for edit in edits if edit[0] != "equal"), (-1, None, -1, None))
        return (
            "changed",
            f"{self.name} prints {' '.join(old[a:b])[:100]} → {' '.join(new[c:d])[:100]}",
        )

    def _note(
        self,
        build: Build,
        name: str,
        commit: str,
        previous: str | None,
        endings: list[list[object]],
    ) -> None:
        runs = Runs(name, tuple(Ending._make(each) for each in endings))
        first = runs.endings[0]
        if not any(ending.tells for ending in runs.endings):
            self.seen[build] = Seen(first.error or f"exit status {first.status}", commit, previous)
            return
        printed = " ".join(first.output.split())[:100]
        said = first.by_exit + f", and prints {printed}" * bool(printed)
        self.seen[build] = Seen(said, commit, previous, None, runs)

    def _journal(self, build: Build) -> Path:
        identity = f"{build.build}-{build.commit}" if isinstance(build, Interpreter) else str(build)
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self.site.store.folder / "bisect" / f"runs-{self._key}" / f"{name}.json"
