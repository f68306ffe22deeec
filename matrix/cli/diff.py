"""The command `gradwatch diff`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from packaging.version import Version

from matrix.builds import specs
from matrix.cli import options
from matrix.errors import BadInput, Unavailable
from matrix.history import wording
from matrix.history.diff import Diff
from matrix.history.history import History
from matrix.model import BuildId
from matrix.render import data
from matrix.render.changes import changes_text, public_rows, speed_notes, tally
from matrix.render.terminal import say
from matrix.render.text import printable
from matrix.store.store import Store
from matrix.upgrade import Usage, usage_in

_STATIC = (
    "This isn't proof that the upgrade is safe. It covers eager mode, at the suite's points, and "
    "what a static reading of .py files can see: not torch.compile, calls made inside other "
    "packages, or names that are looked up at run time."
)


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
    history = History(Store.at(results))
    builds = _measured(history, first), _measured(history, second)
    ops = options.stored_operators(history, op)
    found = history.diff(*builds, ops)
    if found.is_empty:
        raise BadInput(f"No case was measured on both. Run `gradwatch run {first} {second}`.")
    if usage:
        found = history.diff(*builds, [name for name in ops or usage.uses if name in usage.uses])
    for warning in found.coverage.warnings:
        say(warning)
    if as_json:
        _print_rows(found, usage)
    else:
        speed = pd.concat([found.speed_changes, found.speed_nearby])
        places = {name: list(map(str, uses)) for name, uses in usage.uses.items()} if usage else {}
        if text := changes_text(found.changes, speed, each, bool(op or usage), places):
            print(printable(text), end="\n\n")
    say(" ".join([tally(found), *speed_notes(found)]))
    if usage:
        # It is part of the answer, so it goes wherever the answer goes.
        (say if as_json else print)(printable(_coverage(usage, found, ops)))
    if fail_on_findings and not found.differing.empty:
        raise typer.Exit(1)
    if usage and usage.unread:
        raise Unavailable(f"{wording.count(len(usage.unread), 'file')} couldn't be read.")


def _measured(history: History, spec: str) -> Version | BuildId:
    """Return the build that a user's text means, among those that were measured."""
    versions = history.versions
    if not versions:
        raise BadInput(options.NOTHING_MEASURED)
    nightlies = [version for version in versions if version.is_devrelease]
    releases = [version for version in versions if not version.is_devrelease] or versions
    if spec.strip().lower() == "nightly" and not nightlies:
        raise BadInput("No nightly has been measured. Run `gradwatch run nightly`.")
    try:
        builds = specs.resolve(spec, lambda: releases, (), lambda: nightlies)
        return specs.asked_for(specs.only(spec, builds))
    except specs.NoSuchRelease as error:
        hint = f"Nearest: {error.nearest}. To measure it, run `gradwatch run {spec}`."
        raise BadInput(f"torch {spec} hasn't been measured. {hint}") from error


def _print_rows(found: Diff, usage: Usage | None) -> None:
    rows = public_rows(found.changes, found.speed_changes)
    if usage:
        rows = [row | {"used_in": [use._asdict() for use in usage.uses[row["op"]]]} for row in rows]
    print(data.as_json(rows))


def _coverage(usage: Usage, found: Diff, asked: list[str] | None) -> str:
    used = sorted(op for op in usage.uses if asked is None or op in asked)
    changed = set(found.changes["op"].unique())
    unchanged = [op for op in used if op in found.coverage.checked and op not in changed]
    lacking = [op for op in used if op not in found.coverage.checked and op not in changed]
    files, ops = wording.count(usage.files, "file"), wording.count(len(used), "operator")
    lines = [f"Read {files}, and found {ops} in use."]
    if unchanged:
        lines.append(f"No case behaves differently for: {', '.join(unchanged)}")
    if lacking:
        lines.append("Not checked, since they have no case that ran on both builds:")
        lines += [f"  {op}  {usage.uses[op][0]}" for op in lacking]
    if usage.unread:
        lines += ["Not checked, since they couldn't be read:", *(f"  {u}" for u in usage.unread)]
    return "\n".join([*lines, _STATIC])
