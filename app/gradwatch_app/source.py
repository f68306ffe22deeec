"""Provide the history that the pages show, and read it again whenever the store has grown."""

import functools
import gc
import shlex
import sys
import threading
from pathlib import Path

import pyarrow as pa

from gradwatch.analysis.history import History
from gradwatch.nightly import nights
from gradwatch.store.store import Store
from gradwatch_app.surface import surface

_lock = threading.Lock()  # visitors share one history, and only one visitor loads it
_cached: list[History] = []


def store(arguments: list[str] | None = None) -> Store:
    given = sys.argv[1:] if arguments is None else arguments
    return Store.at(Path(given[0]) if given else None)


def command(*words: str) -> str:
    """Return a gradwatch command line that works on the store that the dashboard shows."""
    return shlex.join(["gradwatch", *words, *surface().command_options])


def history(shown_store: Store) -> History:
    """Return the shared history of a store, loaded again if the store's files have changed."""
    current = History(shown_store)
    with _lock:
        if not _cached or _cached[0].key != current.key:
            _cached.clear()
            gc.collect()  # so that two histories are never in memory at once
            pa.default_memory_pool().release_unused()
            _cached.append(current.complete())
        return _cached[0]


def nights_of(shown: History) -> list[nights.Night]:
    """Return the stored nights. A night doesn't change a history, so the store is listed afresh."""
    current = Store(shown.store.folder, shown.store.read_only)
    stored = _nights(current, tuple(current.files("nights")))
    return nights.with_the_running_marked(stored, current)


@functools.lru_cache(maxsize=1)
def _nights(current: Store, files: tuple[Path, ...]) -> list[nights.Night]:
    return nights.read(current)
