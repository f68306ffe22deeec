"""Find cases by operator, module, backward function or symptom."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matrix import operators
from matrix.history.record import Record
from matrix.model import Verdict
from suites.benchmarks.case import EXTREME

MAX_LENGTH = 2000  # characters; enough for a pasted error
_SYMPTOMS = {
    "nan": ("nan", "nans"),
    "inf": ("inf", "infinite", "infinity"),
    "huge": ("huge", "explode", "explodes", "exploding", "explosion"),
    "crashed": ("crash", "crashes", "crashed", "segfault"),
    "timed-out": ("hang", "hangs"),
    "raised": ("error", "raises", "exception"),
    "wrong": ("wrong", "bug"),
}
_FILLERS = {"a", "an", "and", "at", "for", "from", "gives", "gradient", "in", "is", "of", "on"}
_FILLERS |= {"the", "with", "torch", "nn", "f"}


@dataclass(frozen=True)
class Hits:
    """The operators that a query names, and the cases that answer it."""

    ops: list[str]
    cases: pd.DataFrame  # the likeliest first, in one dtype each
    nearest: list[str]  # operators, when nothing was found


def search(record: Record, cases: pd.DataFrame, query: str) -> Hits:
    """Rank the cases, which come sorted by name, for what someone typed or pasted."""
    results = record.results[record.in_use]
    known = cases["op"].unique().tolist()
    words = re.findall(r"[\w.-]*\w", query[:MAX_LENGTH])
    nodes = [word for word in words if re.search(r"\wbackward\d*$", word, re.IGNORECASE)]
    symptoms = [name for name, forms in _SYMPTOMS.items() if {*forms} & {w.lower() for w in words}]
    named = {word: _named(word, known) for word in nodes or words}
    ops = list(dict.fromkeys(op for found in named.values() for op in found))
    spoken = {form for forms in _SYMPTOMS.values() for form in forms} | _FILLERS
    rest = [word.lower() for word, found in named.items() if not found and word not in nodes]
    rest = [word for word in rest if word not in spoken][:10]

    shows = pd.Series(True, results.index)
    for symptom in symptoms:
        is_state = (results["status"] == symptom) | (results["verdict"] == symptom)
        shows &= is_state | results["flags"].str.contains(symptom)
    is_of_op = cases["op"].isin(ops)
    text = (cases["name"] + " " + cases["title"]).str.lower()
    matched = sum((text.str.contains(word, regex=False) for word in rest), np.zeros(len(cases)))
    is_hit = is_of_op if ops or nodes else (matched == len(rest)) & bool(rest or symptoms)
    for word in [word.lower() for word in words if word.lower() not in spoken][:10]:
        is_hit = is_hit | (cases["own"] & text.str.contains(word, regex=False))
    for node in nodes[:10]:
        stem = re.escape(node.rstrip("0123456789"))
        has_node = results["nodes"].str.contains(rf"(?:^| ){stem}\d*(?: |$)", case=False)
        is_hit = is_hit | cases.index.isin(results.loc[has_node, "case"])
    # A user's results add cases at the end, and never reorder the published ones.
    is_published = record.in_published[results.index]
    has_published = results["case"].isin(results.loc[is_published, "case"])
    is_blamed = (results["verdict"] == Verdict.WRONG) & (is_published | ~has_published)
    found = cases.assign(
        own_op=is_of_op,
        matched=matched,
        titled=cases["title"] != "",
        published=cases.index.isin(results.loc[shows & is_published, "case"]),
        blamed=cases.index.isin(results.loc[shows & is_blamed, "case"]),
        # A NaN that goes in explains one that comes out, and nobody searches for that.
        plain=cases["impact"] != EXTREME,
        reverse=(cases["way"] == "reverse") & (cases["layout"] == ""),
        usual=cases["dtype"] == "float32",
        brief=-cases["name"].str.len(),
    )[is_hit & ~cases["superseded"] & cases.index.isin(results.loc[shows, "case"])]
    order = [
        "published",
        "own_op",
        "matched",
        "plain",
        "founding",
        "titled",
        "reverse",
        "blamed",
        "usual",
        "brief",
    ]
    found = found.sort_values(order, ascending=False).drop_duplicates(["name", "own"])
    nearest = [op for word in rest for op in difflib.get_close_matches(word, known)]
    return Hits(ops, found[cases.columns], nearest if found.empty else [])


def _named(word: str, known: Collection[str]) -> list[str]:
    """Return the operators that one word of a query names, as StdBackward0 names std."""
    name = re.sub(r"(?i)^(native|linalg(?!\.)|special(?!\.))_?|_?backward\d*$", "", word)
    if name.lower() in _FILLERS or not name.strip("._-"):
        return []
    return operators.resolve(name, known)
