"""asv's own results, kept in the store's `asv` folder for `asv compare` and `asv publish`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from matrix.folders import atomic


def merge(source: Path, target: Path) -> None:
    """Add one run's files. asv itself would drop the benchmarks that this run didn't have."""
    with FileLock(target / ".lock"):
        for path in sorted(source.rglob("*.json")):
            kept = target / path.relative_to(source)
            new = json.loads(path.read_text())
            if kept.exists():
                old = json.loads(kept.read_text())
                if "results" in new:
                    new["results"] = old["results"] | new["results"]
                new = old | new
            with atomic(kept) as draft:
                draft.write_text(json.dumps(new))


def samples(source: Path) -> dict[str, list[list[float] | None]]:
    """By benchmark, the seconds of each sample for each parameter. A failure has None."""
    found = {}
    for path in source.glob("results/*/*-*.json"):
        stored: dict[str, Any] = json.loads(path.read_text())
        for name, row in stored["results"].items():
            found[name] = dict(zip(stored["result_columns"], row)).get("samples") or []
    return found
