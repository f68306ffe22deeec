"""Changes and ratios, laid out for a terminal."""

from collections.abc import Mapping, Sequence

import pandas as pd

from matrix.history import wording
from matrix.history.changes import STEP, findings
from matrix.history.speed import leading
from matrix.questions import upstream
from matrix.store.rows import Row
from matrix.usage.reading import Use
from matrix.writing import formats
from matrix.writing.text import aligned

_INDENT = " " * 10
_FEW = 3
_PLACES = 10  # listed for one operator

Uses = Mapping[str, Sequence[Use]]


def changes_text(
    changes: pd.DataFrame, speed: pd.DataFrame, each: bool, in_full: bool, uses: Uses | None = None
) -> str:
    """`each` lists every case. `in_full` spells out what is otherwise folded into a line."""
    listed = changes if each else findings(changes)
    places = dict(uses or {})
    blocks = [
        _behaviour(formats.records(rows), each or in_full, places)
        for _, rows in listed.groupby(STEP, sort=False)
    ]
    pairs = speed.groupby([*STEP, "machine"], sort=False)
    is_long = pairs.ngroups > _FEW and not each  # speed would bury the changes of behaviour
    for _, rows in pairs:
        shown = formats.records(rows if (each or in_full) and not is_long else leading(rows))
        lines = [f"Speed. {wording.step(shown[0])}.{wording.pythons(shown[0])}"]
        lines += _lines(shown[:_FEW] if is_long else shown, places)
        if is_long and len(shown) > _FEW:
            lines.append(f"{_INDENT}and {len(shown) - _FEW} smaller ones, which --each lists")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def devices_text(apart: pd.DataFrame, each: bool) -> str:
    blocks = []
    for (version, gpu), rows in apart.groupby(["version", "hardware"], sort=False):
        counts = rows.groupby("op")["op"].transform("size").astype(str) + " differ"
        shown = rows if each else rows.assign(cases=counts).drop_duplicates("op")
        lines = _lines(formats.records(shown.assign(kind="differs")), {})
        blocks.append("\n".join([f"In {version}, from the CPU to CUDA ({gpu})", *lines]))
    return "\n\n".join(blocks)


def ratio_table(ratios: pd.DataFrame) -> str:
    first = ratios.iloc[0]
    before, after = first["before"], first["after"]
    title = f"{after} over the baseline {before}, on {first['device']} ({first['hardware']})."
    lines = [["case", "pass", before, after, "ratio", "95% interval", ""]]
    for row in formats.records(ratios):
        times = [wording.duration(row[f"seconds_{when}"]) for when in ("before", "after")]
        verdict = row["kind"] or "no confirmed change"
        names = [row["case"], wording.pass_name(row["pass"])]
        lines.append([*names, *times, wording.ratio(row), wording.interval(row), verdict])
    return f"{title}{wording.pythons(first)}\n{aligned(lines)}"


def place(use: Use) -> str:
    return f"{use.file}:{use.line}  {use.written}"


def _behaviour(rows: list[Row], spell_out_added: bool, places: dict[str, Sequence[Use]]) -> str:
    is_folded = [row["kind"] == "added" and not spell_out_added for row in rows]
    shown = [row for row, folded in zip(rows, is_folded, strict=True) if not folded]
    lines = [wording.step(rows[0]), *_lines(shown, places)]
    if any(is_folded):
        ops = sorted(row["op"] for row, folded in zip(rows, is_folded, strict=True) if folded)
        lines.append(f"  {'added':<8}cases that now run, of {', '.join(ops)}")
    return "\n".join(lines)


def _lines(rows: list[Row], places: dict[str, Sequence[Use]]) -> list[str]:
    """A thread is given once, and an operator's places are taken out of `places` when listed."""
    lines, told = [], set()
    for row in rows:
        details = [row["case"], *([row["cases"]] if "cases" in row else [])]
        lines.append(f"  {row['kind']:<8}{row['sentence']}  [{'; '.join(details)}]")
        if row.get("upstream") and (row["op"], row["upstream"]) not in told:
            told.add((row["op"], row["upstream"]))
            lines.append(f"{_INDENT}{upstream.meaning(row['intended'])}: {row['upstream']}")
            lines.append(f"{_INDENT}{row['upstream_note']}")
        uses = places.pop(row["op"], ())
        lines += [f"{_INDENT}used at {place(use)}" for use in uses[:_PLACES]]
        if len(uses) > _PLACES:
            lines.append(f"{_INDENT}and in {len(uses) - _PLACES} more places, which --json lists")
    return lines
