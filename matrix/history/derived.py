"""A disk cache for what is worked out from the suite and the store. It can always be deleted."""

import contextlib
from pathlib import Path

import pandas as pd

from matrix.folders import atomic, cache_folder

_KEPT = 40  # files


def recall(name: str) -> pd.DataFrame | None:
    try:
        frame = pd.read_parquet(_path(name))
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):
        _path(name).touch()
    return frame


def keep(name: str, frame: pd.DataFrame) -> None:
    """Where the cache can't be written, the work is just done again next time."""
    with contextlib.suppress(OSError):
        with atomic(_path(name)) as draft:
            frame.to_parquet(draft)
        files = sorted(_path(name).parent.glob("*.parquet"), key=lambda path: path.stat().st_mtime)
        for stale in files[:-_KEPT]:
            stale.unlink()


def _path(name: str) -> Path:
    return cache_folder() / "derived" / f"{name}.parquet"
