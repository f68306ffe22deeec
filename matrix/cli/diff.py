"""The command `gradwatch diff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from packaging.version import Version

from matrix import operators
from matrix.builds import specs
from matrix.cli import options
from matrix.errors import BadInput, Unavailable
from matrix.history import wording
from matrix.history.diff import Diff
from matrix.history.history import History
from matrix.model import BuildId
from matrix.render import data
from matrix.render.changes import changes_text, public_rows, ratio_table
from matrix.render.diffs import DOWNGRADE, UNCHECKED_OWN, by_pair, speed_notes, tally, unchecked_own
from matrix.render.disagreements import operators_named
from matrix.render.terminal import say
from matrix.render.text import printable
from matrix.store.store import Store
from matrix.upgrade import Usage, Use, usage_in
from suites.benchmarks.program import EAGER, EXECUTIONS

Uses = dict[str, list[Use]]  # by operator

_STATIC = (
    "This isn't proof that the upgrade is safe. It covers {executions}, at the suite's points, and "
    "what a static reading of the code can see: not {others}calls made inside other packages, or "
    "names that are looked up at run time."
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
            help="Exit 1 if a case behaves differently, and else 3 if something couldn't be "
            "checked. Speed and newly added cases don't count.",
        ),
    ] = False,
    op: options.Ops = None,
    execution: options.Executions = None,
    each: options.Each = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what differs from one measured build to another, breaks first.

    Example: gradwatch diff 2.9.1 2.14.0 --used-in src/
    """
    usage = usage_in(used_in) if used_in else None
    history = History(Store.at(results), options.executions(execution))
    try:
        builds = _measured(history, first), _measured(history, second)
    except BadInput as error:
        if history.gaps:  # the build may be in what couldn't be read
            raise _couldnt_check([str(error), *history.gaps]) from error
        raise
    ops = options.stored_operators(history, op)
    found = history.diff(*builds, ops)
    if found.is_empty or (usage and not usage.files):
        arguments = " ".join([first, second, *options.execution_flags(history.executions)])
        _refuse(history, found, usage, arguments, fail_on_findings)
    uses = _uses_of(history, usage, ops) if usage else {}
    if usage:
        found = history.diff(*builds, list(uses))
    _show(found, usage, uses, ops, each, as_json, EAGER in history.executions)
    unchecked = [each for each in history.executions if each not in found.coverage.executions]
    if unchecked and found.compared:
        say(f"No case could be compared under {' or '.join(unchecked)}.")
    if not as_json:
        _say_what_compiling_does(history, builds, list(uses) if usage else ops)

    if fail_on_findings and not found.differing.empty:
        options.warn_of_gaps(history)
        raise typer.Exit(1)
    reasons = history.gaps
    if usage and usage.unread:
        reasons.append(f"{wording.count(len(usage.unread), 'file')} couldn't be read.")
    if fail_on_findings and found.coverage.unchecked_own:
        cases = wording.count(len(found.coverage.unchecked_own), "case")
        reasons.append(
            f"{cases} of yours couldn't be compared. Mend or run what is named above, or keep it "
            "out of this check with --op or --results."
        )
    if fail_on_findings and not found.compared:
        reasons.append("No case could be compared.")
    elif fail_on_findings and unchecked:
        reasons.append(f"Measure both under {' and '.join(unchecked)}, or leave that out.")
    if reasons:
        raise _couldnt_check(reasons)


def _say_what_compiling_does(
    history: History, builds: Sequence[Version | BuildId], ops: list[str] | None
) -> None:
    """Tell of the second build's disagreements with eager mode, and of findings out of view."""
    first, second = builds
    compiled = history.under([each for each in history.executions if each != EAGER])
    if compiled.builds and len(apart := compiled.disagreements_in(second, ops)):
        flags = " ".join(options.execution_flags(compiled.executions))
        cases = wording.count(apart["revision"].nunique(), "case")
        say(
            f"Compiled, the second build disagrees with eager mode in {cases}, of "
            f"{operators_named(apart)}. `gradwatch changes {flags}` lists them."
        )
    unseen = history.compiled_but_unseen
    if any(build.identity.stands_for(second) for build in unseen.builds):
        changes = unseen.diff(first, second, ops).differing
        options.mention_compiled(changes, unseen.disagreements_in(second, ops))


def _uses_of(history: History, usage: Usage, asked: list[str] | None) -> Uses:
    """Return the history's operators that the code may use, each with the places where it does."""
    known = asked or history.operators
    uses: Uses = {}
    for name, places in usage.uses.items():
        for op in operators.resolve(name, known):
            uses.setdefault(op, []).extend(places)
    # Reading can't tell where a user's own function is called, so its cases always count.
    for op in set(history.cases.loc[history.cases["own"], "op"]).intersection(known):
        if not operators.is_torchs(op):
            uses.setdefault(op, [])
    return uses


def _couldnt_check(reasons: list[str]) -> Unavailable:
    return Unavailable("\n  ".join(["The builds couldn't be fully compared:", *reasons]))


def _refuse(history: History, found: Diff, usage: Usage | None, builds: str, is_gate: bool) -> None:
    """Stop, since there is nothing to compare. For a gate that is no mistake in the input."""
    if usage and not usage.files:
        reasons = ["--used-in could read no file:", *usage.unread[:20]]
    else:
        reasons = [f"No case was measured on both. Run `gradwatch run {builds}`."]
        reasons += unchecked_own(found)
    if is_gate or history.gaps:
        raise _couldnt_check([*reasons, *history.gaps])
    raise BadInput("\n  ".join(reasons))


def _show(
    found: Diff,
    usage: Usage | None,
    uses: Uses,
    ops: list[str] | None,
    each: bool,
    as_json: bool,
    is_timed: bool,
) -> None:
    for warning in [DOWNGRADE] * found.is_downgrade + found.coverage.warnings:
        say(warning)
    if as_json:
        _print_rows(found, uses if usage else None)
    else:
        speed = found.speeds.confirmed
        places = {name: list(map(str, of_op)) for name, of_op in uses.items()}
        texts = [changes_text(found.changes, speed, each, bool(ops or usage), places)]
        texts += map(ratio_table, by_pair(found.speeds.every) if ops else ())
        if text := "\n\n".join(filter(None, texts)):
            print(printable(text), end="\n\n", flush=True)
    notes = speed_notes(found.speeds, bool(ops) and not as_json) if is_timed else []
    say(" ".join([tally(found), *notes]))
    if found.coverage.unchecked_own:
        say("\n  ".join([UNCHECKED_OWN, *unchecked_own(found)]))
    if usage:
        # It is part of the answer, so it goes wherever the answer goes.
        (say if as_json else print)(printable(_coverage(usage, found, ops)))


def _measured(history: History, spec: str) -> Version | BuildId:
    """Return the build that a user's text means, among those that were measured."""
    versions = history.under([EAGER]).versions  # whatever is compiled has run in eager mode too
    if not versions:
        raise BadInput(options.NOTHING_MEASURED)
    for build in history.builds:
        if build.identity.is_patched and build.identity.build == spec.strip():
            return build.identity
    nightlies = [version for version in versions if version.is_devrelease]
    # A build from source, such as 2.17.0a0, is `latest` only where there is no release.
    releases = [version for version in versions if not version.is_prerelease] or versions
    if spec.strip().lower() == "nightly" and not nightlies:
        raise BadInput("No nightly has been measured. Run `gradwatch run nightly`.")
    try:
        builds = specs.resolve(spec, lambda: releases, versions, lambda: nightlies)
        return specs.asked_for(specs.only(spec, builds))
    except specs.NoSuchRelease as error:
        hint = f"Nearest: {error.nearest}. To measure it, run `gradwatch run {spec}`."
        raise BadInput(f"torch {spec} hasn't been measured. {hint}") from error


def _print_rows(found: Diff, uses: Uses | None) -> None:
    exact = found.speeds.exact
    rows = public_rows(found.changes, exact[exact["significant"]])
    if uses is not None:
        rows = [row | {"used_in": [use.as_row() for use in uses[row["op"]]]} for row in rows]
    print(data.as_json(rows))


def _coverage(usage: Usage, found: Diff, asked: list[str] | None) -> str:
    used = sorted(op for op in usage.uses if asked is None or op in asked)
    in_doubt = {case.op for case, _ in found.coverage.unchecked_own}
    in_doubt.update(found.changes["op"].unique())
    in_doubt = {name for op in in_doubt for name in operators.operators_of(op)}
    unchanged = [op for op in used if op in found.coverage.checked and op not in in_doubt]
    lacking = [op for op in used if op not in found.coverage.checked]
    files, ops = wording.count(usage.files, "file"), wording.count(len(used), "operator")
    lines = [f"Read {files}, and found {ops} in use."]
    if unchanged:
        lines.append(f"No case behaves differently for: {', '.join(unchanged)}")
    if lacking:
        lines.append("Not checked, since they have no case that ran on both builds:")
        lines += [f"  {op}  {usage.uses[op][0]}" for op in lacking]
    if usage.left_out:
        lines.append(f"Left out, as hidden or installed code: {', '.join(usage.left_out[:20])}")
    if usage.unread:
        lines += ["Not checked, since they couldn't be read:", *(f"  {u}" for u in usage.unread)]
    covered = [each for each in EXECUTIONS if each in found.coverage.executions] or [EAGER]
    executions = " and ".join("eager mode" if each == EAGER else each for each in covered)
    others = "torch.compile, " if covered == [EAGER] else ""
    return "\n".join([*lines, _STATIC.format(executions=executions, others=others)])
