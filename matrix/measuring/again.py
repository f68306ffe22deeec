"""Run stored cases once more on a build, to see whether it does the same."""

from collections.abc import Sequence

from matrix.builds.specs import Build
from matrix.history.expectations import expectations
from matrix.measuring import benchmarks
from matrix.measuring.bench import Bench, Observed
from matrix.measuring.site import Site
from matrix.quiet import busy
from suites.benchmarks.case import Case
from suites.benchmarks.judge import differ
from suites.benchmarks.outcome import FAULT, Outcome
from suites.benchmarks.plan import Task


def observe_again(
    site: Site, build: Build, device: str, claims: Sequence[tuple[Case, Outcome]]
) -> set[str]:
    """Gives the revisions that did what is claimed. The others are stored as unstable.

    The claims must come from this build on this kind of hardware.
    """
    cases = [case for case, _ in claims]
    expected = expectations(cases)
    tasks = [Task(case, expected[case.revision], [claim]) for case, claim in claims]
    site.store.add_cases(cases)
    with site.open(build) as interpreter, busy():
        site.reporter.say(f"torch {build} on {device}: running again")
        bench = Bench(interpreter, site.hardware, device, site.timeout)
        found = bench.observe(tasks, benchmarks.flags(cases, {}, expected), lambda _: None)
    outcomes, held = dict(found.outcomes), set()
    for case, claim in claims:
        outcome = outcomes[case.revision]
        if outcome.status == FAULT:
            continue
        if differ(claim, outcome, expected[case.revision], case.dtype):
            outcomes[case.revision] = outcome._replace(status="unstable")
        else:
            held.add(case.revision)
    site.store.add("observations", found.run, Observed(found.run, outcomes).rows(cases))
    return held
