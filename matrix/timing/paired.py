"""Time two builds turn by turn, in slices so short that the machine can't drift between them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import psutil

from matrix.builds.interpreter import Interpreter
from matrix.quiet import alone
from matrix.store.rows import sample
from matrix.timing.estimate import is_settled
from matrix.timing.partners import Partner
from suites.benchmarks.case import Case

_SLICES = 10  # for each build in each round


@dataclass
class Samples:
    """Seconds for one call, by round and slice. There are none if the case failed on a build."""

    case: Case
    timed_pass: str
    first: list[list[float]] = field(default_factory=list)
    second: list[list[float]] = field(default_factory=list)


def measure_paired(
    builds: tuple[Interpreter, Interpreter],
    passes: Sequence[tuple[Case, str]],
    device: str,
    timeout: float,
    say: Callable[[str], None],
) -> list[Samples]:
    found = [Samples(*each) for each in passes]
    pending, rounds = found, 0
    while pending:
        rounds += 1
        say(f"  round {rounds}: {len(pending)} to compare")
        with (
            alone(),
            Partner(builds[0], device, timeout) as first,
            Partner(builds[1], device, timeout) as second,
        ):
            core = _idlest_core() if device == "cpu" else None
            first.wait_until_ready(core)
            second.wait_until_ready(core)
            for samples in pending:
                _add_round(samples, first, second)
        pending = [
            each for each in pending if each.first and not is_settled(each.first, each.second)
        ]
    return found


def _add_round(samples: Samples, first: Partner, second: Partner) -> None:
    times: dict[Partner, list[float]] = {first: [], second: []}
    # Strictly in turn: a slice that follows its own build's finds warm caches, and is faster.
    order = [first, second][:: -1 if len(samples.first) % 2 else 1] * _SLICES
    if all(partner.prepare(samples.case, samples.timed_pass) for partner in times):
        for partner in order:
            seconds = partner.run_slice()
            if seconds is None:
                break
            times[partner].append(sample(seconds))
        else:
            samples.first.append(times[first])
            samples.second.append(times[second])
            return
    samples.first.clear()
    samples.second.clear()


def _idlest_core() -> int | None:
    """Both builds take turns on one core, since two cores can differ for seconds on end."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    load = psutil.cpu_percent(interval=0.1, percpu=True)
    return min(os.sched_getaffinity(0), key=lambda core: load[core] if core < len(load) else 100)
