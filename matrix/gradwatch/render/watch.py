"""Format a finding of the watcher, as one screen of text and as a row of the report."""

import math
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradwatch.analysis.blame import FindingBlame, TorchFormula, WrongInCall
from gradwatch.model import Row
from gradwatch.render.blame import finding_blame_text
from gradwatch_suites.agent import messages as m
from gradwatch_suites.agent.messages import CallSite, Finding, KernelEvent, Line, MissingGradient

_WIDTH = 100
_SIGNS = {"div": "/", "mul": "×", "add": "+", "sub": "-", "pow": "**"}
_KINDS = {m.NAN: "A NaN", m.INF: "An inf", m.HUGE: "An explosion", m.WRONG: "A wrong gradient"}
_PHASES = {m.FORWARD: "forward pass", m.BACKWARD: "backward pass", m.OPTIMIZER: "optimizer"}


@dataclass(frozen=True)
class Explanation:
    """The history's account of a finding: a similar case, the blame and the cure."""

    case: str | None = None  # the name of the built-in case that explains the finding
    blame: FindingBlame | None = None  # None if the run diverged, or no operator made the value
    has_diverged: bool = False
    advice: str = ""
    range: str = ""  # a sentence on the range of the sweep that holds the call's values


def text(finding: Finding, explanation: Explanation, case_file: Path | None, version: str) -> str:
    """Lay out a finding for a terminal: its line, cause, blame and cure, and commands to try."""
    safe_form = _safe_form(finding, explanation)
    safe_form = safe_form and f"{safe_form}  (run on this call's values, in {finding.origin.dtype})"
    return screen(
        _headline(finding, explanation),
        finding,
        finding.origin.place,
        [
            ("Cause", cause(finding, explanation)),
            ("Blame", finding_blame_text(explanation.blame) if explanation.blame else ""),
            ("Range", explanation.range),
            ("Unseen", _blind_spots(finding)),
            ("Cure", explanation.advice),
        ],
        [
            ("Safe form", safe_form),
            ("History", explanation.case and f"gradwatch history {explanation.case}"),
            ("Replay", case_file and f"gradwatch run {version} --cases {quoted_path(case_file)}"),
        ],
    )


def screen(
    headline: str,
    finding: Finding | MissingGradient,
    place: CallSite,
    paragraphs: Sequence[tuple[str, str]],
    commands: Sequence[tuple[str, object]],
) -> str:
    """Lay out a headline, a place and labelled parts."""
    seen = (
        "first seen " if isinstance(finding, MissingGradient) else ""
    )  # other ranks are likely alike
    rank = "" if finding.rank is None else f", {seen}on rank {finding.rank}"
    lines = [f"gradwatch: {headline}{rank}", "", *([f"  {finding.test}"] if finding.test else [])]
    return "\n".join([*lines, *place_lines(place), "", *labelled(paragraphs, commands)])


def place_lines(place: CallSite) -> list[str]:
    """Show the user's line with its module, and the library's line that it leads to."""
    lines = _source(place.own, f", in {place.module}" if place.module else "", cell=place.cell)
    return lines + (_source(place.library, "", "which calls ") if place.library else [])


def labelled(
    paragraphs: Sequence[tuple[str, str]], commands: Sequence[tuple[str, object]]
) -> list[str]:
    """Lay out labelled parts, of which only the paragraphs are wrapped."""
    lines = []
    for label, words in paragraphs:
        first, rest = f"  {label:<11}", " " * 13
        lines += textwrap.wrap(
            words,
            _WIDTH,
            initial_indent=first,
            subsequent_indent=rest,
            break_on_hyphens=False,
            break_long_words=False,
        )
    return lines + [f"  {label:<11}{command}" for label, command in commands if command]


def row(
    finding: Finding, explanation: Explanation, case_file: Path | None, build: str | None
) -> Row:
    """Return a finding's row for `watch --report`."""
    origin = finding.origin
    return {
        **common_fields(finding, origin.place, build),
        "op": origin.op,
        "pass": origin.phase,
        "kind": finding.kind,
        "step": finding.step,
        "case": explanation.case,
        "dtype": origin.dtype,
        "reason": "diverged" if explanation.has_diverged else finding.reason,
        "reached": finding.reached,
        "cause": cause(finding, explanation),
        "is_torch": isinstance(explanation.blame, WrongInCall | TorchFormula),
        "blame": explanation.blame and finding_blame_text(explanation.blame),
        "range": explanation.range or None,
        "advice": explanation.advice or None,
        "safe_form": _safe_form(finding, explanation) or None,
        "case_file": case_file and str(case_file),
        "sample": finding.sample,
        "parameters": [finding.target] if finding.target else [],
    }


def common_fields(finding: Finding | MissingGradient, place: CallSite, build: str | None) -> Row:
    """Return the fields that say where a finding is, and those that a kind may leave empty."""
    return {
        "file": place.own.file,
        "line": place.own.line,
        "text": place.own.text,
        "module": place.module or None,
        "library": place.library and place.library._asdict(),
        "cell": place.cell or None,
        "test": finding.test,
        "rank": finding.rank,
        "torch": build,
        "is_torch": False,
        "releases": [],
        **dict.fromkeys(["blame", "range", "safe_form", "case_file", "sample"]),
    }


def _safe_form(finding: Finding, explanation: Explanation) -> str:
    return "" if explanation.has_diverged else finding.safe_form


def _headline(finding: Finding, explanation: Explanation) -> str:
    origin, step = finding.origin, f"step {finding.step}"
    if explanation.has_diverged:
        return f"The run diverged, and overflowed in {step}"
    if finding.reason == m.OUTSIDE:
        return f"The data came in as {number(origin.value)}, in {step}"
    if finding.reason == m.LOADED:
        return f"A parameter already held {number(origin.value)}, in {step}"
    if finding.reason == m.PEER:
        return f"{_KINDS[finding.kind]} that this process wasn't seen to make, in {step}"
    if finding.reason == m.UNINITIALISED:
        return f"{_KINDS[finding.kind]} from uninitialised memory, in {step}"
    if finding.reason == m.BYPASSED:
        return f"{_KINDS[finding.kind]} from code outside torch's dispatcher, in {step}"
    if finding.reason in (m.UNWRITTEN, m.UNKNOWN):
        return f"{_KINDS[finding.kind]} of unknown origin, in {step}"
    return f"{_KINDS[finding.kind]} from {origin.op}, in the {_PHASES[origin.phase]} of {step}"


def _source(line: Line, after: str, before: str = "", cell: str = "") -> list[str]:
    where = f"{short_path(line.file)}:{line.line}" if line.file else "an unknown line"
    where = f"Cell {cell}, line {line.line}" if cell else where
    return [f"  {before}{where}{after}", *([f"      {line.text[:200]}"] if line.text else [])]


def short_path(file: str) -> str:
    for folder in ("/site-packages/", "/dist-packages/"):
        if folder in file:
            return file.rpartition(folder)[2]
    return file.removeprefix(f"{Path.cwd()}/")


def quoted_path(path: Path) -> str:
    if path.is_relative_to(Path.home()) and not path.is_relative_to(Path.cwd()):
        return f"~/{shlex.quote(str(path.relative_to(Path.home())))}"
    return shlex.quote(short_path(str(path)))


def cause(finding: Finding, explanation: Explanation) -> str:
    """Describe the chain from a finding's origin to the loss, gradient or parameter it reached."""
    origin = finding.origin
    if finding.kind == m.WRONG:
        return (
            f"Along one direction, the gradient of this call gives a slope of "
            f"{number(origin.value)}, and differences of its own forward pass give "
            f"{number(origin.inputs[0])}. Nothing becomes NaN, so no guard would see it."
        )
    sentences = [_origin_text(finding)]
    if finding.sample is not None:
        sentences.append(f"It was in sample {finding.sample} of the DataLoader's dataset.")
    if finding.turn:
        sentences.append(_turn_text(finding.turn, origin))
    sentences.append(_arrival_text(finding))
    if explanation.has_diverged and finding.losses:
        least, *latest = map(number, finding.losses)
        sentences.append(f"The loss had been as low as {least}, and was last {', '.join(latest)}.")
    if explanation.has_diverged and finding.weights:
        first, now = map(number, finding.weights)
        sentences.append(f"The largest parameter has gone from {first} to {now}.")
    if explanation.has_diverged:
        sentences.append("This line is only where the range ran out.")
    return " ".join(sentences)


def _origin_text(finding: Finding) -> str:
    """Say how the bad value first arose."""
    origin = finding.origin
    value, at = number(origin.value), _element(origin)
    if finding.reason == m.OUTSIDE:
        if origin.kernel == "lift_fresh":
            return f"The tensor that is made here already holds {value}."
        return f"An input of {origin.op} held {value}, as did the data that it was made from."
    if finding.reason == m.UNKNOWN:
        return f"An input of {origin.op} already held {value}, which no watched operator had made."
    if finding.reason == m.LOADED:
        return (
            f"A parameter held {value} when {origin.op} used it, and no watched operator made that."
        )
    if finding.labels:
        state = zip(finding.labels, map(number, origin.inputs), strict=True)
        return f"{origin.op} gave {value}{at}, with {', '.join(map(' '.join, state))}."
    if finding.reason == m.PEER:
        return (
            f"A gradient held {value}, which no operator here had made. It may have come from "
            "another rank, when the gradients were exchanged."
        )
    if finding.reason == m.UNINITIALISED:
        return f"The memory that {origin.op} gave already held it, and was used before it was set."
    if finding.reason == m.BYPASSED:
        return (
            f"The memory that {origin.op} gave was finite at first, and no operator of torch put "
            "this value there. A kernel such as Triton's, an extension or NumPy wrote it."
        )
    if finding.reason == m.UNWRITTEN:
        return (
            f"The memory that {origin.op} gave was used before it was set, or else code that "
            "bypasses torch's dispatcher filled it, which can't be seen."
        )
    if finding.reason == m.CONSTANT:
        return f"The program writes {value} here."
    if finding.reason == m.MASK and finding.source:
        written = f"{_line_name(finding.source, origin)} wrote"
        if "softmax" in origin.kernel and origin.phase == m.FORWARD:
            return f"A whole row is the -inf that {written}, and its softmax is 0 / 0{at}."
        mask = f"the {number(finding.source.value)} that {written}"
        return f"{_computation(origin)}{at}, from {mask}."
    if origin.phase == m.BACKWARD and (point := _failing_slope(finding)):
        return f"{point}{at}."
    if finding.reason == m.DOMAIN and (why := _why_undefined(finding)):
        return f"{why}{at}."
    verb = "overflowed to" if finding.reason == m.OVERFLOW else "gave"
    return f"{_computation(origin, verb)}{at}."


def _why_undefined(finding: Finding) -> str:
    """Say why a reduction has no value, or return "" if its shrunk call doesn't show why."""
    origin, table = finding.origin, finding.case_table
    if origin.phase == m.BACKWARD or origin.is_elementwise:
        return ""
    if origin.kernel in ("scalar_tensor", "where", "fill", "masked_fill"):
        return f"{origin.op} has no value at these inputs, and gave NaN"
    if table and ".reshape(" in table["expr"]:  # which is how an empty tensor is written
        return f"The input of {origin.op} is empty, so it divides 0 by 0"
    if origin.kernel.startswith(("std", "var")):
        return f"With no more elements than its correction takes away, {origin.op} divides 0 by 0"
    if origin.kernel.startswith("nll_loss"):
        return f"No target counts, so the mean in {origin.op} divides 0 by 0"
    return ""


def _failing_slope(finding: Finding) -> str:
    """Say at which input an elementwise operator's slope fails, if the shrunk call shows it."""
    origin, table = finding.origin, finding.case_table
    inputs = [_single_number(each) for each in table["inputs"].values()] if table else []
    if not inputs or None in inputs or not finding.replay or finding.is_custom:
        return ""
    slope = f"The slope of {origin.op} at {' and '.join(map(number, inputs))}"
    (outcome, true), value = finding.replay, number(origin.value)
    if outcome == m.SLOPE_FITS:
        return f"{slope} is {number(true)}, but the backward pass gave {value}"
    if finding.reason == m.STEEP:
        return f"{slope} is so steep that the gradient became {value}"
    if outcome != m.NO_SLOPE:
        return ""
    if not math.isnan(origin.value):
        return f"{slope} is infinite"
    if len(inputs) == 1 and 0 in origin.inputs and origin.kernel in ("div", "mul"):
        return f"{slope} is infinite, and it met a gradient of 0, which makes NaN"
    return f"{slope} is undefined"


def _single_number(values: object) -> float | None:
    while isinstance(values, list) and len(values) == 1:
        values = values[0]
    return values if isinstance(values, float) else None


def _computation(event: KernelEvent, verb: str = "gave") -> str:
    """Say what a kernel computed, such as "In the backward pass of sqrt, 1 / 0 gave inf"."""
    value, inputs = number(event.value), list(map(number, event.inputs))
    lead = ""
    if event.phase == m.BACKWARD:
        lead = f"In the backward pass of {event.op}, "
    elif event.op != event.kernel and event.kernel != "to_copy":
        lead = f"Inside {event.op}, "
    if not event.is_elementwise:
        sizes = [abs(each) for each in event.inputs if each is not None and math.isfinite(each)]
        given = f" from inputs up to {number(max(sizes))} in size" if any(sizes) else ""
        if event.phase == m.BACKWARD and event.kernel == event.op:
            return f"The backward pass of {event.op} {verb} {value}{given}"
        return f"{lead}{event.kernel} {verb} {value}{given}"
    if event.kernel in _SIGNS and len(inputs) == 2:
        return f"{lead}{inputs[0]} {_SIGNS[event.kernel]} {inputs[1]} {verb} {value}"
    if event.kernel == "addcdiv":
        return f"{lead}{'the' if lead else 'The'} update {inputs[1]} / {inputs[2]} {verb} {value}"
    if event.kernel in ("to_copy", "copy"):
        return f"{lead}{'the' if lead else 'The'} cast of {inputs[0]} {verb} {value}"
    return f"{lead}{event.kernel}({', '.join(inputs)}) {verb} {value}"


def _turn_text(turn: KernelEvent, origin: KernelEvent) -> str:
    """Say where an inf became a NaN, or where a NaN got past a factor of 0."""
    line, it = _line_name(turn, origin), "such a value" if origin.is_one_of_many else "it"
    has_zero = turn.is_elementwise and 0 in turn.inputs
    if turn.phase == m.BACKWARD and origin.phase != m.BACKWARD:
        if math.isnan(origin.value) and not (turn.kernel == "mul" and has_zero):
            return f"Then the backward pass of {turn.op} in {line} let {it} into a gradient."
        line = f"the backward pass of {line}"
    if turn.kernel == "mul" and has_zero:
        keeps = "is still" if math.isnan(origin.value) else "makes"
        return f"Then {line} multiplied {it} by 0, which {keeps} NaN."
    if turn.kernel in _SIGNS and turn.is_elementwise and len(turn.inputs) == 2:
        first, second = map(number, turn.inputs)
        computed = f"{first} {_SIGNS[turn.kernel]} {second}"
        return f"Then {line} computed {computed}, which is {number(turn.value)}."
    return f"Then {turn.op} in {line} turned {it} into {number(turn.value)}."


def _line_name(event: KernelEvent, origin: KernelEvent) -> str:
    """Name an event's line, with its file unless the origin lies in the same file."""
    line = event.place.library or event.place.own
    is_plain = line.file == origin.place.own.file and not origin.place.library
    if not is_plain and event.place.cell and not event.place.library:
        return f"line {line.line} of {event.place.cell}"
    return f"line {line.line}" if is_plain else f"{short_path(line.file)}:{line.line}"


def _arrival_text(finding: Finding) -> str:
    """Say what the bad value reached."""
    value = number(finding.arrived)
    if finding.reached == m.LOSS:
        return f"The loss became {value}."
    if finding.reached == m.CHECK:
        return "The program then ended with an error about such a value."
    if finding.reached == m.UPDATE:
        return f"The update of {finding.target or 'a parameter'} became {value}."
    if finding.reached == m.PARAMETER:
        return f"{finding.target or 'A parameter'} became {value}."
    gradient = f"The gradient of {finding.target}" if finding.target else "A gradient"
    if finding.kind == m.HUGE:
        return f"{gradient} reached {value}, which isnan and isinf both miss."
    return f"{gradient} became {value}."


def _blind_spots(finding: Finding) -> str:
    sentences = []
    if finding.is_opaque:
        sentences.append(
            f"{finding.origin.kernel} is one fused kernel, which can't be seen inside."
        )
    if finding.is_compiled:
        sentences.append("Compiled regions ran eagerly, so a compiled run may fail elsewhere.")
    return " ".join(sentences)


def _element(event: KernelEvent) -> str:
    return (
        f" ({event.dtype}, element {list(event.element)})" if event.element else f" ({event.dtype})"
    )


def number(value: float | None) -> str:
    if value is None:
        return "its old value"
    return "NaN" if math.isnan(value) else _digits(value + 0.0)


def _digits(value: float) -> str:
    """Format a number briefly, but with enough digits that a number near 1 doesn't read as 1."""
    brief = f"{value:.4g}"
    return f"{value:.9g}" if brief in ("1", "-1") else brief
