"""The oracle's answers, worked out once for each version of the suite."""

import json
import logging
import multiprocessing
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from matrix.history import derived
from matrix.quiet import busy
from suites import catalog
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation
from suites.oracle.own import stated_by_user

_WORTH_A_POOL = 1000  # cases


def expectations(cases: Collection[Case]) -> dict[str, Expectation | None]:
    """By revision. A built-in case that has left the suite has none."""
    built_in = [case.revision for case in cases if not case.own]
    texts = _texts(built_in) if built_in else {}
    found = {key: Expectation.from_json(json.loads(texts[key])) for key in built_in if key in texts}
    return {c.revision: stated_by_user(c) if c.own else found.get(c.revision) for c in cases}


def answer_table() -> dict[str, pd.DataFrame]:
    """Those of the whole suite, under their name in the cache."""
    return {_name(): _table(_texts(list(catalog.declarations())))}


def _name() -> str:
    return f"expectations-{catalog.digest()}"


def _table(texts: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({"revision": list(texts), "text": list(texts.values())})


def _texts(revisions: list[str]) -> dict[str, str]:
    kept = derived.recall(_name())
    texts = (
        {}
        if kept is None
        else dict(zip(kept["revision"].tolist(), kept["text"].tolist(), strict=True))
    )
    lacking = set(revisions) - set(texts)
    # In the suite's order, where the cases that share an analysis lie together.
    wanted = [key for key in catalog.declarations() if key in lacking] if lacking else []
    if not wanted:
        return texts
    if len(wanted) < _WORTH_A_POOL:
        texts.update(zip(wanted, map(_worked_out, wanted), strict=True))
    else:
        logging.info("Working out the right answers to %s cases, once.", f"{len(wanted):,}")
        with busy(), ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            texts.update(zip(wanted, pool.map(_worked_out, wanted, chunksize=200), strict=True))
    derived.keep(_name(), _table(texts))
    return texts


def _worked_out(revision: str) -> str:
    from suites.oracle.expect import expect

    return json.dumps(expect(*catalog.declarations()[revision]))
