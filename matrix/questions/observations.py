"""Every stored observation with its verdict, a few builds at a time."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from matrix.history.history import History
from matrix.history.order import BUILD, SERIES
from matrix.history.record import NOT_RUN
from matrix.store.rows import Row
from matrix.store.schema import TABLES

_STORED = TABLES["observations"]
_FIRST = ["case", "op", "expr", "version", "device", "dtype", "status", "verdict", "output", "grad"]
COLUMNS = {
    **dict.fromkeys(_FIRST, pa.string()),
    **{field.name: field.type for field in _STORED if field.name != "wrt"},
    "grad": pa.map_(pa.string(), pa.list_(pa.float64())),
    **dict.fromkeys(("reason", "rule"), pa.string()),
    "flags": pa.list_(pa.string()),
}
_AT_ONCE = 150_000  # rows in Arrow's form
_AS_OBJECTS = 5_000


def observations(history: History, ops: Collection[str] | None = None) -> Iterator[list[Row]]:
    """Oldest build first. Where a build was measured twice, the newer row stands."""
    record = history.record
    cases = record.cases if ops is None else record.cases[record.cases["op"].isin(ops)]
    counts = (record.grid[:, cases.index] != NOT_RUN).sum(axis=1)
    places = record.builds[[*SERIES, *BUILD]].reset_index(names="build_at")
    for _, builds in places.groupby(np.cumsum(counts) // _AT_ONCE):
        wanted = {"version": set(builds["version"]), "revision": cases["revision"].tolist()}
        stored = history.store.table("observations", None, **wanted)
        keys = stored.select(["revision", *SERIES, *BUILD]).to_pandas()
        keys = keys.drop_duplicates(keep="last").reset_index(names="row").merge(builds)
        keys = keys.merge(cases["revision"].reset_index().rename(columns={"index": "case_at"}))
        keys = keys.sort_values(["build_at", "case_at"])
        for start in range(0, len(keys), _AS_OBJECTS):
            part = keys[start : start + _AS_OBJECTS]
            yield _judged(history, stored.take(part["row"].to_numpy()).to_pylist(), part)


def _judged(history: History, rows: list[Row], keys: pd.DataFrame) -> list[Row]:
    record, apart = history.record, history.disagreements
    builds, cases = keys["build_at"].tolist(), keys["case_at"].tolist()
    subjects = dict(zip(set(cases), record.subjects(list(set(cases))), strict=True))
    dependent = {
        place
        for side in ("cpu_at", "cuda_at")
        for place in apart.loc[apart[side].isin(builds), [side, "case_at"]].itertuples(False, None)
    }
    judged = record.judged(record.grid[builds, cases])
    for row, build, at, result in zip(rows, builds, cases, judged, strict=True):
        case, expected = subjects[at]
        row.update(
            case=case.name,
            op=case.op,
            expr=case.expr,
            grad=result.outcome.grad,
            verdict=result.verdict,
            reason=result.reason,
            rule=expected and expected.rule,
            flags=result.flags + ["device-dependent"] * ((build, at) in dependent),
        )
    return rows
