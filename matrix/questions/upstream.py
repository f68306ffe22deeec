"""Tie findings to the threads in published/upstream.toml, which say whether they were meant."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd
from packaging.version import Version

from matrix.folders import PUBLISHED
from matrix.history.built_in import built_in_cases
from matrix.history.history import History
from matrix.history.order import version_of
from suites.benchmarks.case import Case

COLUMNS = ["upstream", "intended", "upstream_note"]


@dataclass(frozen=True)
class Thread:
    url: str
    cases: list[str]  # names, in which * stands for any text
    note: str
    release: str | None = None  # where the cases changed; without one, it is about what they do
    intended: bool | None = None  # None where the thread doesn't say

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.cases)))


@functools.cache
def threads() -> list[Thread]:
    listed = tomllib.loads((PUBLISHED / "upstream.toml").read_text(encoding="utf-8"))
    return [Thread(**entry) for entry in listed["thread"]]


def of_case(history: History, at: int) -> list[Thread]:
    """Those on its changes, and those on what it does."""
    case = history.record.cases.loc[at]
    notes = set(linked(history.changes[history.changes["case_at"] == at])["upstream_note"])
    return [
        thread
        for thread in threads()
        if thread.pattern.match(str(case["name"]))
        and (thread.note in notes if thread.release else not case["own"])
    ]


def between(case: Case | None, ops: list[str], before: Version, after: Version) -> list[Thread]:
    """For a built-in case, its own. For a user's code, those on its operators in these releases."""
    dated = [t for t in threads() if t.release and before < Version(t.release) <= after]
    if case and not case.own:
        lasting = [thread for thread in threads() if not thread.release]
        return [thread for thread in (*dated, *lasting) if thread.pattern.match(case.name)]
    names = {each.name for each in built_in_cases() if each.op in ops} if dated else ()
    return [thread for thread in dated if any(map(thread.pattern.match, names))]


def meaning(intended: object) -> str:
    words: dict[object, str] = {True: "intended", False: "not intended"}
    return words.get(intended, "intent not stated")


def linked(changes: pd.DataFrame) -> pd.DataFrame:
    """Add COLUMNS to changes between neighbours, where a thread's release lies between them."""
    candidates = changes[~changes["own"] & (changes["kind"] != "added")]
    dated = [(Version(thread.release), thread) for thread in threads() if thread.release]
    found: dict[Hashable, Thread] = {}
    for _, step in candidates[["before", "after", "case"]].groupby(["before", "after"]):
        before, after = map(version_of, step.iloc[0, :2])
        inside = [thread for release, thread in dated if before < release <= after]
        names = step["case"].to_dict() if inside else {}
        for thread in inside:
            found |= {row: thread for row, name in names.items() if thread.pattern.match(name)}
    facts = [(thread.url, thread.intended, thread.note) for thread in found.values()]
    return changes.join(pd.DataFrame(facts, list(found), COLUMNS, object))


def linked_across(changes: pd.DataFrame, history: History) -> pd.DataFrame:
    """The same for any two builds: a case takes the thread of its last change between them."""
    ranks = history.builds["rank"].to_numpy()
    ends = ranks[changes[["before_at", "after_at"]].to_numpy(int)]
    steps = history.changes[history.changes["case_at"].isin(changes["case_at"])]
    steps = steps[ranks[steps["before_at"]] >= ends.min(initial=len(ranks))]
    steps = steps[ranks[steps["after_at"]] <= ends.max(initial=0)]
    last = linked(steps.drop_duplicates(["case_at", "device"], keep="last"))
    return changes.merge(last[["case_at", "device", *COLUMNS]], how="left")
