"""Turn a trail, or a call that is like a case, into a message for gradwatch."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any, Sequence

import torch

from . import messages as m
from .calls import Call, replaying, shrunk
from .live_conditions import Condition, is_elementwise
from .messages import Finding, KernelEvent, ask
from .replay import replayed
from .safe_forms import safe_form_of
from .sites import Site
from .slopes import slope_mismatch
from .tensors import REAL, dtype_name, extent, farthest, has_memory, kind_of
from .trails import GAIN, ElementRecord, Origin, Trail

_PRODUCTS = re.compile(r"linear|matmul|(add|b|baddb)?mm|conv(olution|\dd)")  # as autocast runs them
_MOST_ELEMENTS_TO_REPLAY = 2**22
_FIRST_REPLAYS = 8  # after these, a line is tried only when its calls reach a power of 2


def event_of(record: ElementRecord) -> KernelEvent:
    """Return the form in which a record of one element is sent to gradwatch."""
    context, kernel = record.context, record.kernel
    op = context.call.op if context.call else context.name or kernel.name
    return KernelEvent(
        place=context.site.place(),
        op={"multi_head_attention_forward": kernel.name, "lift_fresh": "tensor"}.get(op, op),
        kernel=kernel.name,
        phase=context.phase,
        inputs=record.inputs,
        value=record.value,
        dtype=record.dtype,
        element=record.element,
        is_elementwise=kernel.is_elementwise and record.element is not None,
        is_one_of_many=record.is_one_of_many,
    )


def finding_of(
    trail: Trail, reached: str, arrived: float, conditions: dict[str, list[Condition]]
) -> Finding:
    """Return the finding for a trail, with a small call that reproduces it if one is found.

    `reached` names what the value reached, such as the loss, and `arrived` is its value there.
    """
    origin, record = trail.origin, trail.origin.record
    event = event_of(record)
    small, table = _small_call(origin, _case_name(event.op, record.context.site))
    is_backward = record.context.phase == m.BACKWARD and not record.context.is_custom
    met = []
    if small:
        met = [each for each in conditions.get(small.op, ()) if _meets(each, small)]
    kind = kind_of(arrived) or m.HUGE
    replay = replayed(small, is_backward) if small and _stands_for(small, event) else None
    return Finding(
        kind=m.INF if kind == m.MINUS_INF else kind,
        reason=origin.reason,
        origin=event,
        step=record.context.step,
        reached=reached,
        arrived=arrived,
        turn=trail.turn and event_of(trail.turn),
        source=event_of(origin.source.record) if origin.source else None,
        feeds=origin.feeds,
        labels=origin.labels,
        device=origin.device,
        case_table=table,
        cases=[revision for each in met for revision in each.revisions],
        is_opaque=record.kernel.is_opaque and origin.reason not in m.GIVEN,
        replay=replay,
        safe_form=safe_form_of(small) if small and small.op == event.op else "",
        is_custom=record.context.is_custom,
        is_extension=record.kernel.is_extension,
        sample=trail.sample,
        fingerprint=origin.fingerprint,
    )


def _stands_for(small: Call, event: KernelEvent) -> bool:
    """Say whether a call is the program's own, as most kernels inside that call are not."""
    is_the_product = _PRODUCTS.fullmatch(event.op) and _PRODUCTS.fullmatch(small.op)
    is_attention = small.op == "multi_head_attention_forward"  # which is told by its kernel's name
    return small.op == event.op or (
        event.phase == m.FORWARD and bool(is_the_product or is_attention)
    )


def _meets(condition: Condition, call: Call) -> bool:
    return condition.fits(call) and bool(condition.holds(call, {}))


def _case_name(op: str, site: Site) -> str:
    file, line = site.library or site.own
    stem = re.sub(r"\W+", "-", file.rpartition("/")[2].rpartition(".")[0])
    return f"{op}-{stem}-{line}"


def _least_length(call: Call) -> int:
    """Return the length that a dimension must keep, since std of one element is NaN by itself."""
    return 1 if is_elementwise(call.op) else 2


def _small_call(origin: Origin, name: str) -> tuple[Call | None, dict[str, Any] | None]:
    """Return a small call that reproduces an origin, and its table for a case file."""
    if torch._C._functorch.peek_interpreter_stack():  # inside a transform, nothing can be replayed
        return None, None
    record = origin.record

    def reproduces(call: Call) -> bool:
        is_backward = record.context.phase == m.BACKWARD and not record.context.is_custom
        for tensor in call.gradients() if is_backward else call.outputs():
            value = farthest(*extent(tensor))
            if origin.reason == m.STEEP:
                if GAIN <= abs(value) < math.inf:
                    return True
            elif kind_of(value) and (is_backward or math.isnan(value) == math.isnan(record.value)):
                return True
        return False

    def reproduces_from_clean_inputs(call: Call) -> bool:
        """Say whether a call reproduces the value from finite inputs, or from a mask's -inf."""
        is_clean = all(each.isfinite().all() for each in call.floating)
        is_masked = origin.reason == m.MASK and not any(t.isnan().any() for t in call.floating)
        return (is_clean or is_masked) and reproduces(call)

    def cleaned(tensor: torch.Tensor) -> torch.Tensor:
        """Put 1 in the place of what wasn't finite, since a NaN in and a NaN out shows no fault."""
        if tensor.dtype not in REAL:
            return tensor
        lowest = -math.inf if origin.reason == m.MASK else 1
        return tensor.detach().nan_to_num(1, 1, lowest).requires_grad_(tensor.requires_grad)

    unwritten = None
    for call in (each for each in origin.calls if all(map(has_memory, each.tensors))):
        small = shrunk(call, reproduces_from_clean_inputs, _least_length(call)) or shrunk(
            call.with_tensors(cleaned), reproduces_from_clean_inputs, _least_length(call)
        )
        if small and (table := small.checked_table(name, reproduces)):
            return small, table
        unwritten = unwritten or small
    return unwritten, None


class FaultConfirmer:
    """Confirms and reports the calls that are like a case on which this build is wrong."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[Any, str]] = Counter()
        self._replays: Counter[tuple[Any, str]] = Counter()
        self._reported: set[tuple[Any, str]] = set()

    def restart(self) -> None:
        """Forget which lines were reported or have proved right, as each test does."""
        for seen in (self._calls, self._replays, self._reported):
            seen.clear()

    def should_check(self, site: Site, op: str) -> bool:
        """Say whether to check a call. A line that keeps proving right is seldom checked."""
        key = (site.own, site.library), op
        if self._replays[key] < _FIRST_REPLAYS:
            return key not in self._reported
        self._calls[key] += 1
        return key not in self._reported and not self._calls[key] & (self._calls[key] - 1)

    def finding(
        self, site: Site, call: Call, met: Sequence[Condition], upstream: torch.Tensor, step: int
    ) -> Finding | None:
        """Replay a call, and return a finding if finite differences show its gradient is wrong."""
        key = (site.own, site.library), call.op
        if key in self._reported:
            return None
        self._replays[key] += 1
        call, upstream = _cut_for_replay(call, upstream, met[0])
        try:
            with replaying(call):
                mismatch = slope_mismatch(call, upstream)
        except (RuntimeError, IndexError, ValueError):  # float64 isn't offered, or memory is short
            return None
        if mismatch is None:
            return None
        self._reported.add(key)

        def reproduces(part: Call) -> bool:
            return any(_meets(each, part) for each in met) and _has_wrong_gradient(part)

        small = shrunk(call, reproduces, _least_length(call))
        inputs, dtype = [mismatch.measured], dtype_name(call.floating[0])
        return Finding(
            kind=m.WRONG,
            reason=m.WRONG,
            origin=KernelEvent(
                site.place(), call.op, call.op, m.BACKWARD, inputs, mismatch.claimed, dtype
            ),
            step=step,
            reached=m.GRADIENT,
            device=upstream.device.type,
            case_table=small.checked_table(_case_name(call.op, site), _has_wrong_gradient)
            if small
            else None,
            cases=[revision for each in met for revision in each.revisions],
        )


def _runs(call: Call) -> bool:
    return bool(call.outputs())


def _has_wrong_gradient(call: Call) -> bool:
    return slope_mismatch(call) is not None


def _cut_for_replay(
    call: Call, upstream: torch.Tensor, condition: Condition
) -> tuple[Call, torch.Tensor]:
    """Cut a large batch down to a part that still meets a condition, for a replay in float64."""
    while upstream.numel() > _MOST_ELEMENTS_TO_REPLAY and len(upstream) > 1:
        length = len(upstream)
        halves = [slice(None, length // 2), slice(length // 2, None)]
        parts = [(_of_batch(call, length, half), upstream[half]) for half in halves]
        call, upstream = parts[0] if _meets(condition, parts[0][0]) else parts[1]
    return call, upstream


def _of_batch(call: Call, length: int, part: slice) -> Call:
    def cut(tensor: torch.Tensor) -> torch.Tensor:
        is_batch = tensor.dim() > 1 and len(tensor) == length
        return tensor.detach()[part].requires_grad_(tensor.requires_grad) if is_batch else tensor

    return call.with_tensors(cut)


class MatchCounter:
    """Counts the calls that meet each condition, line by line."""

    def __init__(self) -> None:
        self._reported: set[tuple[Any, Condition]] = set()

    def add(self, site: Site, call: Call, met: Sequence[Condition]) -> None:
        """Report a call's matches at once, since the process may end at any time."""
        line = site.library or site.own
        new_matches: list[Any] = []
        examples: dict[Any, Any] = {}
        for condition in (each for each in met if (line, each) not in self._reported):
            self._reported.add((line, condition))
            if condition.of_values not in examples:
                examples[condition.of_values] = self._example(site, call, condition, met)
            new_matches.append([condition.revisions, *examples[condition.of_values]])
        revisions = [revision for each in met for revision in each.revisions]
        ask("met", [site._replace(module=0).place(), revisions, new_matches])

    @staticmethod
    def _example(site: Site, call: Call, condition: Condition, met: Sequence[Condition]) -> Any:
        """Return the values that meet a condition, in words, and a small case that meets it."""
        alike = [each for each in met if each.of_values == condition.of_values]

        def reproduces(part: Call) -> bool:
            return bool(condition.holds(part, {}) and part.outputs())

        def keeps_its_form(part: Call) -> bool:
            return all(each.fits(part) for each in alike) and reproduces(part)

        small = shrunk(call, keeps_its_form, _least_length(call)) or shrunk(
            call, reproduces, _least_length(call)
        )
        if small and not small.case_table(""):
            small = shrunk(call, reproduces, _least_length(call))
        table = small and small.checked_table(_case_name(call.op, site), _runs)
        return condition.example(call), table
