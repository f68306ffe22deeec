"""The paired measurements that `run` makes. Absolute times can raise a suspicion, and no more."""

from collections.abc import Sequence

import pandas as pd
from packaging.version import Version

from matrix.builds.interpreter import Interpreter
from matrix.builds.specs import Build, is_build
from matrix.history.order import BUILD, placed
from matrix.measuring.site import Site
from matrix.timing.comparing import compare
from suites.benchmarks.case import Case

_SUSPECT = 1.1  # a factor, either way
_PASS = ["revision", "pass"]


def confirm_suspects(
    site: Site, build: Build, named: Sequence[Build], cases: Sequence[Case], device: str
) -> None:
    """Against each neighbour that is at hand. None is installed for the purpose."""
    steps = _steps(_timings(site, cases, device))
    suspects = steps[~steps["change"].between(1 / _SUSPECT, _SUSPECT)]
    own = suspects[is_build(suspects, build) | is_build(suspects, build, "base_")]
    for _, rows in own.groupby([*(f"base_{column}" for column in BUILD), *BUILD]):
        base, other = (_build_of(rows, prefix, named) for prefix in ("base_", ""))
        passes = _not_compared(site, base, other, rows, cases, device)
        if not passes or base == other:
            continue
        if all(site.environments.has(each, site.cuda) for each in (base, other)):
            compare(site, base, other, passes, device)
        else:
            site.reporter.say(f"Some times differ. To confirm that: gradwatch time {base} {other}")


def against_baseline(
    site: Site, baseline: Build, build: Build, cases: Sequence[Case], device: str
) -> None:
    timings = _timings(site, cases, device)
    timed = timings[is_build(timings, build)]
    if passes := _not_compared(site, baseline, build, timed, cases, device):
        compare(site, baseline, build, passes, device)


def _timings(site: Site, cases: Sequence[Case], device: str) -> pd.DataFrame:
    columns = [*_PASS, "seconds", "device", "hardware", *BUILD]
    revisions = [case.revision for case in cases]
    found = site.store.read(
        "timings", columns, machine=[site.hardware.machine], device=[device], revision=revisions
    )
    return found.dropna(subset="seconds").drop_duplicates([*_PASS, *BUILD], keep="last")


def _steps(timings: pd.DataFrame) -> pd.DataFrame:
    """Each time, beside that of the build before it."""
    ordered = placed(timings)
    earlier = ordered.groupby(_PASS)[["seconds", *BUILD]].shift().add_prefix("base_")
    steps = ordered.join(earlier).dropna(subset="base_seconds")
    return steps.assign(change=steps["seconds"] / steps["base_seconds"])


def _build_of(rows: pd.DataFrame, prefix: str, named: Sequence[Build]) -> Build:
    pythons = (build for build in named if isinstance(build, Interpreter))
    release = Version(rows[f"{prefix}version"].iloc[0])
    return next((build for build in pythons if is_build(rows, build, prefix).all()), release)


def _not_compared(
    site: Site, base: Build, other: Build, wanted: pd.DataFrame, cases: Sequence[Case], device: str
) -> list[tuple[Case, str]]:
    columns = [*_PASS, *BUILD, *(f"base_{column}" for column in BUILD)]
    rows = site.store.read("comparisons", columns, machine=[site.hardware.machine], device=[device])
    forth = is_build(rows, base, "base_") & is_build(rows, other)
    back = is_build(rows, other, "base_") & is_build(rows, base)
    done = set(rows.loc[forth | back, _PASS].itertuples(index=False))
    by_revision = {case.revision: case for case in cases}
    passes = dict.fromkeys(wanted[_PASS].itertuples(index=False))
    return [(by_revision[key], name) for key, name in passes if (key, name) not in done]
