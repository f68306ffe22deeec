"""Median times, ratios from paired samples, and the changes of speed that those confirm."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from packaging.version import Version

from matrix.history import wording
from matrix.history.order import BUILD, SERIES, placed
from matrix.history.record import Record
from matrix.store.rows import Row
from matrix.store.schema import BASE, TABLES
from matrix.store.store import Store
from matrix.timing.estimate import estimate
from suites.benchmarks.case import Case

SAME_QUESTION = ["revision", "pass", "device", "machine"]
_KEPT = ["dtype", "pass", "device", "hardware", "machine", "revision"]
PUBLIC = [
    *("case", "op", *_KEPT, "before", "after", "adjacent", "ratio", "low", "high", "significant"),
    *("kind", "rounds", "seconds_before", "seconds_after", "python_before", "python_after"),
    "sentence",
]
_IDENTITY = (*BUILD, "previous")
_COLUMNS = [*PUBLIC, "subject", *(prefix + name for prefix in ("base_", "") for name in _IDENTITY)]
_SIDES = [
    ("before", "after"),
    *((f"{name}_before", f"{name}_after") for name in ("seconds", "python")),
    *((f"base_{name}", name) for name in _IDENTITY),
]


def median_times(store: Store, record: Record) -> pd.DataFrame:
    """Where a machine timed a build twice, the newer time stands."""
    columns = ["revision", "pass", "seconds", "machine", "python", "cpu", "gpu", *SERIES, *BUILD]
    times = store.read("timings", columns).dropna(subset="seconds")
    names = record.cases[["revision", "name", "op"]].rename(columns={"name": "case"})
    return placed(times.drop_duplicates([*SAME_QUESTION, *BUILD], keep="last").merge(names))


def all_ratios(store: Store, record: Record) -> pd.DataFrame:
    revisions = store.distinct("comparisons", "revision")
    timed = np.flatnonzero(record.cases["revision"].isin(revisions))
    cases = {case.revision: case for case, _ in record.subjects(timed)}

    def rows() -> Iterator[Row]:
        for batch in store.batches("comparisons", TABLES["comparisons"].names):
            for start in range(0, batch.num_rows, 1000):
                yield from batch.slice(start, 1000).to_pylist()

    return ratios((row for row in rows() if row["revision"] in cases), cases)


def ratios(comparisons: Iterable[Row], cases: Mapping[str, Case]) -> pd.DataFrame:
    """The second build's time over the first's. Of two measurements, the newer stands."""
    found = [_ratio(row, cases[row["revision"]]) for row in comparisons if row["samples"]]
    frame = pd.DataFrame(found, columns=["date", *_COLUMNS]).sort_values("date", kind="stable")
    frame = frame.drop_duplicates([*SAME_QUESTION, "before", "after"], keep="last")
    return described(frame[_COLUMNS].reset_index(drop=True))


def turned(found: pd.DataFrame) -> pd.DataFrame:
    """The same measurements, from the second build to the first."""
    if found.empty:
        return found
    swapped = found.rename(columns=dict(_SIDES) | {second: first for first, second in _SIDES})
    inverse = {"ratio": 1 / found["ratio"], "low": 1 / found["high"], "high": 1 / found["low"]}
    return described(swapped.assign(**inverse)[list(found.columns)])


def described(found: pd.DataFrame) -> pd.DataFrame:
    """Fill in what follows from the numbers."""
    found = found.astype({"significant": bool, "ratio": float})
    kinds = pd.Series(np.where(found["ratio"] > 1, "slower", "faster"), found.index, "str")
    names = ("subject", "pass", "ratio", "low", "high")
    columns = zip(*(found[name].tolist() for name in names), strict=True)
    spoken = (dict(zip(names, row, strict=True)) for row in columns)
    return found.assign(
        kind=kinds.where(found["significant"]),
        adjacent=found["previous"] == found["base_version"],
        sentence=pd.array(list(map(wording.speed_sentence, spoken)), "str"),
    )


def oldest_first(found: pd.DataFrame) -> pd.DataFrame:
    place = places(found)
    is_backwards = place(found["base_build"]) > place(found["build"])
    if not is_backwards.any():
        return found
    rows = pd.concat([found[~is_backwards], turned(found[is_backwards])]).sort_index()
    return rows.drop_duplicates([*SAME_QUESTION, "before", "after"], keep="last")


def confirmed(found: pd.DataFrame) -> pd.DataFrame:
    """A change is listed once, for the narrowest pair of builds that shows it."""
    found = oldest_first(found)
    claims = found[found["significant"] & (found["before"] != found["after"])]
    starts, ends = map(places(claims), (claims["base_build"], claims["build"]))
    is_narrowest = np.ones(len(claims), bool)
    for rows in claims.groupby([*SAME_QUESTION, "kind"]).indices.values():
        start, end = starts[rows][:, None], ends[rows][:, None]
        holds_another = (start <= start.T) & (end >= end.T) & (end - start > end.T - start.T)
        is_narrowest[rows] = ~holds_another.any(axis=1)
    return claims[is_narrowest].take(np.argsort(ends[is_narrowest], kind="stable"))


def leading(changes: pd.DataFrame) -> pd.DataFrame:
    """For each operator and kind, the largest change, with a count of them all."""
    by_size = changes.sort_values("ratio", key=lambda ratio: -abs(ratio.map(math.log)))
    grouped = by_size.groupby(["op", "kind"], sort=False)
    counts = grouped["kind"].transform("size").astype(str) + " " + by_size["kind"]
    return by_size.assign(cases=counts).drop_duplicates(["op", "kind"])


def places(found: pd.DataFrame) -> Callable[[Any], NDArray[np.intp]]:
    """Gives the function that numbers a column of these builds, oldest first."""
    builds = sorted({*found["base_build"].unique(), *found["build"].unique()}, key=Version)
    return lambda column: np.asarray(pd.Index(builds, dtype="str").get_indexer(column))


def _ratio(row: Row, case: Case) -> Row:
    sides = [{name: row[prefix + name] for name in (*BASE, "samples")} for prefix in ("base_", "")]
    found = estimate(row["base_samples"], row["samples"])
    measured: dict[str, Any] = {
        **{name: row[name] for name in ("date", *_COLUMNS) if name in row},
        **vars(found),
        **dict(zip(("before", "after"), _labels(*sides), strict=True)),
        "case": case.name,
        "op": case.op,
        "subject": wording.subject(case),
        "significant": found.significant,
    }
    for when, side in zip(("before", "after"), sides, strict=True):
        measured[f"seconds_{when}"] = statistics.median(t for ts in side["samples"] for t in ts)
        measured[f"python_{when}"] = side["python"]
    return measured


def _labels(first: Row, second: Row) -> tuple[str, str]:
    """The shortest that tell the two builds apart."""
    for form in ("{version}", "{build}", "{build} {commit:.7}"):
        if form.format(**first) != form.format(**second):
            return form.format(**first), form.format(**second)
    return first["version"], second["version"]
