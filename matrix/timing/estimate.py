"""From paired samples to a ratio with an interval, and when there are enough of them.

A round is a fresh pair of processes. Processes of one build differ by a few percent for as long as
they live, so the interval comes from the spread between rounds, and not from that within one.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

SMALLEST_CHANGE = 1.05  # the whole interval must lie beyond this
FEWEST_ROUNDS, ROUNDS_FOR_A_CLAIM, MOST_ROUNDS = 3, 5, 9

# Student's t at 97.5%, by the number of rounds.
_T = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365, 9: 2.306}

Rounds = Sequence[Sequence[float]]  # seconds for one call: by round, then by slice


@dataclass(frozen=True)
class Estimate:
    ratio: float  # the second build's time over the first's
    low: float
    high: float
    rounds: int

    @property
    def significant(self) -> bool:
        is_clear = self.low > SMALLEST_CHANGE or self.high < 1 / SMALLEST_CHANGE
        return is_clear and self.rounds >= ROUNDS_FOR_A_CLAIM


def estimate(first: Rounds, second: Rounds) -> Estimate:
    """Neighbouring slices share the machine's mood, and the median drops those that didn't."""
    logs = [
        statistics.median(math.log(b / a) for a, b in zip(*slices, strict=True))
        for slices in zip(first, second, strict=True)
    ]
    centre = statistics.fmean(logs)
    margin = _T[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    ratio, low, high = map(math.exp, (centre, centre - margin, centre + margin))
    return Estimate(ratio, low, high, len(logs))


def is_settled(first: Rounds, second: Rounds) -> bool:
    if len(first) < FEWEST_ROUNDS:
        return False
    found = estimate(first, second)
    is_small = 1 / SMALLEST_CHANGE < found.ratio < SMALLEST_CHANGE
    return is_small or found.significant or found.rounds >= MOST_ROUNDS
