"""A diff as a Markdown document, or as rows."""

import io

import pandas as pd

from matrix.history import wording
from matrix.history.changes import POSITIONS, findings
from matrix.history.speed import PUBLIC, leading
from matrix.questions import upstream
from matrix.questions.diff import Diff
from matrix.store.rows import Row
from matrix.writing import formats
from matrix.writing.text import code, table

_CSV = [
    *("kind", "op", "case", "dtype", "device", "hardware", "before", "after", "sentence"),
    *("verdict_before", "verdict_after", "ratio", "low", "high", *upstream.COLUMNS),
]


def rows(changes: pd.DataFrame, speed: pd.DataFrame) -> list[Row]:
    """The public fields: changes of behaviour, then of speed."""
    return [*formats.records(changes.drop(columns=POSITIONS)), *formats.records(speed[PUBLIC])]


def as_csv(found: Diff) -> str:
    listed = rows(found.changes, pd.concat([found.speed_changes, found.speed_nearby]))
    file = io.StringIO()
    formats.write_csv([dict.fromkeys(_CSV) | row for row in listed], _CSV, file)
    return file.getvalue()


def as_markdown(found: Diff, first: str, second: str) -> str:
    parts = [f"# What changes from torch {code(first)} to {code(second)}", tally(found)]
    parts += map(code, found.warnings)
    if not found.changes.empty:
        parts.append(findings_table(formats.records(findings(found.changes))))
    for speed in (found.speed_changes, found.speed_nearby):
        for _, pair in speed.groupby(["before", "after", "device", "machine"]):
            lines = [[r["kind"], code(r["sentence"])] for r in formats.records(leading(pair))]
            parts += [f"## Speed. {code(wording.step(pair.iloc[0]))}", table(["Kind", ""], lines)]
    return "\n\n".join([*parts, *notes(found)]) + "\n"


def findings_table(listed: list[Row]) -> str:
    def thread(row: Row) -> str:
        url = row["upstream"]
        return f"[{upstream.meaning(row['intended'])}]({url})" if url else ""

    lines = [
        [row["kind"], code(row["sentence"]), code(row["case"]), row["cases"], thread(row)]
        for row in listed
    ]
    return table(["Kind", "Change", "Case", "Cases", "Upstream"], lines)


def tally(found: Diff) -> str:
    compared = wording.count(found.compared, "observation")
    is_added = found.changes["kind"] == "added"
    count = wording.count(len(findings(found.changes[~is_added])), "finding")
    added = f" {is_added.sum():,} more run only in the second." * bool(is_added.any())
    return f"{(~is_added).sum():,} of {compared} that both builds have differ, in {count}.{added}"


def notes(found: Diff) -> list[str]:
    if not found.timed:
        return ["Speed: not run for this pair. `gradwatch time` measures it."]
    if not found.speed_nearby.empty:
        return ["These two weren't both timed, so the speeds are of the patches that were."]
    return ["Speed: no confirmed change."] * found.speed_changes.empty
