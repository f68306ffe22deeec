"""Format changes of signatures, as rows and as text for a terminal."""

import re

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.signatures import Signatures, short_name
from gradwatch.model import API_CHANGED, Row
from gradwatch.render.changes import empty_row
from gradwatch.render.data import records

NOT_RECORDED = (
    "Signatures weren't compared, since a build's aren't recorded. Running any of its built-in "
    "cases records them."
)
_PUBLIC = [
    "op",
    "kind",
    "before",
    "after",
    "adjacent",
    "sentence",
    "signature_before",
    "signature_after",
]
_MOST_NOTES = 3
_UNEXPECTED = re.compile(
    r"(?:(?!__)\b(\w+)(?:\.__init__)?\(\) got an )?unexpected keyword argument \W?(\w+)"
)
_ASKS_ABOUT_ARGUMENTS = {"default", "defaults", "signature", "argument", "arguments", "typeerror"}


def public_rows(changes: pd.DataFrame) -> list[Row]:
    """Return the rows of `--json`. They have every field of a change of behaviour."""
    empty = empty_row()
    return [
        empty | row | {"case": row["op"], "finding": row["sentence"]}
        for row in records(changes[_PUBLIC])
    ]


def text(changes: pd.DataFrame, each: bool) -> str:
    """Lay out changes under a heading for each pair of builds. `each` adds rarer modules."""
    blocks = []
    for _, rows in newest_first(changes).groupby(["before", "after"], sort=False):
        shown = rows if each else rows[rows["main"]]
        lines = [f"Signatures. {wording.when(rows.iloc[0])}"]
        lines += [
            f"  {API_CHANGED}  {said}" for said in (shown["sentence"] if each else _joined(shown))
        ]
        if rest := len(rows) - len(shown):
            lines.append(f"  {rest:,} in rarer modules, which --each lists")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _joined(changes: pd.DataFrame) -> list[str]:
    """Return the changes' sentences, with one for all the names of a module that change alike."""
    alike: dict[tuple[str, str], list[str]] = {}
    for name, said in zip(changes["op"], changes["sentence"], strict=True):
        short = short_name(name)
        alike.setdefault((name.removesuffix(short), said.removeprefix(name)), []).append(short)
    return [f"{module}{', '.join(names)}{change}" for (module, change), names in alike.items()]


def notes_on(question: str, signatures: Signatures) -> list[str]:
    """Return a sentence for each change that a question names, or that its TypeError points to."""
    steps = records(newest_first(signatures.steps))
    words = set(re.findall(r"\w+", question.lower()))
    named = [row for row in steps if row["op"].rpartition(".")[2].lower() in words]
    notes = []
    if refused := _UNEXPECTED.search(question):
        function, argument = refused.groups()
        is_gone = re.compile(rf"\b{argument} (is gone|can no longer|is no longer)").search
        # Before 3.10, Python doesn't say whose __init__ it is.
        suspects = named if function else [row for row in steps if row["main"]]
        suspects = [row for row in suspects if is_gone(row["sentence"])]
        found = [row for row in suspects if row["main"]] or suspects
        notes = [
            f"{name} first lists {argument} in {release}."
            for name, release in (signatures.arrivals(function, argument) if function else ())
        ]
    else:
        main = [row for row in named if row["main"]]
        found = [row for row in main if not words.isdisjoint(row["arguments"].lower().split())]
        found = found or (main if words & _ASKS_ABOUT_ARGUMENTS else [])
    return [*(f"{wording.when(row)}, {row['sentence']}." for row in found), *notes][:_MOST_NOTES]
