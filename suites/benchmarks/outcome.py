"""What one run of a case did."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence


class Outcome(NamedTuple):
    """Values are flat, with a complex number as its two parts."""

    status: str
    stage: str | None = None  # where it raised
    error: str | None = None
    shape: Sequence[int] | None = None  # the output's
    output: Sequence[float] | None = None
    grad: dict[str, Sequence[float]] | None = None
    nodes: Sequence[str] = ()  # the backward functions in the graph, such as StdBackward0
    cudnn: bool | None = None
    runs: int = 1

    @property
    def flat_grad(self) -> list[float]:
        return [value for values in (self.grad or {}).values() for value in values]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Outcome:
        return cls(*fields)


# The case couldn't be put to torch at all. It is reported, and never stored as torch's behaviour.
FAULT = "fault"
