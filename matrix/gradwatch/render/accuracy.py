"""Put the ranges in which a gradient fails into words, for a terminal, JSON and the pages."""

import math
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence

import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.accuracy import Accuracy, SweptBuild
from gradwatch.analysis.error_maps import MapKey, point_text, span_text
from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.search import Hits
from gradwatch.analysis.wording import number
from gradwatch.model import RANGE, Row, version_of
from gradwatch.render.changes import empty_row
from gradwatch.render.data import records
from gradwatch_suites.accuracy.functions import FUNCTIONS, SweptFunction, revisions_of
from gradwatch_suites.accuracy.levels import KINDS

FAIR = (
    "torch's formula fails in these ranges, although the true value fits the type. PyTorch's docs "
    "allow an intermediate result to overflow, so that alone isn't counted as wrong."
)
NOT_SWEPT = (
    "Ranges of values weren't compared, since the builds weren't swept on one kind of CPU. Running "
    "the built-in cases of both sweeps them."
)
PUBLIC = (
    *("op", "expr", "dtype", "order", "kind", "bounds", "upstream", "at", "got", "true"),
    *("first", "last", "wrt", "share", "hardware", "yours"),
)
CHANGE_FIELDS = ("failure", "appears", "order", "upstream_gradient")
_INDENTED: Row = {
    "initial_indent": " " * 14,
    "subsequent_indent": " " * 16,
    "break_on_hyphens": False,
}
_SHOWN = 4  # operators for each pair of builds
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# A number is an input only in a call's brackets, or after a word that says so.
_INPUTS = re.compile(
    r"(?:\w\(|(?:\bat|\bof|\b[xy] ?=|inputs?|values?|logits?|near|around) ?[(\[]?)"
    rf"\[?({_NUMBER}(?:, ?{_NUMBER})*)(?!\.?\w| (?:epoch|step|iter|gpu|layer|batch|sample))",
    re.IGNORECASE,
)
_NO_INPUT = re.compile(r"(?i)\b(shape|size|rate|lr|decay|eps|scale)\b(?: of)?\W*[-\d.e, ]+")
_VERSION = re.compile(r"(?i)(?:torch\W*|\b(?=\d\.\d+\.\d))([12]\.\d+)(\.\d)?")


def public_rows(changes: pd.DataFrame) -> list[Row]:
    """Return the rows of `changes --json`. They have every field of a change of behaviour."""
    empty = empty_row()
    kept = [name for name in (*empty, *CHANGE_FIELDS) if name in changes]
    return [
        empty | row | {"case": row["expr"], "finding": row["sentence"]}
        for row in records(changes[kept])
    ]


def changes_text(changes: pd.DataFrame, each: bool) -> str:
    """Lay out changes under a heading for each pair of builds. `each` adds the less likely."""
    blocks = []
    for _, rows in newest_first(changes).groupby(["before", "after", "hardware"], sort=False):
        shown = rows if each else leading(rows)[:_SHOWN]
        lines = [f"Ranges of values. {wording.step(rows.iloc[0])}"]
        lines += [f"  {RANGE}  {said}" for said in shown["sentence"]]
        if rest := len(rows) - len(shown):
            lines.append(f"  and {rest:,} more, which --each lists")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def leading(changes: pd.DataFrame) -> pd.DataFrame:
    """Keep the likeliest change of each operator between two builds."""
    return changes.drop_duplicates(["op", "before", "after", "hardware"])


def key_of(row: Row) -> MapKey:
    revision = next(each.revision for each in FUNCTIONS.values() if each.expr == row["expr"])
    return MapKey(revision, row["dtype"], row["order"], row["upstream"])


def where(row: Row) -> str:
    """Say which values a range has, such as "for x from 4.5 to 5.5"."""
    bounds = row["bounds"].items()
    spans = " and ".join(f"{name} {span_text(a, b, row['dtype'])}" for name, (a, b) in bounds)
    if len(bounds) > 1:  # the edges lie somewhere before the next pair of the grid
        return f"at {_percent(row['share'])} of the pairs tried with {spans}"
    if row["share"] == 1:
        return f"for {spans}"
    return f"at {_percent(row['share'])} of the values with {spans}"


def example(row: Row) -> str:
    part = f" by {' and '.join(dict.fromkeys(row['wrt']))}" * (len(key_of(row).function.wrt) > 1)
    got = "" if row["got"] is None else f"it is {number(row['got'])}, and "
    at = point_text(row["at"], row["dtype"])
    return f"At {at}, {got}the true one{part} is {number(row['true'])}."


def sentence(row: Row) -> str:
    return f"The {key_of(row).derivative} is {row['symptom']} {where(row)}. {example(row)}"


def releases(row: Row) -> str:
    builds = row["first"] if row["first"] == row["last"] else f"{row['first']} to {row['last']}"
    return f"{builds}, in your runs on {row['hardware']}" if row["yours"] else builds


def extent(builds: Sequence[SweptBuild]) -> str:
    """Count some builds and name the oldest and the newest, such as "12 builds, 1.6.0 to 2.0.1"."""
    labels = sorted({each.label for each in builds}, key=version_of)
    if len(labels) < 2:
        return labels[0] if labels else "no build"
    return f"{len(labels)} builds, {labels[0]} to {labels[-1]}"


def likeliest(rows: Sequence[Row]) -> list[Row]:
    """Keep the likeliest ranges of each function, dtype, order and kind: two that last, or one."""
    groups: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        key = tuple(row[name] for name in ("expr", "dtype", "order", "kind", "lasts", "yours"))
        group = groups.setdefault(key, [])
        if not group or (
            row["lasts"] and len(group) == 1 and row["upstream"] == group[0]["upstream"]
        ):
            group.append(row)
    kept = {id(row) for group in groups.values() for row in group}
    return [row for row in rows if id(row) in kept]


def ranges_text(rows: Sequence[Row]) -> str:
    """Lay out ranges, each under its function, dtype and builds."""
    lines = []
    for lasts, heading in [
        (True, "In the newest build that runs it"),
        (False, "In earlier builds"),
    ]:
        if chosen := [row for row in rows if row["lasts"] == lasts]:
            lines += ["", f"{heading}, the likeliest to be met first"]
        groups: dict[tuple[str, int], list[Row]] = {}
        for row in chosen:
            title = f"  {row['kind']:<11} {row['expr']} in {row['dtype']}, {releases(row)}"
            groups.setdefault((title, row["order"]), []).append(row)
        for (title, _), alike in groups.items():
            lines.append(title)
            for row in alike:
                lines += textwrap.wrap(sentence(row), 100, **_INDENTED)
    return "\n".join(lines).strip()


def _percent(share: float) -> str:
    return "all" if share == 1 else f"{min(max(round(100 * share), 1), 99)}%"


def citation(
    accuracy: Accuracy,
    version: Version | None,
    points: Sequence[tuple[MapKey, Sequence[float]]],
    kinds: Collection[str],
) -> str:
    """Cite the first range of some kinds that holds one of the points, if one does."""
    build = accuracy.nearest(version) if points else None
    if build is None:
        return ""
    maps = accuracy.maps([build], {key.revision for key, _ in points})[build]
    for key, values in points:
        row = maps[key].range_around(values) if key in maps else None
        if row and row["kind"] in kinds:
            at = dict(zip(key.function.inputs, values, strict=True))
            return (
                f"{point_text(at, key.dtype)} lies in a range where torch's formula for "
                f"{row['expr']} fails in {key.dtype}, on {build.label} on the CPU: the "
                f"{key.derivative} is {row['symptom']} {where(row)}. The true one here is "
                f"{key.true_text(at)}. This rests on the nearest values that were swept. "
                f"`gradwatch accuracy {row['op']}` lists the ranges."
            )
    return ""


def notes_on(question: str, hits: Hits, accuracy: Accuracy) -> list[str]:
    """Cite the range that holds a value which a question gives for an operator, if there is one."""
    given = ",".join(_INPUTS.findall(_NO_INPUT.sub("", question))).split(",")[:8]
    numbers = [value for value in map(float, filter(None, given)) if math.isfinite(value)]
    named = _VERSION.search(question)
    version = named and Version(named[1] + (named[2] or ".99"))
    order = 2 if any(topic.stem == "twic" for topic in hits.query.topics) else 1

    def points(function: SweptFunction) -> Iterator[Sequence[float]]:
        count = len(function.inputs)
        return (numbers[at : at + count] for at in range(len(numbers) - count, -1, -1))

    asked = [
        (MapKey(revision, dtype, order, 1.0), values)
        for revision in revisions_of(hits.ops)
        if FUNCTIONS[revision].fits(question)
        for dtype in hits.query.dtypes or ["float32"]
        for values in points(FUNCTIONS[revision])
    ]
    return list(filter(None, [citation(accuracy, version, asked, KINDS)]))
