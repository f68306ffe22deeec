"""Where one build gives different results on the CPU and on CUDA."""

import numpy as np
import pandas as pd

from matrix.history.changes import between
from matrix.history.record import Record

_COLUMNS = ["case", "op", "dtype", "version", "hardware", "sentence", "revision", "expr"]


def device_pairs(builds: pd.DataFrame) -> list[tuple[int, int]]:
    """The CPU's and CUDA's rows for the same torch, whichever wheels they came from."""
    cpu, cuda = (
        builds.loc[builds["device"] == device, ["version", "commit"]].reset_index(names=device)
        for device in ("cpu", "cuda")
    )
    both = cpu.merge(cuda, on=["version", "commit"]).sort_values(["cuda", "cpu"])
    return list(zip(both["cpu"].tolist(), both["cuda"].tolist(), strict=True))


def disagreements(record: Record) -> pd.DataFrame:
    """A sentence goes from the CPU to CUDA. What one device lacks is no disagreement."""
    cases = np.arange(len(record.cases))
    found = between(record, [(*pair, cases) for pair in device_pairs(record.builds)])
    found = found[~found["kind"].isin(["added", "removed"])]
    names = {"after": "version", "before_at": "cpu_at", "after_at": "cuda_at"}
    names |= {"verdict_before": "verdict_cpu", "verdict_after": "verdict_cuda"}
    kept = [*_COLUMNS, "verdict_cpu", "verdict_cuda", "case_at", "cpu_at", "cuda_at"]
    return found.rename(columns=names)[kept].reset_index(drop=True)
