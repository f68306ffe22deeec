"""Choose the series that a listing covers: one of them, or all of eager mode's at once.

A case is compared only within one kind of hardware. But a long sweep or a nightly job may get
several kinds, so a finding can lie in any series.
"""

from dataclasses import dataclass, replace

import pandas as pd

from gradwatch.analysis.history import History
from gradwatch.model import MeasuredBuild, Series
from gradwatch_app.choice import SERIES, choose, series_label
from gradwatch_suites.core.case import EXECUTIONS

EVERYWHERE = "all hardware"


@dataclass(frozen=True)
class SeriesScope:
    """The builds whose findings a page lists."""

    name: str  # as the URL's parameter `device` has it
    history: History  # which has those builds in view
    series: list[Series]  # the fullest first
    builds: list[MeasuredBuild]  # oldest first
    is_default: bool = False

    @property
    def is_one_series(self) -> bool:
        return self.name != EVERYWHERE

    def holds(self, rows: pd.DataFrame) -> "pd.Series[bool]":
        """Mark the changes into this scope's builds."""
        is_there = rows["after_id"].isin([build.id for build in self.builds])
        return is_there & (rows["series"] == self.name) if self.is_one_series else is_there

    def select(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return this scope's changes. `elsewhere` names the series, unless that is the first."""
        rows = rows[self.holds(rows)]
        return rows.assign(
            elsewhere=rows["series"].where(rows["series"] != self.series[0].name, "")
        )


def default_builds(history: History) -> list[MeasuredBuild]:
    """Return the builds that a listing covers until the reader chooses a series.

    All hardware stands for the published builds, and those of the user's that are newer than them.
    """
    if len(series := history.series()) == 1:
        return [*series[0].builds]
    last = max((each.version for each in history.builds if each.published), default=None)
    return [b for b in history.builds if b.published or last is None or b.version > last]


def choose_scope(history: History) -> SeriesScope:
    """Show a select box of series, and return the choice."""
    every, eager = history.under(EXECUTIONS), history.series()
    scopes = [
        SeriesScope(
            each.name, every if each.target.is_compiled else history, [each], [*each.builds]
        )
        for each in every.series()
    ]
    if len(eager) > 1:
        scopes.insert(0, SeriesScope(EVERYWHERE, history, eager, default_builds(history)))
    chosen = scopes[0] = replace(scopes[0], is_default=True)
    if len(scopes) > 1:
        labels = {
            each.name: series_label(every, each.series[0]) if each.is_one_series else each.name
            for each in scopes
        }
        chosen = scopes[list(labels).index(choose(SERIES, "device", labels))]
    if chosen.is_one_series:
        return replace(chosen, history=chosen.history.seen_from(chosen.series[0]))
    return chosen
