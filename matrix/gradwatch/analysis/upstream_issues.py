"""Link changes to the upstream issues in published/threads.toml.

An issue with a release is about a change in that release, and may say whether the change was
intended. An issue without a release is about a case's lasting behaviour. A table of changes holds
each change's issues in the column `threads`.
"""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from packaging.version import Version

from gradwatch.analysis.suite import built_in_cases
from gradwatch.folders import PUBLISHED
from gradwatch.model import ON_ANY_HARDWARE, Kind, UpstreamIssue, version_of
from gradwatch_suites.core.case import Case


@functools.cache
def all_issues(table: str = "thread") -> list[UpstreamIssue]:
    """Return the issues about behaviour, or with `slowdown` those about time and memory."""
    listed = tomllib.loads((PUBLISHED / "threads.toml").read_text(encoding="utf-8"))
    return [
        UpstreamIssue(**entry | {"cases": tuple(entry["cases"])}) for entry in listed.get(table, ())
    ]


@functools.cache
def names_in(issue: UpstreamIssue) -> re.Pattern[str]:
    """Return a pattern that matches the names of the cases that an issue is about."""
    return re.compile("|".join(map(fnmatch.translate, issue.cases)))


def of_case(case: Case, changes: pd.DataFrame) -> list[UpstreamIssue]:
    """Return the issues about a built-in case's changes, and about its lasting behaviour."""
    if case.own:
        return []
    on_changes = {issue for issues in linked(changes)["threads"] for issue in issues}
    return [
        issue
        for issue in all_issues()
        if names_in(issue).match(case.name) and (issue in on_changes or not issue.release)
    ]


def lasting(case: Case) -> list[UpstreamIssue]:
    """Return the issues about a built-in case's lasting behaviour."""
    return [each for each in all_issues() if not each.release and names_in(each).match(case.name)]


def between(
    case: Case | None, ops: list[str], before: Version, after: Version
) -> list[UpstreamIssue]:
    """Return the issues that may explain a change between two versions.

    For a built-in case these are the case's issues. For a user's code they are the issues about any
    change of `ops` between the versions.
    """
    dated = [issue for release, issue in _dated() if before < release <= after]
    if case and not case.own:
        return [*(issue for issue in dated if names_in(issue).match(case.name)), *lasting(case)]
    names = {each.name for each in built_in_cases(ops)} if dated else ()
    return [issue for issue in dated if any(map(names_in(issue).match, names))]


def of_slowdown(name: str, before: Version, after: Version) -> list[UpstreamIssue]:
    """Return the issues about a built-in case's time or memory, between two versions."""
    named = (issue for issue in all_issues("slowdown") if names_in(issue).match(name))
    return [issue for issue in named if before < Version(str(issue.release)) <= after]


def linked(changes: pd.DataFrame) -> pd.DataFrame:
    """Add the column `threads` to changes between neighbouring builds.

    A change gets the issues about its case whose release lies between its two builds.
    """
    is_candidate = (~changes["own"] & (changes["kind"] != Kind.ADDED)).to_numpy()
    steps = changes[["before", "after", "case"]].reset_index(drop=True)[is_candidate]
    rows, names = steps.index.tolist(), steps["case"].tolist()
    issues: list[tuple[UpstreamIssue, ...]] = [()] * len(changes)
    for members in steps.groupby(["before", "after"]).indices.values():
        before, after = map(version_of, steps.iloc[members[0], :2])
        for release, issue in _dated():
            if before < release <= after:
                for at in members:
                    if names_in(issue).match(names[at]):
                        issues[rows[at]] += (issue,)
    return changes.assign(threads=pd.Series(issues, changes.index, object))


def steps_within(
    changes: pd.DataFrame, steps: pd.DataFrame, ranks: NDArray[np.intp]
) -> pd.DataFrame:
    """Return the `steps` between neighbouring builds that make up `changes` between two builds."""
    ends = ranks[changes[["before_id", "after_id"]].to_numpy(int)]
    is_inside = ranks[steps["before_id"]] >= ends.min(initial=len(ranks))
    is_inside &= ranks[steps["after_id"]] <= ends.max(initial=0)
    within: pd.DataFrame = steps[
        is_inside & steps["case_id"].isin(changes["case_id"]) & ~steps["repeats"]
    ]
    return within


def linked_across(
    changes: pd.DataFrame, steps: pd.DataFrame, ranks: NDArray[np.intp]
) -> pd.DataFrame:
    """Add the column `threads` to changes between any two builds, with the issues of each step.

    `steps` are the changes between neighbouring builds, and `ranks` orders the builds' ids by
    version. If the second build is older than the first, each issue is marked as `undone`. A break
    gets no issue about an earlier step, whose intent would seem to be the break's.
    """
    ends = ranks[changes[["before_id", "after_id"]].to_numpy(int)]
    steps = linked(steps_within(changes, steps, ranks))
    issues_by_key: dict[tuple[object, ...], dict[UpstreamIssue, None]] = {}
    broke_after: dict[tuple[object, ...], Version] = {}
    for key, (issues, kind, before) in zip(
        _keys(steps), steps[["threads", "kind", "before"]].to_numpy().tolist(), strict=True
    ):
        issues_by_key.setdefault(key, {}).update(dict.fromkeys(issues))
        if kind == Kind.BROKE:
            broke_after[key] = version_of(before)
    column = []
    for key, kind, is_downgrade in zip(
        _keys(changes), changes["kind"].tolist(), ends[:, 0] > ends[:, 1], strict=True
    ):
        issues = sorted(issues_by_key.get(key, ()), key=lambda issue: Version(str(issue.release)))
        if kind == Kind.BROKE and not is_downgrade and key in broke_after:
            issues = [each for each in issues if Version(str(each.release)) > broke_after[key]]
        column.append(
            tuple(replace(each, undone=True) if is_downgrade else each for each in issues)
        )
    return changes.assign(threads=pd.Series(column, changes.index, object))


@functools.cache
def _dated() -> list[tuple[Version, UpstreamIssue]]:
    """Return the issues that are about a change, each with its release, the oldest first."""
    dated = [(Version(issue.release), issue) for issue in all_issues() if issue.release]
    return sorted(dated, key=lambda each: each[0])


def _keys(changes: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    return zip(*(changes[name].tolist() for name in ("case_id", *ON_ANY_HARDWARE)), strict=True)
