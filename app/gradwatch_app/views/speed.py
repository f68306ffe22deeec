"""This page answers: Did it get slower?"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.history import History
from gradwatch.analysis.speed import PAIRED_BY, TIMED_BY, worst_first
from gradwatch.analysis.speed_chains import levels
from gradwatch.model import TARGET, Row, Target, version_of
from gradwatch.render import diffs
from gradwatch.render.data import records
from gradwatch_app import charts, markup, source, tables
from gradwatch_app.choice import a_version, an_operator, choose, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import Area, surface
from gradwatch_app.views import slowdowns
from gradwatch_suites.benchmarks.workloads import SIZES
from gradwatch_suites.core.benchmark import CALL, COMPILE, MEMORY
from gradwatch_suites.core.case import EXECUTIONS, INDUCTOR
from gradwatch_suites.training.declare import STEP

PASSES = ["forward_backward", "forward", CALL, COMPILE, MEMORY]
_ALL = "all of training"
_TITLES = {_ALL: "training", STEP: "a training step"}
_YOURS = ", your runs"
_RELEASES, _BUILDS = 40, 12  # on one page of the published ratios, and of any other table
_NIGHTLIES = 20  # the latest, which a chart has room for
_OF_A_STEP = [
    *("case", "before", "after", "python_before", "python_after"),
    *("ratio", "low", "high", "significant", "kind", "stopped", "fallback"),
]
_CHART = (
    "Each build was timed in turns with an older one. A bar is that step's 95% interval, and "
    "▲ and ▼ mark confirmed changes. Small errors add up along a line, so trust the steps."
)


def show(full_history: History) -> None:
    title, history = surface().slot(), full_history.under(EXECUTIONS)
    ops = sorted({*history.timings["op"].unique(), *history.ratios["op"].unique()})
    if not ops:
        markup.show(markup.title("Did it get slower?"))
        markup.show(tag("p", "Times: ", markup.badge("not run"), " To measure them:"))
        surface().code(source.command("time", "1.6.0", "1.7.1", "--op", "std"))
        return
    columns = surface().columns(4)
    # A link of an earlier release may name builds or a pass, and then means std.
    has_overview = history.newest_releases and not surface().parameters.keys() & {
        "from",
        "to",
        "pass",
    }
    with columns[0]:
        options = [_ALL, *ops] if history.newest_releases else ops
        default = _ALL if has_overview else "std" if "std" in ops else ops[0]
        op = choose_subject("Operator", "op", options, an_operator, default, resets=["pass"])
    with title:
        markup.show(markup.title(f"Did {_TITLES.get(str(op), op or 'it')} get slower?"))
    if op == _ALL:
        slowdowns.show(history)
    elif op is not None:
        _show_operator(history, op, columns)
    markup.show(*_newest(history.speed_changes))


def _show_operator(history: History, op: str, columns: Sequence[Area]) -> None:
    ratios, times = (
        _marked(history, rows[rows["op"] == op]) for rows in (history.ratios, history.timings)
    )
    with columns[3]:
        timed_pass = choose("Pass", "pass", passes_of(history, op))
    # A layer's benchmark has both gradient passes in its call.
    passes = [timed_pass, CALL] if timed_pass == "forward_backward" else [timed_pass]
    ratios, times = (rows[rows["pass"].isin(passes)] for rows in (ratios, times))
    if not surface().is_interactive:  # one pair, which the reader didn't choose, would mislead
        _by_build(op, ratios)
        markup.show(*absolute_times(times))
        return
    versions = [str(version) for version in reversed(history.versions)]
    # The published builds are the default, so that a user's runs add to the page.
    usual = ratios if ratios["yours"].all() else ratios[~ratios["yours"]]
    timed = sorted({*usual["base_version"].unique(), *usual["version"].unique()}, key=Version)
    with columns[1]:
        first = choose_subject("From", "from", versions, a_version, (timed or versions[::-1])[0])
    with columns[2]:
        second = choose_subject("To", "to", versions, a_version, (timed[::-1] or versions)[0])
    if first and second:
        _between(history, op, passes, first, second)
        if surface().parameters.keys() & {"from", "to"}:
            ratios = _within(ratios, *sorted([Version(first), Version(second)]))
        _by_build(op, ratios)
    markup.show(*absolute_times(times))


def passes_of(history: History, op: str) -> list[str]:
    """Return the passes in which an operator was timed, the usual one first."""
    tables = history.ratios, history.timings
    measured = {each for rows in tables for each in rows["pass"][rows["op"] == op].unique()}
    return [each for each in PASSES if each in measured]


def _marked(history: History, rows: pd.DataFrame) -> pd.DataFrame:
    """Mark the names of the user's cases, and keep an edited case apart from its earlier self."""
    if not rows["own"].any():
        return rows
    cases = history.cases
    is_stale = rows["revision"].isin(cases.loc[cases["superseded"], "revision"])
    earlier = (
        rows["case"]
        + f" ({wording.whose(True, superseded=True)}, "
        + rows["revision"].str[:6]
        + ")"
    )
    return rows.assign(case=earlier.where(is_stale, tables.marked_as_own(rows, "case")["case"]))


def _between(history: History, op: str, passes: list[str], first: str, second: str) -> None:
    """Show every ratio of the second build over the first, confirmed or not."""
    if first == second:
        several = len(history.versions) > 1
        hint = (
            "Choose two builds." if several else "Only one build is stored here, so time another."
        )
        markup.show(markup.notice(f"A ratio of times takes two builds. {hint}"))
        return
    speeds = history.speeds(Version(first), Version(second), [op])
    ratios = speeds.every[speeds.every["pass"].isin(passes)]
    if ratios.empty:
        markup.show(
            tag("p", markup.badge("not run"), " These two weren't timed in pairs. This does:")
        )
        flags = ["--benchmarks", "DIR"] * (op in history.own_benchmarks)
        flags += ["--execution", INDUCTOR] * (passes == [COMPILE])
        command = source.command("time", first, second, "--op", op, *flags)
        surface().code(command)
        return
    parts = []
    for at, rows in enumerate(diffs.by_pair(ratios)):
        heading = wording.step(rows.iloc[0]) + (_YOURS if rows["yours"].any() else "")
        parts += [tag("h2", heading), tables.speed(worst_first(rows), True, f"-ratios{at}")]
    markup.show(*parts, *map(markup.remark, diffs.speed_notes(speeds, True)))


def _within(ratios: pd.DataFrame, start: Version, end: Version) -> pd.DataFrame:
    """Keep the steps between two versions, and the steps of any patch of those two minors."""
    versions = {*ratios["version"].unique(), *ratios["base_version"].unique()}
    minors = {each.release[:2] for each in (start, end) if not each.is_prerelease}
    inside = [v for v in versions if start <= Version(v) <= end or Version(v).release[:2] in minors]
    return ratios[ratios["version"].isin(inside) & ratios["base_version"].isin(inside)]


def _by_build(op: str, ratios: pd.DataFrame) -> None:
    for at, ((yours, *_), rows) in enumerate(ratios.groupby([*PAIRED_BY, *TARGET], sort=False)):
        heading = f"Step by step: {op} on {Target.of(rows.iloc[0])}{_YOURS if yours else ''}"
        markup.show(tag("h2", heading), markup.remark(_CHART))
        _charts(rows)
        markup.show(_steps(rows, f"page{at or ''}"))


def absolute_times(times: pd.DataFrame) -> list[Html]:
    """Return a folded table of median times for each machine and device."""
    parts = []
    for at, ((device, yours, _), rows) in enumerate(times.groupby(["device", *TIMED_BY])):
        model, parameter = rows["gpu" if device == "cuda" else "cpu"].iloc[0], f"page-times{at}"
        labels = rows["label"].unique()[::-1].tolist()
        listed = markup.paged(len(labels), _BUILDS, parameter, partial(_times, rows, labels))
        caution = markup.remark("Medians, taken at different moments, so they confirm nothing.")
        summary = f"Absolute times on {device} ({model}){_YOURS if yours else ''}"
        parts.append(
            markup.folded(summary, caution, listed, is_open=parameter in surface().parameters)
        )
    return parts


def _times(times: pd.DataFrame, labels: list[str], at: slice) -> Html:
    shown = times[times["label"].isin(labels[at])]
    return _grid(
        [
            {
                "row": f"{row['label']}, Python {row['python']}",
                "column": f"{row['case']}, {wording.pass_name(row['pass'])}",
                "cell": wording.duration(row["seconds"]),
            }
            for row in records(shown[["label", "python", "case", "pass", "seconds"]])
        ]
    )


def _charts(ratios: pd.DataFrame) -> None:
    """Draw a chart for each size of an operator's tensor, and one for its benchmarks."""
    is_sized = ratios["case"].str.contains(f"-(?:{'|'.join(SIZES)})-") & ~ratios["own"]
    is_drawn = is_sized | (ratios["pass"] == CALL)
    points = levels(ratios[is_drawn] if is_sized.any() else ratios)
    # A chart has room only for the latest nightlies, and for any that changed something.
    latest = sorted(points["build"].unique(), key=version_of)[-_NIGHTLIES:]
    is_old_nightly = points["build"].str.contains(".dev", regex=False) & ~points["build"].isin(
        latest
    )
    points = points[~is_old_nightly | points["kind"].notna()]
    if points.empty:
        return
    sizes = points["case"].str.extract(f"-({'|'.join(SIZES)})-", expand=False).fillna("")
    groups = [points[sizes == size] for size in (*SIZES, "") if (sizes == size).any()]
    for column, rows in zip(surface().columns(len(groups)), groups, strict=True):
        with column:
            charts.amounts(rows)


def _steps(ratios: pd.DataFrame, parameter: str) -> Html:
    labels = sorted(ratios["after"].unique(), key=version_of, reverse=True)
    size = _BUILDS if ratios["yours"].any() else _RELEASES
    listed = markup.paged(len(labels), size, parameter, lambda at: _ratios(ratios, labels[at]))
    return tag("div", tag("h3", "Ratios"), listed)


def _ratios(ratios: pd.DataFrame, labels: list[str]) -> Html:
    def cell(row: Row) -> Html:
        claim = [" ", markup.badge(row["kind"])] if row["significant"] else []
        interval = markup.faint(f"({wording.interval(row)})")
        return tag("span", f"{wording.ratio(row)}× ", markup.whole(interval), *claim)

    rows = records(ratios.loc[ratios["after"].isin(labels), _OF_A_STEP])
    rows.sort(key=lambda row: -labels.index(row["after"]))
    listed = [
        {
            "row": f"{row['after']} over {row['before']}{' *' if wording.pythons(row) else ''}",
            "column": row["case"] + (", on a fall-back kernel" if row["fallback"] else ""),
            "cell": cell(row),
        }
        for row in rows
    ]
    pythons = "* The Pythons differ too, and Python's own speed is part of a tiny tensor's time."
    parts = [_grid(listed)]
    if any(each["row"].endswith("*") for each in listed):
        parts.append(markup.remark(pythons))
    return tag("div", *parts)


def _grid(entries: list[dict[str, str]]) -> Html:
    """Return a table from entries that each name a `row`, a `column` and a `cell`."""
    columns = sorted({each["column"] for each in entries})
    columns.sort(key=lambda name: not any(f"-{size}-" in name for size in SIZES))
    cells: dict[str, dict[str, str]] = {}
    for each in reversed(entries):
        cells.setdefault(each["row"], {})[each["column"]] = each["cell"]
    absent = markup.badge("not run")
    rows = (
        [markup.whole(row), *(row_cells.get(c, absent) for c in columns)]
        for row, row_cells in cells.items()
    )
    return markup.table(["Build", *columns], rows, "gw-grid")


def _newest(changes: pd.DataFrame) -> list[Html]:
    """Return each machine's latest confirmed changes, of all operators."""
    parts = []
    for at, members in enumerate(
        changes.groupby(["device", "execution", *PAIRED_BY]).indices.values()
    ):
        pairs = changes[["before", "after"]].take(list(members))
        is_last = (pairs["after"] == pairs["after"].iloc[-1]) & (
            pairs["before"] == pairs["before"].iloc[-1]
        )
        rows = changes.take(np.asarray(members)[is_last.to_numpy()])
        heading = f"The latest confirmed changes, of all operators. {wording.step(rows.iloc[0])}"
        parts += [tag("h2", heading), tables.speed(rows, key=f"-latest{at}")]
    return parts
