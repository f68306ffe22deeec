"""A case's revision: the hash of what runs. Observations of different revisions never meet."""

import hashlib
import json

from suites.benchmarks.case import Case


def revised(case: Case) -> Case:
    """Stores are keyed by this hash, so what goes into it must stay as it is.

    A built-in case can be renamed and keep its history. A user's case is known by its name, so
    that two which differ only in what they expect stay apart.
    """
    what_runs = [
        case.dtype,
        case.expr,
        case.inputs,
        case.wrt,
        case.setup,
        case.upstream,
        case.order,
        case.mode,
        case.name if case.own else "",
        case.packages,
    ]
    return case._replace(revision=hashlib.sha256(json.dumps(what_runs).encode()).hexdigest()[:16])
