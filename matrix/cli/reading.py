"""`gradwatch changes` and `gradwatch diff`."""

from pathlib import Path
from typing import Annotated

import typer

from matrix.cli import listing, options
from matrix.cli.histories import EMPTY, measured, stored_operators
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable
from matrix.history import wording
from matrix.history.history import History
from matrix.questions import upstream
from matrix.questions.agreement import new_disagreements
from matrix.questions.diff import Diff
from matrix.questions.diff import diff as diff_of
from matrix.store.store import Store
from matrix.usage.reading import Usage, usage_in
from matrix.writing import comparison, formats
from matrix.writing.text import printable

_STATIC = (
    "This isn't proof that the upgrade is safe. It covers eager mode, at the suite's points, and "
    "what a static reading of .py files can see: not torch.compile, calls made inside other "
    "packages, or names that are looked up at run time."
)


def changes(
    op: options.Ops = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what changed between neighbouring measured builds.

    Example: gradwatch changes --op std
    """
    history = History(Store.at(results))
    found, speed = history.changes, history.speed_changes
    apart = new_disagreements(history.disagreements, history.builds)
    if ops := stored_operators(history, op):
        found, speed, apart = (rows[rows["op"].isin(ops)] for rows in (found, speed, apart))
    found = upstream.linked(found)
    if as_json:
        print(formats.as_json([*comparison.rows(found, speed), *formats.records(apart)]))
    elif len(found) + len(speed) + len(apart):
        texts = (
            listing.changes_text(found, speed, each, bool(op)),
            listing.devices_text(apart, each),
        )
        print(printable("\n\n".join(filter(None, texts))))
    elif builds := ", ".join(history.builds["label"].unique()):
        Terminal().say(f"No changes among the measured builds: {builds}.")
    else:
        Terminal().say(EMPTY)


def diff(
    first: Annotated[str, typer.Argument(metavar="BUILD")],
    second: Annotated[str, typer.Argument(metavar="BUILD")],
    used_in: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Only the operators that this file or folder uses. May be repeated.",
        ),
    ] = None,
    fail_on_findings: Annotated[
        bool,
        typer.Option(
            "--fail-on-findings",
            help="Exit 1 if a case behaves differently. Speed and newly added cases don't count.",
        ),
    ] = False,
    op: options.Ops = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what differs from one measured build to another, breaks first.

    Example: gradwatch diff 2.9.1 2.14.0 --used-in src/
    """
    usage = usage_in(used_in) if used_in else None
    history, say = History(Store.at(results)), Terminal().say
    builds = measured(history, first), measured(history, second)
    ops = stored_operators(history, op) or None
    found = diff_of(history, *builds, ops)
    if not found.compared and not found.timed:
        raise BadInput(f"No case was measured on both. Run `gradwatch run {first} {second}`.")
    if usage:
        found = diff_of(
            history, *builds, [name for name in ops or usage.uses if name in usage.uses]
        )
    for warning in found.warnings:
        say(warning)
    if as_json:
        _print_rows(found, usage)
    else:
        speed = found.speed_nearby if found.speed_changes.empty else found.speed_changes
        uses = usage.uses if usage else None
        if text := listing.changes_text(found.changes, speed, each, bool(op or usage), uses):
            print(printable(text), end="\n\n")
    say(" ".join([comparison.tally(found), *comparison.notes(found)]))
    if usage:
        # It is part of the answer, so it goes wherever the answer goes.
        (say if as_json else print)(printable(_coverage(usage, found, ops)))
    if fail_on_findings and (found.changes["kind"] != "added").any():
        raise typer.Exit(1)
    if usage and usage.unread:
        raise Unavailable(f"{wording.count(len(usage.unread), 'file')} couldn't be read.")


def _print_rows(found: Diff, usage: Usage | None) -> None:
    rows = comparison.rows(found.changes, found.speed_changes)
    if usage:
        rows = [row | {"used_in": [use._asdict() for use in usage.uses[row["op"]]]} for row in rows]
    print(formats.as_json(rows))


def _coverage(usage: Usage, found: Diff, asked: list[str] | None) -> str:
    used = sorted(op for op in usage.uses if asked is None or op in asked)
    unchanged = [op for op in used if op in found.ops - set(found.changes["op"].unique())]
    lacking = [op for op in used if op not in found.ops]
    files, ops = wording.count(usage.files, "file"), wording.count(len(used), "operator")
    lines = [f"Read {files}, and found {ops} in use."]
    if unchanged:
        lines.append(f"No case behaves differently for: {', '.join(unchanged)}")
    if lacking:
        lines.append("Not checked, since they have no case that ran on both builds:")
        lines += [f"  {op}  {listing.place(usage.uses[op][0])}" for op in lacking]
    if usage.unread:
        lines += ["Not checked, since they couldn't be read:", *(f"  {u}" for u in usage.unread)]
    return "\n".join([*lines, _STATIC])
