"""The history that the pages show, read again whenever the store has grown."""

import sys
import threading
from pathlib import Path

from matrix.history.history import History
from matrix.questions.overview import all_findings
from matrix.store.store import Store

_lock = threading.Lock()  # visitors share one history, and only one of them works it out
_held: list[History] = []


def store(arguments: list[str] | None = None) -> Store:
    given = sys.argv[1:] if arguments is None else arguments
    return Store.at(Path(given[0]) if given else None)


def history(of: Store) -> History:
    current = History(of)
    with _lock:
        if not _held or _held[0].key != current.key:
            _held.clear()
            all_findings(current.complete())
            _held.append(current)
        return _held[0]
