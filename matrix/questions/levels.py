"""Put one case's paired ratios on a scale of time, so that they can be drawn as a line."""

import itertools
import math
import operator
import statistics
from typing import Any

import pandas as pd

from matrix.history.speed import SAME_QUESTION
from matrix.questions.chains import chains
from matrix.writing.formats import records

_TIMES = ("seconds", "low", "high")
_NEEDED = [*SAME_QUESTION, "case", "before", "after", "ratio", "low", "high", "kind", "sentence"]
_NEEDED += ["seconds_before"]
_COLUMNS = ["case", "pass", "device", "machine", "build", *_TIMES, "kind", "step"]


def levels(ratios: pd.DataFrame) -> pd.DataFrame:
    """A build's time is that of its pair's older build, times the ratio; so is its interval.

    The ratios leave one factor open. It is fitted to all the times that were seen, which averages
    out the machine's drift.
    """
    found = []
    steps = records(chains(ratios)[_NEEDED])
    for _, rows in itertools.groupby(steps, operator.itemgetter(*SAME_QUESTION)):
        points: dict[str, dict[str, Any]] = {}
        factors: dict[str, list[float]] = {}
        for row in rows:
            start = {**row, "build": row["before"], "root": row["before"], "kind": None, "step": ""}
            base = points.setdefault(row["before"], start | dict.fromkeys(_TIMES, 1.0))
            sizes = zip(_TIMES, (row["ratio"], row["low"], row["high"]), strict=True)
            point = {**row, "build": row["after"], "root": base["root"], "step": row["sentence"]}
            points[row["after"]] = point | {name: base["seconds"] * size for name, size in sizes}
            factor = row["seconds_before"] / base["seconds"]
            factors.setdefault(base["root"], []).append(math.log(factor))
        for point in points.values():
            factor = math.exp(statistics.fmean(factors[point["root"]]))
            found.append(point | {name: point[name] * factor for name in _TIMES})
    return pd.DataFrame(found, columns=_COLUMNS)
