"""Format the disagreements between two targets, as rows and as text."""

import pandas as pd

from gradwatch.analysis import disagreements, wording
from gradwatch.analysis.disagreements import BOTH, NEITHER, sides
from gradwatch.model import TARGET, Row, Target, Verdict
from gradwatch.render.changes import INDENT, entry
from gradwatch.render.data import records
from gradwatch_suites.core.case import AOT_EAGER, EAGER, INDUCTOR

_NAMED = 6  # operators, in one sentence
_NAMES = {"cpu": "the CPU", "cuda": "CUDA", EAGER: "eager mode"}


def public_rows(differing: pd.DataFrame) -> list[Row]:
    """Return the rows of `--json`, in which each verdict is named after its side."""
    rows = records(differing[[*disagreements.PUBLIC, "verdict_before", "verdict_after"]])
    for row in rows:
        first, second = ("cpu", "cuda") if row["execution"] == EAGER else (EAGER, "compiled")
        row[f"verdict_{first}"] = row.pop("verdict_before")
        row[f"verdict_{second}"] = row.pop("verdict_after")
    return rows


def direction(target: Target) -> str:
    """Name the two targets of a disagreement, given the second target."""
    if target.is_compiled:
        return f"from eager mode to {target.execution}, on {target._replace(execution=EAGER)}"
    return f"from the CPU to CUDA ({target.hardware})"


def explanation(row: Row) -> str:
    """Say which side of a disagreement is right, and in which pass the disagreement arises."""
    first, second = (_NAMES.get(side, side) for side in sides(row["execution"]))
    verdicts = {first: row["verdict_before"], second: row["verdict_after"]}
    wrong = [side for side, verdict in verdicts.items() if verdict == Verdict.WRONG]
    if row["right"] == BOTH:
        ruling = "Both are valid"
    elif row["right"] == NEITHER:
        ruling = "Both are wrong"
    elif row["right"]:
        right = _NAMES.get(row["right"], row["right"])
        (other,) = verdicts.keys() - {right}
        ruling = f"Right in {right}, and {'wrong' if wrong else 'not blamed'} in {other}"
    elif wrong:
        ruling = f"Wrong in {wrong[0]}"
    else:  # a right answer may be known, though the type's range or the docs excuse another
        ruling = "Neither is blamed" if any(verdicts.values()) else "Neither has a verdict"
    basis = ", by what your file asks for" if row["own"] and (row["right"] or wrong) else ""
    stage = f" under {row['stage']}" if row["stage"] else ""
    end = "" if row["last"] == row["version"] else f" It lasts to {row['last']}."
    return f"{ruling}{basis}. It arises{stage} in the {row['pass']} pass.{end}"


def text(differing: pd.DataFrame, each: bool) -> str:
    """Lay out disagreements for a terminal. Unless `each`, one case stands for its operator."""
    blocks = []
    same = ["revision", "version", "device", "hardware", "sentence"]
    differing = differing.drop_duplicates(
        [*same, "execution"]
    )  # a user's may repeat a published one
    if not each:  # what inductor only inherits from aot_eager is listed once
        compiled = differing["execution"] != EAGER
        is_shared = differing.assign(compiled=compiled).duplicated([*same, "compiled"], keep=False)
        differing = differing[~(is_shared & (differing["execution"] == INDUCTOR))]
    for _, rows in differing.groupby(["version", "device", "hardware", "execution"], sort=False):
        lines = [f"In {rows['version'].iloc[0]}, {direction(Target.of(rows.iloc[0]))}"]
        counts = rows["op"].value_counts()
        for row in records(rows if each else rows.drop_duplicates("op")):
            count = "" if each else wording.count(counts[row["op"]], "case")
            details = row["case"], wording.whose(row["own"]), count
            lines.append(entry("differs", row["sentence"], *details))
            lines += [INDENT + each for each in (row["error"], explanation(row)) if each]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def brief(differing: pd.DataFrame) -> str:
    """Sum up disagreements in a line for each target."""
    lines = []
    for _, rows in differing.groupby(TARGET, sort=False):
        count = wording.count(rows["revision"].nunique(), "case")
        way = direction(Target.of(rows.iloc[0]))
        lines.append(f"Results differ {way}, in {count} of {operators_named(rows)}.")
    return "\n".join(lines)


def operators_named(rows: pd.DataFrame) -> str:
    """Name the first operators of some changes or disagreements."""
    ops = rows["op"].unique().tolist()
    more = f" and {len(ops) - _NAMED} more" if len(ops) > _NAMED else ""
    return ", ".join(ops[:_NAMED]) + more


def compiled_findings_hint(changes: pd.DataFrame, differing: pd.DataFrame) -> str:
    """Return a hint that findings under torch.compile exist, or "" if there are none."""
    parts = []
    if len(differing):
        parts.append(f"disagreements with eager mode, in {operators_named(differing)}")
    if len(changes):
        parts.append(f"changes between builds, in {operators_named(changes)}")
    if not parts:
        return ""
    executions = {*differing["execution"], *changes["execution"]}
    flag = "all" if executions == {AOT_EAGER, INDUCTOR} else executions.pop()
    summary = "; and ".join(parts)
    return f"Under torch.compile there are {summary}. To see them, add --execution {flag}."
