"""Cases and outcomes as rows, and back."""

from typing import Any

import pandas as pd

from suites.benchmarks.case import Case, Input
from suites.benchmarks.outcome import Outcome

Row = dict[str, Any]


def case_row(case: Case) -> Row:
    return {**case._asdict(), "inputs": [tensor._asdict() for tensor in case.inputs]}


def case_from(row: Row) -> Case:
    def fields(given: Row, names: tuple[str, ...]) -> Row:
        return {n: tuple(given[n]) if isinstance(given[n], list) else given[n] for n in names}

    inputs = tuple(Input(**fields(tensor, Input._fields)) for tensor in row["inputs"])
    return Case(**fields(row, Case._fields))._replace(inputs=inputs)


def case_key(case: Case) -> Row:
    return {"revision": case.revision, "case": case.name, "op": case.op, "dtype": case.dtype}


def observation_row(case: Case, outcome: Outcome) -> Row:
    grad = outcome.grad and [outcome.grad[name] for name in case.wrt]
    return {**case_key(case), **outcome._asdict(), "wrt": case.wrt, "grad": grad}


def outcomes_in(observations: pd.DataFrame) -> list[Outcome]:
    columns = ("status", "stage", "error", "shape", "output", "wrt", "grad")
    return [
        Outcome(
            status,
            stage if isinstance(stage, str) else None,
            error if isinstance(error, str) else None,
            None if shape is None else shape.tolist(),
            None if output is None else output.tolist(),
            None if grad is None else {n: g.tolist() for n, g in zip(wrt, grad, strict=True)},
        )
        for status, stage, error, shape, output, wrt, grad in zip(
            *(observations[column].tolist() for column in columns), strict=True
        )
    ]
