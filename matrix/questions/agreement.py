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
