"""Tie changes to the threads in published/threads.toml, which say whether they were meant."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from packaging.version import Version

from matrix.folders import PUBLISHED
from matrix.history.suite import built_in_cases
from matrix.model import ON_ANY_HARDWARE, Kind, Thread, version_of
from suites.benchmarks.case import Case


@functools.cache
def all_threads() -> list[Thread]:
    listed = tomllib.loads((PUBLISHED / "threads.toml").read_text(encoding="utf-8"))
    return [Thread(**entry | {"cases": tuple(entry["cases"])}) for entry in listed["thread"]]


@functools.cache
def names_in(thread: Thread) -> re.Pattern[str]:
    """Return a pattern that matches the names of the cases that a thread is about."""
    return re.compile("|".join(map(fnmatch.translate, thread.cases)))


def of_case(case: Case, changes: pd.DataFrame) -> list[Thread]:
    """Return the threads about a built-in case's changes, and those about what it does."""
    if case.own:
        return []
    on_changes = set(linked(changes)["thread"])
    return [
        thread
        for thread in all_threads()
        if names_in(thread).match(case.name) and (thread in on_changes or not thread.release)
    ]


def between(case: Case | None, ops: list[str], before: Version, after: Version) -> list[Thread]:
    """Return a built-in case's threads, or for a user's code those on its operators meanwhile."""
    dated = [t for t in all_threads() if t.release and before < Version(t.release) <= after]
    if case and not case.own:
        lasting = [thread for thread in all_threads() if not thread.release]
        return [thread for thread in (*dated, *lasting) if names_in(thread).match(case.name)]
    names = {each.name for each in built_in_cases(ops)} if dated else ()
    return [thread for thread in dated if any(map(names_in(thread).match, names))]


def linked(changes: pd.DataFrame) -> pd.DataFrame:
    """Give each change between neighbours the `thread` whose release lies between them, if any."""
    candidates = changes[~changes["own"] & (changes["kind"] != Kind.ADDED)]
    dated = [(Version(thread.release), thread) for thread in all_threads() if thread.release]
    found: dict[Hashable, Thread] = {}
    for _, step in candidates[["before", "after", "case"]].groupby(["before", "after"]):
        before, after = map(version_of, step.iloc[0, :2])
        inside = [thread for release, thread in dated if before < release <= after]
        names = step["case"].to_dict() if inside else {}
        for thread in inside:
            matches = names_in(thread).match
            found |= {row: thread for row, name in names.items() if matches(name)}
    return changes.assign(thread=pd.Series(found, dtype=object))


def linked_across(
    changes: pd.DataFrame, steps: pd.DataFrame, ranks: NDArray[np.intp]
) -> pd.DataFrame:
    """Give each change between any two builds the `thread` of its last step between them.

    `steps` are the changes between neighbours, and `ranks` orders the builds' ids by version.
    """
    ends = ranks[changes[["before_id", "after_id"]].to_numpy(int)]
    steps = steps[steps["case_id"].isin(changes["case_id"]) & ~steps["repeats"]]
    steps = steps[ranks[steps["before_id"]] >= ends.min(initial=len(ranks))]
    steps = steps[ranks[steps["after_id"]] <= ends.max(initial=0)]
    steps = steps.sort_values("track", ascending=False, kind="stable")  # the published ones last
    key = ["case_id", *ON_ANY_HARDWARE]
    last = linked(steps.drop_duplicates(key, keep="last"))
    return changes.merge(last[[*key, "thread"]], how="left")
