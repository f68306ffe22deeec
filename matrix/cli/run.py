"""The command `gradwatch run`."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from matrix import operators
from matrix.builds import specs
from matrix.builds.installing import parse_extra
from matrix.cli import options
from matrix.errors import BadInput, Unavailable, raise_for
from matrix.history import wording
from matrix.history.faults import WRONG
from matrix.history.history import History
from matrix.history.query import family_of
from matrix.history.suite import asked_by_user
from matrix.measure.lab import Lab, Suite
from matrix.measure.machine import NO_GPU
from matrix.measure.measurer import Measurer, Tally
from matrix.model import Status, Verdict
from matrix.render.terminal import say
from matrix.store.store import Store
from suites.benchmarks.case import EXTREME, Case
from suites.benchmarks.differences import resolved
from suites.benchmarks.outcome import Outcome
from suites.benchmarks.plan import COMPILE_TIMEOUT
from suites.benchmarks.program import EAGER, can_be_compiled
from suites.benchmarks.support import fails_to_import

_NAMED = 20  # cases, for one build


def run(
    builds: options.Builds,
    op: options.Ops = None,
    cases: options.CaseFile = None,
    with_: options.With = None,
    device: options.Devices = None,
    execution: options.Executions = None,
    timing: Annotated[bool, typer.Option(help="Time the builds too.")] = True,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="BUILD", help="Also time each build in pairs with this one."),
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure what is stored too.")] = False,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    compile_timeout: options.CompileTimeout = COMPILE_TIMEOUT,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Measure builds of torch. Work that is already stored isn't repeated.

    Example: gradwatch run 2.13 latest --op clamp --no-timing
    """
    if baseline and not timing:
        raise BadInput("--baseline is for timing, so it can't go with --no-timing.")
    executions = options.executions(execution)
    if baseline and EAGER not in executions:
        raise BadInput("--baseline is for timing, and only eager mode is timed.")
    packages = [parse_extra(text) for text in with_ or ()]
    suite = Suite.read(cases, packages, op)
    lab = Lab.set_up(
        results, index, cache_limit, device, timeout, packages, executions, compile_timeout
    )
    if executions != [EAGER]:
        _say_what_isnt_compiled(suite, executions)
    measurer = Measurer(lab, suite if timing else suite.untimed(), again)
    measurer.go_without_a_missing_compiler()

    base = specs.only(baseline, lab.resolve(baseline)) if baseline else None
    chosen: list[specs.Build] = []
    for spec in builds:
        try:
            chosen += lab.resolve(spec)
        except Unavailable as error:
            measurer.fail(f"torch {spec} wasn't measured", error)
    if not lab.machine.gpu and lab.needs_cuda:
        measurer.fail("cuda wasn't run", NO_GPU)
    elif not lab.machine.gpu and not device:
        say(f"cuda: not run. {NO_GPU}")
    if lab.devices:
        measurer.run(list(dict.fromkeys(chosen)), base)
    for place, tally in measurer.tallies.items():
        details = _details(tally, timeout, _operators_at_fault(tally, results))
        say("\n".join([f"{place}: {_counts(tally, bool(cases))}", *details]))
    if measurer.tallies:
        say(_where_to_look(measurer, list(dict.fromkeys(chosen)), results))
    raise_for([*measurer.failures, *_slips(measurer.tallies.values())])


def _say_what_isnt_compiled(suite: Suite, executions: list[str]) -> None:
    """Name the user's cases that torch.compile can't differentiate, and stop if that is all."""
    names = dict.fromkeys(c.name for c in suite.observed if c.own and not can_be_compiled(c))
    said = f"Only first derivatives in reverse mode are compiled, so not: {', '.join(names)}"
    if not suite.compiled and EAGER not in executions:
        raise BadInput(said if names else "None of these cases is compiled.")
    if names:
        say(said)


def _counts(tally: Tally, is_own: bool) -> str:
    """Sum up one build: how its cases ended, how many are wrong, and how many have changed."""
    ended = ", ".join(f"{tally.statuses[each]:,} {each}" for each in Status if tally.statuses[each])
    parts = [f"{ended}."]
    if tally.wrong:
        parts.append(
            f"{tally.wrong:,} wrong by your file." if is_own else f"{tally.wrong:,} wrong."
        )
    if tally.apart is not None:
        parts.append(f"{tally.apart:,} in disagreement with eager mode.")
    if tally.not_compiled:
        parts.append(f"{tally.not_compiled:,} unsupported since no whole graph was compiled.")
    if tally.changed is not None:
        parts.append(f"{tally.changed:,} changed from a neighbouring build of yours.")
    return " ".join(parts)


def _details(tally: Tally, timeout: float, at_fault: Collection[str] | None) -> list[str]:
    """Name the user's cases that didn't give what was wanted, and any case that was slow."""
    lines = []
    for case, outcome, verdict in tally.notable[:_NAMED]:
        if outcome.status == Status.RAN:
            said = f"{wording.slope_name(case)} {wording.summary(outcome)}"
            said += _departure(case, outcome, at_fault) if verdict == Verdict.WRONG else ""
        else:
            said = wording.what_happened(outcome)
        if outcome.status == Status.UNSTABLE and verdict == Verdict.WRONG:
            said += ", and no run gave what your file expects"
        lines.append(f"  {case.name} ({case.dtype}): {said}{_hint(case, outcome)}")
    if len(tally.notable) > _NAMED:
        lines.append(f"  and {len(tally.notable) - _NAMED:,} more, which `gradwatch export` lists")
    if tally.slow:
        names = ", ".join(dict.fromkeys(case.name for case in tally.slow[:_NAMED]))
        lines.append(f"  Timed out at {timeout:g} s, but ended when given more time: {names}")
    return lines


def _departure(case: Case, outcome: Outcome, at_fault: Collection[str] | None) -> str:
    """Say what a wrong gradient should be, and for one that differences judged, whose it is."""
    expected = asked_by_user(case)
    if not (expected and case.probed):
        return f", and your file expects {wording.right(expected)}"
    right = wording.right(resolved(expected, outcome.probe))
    said = (
        f", and differences give {right}" if right else ", which no valid gradient at this kink is"
    )
    if at_fault is None:
        return f"{said}. That is the expression's doing, unless one of its operators is wrong."
    used = {
        op for node in outcome.nodes or () for op in operators.resolve(family_of(node), at_fault)
    }
    if not used:
        return f"{said}. That is the expression's doing: its operators have no known fault here."
    names = " or ".join(sorted(used))
    return f"{said}. That is the expression's doing, unless it meets this build's fault in {names}."


def _operators_at_fault(tally: Tally, results: Path | None) -> set[str] | None:
    """Return the operators that a build gets wrong, if that is needed and is known."""
    if not any(
        case.own and case.probed and verdict == Verdict.WRONG for case, _, verdict in tally.notable
    ):
        return None
    history = History(Store.at(results))
    builds = [
        each
        for each in history.builds
        if each.identity.stands_for(specs.asked_for(tally.build)) and each.published
    ]
    if not builds:
        return None
    faults = history.still_wrong(builds[0])
    is_like_it = (
        (faults["impact"] != EXTREME)
        & (faults["way"] == "reverse")
        & ~faults["dtype"].str.startswith("complex")
    )
    return set(faults["op"][is_like_it & (faults["heading"] == WRONG)])


def _hint(case: Case, outcome: Outcome) -> str:
    """Return what the user may do about an outcome, if anything is known."""
    error = outcome.error or ""
    if outcome.status == Status.TIMED_OUT:
        return ". If it is only slow, run it with a larger --timeout."
    if meant := operators.meant_in(error):
        return f". Did you mean {meant}?"
    if fails_to_import(case, outcome.stage):
        return ". That came from an import, before the expression ran."
    if re.search(r"(?i)\b(long|int64|bool(ean)?)\b", error) and not case.input_types:
        return '. Labels and indices need a type, such as: types = { labels = "int64" }'
    return ""


def _where_to_look(measurer: Measurer, builds: list[specs.Build], results: Path | None) -> str:
    notable = [case for tally in measurer.tallies.values() for case, _, _ in tally.notable]
    case = [*notable, *measurer.suite.observed][0]
    commands = [["history", case.name if case.own or notable else case.op]]
    if len(builds) > 1:
        ends = (str(getattr(build, "executable", build)) for build in (builds[0], builds[-1]))
        commands.insert(0, ["diff", *ends])
    commands = [[*words, *options.execution_flags(measurer.lab.executions)] for words in commands]
    store = ["--results", str(results)] if results else []
    lines = (shlex.join(["gradwatch", *words, *store]) for words in [*commands, ["app"]])
    return "\n  ".join(["To see more:", *lines])


def _slips(tallies: Collection[Tally]) -> list[str]:
    """Return the user's cases that ran nowhere because of a mistyped name or a failed import."""
    ran = {revision for tally in tallies for revision in tally.own_that_ran}
    slips = {
        case.name: outcome.error
        for tally in tallies
        for case, outcome, _ in tally.notable
        if case.own and case.revision not in ran
        if operators.meant_in(outcome.error or "") or fails_to_import(case, outcome.stage)
    }
    return [f"{name} ran on no build. {error}" for name, error in slips.items()]
