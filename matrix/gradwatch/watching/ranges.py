"""Find the range of the sweep in which a failing call's values lie."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from packaging.version import InvalidVersion, Version

from gradwatch.analysis.accuracy import Accuracy
from gradwatch.analysis.error_maps import MapKey
from gradwatch.operators import operators_of
from gradwatch.render.accuracy import citation
from gradwatch_suites.accuracy.functions import FUNCTIONS, PAIR, SweptFunction, revisions_of
from gradwatch_suites.accuracy.grids import DTYPES
from gradwatch_suites.accuracy.levels import NOT_FINITE
from gradwatch_suites.agent.messages import BACKWARD, Finding

_MOST_POINTS = 64


def cited_range(accuracy: Accuracy, version: str, finding: Finding, upstream: float) -> str:
    """Cite the range that holds the values of the call at a finding's origin, if there is one."""
    table, origin = finding.case_table, finding.origin
    if not table or origin.phase != BACKWARD or table["dtypes"][0] not in DTYPES:
        return ""
    tensors = [np.array(values, float) for values in table["inputs"].values()]
    points = [
        (MapKey(revision, table["dtypes"][0], 1, upstream), values)
        for revision in revisions_of(operators_of(table["op"]))
        if FUNCTIONS[revision].fits(table["expr"])
        for values in _points(FUNCTIONS[revision], tensors)
    ]
    try:
        return citation(accuracy, Version(version), points[:_MOST_POINTS], [NOT_FINITE])
    except InvalidVersion:  # a private build, which has no place among the releases
        return ""


def _points(function: SweptFunction, tensors: Sequence[Any]) -> Iterator[Sequence[float]]:
    """Yield a call's values as the function takes them. A vector stands for its largest two."""
    if PAIR in function.expr:
        rows = np.atleast_2d(tensors[0])
        for row in rows.reshape(-1, rows.shape[-1]).tolist() if rows.shape[-1] > 1 else ():
            yield sorted(row, key=abs)[-2:]
    elif len(tensors) == len(function.inputs) and len({each.size for each in tensors} - {1}) < 2:
        yield from np.column_stack(np.broadcast_arrays(*map(np.ravel, tensors))).tolist()
    elif function.op == "soft_margin_loss" and (tensors[-1] == 1).all():  # its swept target
        yield from ([value] for value in tensors[0].ravel().tolist())
