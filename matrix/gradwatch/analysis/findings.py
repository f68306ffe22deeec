"""Group changes into findings. A finding is all the changes of one operator between two builds."""

import numpy as np
import pandas as pd

from gradwatch.analysis.changes import FINDING, version_ranks
from gradwatch.analysis.grid import NOT_RUN
from gradwatch.analysis.record import Record
from gradwatch.model import KINDS, ON_ANY_HARDWARE, Kind, Verdict, version_of
from gradwatch_suites.core.case import PLAIN_WAYS


def findings(changes: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each finding: its leading change, with a count of each kind in `cases`.

    A row's upstream issues are those of the leading change. Another case may have another cause.
    """
    distinct = changes[~changes["repeats"]]
    grouped = distinct.groupby(FINDING, sort=False)
    numbers = grouped.ngroup().to_numpy()
    counts = np.zeros((grouped.ngroups, len(KINDS)), int)
    np.add.at(counts, (numbers, pd.Index(KINDS).get_indexer(pd.Index(distinct["kind"]))), 1)
    tallies = [
        ", ".join(f"{count} {each}" for each, count in zip(KINDS, row, strict=True) if count)
        for row in counts.tolist()
    ]
    return grouped.head(1).assign(cases=pd.array(tallies, "str"))


def newest_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort changes by their second build, the newest first. The sort is stable."""
    labels = pd.Index(sorted(rows["after"].unique(), key=version_of, reverse=True), dtype="str")
    age = labels.get_indexer(pd.Index(rows["after"]))
    return rows.take(np.argsort(age, kind="stable"))


def breaks(changes: pd.DataFrame, record: Record) -> pd.DataFrame:
    """Return the findings that broke a case, the newest first.

    `changes` are the changes between neighbouring builds. A finding's `fate` says whether later
    builds fixed it. A finding is `common` if its case has a title or is the user's, or if plain
    reverse mode meets the case in contiguous tensors.
    """
    broke = changes[changes["kind"] == Kind.BROKE]
    was_wrong, is_wrong = (changes[f"verdict_{s}"] == Verdict.WRONG for s in ("before", "after"))
    key = ["series", "case_id"]
    recoveries = changes.loc[was_wrong & ~is_wrong, [*key, "after", "kind"]]
    # A series' rows lie oldest first, so a break ends at the next recovery of its case.
    ends = pd.merge_asof(
        broke[[*FINDING, *key]].reset_index(names="row"),
        recoveries.reset_index(names="row").assign(end=recoveries.index),
        on="row",
        by=key,
        direction="forward",
    )
    _end_in_other_series(ends, changes[was_wrong & ~is_wrong], record)
    fates = {finding: _fate(rows) for finding, rows in ends.groupby(FINDING)}
    broken = findings(broke)
    listed = [fates[finding] for finding in broken[FINDING].itertuples(index=False, name=None)]
    titled = record.cases.index[record.cases["title"] != ""]
    is_common = broken["case_id"].isin(titled) | broken["own"]
    is_common |= broken["way"].isin(PLAIN_WAYS) & (broken["layout"] == "")
    return newest_first(broken.assign(fate=pd.array(listed, "str"), common=is_common))


def _end_in_other_series(ends: pd.DataFrame, recoveries: pd.DataFrame, record: Record) -> None:
    """Fill in the end of each break that outlasts its series, if another kind of CPU saw it end."""
    ranks, by_name = version_ranks(record), {series.name: series for series in record.series}
    lasting = ends.loc[ends["end"].isna(), ["series", "case_id", "after_id"]]
    fixes = recoveries[["series", "case_id", "before_id", "after", "kind", *ON_ANY_HARDWARE]]
    both = lasting.reset_index(names="at").merge(
        fixes.reset_index(names="end"), on="case_id", suffixes=("", "_other")
    )
    both = both[
        (both["series"] != both["series_other"])
        & (ranks[both["before_id"]] >= ranks[both["after_id"]])
    ]
    for row in both[::-1].to_dict("records"):  # so that the earliest is written last
        builds, target = by_name[row["series"]].builds, by_name[row["series"]].target
        if (row["device"], row["execution"]) == (target.device, target.execution):
            has_run = record.cells(builds, [row["case_id"]]) != NOT_RUN
            if ranks[row["before_id"]] >= ranks[builds[np.flatnonzero(has_run)[-1]].id]:
                ends.loc[row["at"], ["after", "kind", "end"]] = (
                    row["after"],
                    row["kind"],
                    row["end"],
                )


def main_breaks(candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """Choose `count` breaks, the common breaks first, and return them in their original order."""
    taken = candidates.sort_values("common", ascending=False, kind="stable")[:count]
    return candidates[candidates.index.isin(taken.index)]


def _fate(ends: pd.DataFrame) -> str:
    """Say whether a finding's broken cases have recovered, and in which build."""
    lasting = int(ends["end"].isna().sum())
    if lasting == len(ends):
        return "no measured build has a fix"
    if lasting:
        return f"{lasting} of its {len(ends)} cases still lack a fix"
    last = max(ends["after"], key=version_of)
    return f"fixed in {last}" if (ends["kind"] == Kind.FIXED).all() else f"gone in {last}"
