"""Any two stored builds, side by side."""

from dataclasses import dataclass

import pandas as pd
from packaging.version import Version

from matrix.builds.specs import Build, is_build
from matrix.history.changes import changes_in
from matrix.history.history import History
from matrix.history.speed import ratios


@dataclass(frozen=True)
class Diff:
    changes: pd.DataFrame
    speed_changes: pd.DataFrame
    compared: int  # observations that both builds have
    warnings: list[str]


def measured_versions(history: History) -> list[Version]:
    versions = {*history.observations["version"], *history.comparisons["version"]}
    return sorted(map(Version, versions | set(history.comparisons["base_version"])))


def diff(history: History, first: Build, second: Build) -> Diff:
    observations = history.observations
    sides, warnings, compared = [observations[:0]], [], 0
    for device, rows in observations.groupby("device"):
        a, b = (rows[is_build(rows, build)] for build in (first, second))
        shared = set(a["hardware"]) & set(b["hardware"])
        if a.empty or b.empty:
            warnings += [f"{device}: not run on both builds."] * (len(a) + len(b) > 0)
            continue
        if not shared:
            a, b = (side[side["hardware"] == side["hardware"].iloc[-1]] for side in (a, b))
            kinds = f"{a['hardware'].iloc[0]}, then {b['hardware'].iloc[0]}"
            warnings.append(f"The hardware differs ({kinds}), and may be what changed a result.")
            a, b = a.assign(hardware=kinds), b.assign(hardware=kinds)
        a, b = (side.drop_duplicates(["revision", "hardware"], keep="last") for side in (a, b))
        compared += len(a[["revision", "hardware"]].merge(b[["revision", "hardware"]]))
        sides += [a, b]
    changes = changes_in(pd.concat(sides), history.cases, history.expected)
    speed = ratios(_oriented(history.comparisons, first, second), history.cases, by_age=False)
    is_claim = speed["significant"] & (speed["before"] != speed["after"])
    return Diff(changes, speed[is_claim], compared, warnings)


def _oriented(rows: pd.DataFrame, first: Build, second: Build) -> pd.DataFrame:
    """The pair's comparisons, each with `first` as its base."""
    names = [column.removeprefix("base_") for column in rows.columns if column.startswith("base_")]
    swap = {name: f"base_{name}" for name in names} | {f"base_{name}": name for name in names}
    both = pd.concat([rows, rows.rename(columns=swap)]).sort_values("date", kind="stable")
    return both[is_build(both, first, "base_") & is_build(both, second)]
