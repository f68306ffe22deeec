"""The command `gradwatch accuracy`."""

from typing import Annotated

import typer

from gradwatch.analysis import wording
from gradwatch.analysis.accuracy import Accuracy
from gradwatch.api import selection
from gradwatch.cli import options
from gradwatch.cli.terminal import answer, say
from gradwatch.errors import BadInput
from gradwatch.render import accuracy as words
from gradwatch.render import data, notices
from gradwatch_suites.accuracy.functions import FUNCTIONS, revisions_of
from gradwatch_suites.accuracy.grids import DTYPES


def accuracy(
    name: Annotated[str, typer.Argument(metavar="OPERATOR")],
    dtype: Annotated[str | None, typer.Option(help=f"Only one of {', '.join(DTYPES)}.")] = None,
    each: Annotated[
        bool, typer.Option("--each", help="List every range, and not only the likeliest.")
    ] = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """List the ranges of values in which an operator's gradient isn't finite, or is lost.

    Example: gradwatch accuracy atan2 --dtype float16
    """
    ops, dtypes = selection.swept_operators(name), selection.swept_dtypes(dtype)
    history = selection.open_history(results, None)
    coverage = _coverage(history.accuracy, ops, dtypes)
    rows = [row for row in history.accuracy.ranges(ops) if row["dtype"] in dtypes]
    if as_json:
        print(data.as_json([{field: row[field] for field in words.PUBLIC} for row in rows]))
    elif rows:
        shown = rows if each else words.likeliest(rows)[:20]
        answer(f"{words.ranges_text(shown)}\n")
        if rest := len(rows) - len(shown):
            say(f"--each lists {wording.count(rest, 'more range')}.")
        say(words.FAIR)
    else:
        say("No failure was found.")
    say(*coverage, *notices.incomplete(history))


def _coverage(swept: Accuracy, ops: list[str], dtypes: list[str]) -> list[str]:
    """Say on which builds each function was swept, and raise if it was on none."""
    maps = swept.maps(swept.builds, revisions_of(ops), dtypes)
    if not any(maps.values()):
        raise BadInput(f"No build has a sweep of it. Try: gradwatch run latest --op {ops[0]}")
    lines = []
    for revision in revisions_of(ops):
        by_extent: dict[str, list[str]] = {}
        for dtype in dtypes:
            first, second = (
                words.extent([b for b in swept.builds if (revision, dtype, order, 1.0) in maps[b]])
                for order in (1, 2)
            )
            said = first if first == second else f"{first}, and at second order on {second}"
            by_extent.setdefault(said, []).append(dtype)
        parts = (f"in {', '.join(names)} on {said}" for said, names in by_extent.items())
        lines.append(f"{FUNCTIONS[revision].expr} was swept on the CPU: {'; '.join(parts)}.")
    return lines
