"""`gradwatch changes` and `gradwatch export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from matrix.cli import formats, options
from matrix.cli.terminal import Terminal, printable
from matrix.errors import BadInput
from matrix.history import wording
from matrix.history.changes import STEP, findings
from matrix.history.history import History
from matrix.store.store import Store
from suites import catalog

_FIRST = ["case", "op", "expr", "version", "device", "dtype", "status", "verdict", "output", "grad"]


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


def changes(
    op: options.Ops = None,
    each: Annotated[
        bool, typer.Option("--each", help="List every changed case, not one for each finding.")
    ] = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what changed between neighbouring measured builds."""
    history = _history(results, op)
    if as_json:
        print(formats.as_json(formats.records(history.changes.drop(columns="rank"))))
    elif history.changes.empty:
        builds = ", ".join(history.observations["label"].unique())
        Terminal().say(
            f"No changes among the measured builds: {builds}."
            if builds
            else "Nothing has been measured yet. Start with `gradwatch run 1.6.0 1.7.0 --op std`."
        )
    else:
        listed = history.changes if each else findings(history.changes)
        blocks = [_step(rows, each or bool(op)) for _, rows in listed.groupby(STEP, sort=False)]
        print(printable("\n\n".join(blocks)))


def export(
    op: options.Ops = None,
    form: Annotated[Format, typer.Option("--format")] = Format.jsonl,
    results: options.Results = None,
) -> None:
    """Write every observation, with its verdict, to standard output."""
    if form == Format.parquet and sys.stdout.isatty():
        raise BadInput("Parquet is binary. Send it to a file: ... > observations.parquet")
    frame = _history(results, op).observations.drop(columns=["rank", "label"])
    columns = [*_FIRST, *(column for column in frame.columns if column not in (*_FIRST, "wrt"))]
    rows = formats.records(frame)
    for row in rows:
        row["grad"] = (
            None if row["grad"] is None else dict(zip(row["wrt"], row["grad"], strict=True))
        )
    if form == Format.jsonl:
        sys.stdout.writelines(formats.as_json({c: row[c] for c in columns}) + "\n" for row in rows)
    elif form == Format.csv:
        formats.write_csv(rows, columns, sys.stdout)
    else:
        types = {"grad": pa.map_(pa.string(), pa.list_(pa.float64()))}
        arrays = {c: pa.array([row[c] for row in rows], types.get(c)) for c in columns}
        pq.write_table(pa.table(arrays), sys.stdout.buffer, compression="zstd")


def _history(results: Path | None, given: list[str] | None) -> History:
    store = Store.at(results)
    if not given:
        return History(store)
    known = set(store.read("cases", ["op"])["op"])
    if not known.issuperset(given):
        known |= {case.op for case in catalog.cases()}
    return History(store, options.operators(given, known))


def _step(rows: pd.DataFrame, spell_out_added: bool) -> str:
    """The findings from one build to the next."""
    lines = [wording.step(rows.iloc[0])]
    folded = (rows["kind"] == "added") & (not spell_out_added)
    for row in formats.records(rows[~folded]):
        details = [row["case"], *([row["cases"]] if "cases" in row else [])]
        lines.append(f"  {row['kind']:<8}{row['sentence']}  [{'; '.join(details)}]")
    if folded.any():
        lines.append(
            f"  {'added':<8}cases that now run, of {', '.join(sorted(rows[folded]['op']))}"
        )
    return "\n".join(lines)
