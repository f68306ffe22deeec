"""The command `gradwatch wrong`."""

from typing import Annotated

import typer

from gradwatch.analysis.still_wrong import StillWrong
from gradwatch.api import selection
from gradwatch.cli import options
from gradwatch.cli.terminal import WIDTH, answer, say
from gradwatch.errors import BadInput
from gradwatch.render import data, faults, notices

_NEXT = (
    "`gradwatch history CASE` shows a case, and `gradwatch bisect CASE --again` drafts a report."
)


def wrong(
    build: Annotated[
        str | None,
        typer.Argument(metavar="[BUILD]", help="By default the newest published release."),
    ] = None,
    op: options.Ops = None,
    execution: options.Executions = None,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """List the faults that a build still has, each once, with its simplest case.

    Example: gradwatch wrong --op interpolate
    """
    history = selection.open_history(results, execution)
    if not history.builds:
        raise BadInput(notices.nothing_measured(history))
    ops = selection.stored_operators(history, op)
    requested = None if build is None else selection.measured_build(history, build)
    listings = StillWrong.on_each_target(history, requested)
    if not listings:
        flags = " ".join(["run", str(build), *notices.execution_flags(history.executions)])
        raise BadInput(f"No case has run on torch {build} in this way. Try `gradwatch {flags}`.")
    shown = [(each, each.faults_of(ops)) for each in listings]
    if as_json:
        rows = [faults.public_row(listing, fault) for listing, found in shown for fault in found]
        print(data.as_json(rows))
    else:
        answer(*(faults.text(listing, ops) for listing in listings), if_piped=WIDTH)
        say(*[faults.GROUPING, _NEXT] * any(found for _, found in shown))
    say(*notices.incomplete(history))
