"""How far one build agrees with itself on the CPU and on CUDA."""

from dataclasses import dataclass

import pandas as pd

from matrix.history.devices import device_pairs
from matrix.history.history import History
from matrix.history.record import NOT_RUN


@dataclass(frozen=True)
class Agreement:
    compared: int
    alone: int  # cases that can't be compared, and so neither agree nor differ
    apart: pd.DataFrame


def on_both(history: History) -> dict[str, tuple[int, int]]:
    """By name, oldest first."""
    labels, hardware = (history.builds[name].tolist() for name in ("label", "hardware"))
    return {
        f"{labels[cuda]} on {hardware[cuda]} and {hardware[cpu]}": (cpu, cuda)
        for cpu, cuda in device_pairs(history.builds)
    }


def agreement(history: History, cpu: int, cuda: int) -> Agreement:
    record, apart = history.record, history.disagreements
    cells = record.grid[[cpu, cuda]]
    tells = record.where(~record.results["status"].isin(["unsupported", "unstable"]))[cells]
    compared = int(tells.all(axis=0).sum())
    return Agreement(
        compared,
        int((cells != NOT_RUN).any(axis=0).sum()) - compared,
        apart[(apart["cpu_at"] == cpu) & (apart["cuda_at"] == cuda)],
    )


def new_disagreements(apart: pd.DataFrame, builds: pd.DataFrame) -> pd.DataFrame:
    """As changes: each where it begins, and not again in every build that has it too."""
    pairs = pd.DataFrame(device_pairs(builds), columns=["cpu_at", "cuda_at"], dtype="int64")
    pairs["turn"] = pairs.groupby(pairs["cuda_at"].map(builds["hardware"])).cumcount()
    rows = apart.merge(pairs).sort_values("turn", kind="stable")
    goes_on = rows.groupby(["hardware", "revision"])["turn"].diff() == 1
    rows = rows[~goes_on].drop(columns=["turn", "case_at", "cpu_at", "cuda_at"])
    return rows.assign(
        kind="device-dependent", device="cuda", before=rows["version"], after=rows["version"]
    )
