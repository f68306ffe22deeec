"""List what changed between neighbouring builds, for `changes`."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from gradwatch.analysis.history import History
from gradwatch.api.selection import stored_operators
from gradwatch.model import Row
from gradwatch.render import accuracy, changes, disagreements, signatures


@dataclass(frozen=True)
class ChangeListing:
    """The changes of behaviour, speed and signatures, and the disagreements, of some operators."""

    ops: list[str] | None  # None for all operators
    behaviour: pd.DataFrame
    speed: pd.DataFrame
    disagreements: pd.DataFrame
    signatures: pd.DataFrame
    ranges: pd.DataFrame

    @property
    def is_empty(self) -> bool:
        tables = self.behaviour, self.speed, self.disagreements, self.signatures, self.ranges
        return all(each.empty for each in tables)

    def rows(self) -> list[Row]:
        """Return the rows of `changes --json`."""
        rows = changes.public_rows(self.behaviour, self.speed)
        return (
            rows
            + disagreements.public_rows(self.disagreements)
            + signatures.public_rows(self.signatures)
            + accuracy.public_rows(self.ranges)
        )


def list_changes(history: History, op_names: Sequence[str] | None) -> ChangeListing:
    """Return the changes in the named operators, or in all operators."""
    ops = stored_operators(history, op_names)
    behaviour, speed = history.changes(ops), history.speed_changes
    if ops:
        speed = speed[speed["op"].isin(ops)]
    return ChangeListing(
        ops,
        behaviour,
        speed,
        history.disagreements(ops),
        history.signature_steps(ops),
        history.range_steps(ops),
    )
