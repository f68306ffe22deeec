"""The command `gradwatch history`."""

from typing import Annotated

import pandas as pd
import typer

from matrix import operators
from matrix.cli import options
from matrix.errors import BadInput
from matrix.history.history import History
from matrix.render import data
from matrix.render.text import printable
from matrix.render.timelines import case_text, cases_text, public_rows
from matrix.store.store import Store


def history(
    name: Annotated[str, typer.Argument(metavar="OPERATOR|CASE")],
    dtype: Annotated[
        str | None, typer.Option(help="By default float32, where there is one.")
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Also list the cases that have always been the same.")
    ] = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show what one operator or one case did in every measured build.

    Example: gradwatch history std-constant
    """
    stored, name = History(Store.at(results)), name.strip()
    cases = _in_dtype(_named(stored, name), dtype)
    ids = cases.index.tolist()
    if as_json:
        timelines = [timeline for at in ids for timeline in stored.exact_timelines(at)]
        print(data.as_json([row for timeline in timelines for row in public_rows(timeline)]))
        return
    if (cases["name"] == name).all():
        texts = [
            case_text(stored.exact_timelines(tracked.id), stored.threads_of(tracked))
            for tracked in stored.tracked(ids)
        ]
    else:
        texts = [cases_text(stored.timelines(series, ids), each) for series in stored.series(ids)]
    print(printable("\n\n".join(texts)))


def _named(stored: History, name: str) -> pd.DataFrame:
    """Return the revisions of the case with this name, or else the cases of this operator."""
    cases = stored.cases[stored.cases["observed"]]
    if cases.empty:
        raise BadInput(options.NOTHING_MEASURED)
    if (cases["name"] == name).any():
        return cases[cases["name"] == name]
    if ops := operators.resolve(name, set(cases["op"].unique())):
        return cases[cases["op"].isin(ops)]
    hint = operators.nearest(name, {*cases["op"], *cases["name"]})
    raise BadInput(f"No measured operator or case is called {name!r}.{hint}")


def _in_dtype(cases: pd.DataFrame, dtype: str | None) -> pd.DataFrame:
    dtypes = sorted(set(cases["dtype"]), key=lambda each: (each != "float32", each))
    if dtype and dtype not in dtypes:
        raise BadInput(f"It wasn't measured in {dtype!r}. Choose from {', '.join(dtypes)}.")
    return cases[cases["dtype"] == (dtype or dtypes[0])]
