"""Cases and outcomes as rows, and back."""

from typing import Any

from suites.benchmarks.case import Case, Input
from suites.benchmarks.outcome import Outcome

Row = dict[str, Any]

OUTCOME = ("status", "stage", "error", "shape", "output", "wrt", "grad", "nodes")


def case_row(case: Case) -> Row:
    return {**case._asdict(), "inputs": [tensor._asdict() for tensor in case.inputs]}


def case_from(row: Row) -> Case:
    def fields(given: Row, names: tuple[str, ...]) -> Row:
        return {n: tuple(given[n]) if isinstance(given[n], list) else given[n] for n in names}

    inputs = tuple(Input(**fields(tensor, Input._fields)) for tensor in row["inputs"])
    return Case(**fields(row, Case._fields))._replace(inputs=inputs)


def sample(seconds: float) -> float:
    """A time, to four digits. The others are noise, and would be most of a store's size."""
    return float(f"{seconds:.4g}")


def case_key(case: Case) -> Row:
    return {"revision": case.revision, "case": case.name, "op": case.op, "dtype": case.dtype}


def observation_row(case: Case, outcome: Outcome) -> Row:
    grad = outcome.grad and [outcome.grad[name] for name in case.wrt]
    return {**case_key(case), **outcome._asdict(), "wrt": case.wrt, "grad": grad}


def outcomes_in(observations: Any) -> list[Outcome]:
    """From an Arrow table or batch."""
    columns = (observations[name].to_pylist() for name in OUTCOME)
    return [
        Outcome(*fields)._replace(grad=grad and dict(zip(wrt, grad)), nodes=nodes or [])
        for *fields, wrt, grad, nodes in zip(*columns)
    ]
