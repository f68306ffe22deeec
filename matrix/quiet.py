"""Nothing else of ours runs while something is timed, in any process that shares the cache.

Never wait for an environment's lock while holding this one.
"""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from matrix.folders import cache_folder


def alone() -> AbstractContextManager[None]:
    """For timing."""
    return alone_in(_shared(), "Waiting for other gradwatch work to end before timing.")


def busy() -> AbstractContextManager[None]:
    """For any other heavy work, of which there may be several at once."""
    return _locked(_shared(), fcntl.LOCK_SH, "Waiting while another gradwatch is timing.")


def alone_in(path: Path, waiting: str) -> AbstractContextManager[None]:
    return _locked(path, fcntl.LOCK_EX, waiting)


def _shared() -> Path:
    return cache_folder() / "locks/quiet.lock"


@contextlib.contextmanager
def _locked(path: Path, mode: int, waiting: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            logging.info(waiting)
            fcntl.flock(file, mode)
        yield
