"""Decide whether an upgrade passes, fails, or couldn't be fully checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gradwatch.analysis import wording
from gradwatch.analysis.diff import SAME_BUILD, Diff
from gradwatch.errors import BadInput
from gradwatch.model import API_CHANGED, API_REMOVED, RANGE, Kind
from gradwatch.render.accuracy import NOT_SWEPT
from gradwatch.render.signatures import NOT_RECORDED
from gradwatch.upgrade.check import Place, UpgradeCheck
from gradwatch.upgrade.comparison import Upgrade

# The kinds of finding that fail a gate, unless it names its own.
FAILING = (API_REMOVED, API_CHANGED, Kind.BROKE, Kind.FIXED, Kind.CHANGED, Kind.REMOVED)
GATE_KINDS = (*FAILING, Kind.RANDOM, RANGE)


@dataclass(frozen=True)
class GateDecision:
    """A gate's answer. It passes only if it doesn't fail and has no doubts."""

    fails: bool
    doubts: list[str]  # what couldn't be checked, which a failure outranks


@dataclass(frozen=True)
class Gate:
    """The kinds of finding that fail an upgrade. A gate without kinds never fails."""

    kinds: Sequence[str]
    are_named: bool = False  # by --fail-on

    @classmethod
    def from_options(cls, fail_on: Sequence[str] | None, fail_on_findings: bool) -> "Gate":
        """Return the gate of `--fail-on`, whose values may be lists, or of `--fail-on-findings`."""
        if not fail_on:
            return cls(FAILING if fail_on_findings else ())
        kinds = [kind for text in fail_on for kind in re.findall(r"[^,\s]+", text.lower())] or [""]
        for kind in kinds:
            if kind not in GATE_KINDS:
                raise BadInput(
                    f"--fail-on has no kind {kind!r}. Choose from {', '.join(GATE_KINDS)}."
                )
        return cls(kinds, are_named=True)

    def judge_diff(self, diff: Diff, executions: Sequence[str]) -> GateDecision:
        """Judge all the changes of a diff, which has to cover each of the `executions`."""
        fails = bool(diff.differing["kind"].isin(self.kinds).any())
        doubts = self._uncompared(diff, executions)
        # Without code to read, a changed signature counts only for a gate that names it.
        if self.are_named and API_CHANGED in self.kinds:
            fails |= diff.signatures is not None and not diff.signatures.empty
            doubts += [NOT_RECORDED] * (diff.signatures is None)
        return GateDecision(fails or self._fails_on_ranges(diff), doubts)

    def judge_upgrade(self, upgrade: Upgrade, executions: Sequence[str]) -> GateDecision:
        """Judge the changes that a user's code meets, and that haven't been accepted."""
        check = upgrade.check
        fails = bool(
            self.failing_places(check) or check.open_changes["kind"].isin(self.kinds).any()
        )
        doubts = [*self._unchecked_code(upgrade), *self._uncompared(upgrade.diff, executions)]
        return GateDecision(fails or self._fails_on_ranges(upgrade.diff), doubts)

    def _fails_on_ranges(self, diff: Diff) -> bool:
        return RANGE in self.kinds and diff.ranges is not None and not diff.ranges.empty

    def failing_places(self, check: UpgradeCheck) -> list[Place]:
        """Return the open places that have a finding of one of this gate's kinds."""
        cases = set(check.changes["case_id"][check.changes["kind"].isin(self.kinds)])
        return [
            place
            for place in check.open_places
            if (
                place.cases & cases
                if place.reasons
                else place.is_certain and place.api_kind in self.kinds
            )
        ]

    def _unchecked_code(self, upgrade: Upgrade) -> list[str]:
        """Say which parts of the user's code couldn't be read, run or cleared."""
        doubts, reached = [], upgrade.reached
        if unread := upgrade.usage.sources.unread:
            doubts.append(f"{wording.count(len(unread), 'file')} couldn't be read.")
        if reached and reached.status:
            doubts.append(
                f"The command ended with status {reached.status}, so it may have stopped early."
            )
        if reached and reached.torch is None:
            doubts.append("No Python of the command imported torch, so nothing was watched.")
        for kind, fate in ((API_REMOVED, "be gone"), (API_CHANGED, "take your call differently")):
            places = (each for each in upgrade.check.open_places if each.api_kind == kind)
            unsure = ", ".join(sorted({place.op for place in places if not place.is_certain}))
            if kind in self.kinds and unsure:
                doubts.append(f"These may {fate}. Try them, and then accept them: {unsure}")
        if self.are_named and API_CHANGED in self.kinds and upgrade.diff.signatures is None:
            doubts.append(NOT_RECORDED)
        return doubts

    def _uncompared(self, diff: Diff, executions: Sequence[str]) -> list[str]:
        """Say which cases and executions this gate needs and the diff lacks."""
        if not self.kinds:
            return []
        doubts = [each for each in diff.coverage.warnings if each.startswith(SAME_BUILD)]
        if RANGE in self.kinds and diff.ranges is None:
            doubts.append(NOT_SWEPT)
        if diff.coverage.unchecked_own:
            cases = wording.count(len(diff.coverage.unchecked_own), "case")
            doubts.append(
                f"{cases} of yours couldn't be compared. Mend or run what is named above, or keep "
                "it out of this check with --op or --results."
            )
        if not diff.compared:
            doubts.append("No case could be compared.")
        elif missing := [each for each in executions if each not in diff.coverage.executions]:
            doubts.append(f"Measure both under {' and '.join(missing)}, or leave that out.")
        return doubts
