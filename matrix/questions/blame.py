"""Is it torch or me? One case's verdicts over the builds, in a sentence or two."""

import itertools
from collections.abc import Sequence

from matrix.history.history import History
from matrix.questions.spans import Span, extent

_RIGHT = ("ok", "off-rule")


def blame(history: History, found: Sequence[Span]) -> str:
    judged = [(span.result.verdict, span) for span in found if span.result and span.result.verdict]
    if not judged:
        return "There is no verdict: nothing is expected of this case, or no build could run it."
    runs = [
        (verdict, [build for _, span in run for build in span.builds])
        for verdict, run in itertools.groupby(judged, lambda pair: _standing(pair[0]))
    ]
    excuse = [span.result.reason for v, span in judged if span.result and v == "unspecified"][-1:]
    newest = history.builds["label"][runs[-1][1][-1]]
    wrong = [builds for verdict, builds in runs if verdict == "wrong"]
    if not wrong:
        if not excuse:
            return f"It isn't a fault of torch: no measured build is wrong, and {newest} is right."
        if runs[-1][0] == "right":
            return f"{newest} is right, and earlier builds aren't blamed. {excuse[0]}"
        return f"torch isn't blamed. {excuse[0]}"
    when = " and in ".join(extent(history, builds) for builds in wrong)
    earlier = ", and perhaps earlier" * (wrong[0][0] == found[0].builds[0])
    if runs[-1][0] == "wrong":
        return f"It is torch: wrong in {when}{earlier}. No measured build has a fix."
    last_wrong = max(at for at, (verdict, _) in enumerate(runs) if verdict == "wrong")
    fix = next((builds[0] for verdict, builds in runs[last_wrong:] if verdict == "right"), None)
    if fix is None:
        return f"It was torch: wrong in {when}{earlier}. What {newest} does isn't blamed."
    builds = history.builds
    is_next = builds["previous"][fix] == builds["version"][wrong[-1][-1]]
    is_release = is_next and ".dev" not in builds["version"][fix]
    first = "The first release" if is_release else "The first measured build"
    return (
        f"It was torch: wrong in {when}{earlier}. {first} with the fix is {builds['label'][fix]}."
    )


def _standing(verdict: str | None) -> str | None:
    return "right" if verdict in _RIGHT else verdict
