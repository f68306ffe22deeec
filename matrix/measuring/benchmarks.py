"""Which asv benchmarks a set of cases becomes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping

from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, judge
from suites.benchmarks.outcome import Outcome
from suites.benchmarks.plan import Flag


def flags(
    cases: Iterable[Case], stored: Mapping[str, Outcome], expected: Mapping[str, Expectation | None]
) -> dict[str, Flag]:
    by_op: dict[str, list[Case]] = {}
    for case in cases:
        by_op.setdefault(case.op, []).append(case)
    found = {}
    for op, members in by_op.items():
        revisions = sorted(case.revision for case in members)
        verdicts = [judge(expected[key], stored[key]).verdict for key in revisions if key in stored]
        name = f"track_{'own_' if members[0].own else ''}{_identifier(op)}"
        version = hashlib.sha256("".join(revisions).encode()).hexdigest()[:16]
        found[name] = Flag(op, version, verdicts.count("wrong") if any(verdicts) else None)
    return found


def timed(cases: Iterable[Case]) -> dict[str, Case]:
    return {
        _identifier(f"own_{case.name[:60]}_{case.revision[:6]}" if case.own else case.name): case
        for case in cases
    }


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)
