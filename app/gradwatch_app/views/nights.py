"""This page shows the outcome of each run of the nightly job."""

from datetime import UTC, datetime

from gradwatch.analysis.history import History
from gradwatch.model import API_CHANGED
from gradwatch.nightly import nights
from gradwatch.nightly.nights import Announcement, Night
from gradwatch_app import markup, source
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface

_ON_A_PAGE = 30  # nights
_BUILDS = 4  # named in one cell


def show(history: History) -> None:
    stored = source.nights_of(history)
    markup.show(markup.title("The nightly job"), *warnings(history))
    if not stored:
        markup.show(tag("p", markup.badge("not run"), " No night is stored here. This runs one:"))
        surface().code(source.command("nightly"))
        return

    def table(at: slice) -> Html:
        headings = ["Night (UTC)", "Job", "Outcome", "Measured", "What happened"]
        return markup.table(headings, map(_cells, stored[::-1][at]))

    markup.show(markup.paged(len(stored), _ON_A_PAGE, "page", table))


def warnings(history: History, *links: Html) -> list[Html]:
    """Return notices if the last night failed or the results are stale, each ending in `links`."""
    measured = max((build.date for build in history.builds), default=None)
    stored = source.nights_of(history)
    by_state = {
        "failed": nights.last_failures(stored),
        "stale": nights.staleness(stored, measured, datetime.now(UTC)),
    }
    return [
        markup.notice(markup.badge(state), f" {' '.join(sentences)} ", *links)
        for state, sentences in by_state.items()
        if sentences
    ]


def _cells(night: Night) -> list[str]:
    builds = ", ".join(night.measured[-_BUILDS:])
    if len(night.measured) > _BUILDS:
        builds += f", and {len(night.measured) - _BUILDS} older"
    details = [tag("div", nights.headline(night)), *map(_finding, night.findings)]
    details += [tag("pre", failure) for failure in night.failures]
    details += [tag("div", markup.faint(line)) for line in night.against_release[-1:]]
    if night.partial:
        details.append(
            tag("div", f"Only partial results of {', '.join(night.partial)} are stored.")
        )
    if night.left:
        details.append(tag("div", markup.faint(f"{len(night.left)} left for next time.")))
    return [
        markup.whole(f"{night.date:%Y-%m-%d %H:%M}"),
        ", ".join(night.devices),
        markup.badge(night.outcome),
        builds,
        tag("div", *details),
    ]


def _finding(finding: Announcement) -> Html:
    doubt = "" if finding.confirmed else " Not run again on both sides."
    return tag(
        "div",
        markup.badge("recovered" if finding.recovery else finding.kind),
        " ",
        finding.sentence
        if finding.kind == API_CHANGED
        else markup.case_link(finding.case, finding.dtype, finding.sentence),
        markup.faint(f" {nights.builds_of(finding)}; {nights.cases_of(finding)}.{doubt}"),
    )
