"""Compare two builds for the operators and the APIs that a user's code uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from gradwatch import progress
from gradwatch.analysis.diff import Diff
from gradwatch.analysis.history import History
from gradwatch.analysis.signatures import is_of_operators
from gradwatch.model import BuildId
from gradwatch.upgrade.accepted import AcceptedPlaces
from gradwatch.upgrade.check import Place, UpgradeCheck, apis_of, calls_of, places_of, uses_of
from gradwatch.upgrade.reached_lines import ReachedLines, reached_lines
from gradwatch.upgrade.uses import Usage
from gradwatch_suites.core.case import EAGER, INDUCTOR
from gradwatch_suites.own_cases.writing import case_file_text

DEFAULT_BACKEND = INDUCTOR  # of torch.compile

Build = Version | BuildId


@dataclass
class Upgrade:
    """What a move from one build to another means for one body of code."""

    history: History
    builds: tuple[Build, Build]
    usage: Usage
    used: list[str]  # the operators that were found by reading the code
    diff: Diff  # of the operators that the code uses, or of all operators if a command ran
    check: UpgradeCheck
    reached: ReachedLines | None  # None unless a command ran

    @classmethod
    def of(
        cls,
        history: History,
        builds: tuple[Build, Build],
        usage: Usage,
        ops: Sequence[str] | None,
        command: str | None,
    ) -> "Upgrade":
        """Compare two builds for what the code uses, or for what a shell command executes."""
        uses = uses_of(history, usage, ops)
        diff = history.diff(*builds, list(uses) if command is None else ops)
        used = diff.changes[diff.changes["op"].isin(list(uses))]
        places, reached = places_of(history, used, usage, uses), None
        if command is not None:
            reached = reached_lines(command, history, diff.changes, uses, places)
            diff, places = replace(diff, changes=reached.changes), reached.places
            if diff.ranges is not None:
                diff = replace(diff, ranges=diff.ranges[diff.ranges["op"].isin(list(uses))])
        first, second = map(history.names, builds)
        apis = apis_of(usage, first, second, reached.imported if reached else ())
        if apis and ops:  # --op chooses among the APIs too, by the last part of their names
            apis = {name: of for name, of in apis.items() if name.rpartition(".")[2] in ops}
        calls = calls_of(usage, history.signatures.pairs(*builds), first, second)
        if ops:
            calls = {said: of for said, of in calls.items() if is_of_operators(of[0].op, ops)}
        check = UpgradeCheck(diff.changes, places, apis, calls)
        return cls(history, builds, usage, list(uses), diff, check, reached)

    @property
    def labels(self) -> list[str]:
        """Return the names of the two builds. A patched build goes by its full version."""
        return [each.build if isinstance(each, BuildId) else str(each) for each in self.builds]

    @property
    def is_timed(self) -> bool:
        """Say whether speed counts. A line that a command executes says nothing about speed."""
        return EAGER in self.history.executions and not self.reached

    def review(self, accepted: AcceptedPlaces, adds: bool) -> int:
        """Mark the accepted places. With `adds`, accept the open places too, and count them."""
        by_case = self.history.releases_of(self.check.changes)

        def releases(place: Place) -> set[str]:
            if place.change:
                return self.history.signatures.releases_of(place.op, *self.builds)
            # An API that is gone has no cases, and stays gone in later releases.
            return {release for case in place.cases for release in by_case[case]}

        places = self.check.open_places
        accepted.mark(places, releases)
        if not adds:
            return 0
        new = self.check.open_places
        accepted.add(places, releases, self._is_gone)
        accepted.mark(places, releases)
        return len(new)

    def write_cases(self, file: Path) -> bool:
        """Write the command's calls as a case file, and say whether there was a call to write."""
        if not (self.reached and self.reached.tables):
            return False
        file.write_text(case_file_text(self.reached.tables), encoding="utf-8")
        return True

    def _is_gone(self, file: Path, code: str) -> bool:
        """Say whether accepted code has certainly been removed from its file."""
        if not file.exists():
            return True
        source = next((each for each in self.usage.sources.read if file.samefile(each.file)), None)
        return source is not None and not source.holds(code)


def with_default_backend(history: History, builds: Sequence[Build]) -> History:
    """Add torch.compile's default backend to a history's view, or warn that a build lacks it."""
    compiled = history.under([DEFAULT_BACKEND]).builds
    if all(any(each.identity.stands_for(build) for each in compiled) for build in builds):
        return history.under([EAGER, DEFAULT_BACKEND])
    progress.warn(
        f"Changes under torch.compile: not run, since a build lacks {DEFAULT_BACKEND} results."
    )
    return history
