"""Ratios from paired samples, and the changes of speed that they confirm."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import pandas as pd
from packaging.version import Version

from matrix.history import wording
from matrix.store.rows import Row
from matrix.store.schema import BASE
from matrix.timing.estimate import estimate
from suites.benchmarks.case import Case

_KEPT = ["op", "dtype", "pass", "device", "hardware", "machine", "revision"]
_COLUMNS = [
    *("case", *_KEPT, "before", "after", "adjacent", "ratio", "low", "high", "significant"),
    *("kind", "rounds", "seconds_before", "seconds_after", "python_before", "python_after"),
    "sentence",
]
_SIDE = (*BASE, "samples")
_SAME_QUESTION = ["revision", "pass", "device", "machine"]


def ratios(comparisons: pd.DataFrame, cases: Mapping[str, Case], by_age: bool) -> pd.DataFrame:
    """The second build's time over the first's, or with `by_age` the newer's over the older's.

    Where a pair was measured twice, the newer measurement stands.
    """
    rows: list[Any] = comparisons.to_dict("records")
    found = [_ratio(row, cases[row["revision"]], by_age) for row in rows if len(row["samples"])]
    frame = pd.DataFrame(found, columns=_COLUMNS).astype({"significant": bool})
    return frame.drop_duplicates([*_SAME_QUESTION, "before", "after"], keep="last")


def confirmed(found: pd.DataFrame) -> pd.DataFrame:
    """A change is listed once, for the narrowest pair of builds that shows it."""
    claims = found[found["significant"] & (found["before"] != found["after"])]
    narrowest = []
    for _, rows in claims.groupby([*_SAME_QUESTION, "kind"]):
        spans = {
            at: (build_order(row["before"]), build_order(row["after"]))
            for at, row in rows.iterrows()
        }
        narrowest += [
            at
            for at, (start, end) in spans.items()
            if not any(
                start <= a and b <= end and (a, b) != (start, end) for a, b in spans.values()
            )
        ]
    listed = claims[claims.index.isin(narrowest)]
    return listed.sort_values("after", key=lambda labels: labels.map(build_order), kind="stable")


def leading(changes: pd.DataFrame) -> pd.DataFrame:
    """For each operator and kind, the largest change, with a count of them all."""
    by_size = changes.sort_values("ratio", key=lambda ratio: -abs(ratio.map(math.log)))
    grouped = by_size.groupby(["op", "kind"], sort=False)
    counts = grouped["kind"].transform("size").astype(str) + " " + by_size["kind"]
    return by_size.assign(cases=counts).drop_duplicates(["op", "kind"])


def build_order(label: str) -> Version:
    return Version(label.split()[0])


def _ratio(row: Row, case: Case, by_age: bool) -> Row:
    sides = [{name: row[prefix + name] for name in _SIDE} for prefix in ("base_", "")]
    if by_age:
        sides.sort(key=lambda side: Version(side["build"]))
    first, second = sides
    found = estimate(first["samples"], second["samples"])
    before, after = _labels(first, second)
    described = {
        **{name: row[name] for name in _KEPT},
        **vars(found),
        "case": case.name,
        "before": before,
        "after": after,
        "adjacent": second["previous"] == first["version"],
        "significant": found.significant,
        "kind": ("slower" if found.ratio > 1 else "faster") if found.significant else None,
    }
    for when, side in (("before", first), ("after", second)):
        described[f"seconds_{when}"] = statistics.median(t for ts in side["samples"] for t in ts)
        described[f"python_{when}"] = side["python"]
    return described | {"sentence": wording.speed_sentence(case, described)}


def _labels(first: Row, second: Row) -> tuple[str, str]:
    """The shortest that tell the two builds apart."""
    for form in ("{version}", "{build}", "{build} {commit:.7}"):
        if form.format(**first) != form.format(**second):
            return form.format(**first), form.format(**second)
    return first["version"], second["version"]
