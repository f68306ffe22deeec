"""List the pages, which the dashboard and the static site both lay out."""

from collections.abc import Callable

from gradwatch.analysis.history import History
from gradwatch_app import markup, source
from gradwatch_app.surface import surface
from gradwatch_app.views import (
    accuracy,
    agreement,
    case,
    changes,
    compare,
    mine,
    nights,
    operator,
    search,
    speed,
    wrong,
)
from gradwatch_suites.core.case import EXECUTIONS

Show = Callable[[History], None]

# By its path in the dashboard, each page's tab and what lays the page out.
PAGES: dict[str, tuple[str, Show]] = {
    "": ("Changes", changes.show),
    "search": ("Search", search.show),
    "grid": ("Operators", operator.show),
    "compare": ("Upgrade", compare.show),
    "wrong": ("Still wrong", wrong.show),
    "accuracy": ("Accuracy", accuracy.show),
    "speed": ("Speed", speed.show),
    "cuda": ("CUDA", agreement.show_devices),
    "compiled": ("Compiled", agreement.show_executions),
    "mine": ("Your cases", mine.show),
    "nights": ("Nights", nights.show),
    "case": ("Case", case.show),
}
# The pages that answer for a store which `gradwatch time` alone has filled.
_FOR_TIMES_ALONE: dict[Show, Show] = {
    changes.show: speed.show,
    speed.show: speed.show,
    mine.show: mine.show,
}


def lay_out(show: Show, history: History) -> None:
    """Lay out a page on the current surface, or say why the store has nothing for it."""
    for gap in history.gaps:
        markup.show(markup.notice(f"This may be incomplete. {gap}"))
    if history.builds or show is nights.show:
        show(history)
    elif show in _FOR_TIMES_ALONE and not history.under(EXECUTIONS).ratios.empty:
        _FOR_TIMES_ALONE[show](history)
    else:
        warnings = nights.warnings(history, markup.link("See the nights.", "nights"))
        advice = (
            "This folder has no results. Measure two builds into it first. "
            "Without --results, gradwatch app shows the published history."
        )
        markup.show(
            markup.title("Nothing has been measured yet"), *warnings, markup.tag("p", advice)
        )
        surface().code(source.command("run", "1.6.0", "1.7.0", "--op", "std"))
