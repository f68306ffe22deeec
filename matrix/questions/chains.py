"""The ratio between two builds' times, by way of the paired measurements that lie between them.

Ratios multiply. Their errors are independent, so on a log scale the intervals add in quadrature.
"""

import numpy as np
import pandas as pd
from packaging.version import Version

from matrix.builds.specs import Build, is_build
from matrix.history.speed import SAME_QUESTION, described, oldest_first, places, turned
from matrix.timing.estimate import SMALLEST_CHANGE

_OF_FIRST = ["before", "seconds_before", "python_before", "base_version", "base_build"]


def speed_between(
    ratios: pd.DataFrame, first: Build, second: Build
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The second's time over the first's, or else the same for their minors' timed patches."""
    if not (isinstance(first, Version) and isinstance(second, Version)):
        return _direct(ratios, first, second), ratios[:0]
    timed = sorted(map(Version, {*ratios["version"].unique(), *ratios["base_version"].unique()}))
    patches = {version.release[:2]: version for version in timed if not version.is_prerelease}
    start, end = (
        each if each in timed or each.is_prerelease else patches.get(each.release[:2], each)
        for each in (first, second)
    )
    has_nightly = start.is_prerelease or end.is_prerelease
    inside = [v for v in timed if min(start, end) <= v <= max(start, end)]
    names = [str(version) for version in inside if has_nightly or not version.is_prerelease]
    rows = ratios[ratios["version"].isin(names) & ratios["base_version"].isin(names)]
    found = pd.concat([_chained(rows, start, end), _direct(rows, start, end)])
    found = found.drop_duplicates(SAME_QUESTION, keep="last")
    return (found, ratios[:0]) if (start, end) == (first, second) else (ratios[:0], found)


def running(steps: pd.DataFrame) -> pd.DataFrame:
    """Each step's ratio to the start of its chain. The steps are in order, and join up."""
    keys = steps["chain"]
    logs = pd.DataFrame(
        {
            "centre": np.log(steps["ratio"]),
            "variance": (np.log(steps["high"] / steps["low"]) / 2) ** 2,
            "slower": steps["kind"] == "slower",
            "faster": steps["kind"] == "faster",
        }
    )
    total = logs.groupby(keys).cumsum()
    margin = np.sqrt(total["variance"])
    ratio, low, high = (np.exp(total["centre"] + side * margin) for side in (0, -1, 1))
    # Small steps add up, and so would a small bias. A claim needs one step that is sure by itself.
    slower = (low > SMALLEST_CHANGE) & (total["slower"] > 0)
    faster = (high < 1 / SMALLEST_CHANGE) & (total["faster"] > 0)
    firsts = np.searchsorted(keys.to_numpy(), keys.to_numpy())
    starts = steps[_OF_FIRST].take(firsts).set_axis(steps.index)
    return steps.assign(**starts, ratio=ratio, low=low, high=high, significant=slower | faster)


def chains(ratios: pd.DataFrame) -> pd.DataFrame:
    """The shortest step into each build, in order. A new `chain` starts where they don't join."""
    steps = oldest_first(ratios[ratios["before"] != ratios["after"]])
    place = places(steps)
    steps = steps.assign(end=place(steps["build"]), start=place(steps["base_build"]))
    steps = steps.sort_values([*SAME_QUESTION, "end", "start"])
    steps = steps.drop_duplicates([*SAME_QUESTION, "end"], keep="last")
    joins = steps["start"] == steps.groupby(SAME_QUESTION)["end"].shift()
    return steps.assign(chain=(~joins).cumsum()).drop(columns=["start", "end"])


def _direct(ratios: pd.DataFrame, first: Build, second: Build) -> pd.DataFrame:
    forth, back = (
        ratios[is_build(ratios, a, "base_") & is_build(ratios, b)]
        for a, b in ((first, second), (second, first))
    )
    found = pd.concat([forth, turned(back)]).sort_index()
    found = found[(found["before"] != found["after"]) & (first != second)]
    return found.drop_duplicates(SAME_QUESTION, keep="last")


def _chained(ratios: pd.DataFrame, first: Version, second: Version) -> pd.DataFrame:
    if ratios.empty or first == second:
        return ratios[:0]
    start, end = map(str, sorted([first, second]))
    totals = running(chains(ratios))
    whole = totals[(totals["base_version"] == start) & (totals["version"] == end)]
    whole = whole.drop(columns="chain")
    return described(whole) if first < second else turned(whole)
