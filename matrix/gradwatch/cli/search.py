"""The command `gradwatch search`."""

import sys
from typing import Annotated

import typer

from gradwatch.analysis.search import MAX_LENGTH
from gradwatch.api import selection
from gradwatch.api.case_search import DEFAULT_ROWS, search_cases
from gradwatch.cli import options
from gradwatch.cli.terminal import answer, say
from gradwatch.render import data, notices
from gradwatch.render import search as search_text

_IN_TEXT = 5  # cases, unless --limit says otherwise


def search(
    words: Annotated[
        list[str],
        typer.Argument(metavar="TEXT...", help="What went wrong, or - to read standard input."),
    ],
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"How many cases to give: {_IN_TEXT}, or {DEFAULT_ROWS} in JSON."),
    ] = None,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Find the cases behind a symptom, an operator, or the output of detect_anomaly.

    Example: gradwatch search layer norm nan
    """
    text = " ".join(words)
    if words == ["-"]:
        text = sys.stdin.buffer.read(4 * MAX_LENGTH + 1).decode(errors="replace")
    history = selection.open_history(results)
    found = search_cases(history, text, limit or (DEFAULT_ROWS if as_json else _IN_TEXT))
    if as_json:
        print(data.as_json(found.rows()))
        say(*found.notes)
    else:
        answer(" ".join(found.notes), search_text.text(found.answers))
        if found.answers:
            left = len(found.hits.cases) - len(found.answers)
            more = f" A larger --limit lists {left:,} more." if left else ""
            say(f"\n`gradwatch history NAME` shows a case's values.{more}")
        if search_text.wants_watching(found.hits):
            say(f"To find the line in your own program: {search_text.WATCH}")
    say(*notices.incomplete(history))
