"""Runs, cases and outcomes as the rows of a store, and back. A pack runs this without pyarrow."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gradwatch import operators
from gradwatch.model import Row, Status
from gradwatch_suites.core.case import RAMP, Case, Input
from gradwatch_suites.core.outcome import Attempt, Outcome, Probe
from gradwatch_suites.core.support import is_aborted_by_finfo, status_of_error

OUTCOME = (
    *("status", "stage", "error", "shape", "output", "wrt", "grad", "nodes", "attempts"),
    *("probe", "probe_direction", "first_nan", "first_inf", "compiled", "output_type"),
)


@dataclass(frozen=True)
class Run:
    """What was measured, where and when. Every row repeats its run, so that files stand alone."""

    version: str
    build: str
    commit: str
    source: str  # index, or interpreter
    previous: str | None  # the release before this one on the index
    python: str
    packages: str  # what `--with` installed
    device: str
    hardware: str
    execution: str
    machine: str  # a digest, by which times from different machines are kept apart
    cpu: str
    gpu: str | None
    driver: str | None
    cudnn_version: str | None
    threads: int
    tf32: bool
    date: datetime


def case_row(case: Case) -> Row:
    return {**case.columns(), "inputs": [tensor._asdict() for tensor in case.inputs]}


def case_from(row: Row) -> Case:
    """Return the case in a stored row. A column that the row's format lacks takes its default."""

    def with_tuples(cells: Row) -> Row:
        present = ((name, cell) for name, cell in cells.items() if cell is not None)
        return {name: tuple(cell) if isinstance(cell, list) else cell for name, cell in present}

    columns = with_tuples(row | {"date": None})
    columns["inputs"] = tuple(Input(**with_tuples(tensor)) for tensor in row["inputs"])
    return Case.from_columns(**columns)


def sample(seconds: float) -> float:
    """Round a time to four digits. Further digits are noise, and would fill most of a store."""
    return float(f"{seconds:.4g}")


def case_key(case: Case) -> Row:
    """Return the columns by which a row of results names its case."""
    return {"revision": case.revision, "case": case.name, "op": case.op, "dtype": case.dtype}


def observation_row(case: Case, outcome: Outcome) -> Row:
    """Return the columns of an observation, without the columns of its run."""
    probe = outcome.probe._asdict() if outcome.probe else {}
    direction = probe.pop("direction", RAMP)
    return {
        **case_key(case),
        **outcome._asdict(),
        "wrt": case.wrt,
        "grad": None if outcome.grad is None else [outcome.grad[name] for name in case.wrt],
        "attempts": [attempt._asdict() for attempt in outcome.attempts] or None,
        "probe": probe or None,
        "probe_direction": None if direction == RAMP else direction,  # as in the older formats
    }


def with_current_status(case: Case, outcome: Outcome) -> Outcome:
    """Return an outcome with the status that today's rule gives its error, not the stored one."""
    if outcome.status == Status.CRASHED and is_aborted_by_finfo(case, outcome.error or ""):
        return outcome._replace(status=Status.UNSUPPORTED.value)
    is_error = outcome.status in (Status.RAISED, Status.UNSUPPORTED)
    if not (is_error and outcome.stage and outcome.error):
        return outcome
    if case.own and operators.mistyped_operator(outcome.error):
        return outcome._replace(status=Status.RAISED.value)
    status = status_of_error(case, outcome.stage, outcome.error, outcome.probe is not None)
    return outcome._replace(status=status)


def outcomes_in(observations: Any) -> list[Outcome]:
    """Return the outcome in each row of an Arrow table or batch of observations."""
    rows = zip(*(observations[name].to_pylist() for name in OUTCOME))
    return [_outcome_from(dict(zip(OUTCOME, row))) for row in rows]


def _outcome_from(cells: Row) -> Outcome:
    wrt, direction = cells.pop("wrt"), cells.pop("probe_direction") or RAMP
    cells["grad"] = None if cells["grad"] is None else dict(zip(wrt, cells["grad"]))
    cells["nodes"] = cells["nodes"] or []
    cells["attempts"] = tuple(Attempt(**attempt) for attempt in cells["attempts"] or ())
    cells["probe"] = cells["probe"] and Probe(**cells["probe"], direction=direction)
    return Outcome(**cells)
