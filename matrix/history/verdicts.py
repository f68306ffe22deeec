"""Give each observation its verdict and flags, and its place among the builds."""

from collections.abc import Mapping

import pandas as pd
from packaging.version import Version

from matrix.history.flags import flags
from matrix.store.rows import outcomes_in
from suites.benchmarks.case import Case
from suites.benchmarks.judge import Expectation, differ, judge
from suites.benchmarks.outcome import Outcome
from suites.oracle.eras import in_its_day

SERIES = ["device", "hardware"]  # builds are compared only within one of these
BUILD = ["version", "build", "commit"]


def judged(
    stored: pd.DataFrame, cases: Mapping[str, Case], expected: Mapping[str, Expectation | None]
) -> pd.DataFrame:
    """In the order of the builds. Where a build was measured twice, the newer row stands."""
    observations = placed(stored.drop_duplicates(["revision", *SERIES, *BUILD], keep="last"))
    revisions = observations["revision"].tolist()
    outcomes = outcomes_in(observations)
    pairs = list(zip(revisions, outcomes, strict=True))
    versions = {text: Version(text) for text in observations["version"].unique()}
    judgements = [
        judge(in_its_day(cases[key], expected[key], versions[text]), outcome)
        for (key, outcome), text in zip(pairs, observations["version"].tolist(), strict=True)
    ]
    found = [flags(cases[key], expected[key], outcome) for key, outcome in pairs]
    for at in _device_dependent(observations, outcomes, expected):
        found[at].append("device-dependent")
    rules = {key: expectation and expectation.rule for key, expectation in expected.items()}
    return observations.assign(
        case=pd.array([cases[key].name for key in revisions], dtype="str"),
        op=pd.array([cases[key].op for key in revisions], dtype="str"),
        expr=pd.array([cases[key].expr for key in revisions], dtype="str"),
        verdict=pd.array([judgement.verdict for judgement in judgements], dtype="str"),
        reason=pd.array([judgement.reason for judgement in judgements], dtype="str"),
        rule=pd.array([rules[key] for key in revisions], dtype="str"),
        flags=pd.Series(found, dtype=object),
    )


def placed(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by build, and add each build's `rank`, and the shortest `label` that tells it apart."""
    builds = rows.drop_duplicates([*SERIES, *BUILD])[[*SERIES, *BUILD]]
    with_commit = builds["build"] + " " + builds["commit"].str[:7]
    labels = builds["version"].mask(builds.duplicated([*SERIES, "version"], False), builds["build"])
    labels = labels.mask(builds.duplicated([*SERIES, "build"], False), with_commit)
    identities = list(zip(*(builds[column] for column in BUILD), strict=True))
    # Two builds from source can share a version. They stay in the order of their measuring.
    order = sorted(dict.fromkeys(identities), key=lambda b: (Version(b[0]), Version(b[1])))
    builds = builds.assign(label=labels, rank=[order.index(build) for build in identities])
    return rows.merge(builds, on=[*SERIES, *BUILD]).sort_values(
        "rank", kind="stable", ignore_index=True
    )


def _device_dependent(
    observations: pd.DataFrame, outcomes: list[Outcome], expected: Mapping[str, Expectation | None]
) -> set[int]:
    comparable = observations[~observations["status"].isin(["unsupported", "unstable"])]
    keys = ["revision", "dtype", "version", "commit"]
    cpu, cuda = (
        comparable.loc[comparable["device"] == device, keys].reset_index(names=device)
        for device in ("cpu", "cuda")
    )
    both = cpu.merge(cuda, on=keys)[["cpu", "cuda", "revision", "dtype"]]
    return {
        at
        for first, second, revision, dtype in both.itertuples(index=False)
        if differ(outcomes[first], outcomes[second], expected[revision], dtype)
        for at in (first, second)
    }
