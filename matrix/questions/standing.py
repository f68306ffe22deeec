"""What is still wrong in a build, and for how long it has been."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matrix.history import wording
from matrix.history.history import History
from matrix.history.record import NOT_RUN

CRASHES, WRONG, EXPLOSIONS = "Crashes and hangs", "Wrong results", "Silent explosions"


def newest_full(history: History, builds: NDArray[np.intp]) -> int:
    """A later build on which only a few cases were run would hide most of what is wrong."""
    observed = history.builds["observed"][builds]
    return int(observed.index[observed >= observed.max() / 2][-1])


def standing(history: History, builds: NDArray[np.intp]) -> dict[str, pd.DataFrame]:
    """Of the last of `builds`. Each case has `since`, where its unbroken run began."""
    results = history.record.results
    ends = results["status"].isin(["crashed", "timed-out"])
    is_wrong = results["verdict"] == "wrong"
    is_huge = results["flags"].str.contains("huge") & ~is_wrong & (results["status"] == "ran")
    return {
        CRASHES: _lasting(history, builds, ends, ends),
        WRONG: _lasting(history, builds, is_wrong & ~ends, is_wrong),
        EXPLOSIONS: _lasting(history, builds, is_huge, is_huge),
    }


def _lasting(
    history: History, builds: NDArray[np.intp], now: "pd.Series[bool]", then: "pd.Series[bool]"
) -> pd.DataFrame:
    record = history.record
    cases = np.flatnonzero(record.where(now)[record.grid[builds[-1]]])
    cells = record.grid[np.ix_(builds, cases)]
    tells = (cells != NOT_RUN) & ~record.where(record.results["status"] == "unstable")[cells]
    holds, lacks = (
        record.where(then)[cells],
        record.where(record.results["status"] == "unsupported"),
    )
    labels, versions = (history.builds[name].take(builds).tolist() for name in ("label", "version"))
    rows = []
    newest = zip(record.subjects(cases), record.judged(cells[-1]), strict=True)
    for at, ((case, expected), result) in enumerate(newest):
        otherwise = np.flatnonzero(tells[:, at] & ~holds[:, at])
        last = otherwise[-1] if len(otherwise) else -1
        run = last + 1 + np.flatnonzero(holds[last + 1 :, at])
        since = labels[run[0]]
        if last < 0:
            since += " or earlier"
        elif lacks[cells[last, at]]:
            since += ", where it first ran"
        elif history.builds["previous"][builds[run[0]]] != versions[last]:
            since = f"between {labels[last]} and {since}"
        rows.append(
            {
                **{"case": case.name, "op": case.op, "dtype": case.dtype, "case_at": cases[at]},
                **{
                    "subject": wording.subject(case),
                    "gives": wording.gives(case, expected, result),
                },
                **{"right": wording.right(expected), "since": since, "builds": len(run)},
                "prominence": (not case.title, -len(run), case.dtype != "float32", len(case.name)),
            }
        )
    columns = ["case", "op", "dtype", "case_at", "subject", "gives", "right", "since", "builds"]
    found = pd.DataFrame(rows, columns=[*columns, "prominence"]).sort_values("prominence")
    return found[columns]
