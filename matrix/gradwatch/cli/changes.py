"""The command `gradwatch changes`."""

from typing import Annotated

import typer

from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.history import History
from gradwatch.api import selection
from gradwatch.api.change_listing import list_changes
from gradwatch.cli import options
from gradwatch.cli.terminal import answer, say
from gradwatch.model import Kind
from gradwatch.render import accuracy, data, disagreements, notices, signatures
from gradwatch.render.changes import changes_text
from gradwatch.render.digest import WORTH_A_DIGEST, digest


def changes(
    op: options.Ops = None,
    execution: options.Executions = None,
    each: options.Each = False,
    in_full: Annotated[
        bool, typer.Option("--all", help="List every finding, and not only the main ones.")
    ] = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what changed between neighbouring measured builds, the newest first.

    Example: gradwatch changes --op std
    """
    history = selection.open_history(results, execution)
    listing = list_changes(history, op)
    if as_json:
        print(data.as_json(listing.rows()))
    elif not (op or each or in_full) and _is_long(history):
        answer(digest(history), disagreements.brief(listing.disagreements))
    elif listing.is_empty:
        say(notices.no_changes(history, history.count_compared(listing.ops)))
    else:
        behaviour, speed = newest_first(listing.behaviour), listing.speed[::-1]
        text = changes_text(behaviour, speed, each, bool(op) or in_full)
        answer(
            text,
            signatures.text(listing.signatures, each),
            accuracy.changes_text(listing.ranges, each),
            disagreements.text(listing.disagreements, each),
        )
    if not as_json:
        say(*notices.compiled_builds(history))
        hidden, ops = history.compiled_but_unseen, listing.ops
        say(*notices.hidden_compiled_findings(hidden.changes(ops), hidden.disagreements(ops)))
    say(*notices.incomplete(history))


def _is_long(history: History) -> bool:
    """Say whether there are so many findings that a digest serves better than a list."""
    return bool((history.findings["kind"] != Kind.ADDED).sum() > WORTH_A_DIGEST)
