"""Describe values, outcomes and changes in a few words.

This lies in analysis/, since a change's sentence is derived and stored with the change.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gradwatch.model import MeasuredBuild, Result, Status, Target
from gradwatch_suites.core.benchmark import CALL, COMPILE, MEMORY, is_benchmark
from gradwatch_suites.core.case import (
    AUTOCAST,
    BUFFERS,
    DRAWS,
    GRADIENTS,
    LARGE,
    OUTPUT,
    PARAMETERS,
    RATES,
    Case,
)
from gradwatch_suites.core.expectation import ALGORITHM, Expectation
from gradwatch_suites.core.finite_differences import KINK
from gradwatch_suites.core.judge import differing_parts, values_differ
from gradwatch_suites.core.outcome import SHORTEST_HANG, Outcome
from gradwatch_suites.runner.program import literal

_SHOWN = 6  # values, or runs of equal ones
_IN_FULL = 64
_NOTICEABLE = 0.05  # of the true value: a larger gap shows in the first two digits
_ORACLE_NOISE = 1e-30  # a true value below this may be the oracle's own rounding of 0
_QUANTITIES = {CALL: "the time", COMPILE: "the time to compile", MEMORY: "the peak memory"}
# By the side whose call was stopped: that build, how its ratio is a bound, and the bound's column.
_STOPPED = {"before": ("first", "under", "high"), "after": ("second", "over", "low")}
_WAYS = {
    "forward": "in forward mode",
    "reverse-over-reverse": "reverse over reverse",
    "reverse-over-forward": "reverse over forward",
    "vmap-of-grad": "under vmap of grad",
    "func-grad": "through torch.func.grad",
    "func-hessian": "through torch.func.hessian",
    "forward-over-forward": "forward over forward",
    "checkpoint": "under checkpointing",
    AUTOCAST: "under autocast",
}
# By its mode, what a value case's output holds.
_VALUES = {
    PARAMETERS: "parameters",
    RATES: "learning rates",
    GRADIENTS: "gradients",
    DRAWS: "draws",
    BUFFERS: "buffers",
    OUTPUT: "output",
}
_ENDINGS: dict[str, str] = {
    Status.RAISED: "an error",
    Status.CRASHED: "a crash",
    Status.TIMED_OUT: "a hang",
    Status.UNSUPPORTED: "unsupported",
    Status.UNSTABLE: "unstable",
}


def number(value: float, digits: int = 4) -> str:
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def brief(values: Sequence[float], digits: int = 4) -> str:
    """Return one number where all the values are equal, and else a short list."""
    texts = {number(value, digits) for value in values}
    return texts.pop() if len(texts) == 1 else listed(values, digits, _SHOWN)


def listed(values: Sequence[float], digits: int, most: int) -> str:
    """Format a list of values, with runs of equal values folded, cut short after `most` items."""
    texts = [number(value, digits) for value in values]
    if len(texts) > _SHOWN:
        runs = [(text, len(list(run))) for text, run in itertools.groupby(texts)]
        texts = [text if length == 1 else f"{text} ×{length}" for text, length in runs]
    return _cut_short(texts, most)


def _cut_short(texts: list[str], most: int) -> str:
    if len(texts) > most:
        texts = [*texts[:most], "…"]
    return f"[{', '.join(texts)}]"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e6:,.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def slope_name(case: Case) -> str:
    """Name what a case is about: its derivative, or what a value case's output holds."""
    if case.is_a_value_case:
        return _VALUES[case.mode]
    name = "forward-mode slope" if case.mode == "forward" else "gradient"
    name = "second derivative" if case.order == 2 else name
    return f"projected {name}" if case.description.topic == LARGE else name


def summary(outcome: Outcome) -> str:
    """Return an outcome's gradient or values in brief, or how the case ended if it gave none."""
    return _ending(outcome) or brief(outcome.main_values)


def _ending(outcome: Outcome) -> str | None:
    if outcome.gave_up_before(SHORTEST_HANG):
        return "out of time"
    return _ENDINGS.get(outcome.status)


def what_happened(outcome: Outcome) -> str:
    """Say how a case ended, such as "it ran" or "a crash", with any error message."""
    ending = _ending(outcome) or "it ran"
    return f"{ending} ({outcome.error})" if outcome.error else ending


def gives(case: Case, expected: Expectation | None, result: Result) -> str:
    """Describe a result's gradient, and its output too if the output is wrong."""
    outcome = result.outcome
    if outcome.status != Status.RAN:
        return summary(outcome)
    text = f"{slope_name(case)} {summary(outcome)}"
    expected = result.resolved_expectation(expected)
    if expected and case.is_a_value_case:
        return text + _first_departure(case, expected, outcome)
    if expected and expected.output and outcome.output:
        true_output = [target.value for target in expected.output for _ in range(expected.copies)]
        if values_differ(outcome.output, true_output, expected.output, case.dtype):
            return f"{text}, output {brief(outcome.output)} in place of {brief(true_output)}"
    return text


def _first_departure(case: Case, expected: Expectation, outcome: Outcome) -> str:
    """Name a value case's first wrong element, if a short list of its values would hide that."""
    true, given = [target.value for target in expected.output or ()], outcome.output or ()
    at = _first_difference(case, expected, given, true)
    if at is None or at < _SHOWN:
        return ""
    return f", with {number(given[at])} in place of {number(true[at])} at element {at}"


def _first_difference(
    case: Case, expected: Expectation | None, first: Sequence[float], second: Sequence[float]
) -> int | None:
    """Return the first position at which two outputs differ by more than rounding."""
    targets = expected.output if expected and expected.output else ()
    for at, (a, b) in enumerate(zip(first, second, strict=False)):
        if values_differ([a], [b], targets[at : at + 1], case.dtype):
            return at
    return None


def right(expected: Expectation | None, digits: int = 4, most: int = _SHOWN) -> str:
    """Format the expected gradient or values, or return "" if none are expected."""
    if expected is None or expected.grad is None or expected.rule == KINK:
        return ""
    targets = expected.output or () if expected.rule == ALGORITHM else expected.grad
    texts = [number(target.value, digits) if target else "any" for target in targets]
    if len(set(texts)) == 1:
        return texts[0]
    return _cut_short(texts, most)


def right_answer(case: Case, expected: Expectation | None) -> str:
    """State the expected gradient or values in a sentence, or return "" if none are expected."""
    values, name = right(expected, 7, _IN_FULL), slope_name(case)
    return values and f"The expected {name} {'are' if name.endswith('s') else 'is'} {values}."


def rounding_gap(case: Case, expected: Expectation | None, outcome: Outcome) -> str:
    """For an outcome judged ok, state its gradient and the true gradient if the gap is visible."""
    if expected is None or expected.grad is None or expected.any_valid or case.own:
        return ""
    targets = [target for target in expected.grad for _ in range(expected.copies)]
    gaps = [
        (abs(given - target.value), given, target.value)
        for given, target in zip(outcome.flat_grad, targets, strict=False)
        if target
        and abs(given - target.value) > max(abs(target.value) * _NOTICEABLE, _ORACLE_NOISE)
    ]
    if not gaps:
        return ""
    _, given, true = max(gaps)
    values = f"torch gives {number(given)} where the true {slope_name(case)} is {number(true)}"
    return f"This is right only within rounding: {values}."


def exact(case: Case, values: Sequence[float]) -> str:
    """Format values with all the digits of their dtype."""
    return listed(values, 17 if case.dtype in ("float64", "complex128") else 9, _IN_FULL)


def exact_output(case: Case, outcome: Outcome) -> str:
    """Format an output with all its digits, and with its dtype if that was recorded."""
    if outcome.output is None:
        return ""
    return " in ".join(filter(None, [exact(case, outcome.output), outcome.output_type]))


def inputs(case: Case) -> str:
    if case.description.topic == LARGE:
        return "generated tensors"
    return ", ".join(f"{t.name} = {literal(t, case.type_of(t))[:500]}" for t in case.inputs)


def method(case: Case) -> str:
    """Explain the numbers of a large case, and show the code of a case that is a short program."""
    if case.description.topic == LARGE:
        return (
            "The tensors are too large to store. The output is kept as a weighted sum and a norm, "
            "and each gradient as its projections on three fixed directions."
        )
    return case.setup if case.description.topic else ""


def with_way(case: Case, words: str) -> str:
    """Append a case's way of differentiating to a text, unless the way is plain reverse mode."""
    if is_benchmark(case) or case.way not in _WAYS:
        return words
    return f"{words}, {_WAYS[case.way]}"


def title(case: Case) -> str:
    return with_way(case, case.description.title) if case.description.title else subject(case)


def subject(case: Case) -> str:
    """Return the subject of a sentence about a case, such as "std at a constant input"."""
    named = case.name  # a user's expression is more than the operator that it is filed under
    if is_benchmark(case) and not case.own:
        named = case.description.title
    elif case.description.where and not case.own:
        named = f"{case.op} {case.description.where}"
    named = with_way(case, named)
    return named if case.dtype == "float32" or case.mode == RATES else f"{named}, in {case.dtype}"


def sentence(case: Case, expected: Expectation | None, before: Outcome, after: Outcome) -> str:
    """Describe a change, such as "std at a constant input: gradient NaN → 0"."""
    parts = []
    if before.status != after.status:
        ends = (
            _ENDINGS.get(o.status) or f"{slope_name(case)} {summary(o)}" for o in (before, after)
        )
        parts.append(" → ".join(ends))
    elif case.is_a_value_case and before.shape == after.shape:
        parts.append(_changed_values(case, expected, before.output or (), after.output or ()))
    elif before.output_type != after.output_type:
        parts.append(f"output type {before.output_type} → {after.output_type}")
    else:
        output_differs, grad_differs = differing_parts(before, after, expected, case.dtype)
        if not (output_differs or grad_differs) and before.shape == after.shape:
            # The results lie near each other, but only one is within the tolerance.
            grad_differs = repr(before.flat_grad) != repr(after.flat_grad)
            output_differs = not grad_differs
        if grad_differs:
            parts.append(f"{slope_name(case)} {_from_to(before.flat_grad, after.flat_grad)}")
        if before.shape != after.shape:
            parts.append(f"output shape {before.shape} → {after.shape}")
        elif output_differs:
            parts.append(f"output {_from_to(before.output or (), after.output or ())}")
        is_finite_now = all(map(math.isfinite, after.output or ()))
        if not grad_differs and is_finite_now and any(map(math.isnan, after.flat_grad)):
            parts.append(f"and the {slope_name(case)} still has NaN")
    return f"{subject(case)}: {', '.join(parts)}"


def _changed_values(
    case: Case, expected: Expectation | None, before: Sequence[float], after: Sequence[float]
) -> str:
    """Describe how a value case's output changed, from the first element that really differs."""
    name, at = slope_name(case), _first_difference(case, expected, before, after)
    if case.mode == DRAWS and at == len(before) - 1:
        return "the recorded draws are the same, but the stream goes on from another place"
    if at is None or at < _SHOWN:
        return f"{name} {_from_to(before, after)}"
    return f"{name} {_from_to(before[at : at + 1], after[at : at + 1])} at element {at}"


def _from_to(before: Sequence[float], after: Sequence[float]) -> str:
    for digits in (4, 9):
        if brief(before, digits) != brief(after, digits):
            return f"{brief(before, digits)} → {brief(after, digits)}"
    pairs = enumerate(zip(before, after, strict=False))
    at = next((at for at, (a, b) in pairs if number(a, 7) != number(b, 7)), None)
    if at is None:
        return f"of {len(before)} elements → {len(after)}"
    return f"{number(before[at], 7)} → {number(after[at], 7)} at element {at}"


def extent(builds: Sequence[MeasuredBuild]) -> str:
    """Name a run of builds, such as "1.0.0 to 1.6.0"."""
    if len(builds) == 1:
        return builds[0].label
    return f"{builds[0].label} to {builds[-1].label}"


def when(change: Any) -> str:
    """Name the builds of a change. It is "in" a release only if the release before was measured."""
    before, after = change["before"], change["after"]
    return f"In {after} (after {before})" if change["adjacent"] else f"Between {before} and {after}"


def step(change: Any) -> str:
    """Name the builds and the target of a change."""
    return f"{when(change)}, on {Target.of(change)}"


def whose(own: bool, superseded: bool = False) -> str:
    """Return the words that mark a case as the user's, or "" for a built-in case."""
    if superseded:
        return "an earlier revision of your case"
    return "your case" if own else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pass_name(timed_pass: str) -> str:
    return timed_pass.replace("_", " + ")


def speed_sentence(row: Any) -> str:
    """Describe a ratio, such as "dropout: 1.50× the time (1.41 to 1.60)"."""
    if row.get("stopped") in _STOPPED:
        side, bound, end = _STOPPED[row["stopped"]]
        amount = f"{bound} {_three_digits(row[end])}× the time"
        return (
            f"{row['subject']}: its first call takes {amount}, and was stopped on the {side} build"
        )
    topic = row["subject"]
    if row["pass"] not in _QUANTITIES:
        topic += f", {pass_name(row['pass'])}"
    return f"{topic}: {ratio(row)}× {quantity(row['pass'])} ({interval(row)})"


def quantity(timed_pass: str) -> str:
    """Name what a pass measures, such as "the peak memory"."""
    return _QUANTITIES.get(timed_pass, _QUANTITIES[CALL])


def amount(row: Any, side: str) -> str:
    """Return the time or the memory of a ratio's `before` or `after`."""
    if row["pass"] == MEMORY:
        return f"{row[f'bytes_{side}'] / 1e6:,.1f} MB"
    return f"{'over ' if row['stopped'] == side else ''}{duration(row[f'seconds_{side}'])}"


def ratio(row: Any) -> str:
    return _three_digits(row["ratio"])


def interval(row: Any) -> str:
    if row.get("stopped") in _STOPPED:
        _, bound, end = _STOPPED[row["stopped"]]
        return f"{bound} {_three_digits(row[end])}"
    return f"{_three_digits(row['low'])} to {_three_digits(row['high'])}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".removesuffix(".")


def pythons(row: Any) -> str:
    """Warn if a ratio's builds ran on two Pythons, since Python's own speed affects the ratio."""
    before, after = row["python_before"], row["python_after"]
    return "" if before == after else f" The Pythons differ too: {before} and {after}."
