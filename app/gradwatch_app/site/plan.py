"""Decide which pages the site has, and give each an address, a title and a description.

An address is made of names alone, such as op/std.html, so that it lasts as the history grows.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from packaging.version import Version

from gradwatch.analysis import wording
from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.changes import period
from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.history import History
from gradwatch.analysis.still_wrong import StillWrong, builds_along
from gradwatch.analysis.timelines import Timeline
from gradwatch.model import Kind, Row, Target
from gradwatch.render import faults
from gradwatch.render.blame import case_blame_text
from gradwatch.render.data import records
from gradwatch.render.disagreements import direction, explanation
from gradwatch.render.timelines import heading, safe_form_of, story
from gradwatch.store.hidden import without_hidden
from gradwatch_app.scope import EVERYWHERE, default_builds
from gradwatch_app.views.speed import PASSES, passes_of
from gradwatch_suites.accuracy.functions import FUNCTIONS
from gradwatch_suites.core.benchmark import MEMORY
from gradwatch_suites.core.case import EXECUTIONS

FRONT, SEARCH, DASHBOARD = "index.html", "search.html", "dashboard.html"
# The lists of pages that stand in for the dashboard's select boxes, by their addresses.
RELEASES, OPERATORS, CASES = "releases.html", "operators.html", "cases.html"
# Each release's faults have pages from this release on, so that a fixed fault keeps its page.
_FIRST_WITH_PAGES = Version("2.16.0")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
# By its path in the dashboard: the address, the title and the description of a single page.
_SINGLE = {
    "": (
        FRONT,
        "PyTorch's regressions: what changed in its gradients, release by release",
        "What every release of PyTorch does at zeros, ties, kinks and infinities: what broke, what "
        "was fixed, what is still wrong, and what got slower.",
    ),
    "wrong": (
        "wrong.html",
        "What is still wrong in PyTorch's gradients",
        "The faults of the newest release, each with its simplest case and a reproducer.",
    ),
    "accuracy": (
        "accuracy.html",
        "Where PyTorch's gradients hold in float16 and bfloat16",
        "For each operator, the sizes of input at which no NaN, inf or lost gradient was found.",
    ),
    "speed": (
        "speed.html",
        "Did PyTorch get slower?",
        "Whole training steps release by release, and the changes of speed that have lasted.",
    ),
    "compiled": (
        "compiled.html",
        "Does torch.compile agree with eager mode?",
        "The cases in which a compiled output or gradient isn't eager mode's, and which is right.",
    ),
    "cuda": (
        "cuda.html",
        "Do PyTorch's gradients on CUDA agree with the CPU's?",
        "What has run on both devices, and where the results differ.",
    ),
    "nights": (
        "nights.html",
        "The nightly runs on PyTorch's newest builds",
        "What each night measured, and what it found.",
    ),
}


@dataclass(frozen=True)
class SitePage:
    """A file of the site, and the page of the dashboard that it holds."""

    address: str
    title: str
    description: str
    page: str | None = None  # None for a page that only the site has
    parameters: Mapping[str, str] = field(default_factory=dict)
    keywords: str = ""  # further words by which the search finds it
    op: str = ""  # that it is about
    culprits: Sequence[str] = ()  # the backward functions that first gave its case a NaN or an inf
    listed_in: str = ""  # the address of the list that has it, if any
    name: str = ""  # in that list
    is_minor: bool = False  # then the list folds it away, and the search puts it last at a tie


def plan(history: History) -> list[SitePage]:
    """Return the pages that the site takes from the dashboard."""
    pages = [SitePage(*texts, page) for page, texts in _SINGLE.items()]
    broke = "What broke in PyTorch", "Each break in eager mode, and whether it has been fixed."
    pages.append(SitePage("broke.html", *broke, "", {"kind": Kind.BROKE}))
    if history.cases["own"].any():
        pages.append(
            SitePage("mine.html", "Your cases", "The cases of this store's owner.", "mine")
        )
    if history.builds:
        pages += [*_releases(history), *_operators(history), *_cases(history)]
    return [*pages, *_accuracy(history), *_speed(history)]


class Addresses:
    """Finds the file that stands for a link of the dashboard."""

    def __init__(self, history: History, pages: Sequence[SitePage]) -> None:
        self._by_key = {_key(each.page, each.parameters): each.address for each in pages}
        self._series = {EVERYWHERE, *(series.name for series in history.series()[:1])}
        newest = history.accuracy.nearest(None)
        self._usual = {"order": "1", "upstream": "1", "build": newest.label if newest else ""}

    def of(self, page: str, parameters: Mapping[str, str]) -> str | None:
        """Return the address of the file that shows what a link asks for, or None."""
        if page in ("compare", "search"):
            return DASHBOARD if page == "compare" else SEARCH
        asked = {
            name: value for name, value in parameters.items() if self._usual.get(name) != value
        }
        if asked.get("device") in self._series:
            del asked["device"]
        if page == "" and "op" in asked:  # an operator's page has its findings
            page, asked = "grid", {k: v for k, v in asked.items() if k not in ("release", "kind")}
        # A release's page has every kind, an operator's names its dtype, and speed has every step.
        needless = {"": ["kind"] * ("release" in asked), "grid": ["dtype"], "speed": ["from", "to"]}
        asked = {k: v for k, v in asked.items() if k not in needless.get(page, ())}
        if page == "case":
            asked.setdefault("dtype", "float32")
        if page == "accuracy" and "op" in asked:
            asked.setdefault("call", _calls(asked["op"])[0] if _calls(asked["op"]) else "")
        if page == "speed" and "op" in asked and "pass" not in asked:
            found = (self._by_key.get(_key(page, asked | {"pass": each})) for each in PASSES)
            return next(filter(None, found), None)
        return self._by_key.get(_key(page, asked))


def _key(page: str | None, parameters: Mapping[str, str]) -> tuple[object, ...]:
    return page, *sorted(parameters.items())


def _file_name(name: str, is_built_in: bool = True) -> str:
    """Return a name as a file's. A user's name gets a digest, so that any text will do."""
    if is_built_in and _PLAIN_NAME.fullmatch(name):
        return name
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:60]
    return f"{words}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def _tally(findings: pd.DataFrame) -> str:
    counts = findings["kind"].value_counts()
    return ", ".join(f"{counts[kind]} {kind}" for kind in Kind if kind in counts)


def _releases(history: History) -> Iterator[SitePage]:
    findings = history.findings[history.findings["kind"] != Kind.ADDED]
    builds = default_builds(history)
    for release in dict.fromkeys(period(build.label) for build in reversed(builds)):
        ids = [build.id for build in builds if period(build.label) == release]
        rows = findings[findings["after_id"].isin(ids)]
        ops = rows["op"].unique().tolist()
        found = f" Findings: {_tally(rows)}, in {', '.join(ops[:8])}." if ops else ""
        yield SitePage(
            f"release/{_file_name(release)}.html",
            f"What changed in PyTorch {release}",
            f"What torch {release} does differently from the build before, in eager mode." + found,
            "",
            {"release": release},
            listed_in=RELEASES,
            name=release,
        )


def _operators(history: History) -> Iterator[SitePage]:
    cases, findings = history.observed_cases, newest_first(history.findings)
    cases = without_hidden(cases, history.store)
    built_in = set(cases["op"][~cases["own"]])
    by_op = dict(list(findings[findings["kind"] != Kind.ADDED].groupby("op", sort=False)))
    for op in sorted(cases["op"].unique(), key=str.lower):
        description = f"What {op} does in each release."
        if op in by_op:
            newest = by_op[op].iloc[0]
            description += f" {wording.when(newest)}: {newest['sentence']}"
        yield SitePage(
            f"op/{_file_name(op, op in built_in)}.html",
            f"{op} in PyTorch: edge cases and changes, version by version",
            description,
            "grid",
            {"op": op},
            op=op,
            listed_in=OPERATORS,
            name=op,
        )


def _cases(history: History) -> Iterator[SitePage]:
    """Yield the pages of the titled cases, the user's, and those that lead a fault or a finding."""
    every, cases = history.under(EXECUTIONS), history.observed_cases
    current = without_hidden(cases[~cases["superseded"]], history.store)
    titled = current[(current["title"] != "") | current["own"]]
    is_first = titled["dtype"] == "float32"
    has_first = is_first.groupby([titled["name"], titled["own"]]).transform("any")
    titled = titled[is_first | titled["own"] | ~has_first]
    findings = every.findings[every.findings["kind"] != Kind.ADDED]
    titles = _titles_of_faults(every)
    ids = {*titled.index, *titles, *findings["case_id"], *every.breaks["case_id"]}
    disagreements = every.disagreements()
    ids |= set(disagreements.drop_duplicates(["op", "execution"])["case_id"])
    last_disagreements = {row["case_id"]: row for row in records(disagreements)}
    for timelines in history.best_timelines(sorted(ids & set(current.index))):
        for timeline in timelines:
            at = timeline.tracked.id
            is_main = at in titles or at in titled.index
            yield _case(timeline, titles.get(at), last_disagreements.get(at), is_main)


def _titles_of_faults(history: History) -> dict[int, str]:
    """Return the title of each fault by its simplest case's id, as the newest build has it."""
    series = history.series()[0]
    lasting = (b for b in builds_along(history, series) if b.published)
    labels = dict.fromkeys(b.label for b in lasting if b.version >= _FIRST_WITH_PAGES)
    listings = [StillWrong(history, series, label) for label in labels]
    listings += StillWrong.in_newest_builds(history)[::-1]
    return {
        fault.lead.tracked.id: faults.title(listing, fault)
        for listing in listings
        for fault in listing.faults
    }


def _case(
    timeline: Timeline, fault_title: str | None, disagreement: Row | None, is_main: bool
) -> SitePage:
    case = timeline.tracked.case
    title = fault_title or heading(timeline.tracked)
    dtype = "" if case.dtype == "float32" else f".{case.dtype}"
    outcomes = [result.outcome for result in timeline.results if result.is_conclusive]
    culprits = {name for each in outcomes for name in (each.first_nan, each.first_inf) if name}
    errors = {each.error for each in outcomes[-2:] if each.error}
    told = f"{wording.slope_name(case).capitalize()}: {story(timeline)}. " * bool(story(timeline))
    description = f"{case_blame_text(blame_of(timeline))} {told}".strip()
    if disagreement:
        where = f"In {disagreement['version']}, {direction(Target.of(disagreement))}"
        description = (
            f"{where}, it differs. {explanation(disagreement)} In eager mode: {description}"
        )
    return SitePage(
        f"{'mine' if case.own else 'case'}/{_file_name(case.name, not case.own)}{dtype}.html",
        f"PyTorch: {title}" if not case.own else title,
        description,
        "case",
        {"case": case.name, "dtype": case.dtype} | ({"own": "1"} if case.own else {}),
        keywords=" ".join([case.name, *sorted(errors), *["compiled"] * bool(disagreement)]),
        op=case.op,
        culprits=sorted(culprits),
        listed_in=CASES,
        is_minor=not is_main or safe_form_of(timeline) == case.name,
        name=title,
    )


def _calls(op: str) -> list[str]:
    return [each.expr for each in FUNCTIONS.values() if each.op == op]


def _accuracy(history: History) -> Iterator[SitePage]:
    for function in FUNCTIONS.values() if history.accuracy.builds else ():
        is_first = function.expr == _calls(function.op)[0]
        name = function.op if is_first else _file_name(function.expr, is_built_in=False)
        yield SitePage(
            f"accuracy/{name}.html",
            f"Is the gradient of {function.expr} ever NaN, inf or lost?",
            f"A sweep of PyTorch's gradient of {function.op} over the whole range of its inputs, "
            "with any ranges in which it fails.",
            "accuracy",
            {"op": function.op, "call": function.expr},
            keywords="accuracy overflow underflow half float16 bfloat16",
            op=function.op,
        )


def _speed(history: History) -> Iterator[SitePage]:
    every = history.under(EXECUTIONS)
    own = set(every.cases["op"][every.cases["own"]]) - set(every.cases["op"][~every.cases["own"]])
    for op in sorted({*every.timings["op"].unique(), *every.ratios["op"].unique()}):
        for timed_pass in passes_of(every, op):
            quantity, name = wording.quantity(timed_pass), wording.pass_name(timed_pass)
            yield SitePage(
                f"speed/{_file_name(op, op not in own)}.{timed_pass}.html",
                f"Does {op} take more memory in PyTorch?"
                if timed_pass == MEMORY
                else f"Did {op} get slower in PyTorch? ({name})",
                f"{quantity.capitalize()} of {op} in each release, against the release before.",
                "speed",
                {"op": op, "pass": timed_pass},
                keywords="slower",
                op=op,
            )
