"""What is worked out from the suite and a store: shipped for the published history, else cached.

A name holds a digest of all that its table follows from, so a stale table is never found.
"""

import contextlib
from pathlib import Path

import pandas as pd

from matrix.folders import PUBLISHED, atomic, cache_folder

_KEPT = 120  # files


def shipped(name: str, published: Path = PUBLISHED) -> Path:
    return published / "derived" / f"{name}.parquet"


def recall(name: str) -> pd.DataFrame | None:
    with contextlib.suppress(OSError, ValueError):  # a damaged file is a ValueError
        frame = pd.read_parquet(_cached(name))
        with contextlib.suppress(OSError):
            _cached(name).touch()
        return frame
    return pd.read_parquet(shipped(name)) if shipped(name).exists() else None


def keep(name: str, frame: pd.DataFrame) -> None:
    """Where the cache can't be written, the work is just done again next time."""
    with contextlib.suppress(OSError):
        with atomic(_cached(name)) as draft:
            frame.to_parquet(draft, compression="zstd")
        files = _cached(name).parent.glob("*.parquet")
        for stale in sorted(files, key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            stale.unlink()


def _cached(name: str) -> Path:
    return cache_folder() / "derived" / f"{name}.parquet"
