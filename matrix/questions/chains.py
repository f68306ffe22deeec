"""The ratio between two builds' times, by way of the paired measurements that lie between them.

Ratios multiply. Their errors are independent, so on a log scale the intervals add in quadrature.
"""

import numpy as np
import pandas as pd
from packaging.version import Version

from matrix.builds.specs import Build, is_build
from matrix.history.speed import SAME_QUESTION, described, oldest_first, turned
from matrix.timing.estimate import SMALLEST_CHANGE

_OF_FIRST = ["before", "seconds_before", "python_before", "base_version", "base_build"]


def speed_between(
    ratios: pd.DataFrame, first: Build, second: Build
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The second's time over the first's, or else the same for their minors' timed patches."""
    exact = _between(ratios, first, second)
    if not (exact.empty and isinstance(first, Version) and isinstance(second, Version)):
        return exact, exact[:0]
    timed = sorted(map(Version, {*ratios["version"].unique(), *ratios["base_version"].unique()}))
    patches = {version.release[:2]: version for version in timed if not version.is_prerelease}
    start, end = (
        each if each in timed or each.is_prerelease else patches.get(each.release[:2], each)
        for each in (first, second)
    )
    return exact, _between(ratios, start, end)


def running(steps: pd.DataFrame) -> pd.DataFrame:
    """Each step's ratio to the start of its chain. The steps are in order, and join up."""
    keys = [steps[name] for name in (*SAME_QUESTION, "chain")]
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
    starts = steps[_OF_FIRST].groupby(keys).transform("first")
    return steps.assign(**starts, ratio=ratio, low=low, high=high, significant=slower | faster)


def chains(ratios: pd.DataFrame) -> pd.DataFrame:
    """The shortest step into each build, in order. A new `chain` starts where they don't join."""
    steps = oldest_first(ratios[ratios["before"] != ratios["after"]])
    builds = sorted({*steps["build"].unique(), *steps["base_build"].unique()}, key=Version)
    place = pd.Index(builds, dtype="str").get_indexer
    steps = steps.assign(end=place(steps["build"]), start=place(steps["base_build"]))
    steps = steps.sort_values([*SAME_QUESTION, "end", "start"])
    steps = steps.drop_duplicates([*SAME_QUESTION, "end"], keep="last")
    joins = steps["start"] == steps.groupby(SAME_QUESTION)["end"].shift()
    return steps.assign(chain=(~joins).cumsum()).drop(columns=["start", "end"])


def _between(ratios: pd.DataFrame, first: Build, second: Build) -> pd.DataFrame:
    if first == second:
        return ratios[:0]
    forth, back = (
        ratios[is_build(ratios, a, "base_") & is_build(ratios, b)]
        for a, b in ((first, second), (second, first))
    )
    direct = pd.concat([forth, turned(back)]).sort_index()
    found = [direct[direct["before"] != direct["after"]]]
    if isinstance(first, Version) and isinstance(second, Version):
        chained = _chained(ratios, min(first, second), max(first, second))
        found.insert(0, chained if first < second else turned(chained))
    return pd.concat(found).drop_duplicates(SAME_QUESTION, keep="last")


def _chained(ratios: pd.DataFrame, start: Version, end: Version) -> pd.DataFrame:
    versions = {*ratios["version"].unique(), *ratios["base_version"].unique()}
    inside = [
        text
        for text in versions
        if start <= (version := Version(text)) <= end
        and (start.is_prerelease or end.is_prerelease or not version.is_prerelease)
    ]
    if not {str(start), str(end)} <= set(inside):
        return ratios[:0]
    totals = running(chains(ratios[ratios[["version", "base_version"]].isin(inside).all(axis=1)]))
    whole = totals[(totals["base_version"] == str(start)) & (totals["version"] == str(end))]
    return described(whole.drop(columns="chain"))
