"""Compare two builds' speed, and store the samples."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict

from matrix.builds.specs import Build
from matrix.measuring.runs import describe
from matrix.measuring.site import Site
from matrix.store.rows import Row, case_key
from matrix.store.schema import BASE
from matrix.timing.paired import measure_paired
from suites.benchmarks.case import Case


def compare(
    site: Site, base: Build, other: Build, passes: Sequence[tuple[Case, str]], device: str
) -> list[Row]:
    """Gives the rows that it stored."""
    with contextlib.ExitStack() as stack:
        in_lock_order = sorted({base, other}, key=str)  # so that two commands can't deadlock
        opened = {build: stack.enter_context(site.open(build)) for build in in_lock_order}
        site.reporter.say(f"torch {other} against {base} on {device}: timing in pairs")
        found = measure_paired(
            (opened[base], opened[other]), passes, device, site.timeout, site.reporter.say
        )
    of_base, run = (describe(opened[build], site.hardware, device) for build in (base, other))
    rows = [
        {
            **case_key(each.case),
            **{column: getattr(of_base, name) for name, column in BASE.items()},
            "pass": each.timed_pass,
            "base_samples": each.first,
            "samples": each.second,
        }
        for each in found
    ]
    site.store.add("comparisons", run, rows)
    return [row | asdict(run) for row in rows]
