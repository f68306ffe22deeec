"""The grid as it is cached: the cells that differ from the build before, in the same series."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matrix.history.order import SERIES
from matrix.history.record import NOT_RUN


def moves_in(grid: NDArray[np.int32], builds: pd.DataFrame) -> pd.DataFrame:
    found = [np.zeros((3, 0), np.int32)]
    for build, before in _with_predecessors(builds):
        cases = np.flatnonzero(grid[build] != (NOT_RUN if before is None else grid[before]))
        found.append(np.array([np.full(len(cases), build), cases, grid[build, cases]], np.int32))
    return pd.DataFrame(np.hstack(found).T, columns=["build", "case", "result"])


def grid_from(moves: pd.DataFrame, builds: pd.DataFrame, count: int) -> NDArray[np.int32]:
    """`count` is that of the cases."""
    grid = np.empty((len(builds), count), np.int32)
    cases, results = moves["case"].to_numpy(), moves["result"].to_numpy()
    starts = np.searchsorted(moves["build"].to_numpy(), np.arange(len(builds) + 1))
    for build, before in _with_predecessors(builds):
        own = slice(starts[build], starts[build + 1])
        grid[build] = NOT_RUN if before is None else grid[before]
        grid[build, cases[own]] = results[own]
    return grid


def _with_predecessors(builds: pd.DataFrame) -> Iterator[tuple[int, int | None]]:
    latest: dict[tuple[str, ...], int] = {}
    for build, series in enumerate(zip(*(builds[name].tolist() for name in SERIES), strict=True)):
        yield build, latest.get(series)
        latest[series] = build
