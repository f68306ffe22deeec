"""What is worked out from the suite and a store: shipped for the published history, else cached.

A name holds a digest of all that its table follows from, so a stale table is never found.
"""

import contextlib
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from matrix.folders import PUBLISHED, atomic, cache_folder

_KEPT = 120  # files


def shipped(name: str, published: Path = PUBLISHED) -> Path:
    return published / "derived" / f"{name}.parquet"


def recall(name: str) -> pd.DataFrame | None:
    with contextlib.suppress(OSError, ValueError):  # a damaged file is a ValueError
        frame = _read(_cached(name))
        with contextlib.suppress(OSError):
            _cached(name).touch()
        return frame
    return _read(shipped(name)) if shipped(name).exists() else None


def keep(name: str, frame: pd.DataFrame) -> None:
    """Where the cache can't be written, the work is just done again next time."""
    with contextlib.suppress(OSError):
        with atomic(_cached(name)) as draft:
            frame.to_parquet(draft, compression="zstd")
        files = _cached(name).parent.glob(f"*-{'[0-9a-f]' * 16}.parquet")
        for stale in sorted(files, key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            stale.unlink()


def _read(path: Path) -> pd.DataFrame:
    """pandas.read_parquet would first import Arrow's datasets, which takes longer than this."""
    with pq.ParquetFile(path) as file:
        frame: pd.DataFrame = file.read().to_pandas()
    return frame


def _cached(name: str) -> Path:
    return cache_folder() / "derived" / f"{name}.parquet"
