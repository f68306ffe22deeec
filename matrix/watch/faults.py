"""The cases on which one release is silently wrong, in the form that a watcher looks for."""

import contextlib
import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from matrix.folders import PUBLISHED, atomic, cache_folder, data_folder


def version_in(build: str) -> str:
    """Return the version in torch.__version__, such as 2.11.0 in 2.11.0+cu130."""
    try:
        return Version(build).public
    except InvalidVersion:
        return build


def faults_to_seek(build: str) -> dict[str, Any]:
    """Return what a watcher is told of its torch. It is kept, as the program waits for it."""
    path = cache_folder() / "watch" / f"{_digest(build)}.json"
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(path.read_text()))
    logging.info("gradwatch: Looking up the faults of torch %s. This is done once.", build)
    told = _from_the_history(build)
    with contextlib.suppress(OSError), atomic(path) as draft:
        draft.write_text(json.dumps(told))
    return told


def _digest(build: str) -> str:
    """Return a name that changes with the build, with any store, and with the code that decides."""
    stored = [path for top in (PUBLISHED, data_folder()) for path in top.rglob("*.parquet")]
    files = sorted([*stored, Path(__file__), Path(__file__).with_name("seeking.py")])
    identities = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((build, identities)).encode()).hexdigest()[:24]


def _from_the_history(build: str) -> dict[str, Any]:
    # These take over a second to import, which a healthy run is spared from then on.
    from matrix.history.history import History
    from matrix.model import Status, Verdict
    from matrix.store.store import Store
    from matrix.watch import seeking
    from matrix.watch.explaining import builds_like

    history = History(Store.at(None))
    cases = history.cases
    is_wanted = (cases["way"] == "reverse") & (cases["impact"] != "extreme") & ~cases["own"]
    ids = cases.index[is_wanted].tolist()
    wrong = {
        case
        for each in builds_like(history, build)
        for case, result in zip(ids, history.results(each, ids), strict=True)
        if result and result.verdict == Verdict.WRONG and result.status == Status.RAN
    }
    found = [each.case for each in history.tracked(sorted(wrong))]
    # A case that differentiates inside its expression is wrong about a second derivative.
    first_order = [case for case in found if "torch.func" not in case.expr]
    return {
        "sought": [seeking.sought(case, is_confirmed=True) for case in first_order],
        "aliases": seeking.aliases({case.op for case in first_order}),
    }
