"""The built-in cases from the cache, since declaring them takes longer than most commands do."""

import json

import pandas as pd

from matrix.history import derived
from suites import catalog
from suites.benchmarks.case import Case


def built_in_cases() -> list[Case]:
    name = f"cases-{catalog.digest()}"
    kept = derived.recall(name)
    if kept is None:
        kept = pd.DataFrame({"text": [json.dumps(catalog.cases())]})
        derived.keep(name, kept)
    return list(map(Case.from_json, json.loads(kept["text"][0])))
