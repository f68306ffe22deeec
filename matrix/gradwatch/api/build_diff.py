"""Compare two measured builds that a user has named, for `diff`."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from packaging.version import Version

from gradwatch.analysis.diff import Diff
from gradwatch.analysis.history import History
from gradwatch.api.selection import measured_build, stored_operators
from gradwatch.errors import BadInput, Unavailable
from gradwatch.model import BuildId, Row
from gradwatch.render.changes import public_rows
from gradwatch.render.diffs import other_rows, unchecked_own
from gradwatch.render.notices import execution_flags
from gradwatch.upgrade.comparison import with_default_backend
from gradwatch.upgrade.sources import Sources


@dataclass(frozen=True)
class BuildDiff:
    """What differs between two builds, with the selection that was compared."""

    history: History  # which may have more executions in view than were asked for
    builds: tuple[Version | BuildId, Version | BuildId]
    ops: list[str] | None  # None for all operators
    diff: Diff

    def rows(self) -> list[Row]:
        """Return the rows of `diff --json`."""
        return public_rows(self.diff.changes, significant_speeds(self.diff)) + other_rows(self.diff)


def diff_builds(
    history: History,
    first: str,
    second: str,
    op_names: Sequence[str] | None,
    *,
    sources: Sources | None = None,
    adds_compiler: bool = False,
    is_gate: bool = False,
) -> BuildDiff:
    """Compare two builds, and raise if there is nothing to compare.

    There is nothing if the builds share no case, or if no file of the user's `sources` could be
    read. That is BadInput, except for a gate or a damaged store, where it is Unavailable.
    `adds_compiler` also compares under torch.compile's default backend, if both builds ran it.
    """
    run_arguments = " ".join([first, second, *execution_flags(history.executions)])
    try:
        builds = measured_build(history, first), measured_build(history, second)
    except BadInput as error:
        if history.gaps:  # the build may be in a file that couldn't be read
            raise incomplete_comparison([str(error), *history.gaps]) from error
        raise
    if adds_compiler:
        history = with_default_backend(history, builds)
    ops = stored_operators(history, op_names)
    diff = history.diff(*builds, ops)
    if sources and not sources.read:
        reasons = ["--used-in could read no file:", *sources.unread[:20]]
    elif diff.is_empty:
        reasons = [f"No case was measured on both. Run `gradwatch run {run_arguments}`."]
        reasons += unchecked_own(diff)
    else:
        return BuildDiff(history, builds, ops, diff)
    if is_gate or history.gaps:
        raise incomplete_comparison([*reasons, *history.gaps])
    raise BadInput("\n  ".join(reasons))


def incomplete_comparison(reasons: Sequence[str]) -> Unavailable:
    """Return the error for a comparison that couldn't cover all that it should."""
    return Unavailable("\n  ".join(["The builds couldn't be fully compared:", *reasons]))


def significant_speeds(diff: Diff) -> pd.DataFrame:
    """Return the confirmed changes of speed between exactly the two builds of a diff."""
    return diff.speeds.exact[diff.speeds.exact["significant"]]
