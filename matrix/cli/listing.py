"""Changes and ratios, laid out for a terminal."""

import pandas as pd

from matrix.cli import formats
from matrix.history import wording
from matrix.history.changes import STEP, findings
from matrix.history.speed import leading


def changes_text(changes: pd.DataFrame, speed: pd.DataFrame, each: bool, in_full: bool) -> str:
    """`each` lists every case. `in_full` spells out what is otherwise folded into a line."""
    listed = changes if each else findings(changes)
    blocks = [_behaviour(rows, each or in_full) for _, rows in listed.groupby(STEP, sort=False)]
    for _, rows in speed.groupby([*STEP, "machine"], sort=False):
        shown = rows if each or in_full else leading(rows)
        lines = [f"Speed. {wording.step(rows.iloc[0])}.{wording.pythons(rows.iloc[0])}"]
        blocks.append("\n".join(lines + [_line(row) for row in formats.records(shown)]))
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
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([title + wording.pythons(first), *table])


def _behaviour(rows: pd.DataFrame, spell_out_added: bool) -> str:
    folded = (rows["kind"] == "added") & (not spell_out_added)
    lines = [wording.step(rows.iloc[0]), *map(_line, formats.records(rows[~folded]))]
    if folded.any():
        ops = ", ".join(sorted(rows.loc[folded, "op"]))
        lines.append(f"  {'added':<8}cases that now run, of {ops}")
    return "\n".join(lines)


def _line(row: dict[str, str]) -> str:
    details = [row["case"], *([row["cases"]] if "cases" in row else [])]
    return f"  {row['kind']:<8}{row['sentence']}  [{'; '.join(details)}]"
