"""Each build's place among the others, and its name."""

from typing import Any

import pandas as pd
from packaging.version import Version

SERIES = ["device", "hardware"]  # builds are compared only within one of these
BUILD = ["version", "build", "commit"]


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


def version_of(label: str) -> Version:
    return Version(Version(label.split()[0]).public)


def series_name(rows: Any) -> Any:
    """Of one row, or of each."""
    return rows["device"] + " (" + rows["hardware"] + ")"
