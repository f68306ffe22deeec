"""The built-in cases and the oracle's answers, which take too long to work out in each command."""

import functools
import json
import logging
import multiprocessing
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from matrix.folders import busy
from matrix.history import snapshots
from matrix.history.snapshots import Snapshot
from suites import catalog
from suites.benchmarks.case import Case
from suites.benchmarks.expectation import Expectation
from suites.oracle.own import stated_by_user
from suites.workloads import workloads

_WORTH_A_POOL = 1000  # cases


@functools.cache
def built_in_cases() -> list[Case]:
    kept = next(snapshots.recall("suite", _code()), None)
    if kept is None:
        kept = Snapshot("suite", _code())
        kept.frames["cases"] = pd.DataFrame({"text": [json.dumps(catalog.cases())]})
        snapshots.keep(kept)
    return list(map(Case.from_json, json.loads(kept["cases"]["text"][0])))


def expectations(cases: Collection[Case]) -> dict[str, Expectation | None]:
    """Return the right answers by revision. A workload has none, nor a case that left the suite."""
    only_timed = {case.revision for case in workloads()}
    built_in = {case.revision for case in cases if not case.own} - only_timed
    texts = _answers(built_in) if built_in else {}
    found: dict[str, Expectation | None] = {}
    for case in cases:
        if case.own:
            found[case.revision] = stated_by_user(case)
        elif case.revision in texts:
            found[case.revision] = Expectation.from_json(json.loads(texts[case.revision]))
        else:
            found[case.revision] = None
    return found


def all_expectations() -> Snapshot:
    """Return the right answers to the whole suite, in its order, for shipping them."""
    texts = _answers(set(catalog.declarations()))
    return _as_snapshot({revision: texts[revision] for revision in catalog.declarations()})


def _answers(revisions: set[str]) -> dict[str, str]:
    """Return at least these right answers as JSON, and work out those that aren't kept."""
    texts: dict[str, str] = {}
    for kept in snapshots.recall("expectations", _code()):
        table = kept["expectations"]
        texts.update(zip(table["revision"].tolist(), table["text"].tolist(), strict=True))
        if revisions <= texts.keys():
            return texts
    # They are taken in the suite's order, where the cases that share an analysis lie together.
    wanted = [key for key in catalog.declarations() if key in revisions and key not in texts]
    if not wanted:
        return texts
    if len(wanted) < _WORTH_A_POOL:
        texts.update(zip(wanted, map(_worked_out, wanted), strict=True))
    else:
        logging.info("Working out the right answers to %s cases, once.", f"{len(wanted):,}")
        with busy(), ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            texts.update(zip(wanted, pool.map(_worked_out, wanted, chunksize=200), strict=True))
    snapshots.keep(_as_snapshot(texts))
    return texts


def _as_snapshot(texts: dict[str, str]) -> Snapshot:
    table = pd.DataFrame({"revision": list(texts), "text": list(texts.values())})
    return Snapshot("expectations", _code(), frames={"expectations": table})


def _code() -> str:
    return snapshots.code_digest(snapshots.SUITE_CODE)


def _worked_out(revision: str) -> str:
    from suites.oracle.expect import expect

    return json.dumps(expect(*catalog.declarations()[revision]))
