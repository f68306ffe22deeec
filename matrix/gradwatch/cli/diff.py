"""The command `gradwatch diff`."""

import shlex
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gradwatch.analysis import wording
from gradwatch.analysis.diff import Diff
from gradwatch.api import selection
from gradwatch.api.build_diff import (
    BuildDiff,
    diff_builds,
    incomplete_comparison,
    significant_speeds,
)
from gradwatch.cli import options
from gradwatch.cli.terminal import answer, say
from gradwatch.errors import BadInput
from gradwatch.render import accuracy, data, notices, signatures
from gradwatch.render.changes import changes_text, ratio_table
from gradwatch.render.diffs import (
    by_pair,
    speed_notes,
    step_lines,
    tally,
)
from gradwatch.render.text import printable
from gradwatch.upgrade import report
from gradwatch.upgrade.accepted import AcceptedPlaces
from gradwatch.upgrade.comparison import Upgrade
from gradwatch.upgrade.gate import GATE_KINDS, Gate
from gradwatch.upgrade.uses import usage_in
from gradwatch_suites.core.case import EAGER


class DiffFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"


@dataclass(frozen=True)
class _Layout:
    """The options that say how the answer is printed."""

    form: DiffFormat
    ops: list[str] | None
    each: bool
    with_speed: bool


def diff(
    first: Annotated[str, typer.Argument(metavar="BUILD")],
    second: Annotated[str, typer.Argument(metavar="BUILD")],
    used_in: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Only what this file or folder uses, and the APIs that it loses. May be repeated.",
        ),
    ] = None,
    fail_on_findings: Annotated[
        bool,
        typer.Option(
            "--fail-on-findings",
            help="Exit 1 if a case behaves differently or a used API is gone or changed, and else "
            "3 if something couldn't be checked. Speed, random streams, ranges of values and "
            "newly added cases don't count.",
        ),
    ] = False,
    op: options.Ops = None,
    execution: options.Executions = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
    reached_by: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Run this shell command once, on the torch that it has, and report only the "
            "lines that meet a change. --used-in is then the current folder by default.",
        ),
    ] = None,
    write_cases: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the calls that --reached-by finds as cases."),
    ] = None,
    accepted: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pass the places that this file holds.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Add the places that are found to --accepted.")
    ] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help=f"As --fail-on-findings, but only for this: {', '.join(GATE_KINDS)}. "
            "May be repeated.",
        ),
    ] = None,
    form: Annotated[
        DiffFormat, typer.Option("--format", help="github gives annotations for a workflow.")
    ] = DiffFormat.text,
    speed: Annotated[
        bool, typer.Option("--speed", help="List the changes of speed in what the code uses.")
    ] = False,
) -> None:
    """Show what differs from one measured build to another, breaks first.

    Example: gradwatch diff 2.9.1 2.14.0 --used-in src/
    """
    gate = Gate.from_options(fail_on, fail_on_findings)
    paths = used_in or ([Path()] if reached_by is not None else [])
    _check_options(bool(paths), reached_by, write_cases, accepted, accept, form, as_json)
    reviewed = AcceptedPlaces(accepted, may_be_new=accept) if accepted else None
    usage = usage_in(paths) if paths else None
    if usage:  # a sum of many terms is as deep a tree, and the parser has allowed up to 3,000
        sys.setrecursionlimit(20_000)
    reads_compiled_code = bool(usage and usage.compiles and reached_by is None)
    history = selection.open_history(results, execution)
    required = history.executions
    compared = diff_builds(
        history,
        first,
        second,
        op,
        sources=usage.sources if usage and used_in else None,
        adds_compiler=reads_compiled_code and not execution,
        is_gate=bool(gate.kinds),
    )
    history, found, ops = compared.history, compared.diff, compared.ops

    layout = _Layout(DiffFormat.json if as_json else form, ops, each, speed)
    say(*notices.before_a_diff(found))
    if usage:
        upgrade = Upgrade.of(history, compared.builds, usage, ops, reached_by)
        added = upgrade.review(reviewed, accept) if reviewed else 0
        found, ops, decision = upgrade.diff, upgrade.used, gate.judge_upgrade(upgrade, required)
        _show_upgrade(upgrade, gate, layout, step_lines(compared.diff.speeds))
        if accept:
            say(f"{accepted} has {wording.count(added, 'more place')}.")
        if write_cases:
            _write_cases(upgrade, write_cases)
    else:
        decision = gate.judge_diff(found, required)
        _show_diff(compared, layout)
    say(*notices.unchecked_executions(found, required))
    if layout.form != DiffFormat.json and not reads_compiled_code:
        say(*notices.compiled_findings_of_a_diff(history, *compared.builds, ops))
    if layout.form == DiffFormat.text and not accept:
        say(*notices.beyond_operators(*compared.builds))

    if decision.fails:
        say(*notices.incomplete(history))
        raise typer.Exit(1)
    if reasons := [*history.gaps, *decision.doubts]:
        raise incomplete_comparison(reasons)


def _check_options(
    has_code: bool,
    command: str | None,
    write_cases: Path | None,
    accepted: Path | None,
    accept: bool,
    form: DiffFormat,
    as_json: bool,
) -> None:
    """Refuse options that don't go together, before a command is run for nothing."""
    if command is not None and not command.strip():
        raise BadInput('--reached-by needs a command, such as "pytest tests".')
    if write_cases and command is None:
        raise BadInput("--write-cases writes the calls of a command, so it needs --reached-by.")
    if accept and not accepted:
        raise BadInput("--accept needs the file to write: --accepted FILE.")
    if not has_code and (accepted or form == DiffFormat.github):
        option = "--accepted" if accepted else "--format github"
        raise BadInput(f"{option} is about places in code, so it needs --used-in or --reached-by.")
    if as_json and form == DiffFormat.github:
        raise BadInput("Give --json or --format github, and not both.")
    for file in (write_cases, accepted if accept else None):
        if file and (file.is_dir() or not file.parent.is_dir()):
            raise BadInput(f"{file} can't be written: it is a folder, or its folder doesn't exist.")


def _write_cases(upgrade: Upgrade, file: Path) -> None:
    if upgrade.write_cases(file):
        run = shlex.join(["gradwatch", "run", *upgrade.labels, "--cases", str(file)])
        say(f"To confirm these calls on both builds: {run}")
    else:
        say(f"{file} wasn't written, since no call was found that a small case can hold.")


def _show_diff(compared: BuildDiff, layout: _Layout) -> None:
    found = compared.diff
    if layout.form == DiffFormat.json:
        print(data.as_json(compared.rows()))
    else:
        listed = changes_text(found.changes, found.speeds.confirmed, layout.each, bool(layout.ops))
        changed = "" if found.signatures is None else signatures.text(found.signatures, layout.each)
        _print(
            listed,
            changed,
            _ranges_text(found, layout),
            *_ratio_tables(found, layout),
            "\n".join(step_lines(found.speeds)),
        )
    is_timed = EAGER in compared.history.executions or not found.speeds.every.empty
    _say_the_tally(found, layout, is_timed)
    say(*notices.unchecked_own_cases(found))


def _show_upgrade(upgrade: Upgrade, gate: Gate, layout: _Layout, steps: list[str]) -> None:
    found, check, (first, second) = upgrade.diff, upgrade.check, upgrade.labels
    if layout.form == DiffFormat.json:
        speeds = significant_speeds(found)
        rows = report.rows(check, speeds if upgrade.is_timed else speeds[:0], first, second)
        ranges = [] if found.ranges is None else accuracy.public_rows(found.ranges)
        print(data.as_json(rows + [row | {"used_in": []} for row in ranges]))
    elif layout.form == DiffFormat.github:
        for line in report.annotations(check, second, gate.failing_places(check)):
            print(printable(line))  # and never folded, since GitHub reads it
    else:
        texts = report.text(check, second, layout.each), report.compiled_text(upgrade, layout.each)
        _print(
            *texts,
            _ranges_text(found, layout),
            *(_speed_texts(found, layout) if upgrade.is_timed else ()),
            "\n".join(steps),
        )
    if not upgrade.reached:
        _say_the_tally(found, layout, upgrade.is_timed)
    say(*notices.unchecked_own_cases(found))
    # The coverage is a part of the answer, so in text it goes to standard output too.
    tell = answer if layout.form == DiffFormat.text else say
    tell(report.coverage(upgrade, layout.ops, layout.each))


def _ranges_text(found: Diff, layout: _Layout) -> str:
    return "" if found.ranges is None else accuracy.changes_text(found.ranges, layout.each)


def _speed_texts(found: Diff, layout: _Layout) -> list[str]:
    confirmed = found.speeds.confirmed
    if layout.with_speed or layout.ops:
        listed = changes_text(found.changes[:0], confirmed, layout.each, True)
        return [listed, *_ratio_tables(found, layout)]
    return [] if confirmed.empty else [report.speed_line(confirmed)]


def _ratio_tables(found: Diff, layout: _Layout) -> list[str]:
    """Lay out every ratio, confirmed or not, if the user chose operators."""
    return list(map(ratio_table, by_pair(found.speeds.every))) if layout.ops else []


def _print(*texts: str) -> None:
    if any(texts):
        answer(*texts)
        print()


def _say_the_tally(found: Diff, layout: _Layout, is_timed: bool) -> None:
    are_all_shown = bool(layout.ops) and layout.form == DiffFormat.text
    say(" ".join([tally(found), *(speed_notes(found.speeds, are_all_shown) if is_timed else ())]))
