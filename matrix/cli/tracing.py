"""`gradwatch history`."""

import difflib
from typing import Annotated, Any

import pandas as pd
import typer

from matrix.cli import options
from matrix.cli.histories import EMPTY
from matrix.errors import BadInput
from matrix.history import wording
from matrix.history.history import History
from matrix.questions import upstream
from matrix.questions.blame import blame
from matrix.questions.spans import Span, exact_spans, extent, is_notable, series_of, spans
from matrix.store.rows import Row
from matrix.store.store import Store
from matrix.usage.names import operators_of
from matrix.writing import formats
from matrix.writing.text import aligned, printable
from suites.benchmarks.case import Case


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
    stored = History(Store.at(results))
    cases = _in_dtype(_named(stored, name.strip()), dtype)
    if as_json:
        print(formats.as_json([row for at in cases.index for row in _rows(stored, at)]))
    elif (cases["name"] == name.strip()).all():
        print(printable("\n\n".join(_of_case(stored, at) for at in cases.index)))
    else:
        print(printable(_of_operator(stored, cases, each)))


def _named(stored: History, name: str) -> pd.DataFrame:
    cases = stored.record.cases[stored.record.cases["observed"]]
    if cases.empty:
        raise BadInput(EMPTY)
    for column, wanted in (("name", [name]), ("op", [name]), ("op", operators_of(name))):
        if (is_named := cases[column].isin(wanted)).any():
            return cases[is_named]
    nearest = difflib.get_close_matches(name[:200], {*cases["op"], *cases["name"]})
    hint = f" Nearest: {', '.join(nearest)}." if nearest else ""
    raise BadInput(f"No measured operator or case is called {name!r}.{hint}")


def _in_dtype(cases: pd.DataFrame, dtype: str | None) -> pd.DataFrame:
    dtypes = sorted(set(cases["dtype"]), key=lambda each: (each != "float32", each))
    if dtype and dtype not in dtypes:
        raise BadInput(f"It wasn't measured in {dtype!r}. Choose from {', '.join(dtypes)}.")
    return cases[cases["dtype"] == (dtype or dtypes[0])]


def _of_case(stored: History, at: int) -> str:
    ((case, expected),) = stored.record.subjects([at])
    lines = [case.title or wording.subject(case), f"{case.expr} at {wording.inputs(case)}"]
    if right := wording.right(expected, 7, 64):
        lines.append(f"The expected {wording.slope_name(case)} is {right}.")
    lines += [expected.reason] if expected else []
    for series, builds in series_of(stored, [at]).items():
        found = exact_spans(stored, builds, at)
        table = [["version", "verdict", "output", wording.slope_name(case), "flags"]]
        table += [[extent(stored, span.builds), *_cells(case, span)] for span in found]
        lines += ["", f"On {series}, in {case.dtype}. {blame(stored, found)}", aligned(table)]
    for thread in upstream.of_case(stored, at):
        lines += ["", f"Upstream, {upstream.meaning(thread.intended)}: {thread.url}", thread.note]
    return "\n".join(lines + ["", case.advice] * bool(case.advice))


def _cells(case: Case, span: Span) -> list[str]:
    if span.result is None:
        return ["not run", "", "", ""]
    outcome, verdict, _, flags = span.result
    if outcome.status in ("unsupported", "unstable"):
        return [outcome.status, "", "", ""]
    output = "" if outcome.output is None else wording.exact(case, outcome.output)
    grads = [f"{name}: {wording.exact(case, g)}" for name, g in (outcome.grad or {}).items()]
    return [verdict or outcome.status, output, outcome.error or ", ".join(grads), " ".join(flags)]


def _of_operator(stored: History, cases: pd.DataFrame, each: bool) -> str:
    blocks = []
    for series, builds in series_of(stored, cases.index.tolist()).items():
        lines, steady = [], 0
        for name, found in zip(
            cases["name"], spans(stored, builds, cases.index.tolist()), strict=True
        ):
            if each or is_notable(found):
                lines += [
                    [name if span is found[0] else "", extent(stored, span.builds), *_brief(span)]
                    for span in found
                ]
            else:
                steady += 1
        title = f"On {series}, in {cases['dtype'].iloc[0]}."
        table = aligned([["case", "version", "verdict", "gradient"], *lines]) if lines else ""
        rest = f"{wording.count(steady, 'case')} never changed or went wrong. --each lists them."
        blocks.append("\n".join(filter(None, [title, table, rest * bool(steady)])))
    return "\n\n".join(blocks)


def _brief(span: Span) -> list[str]:
    if span.result is None:
        return ["not run", ""]
    outcome = span.result.outcome
    if outcome.status in ("unsupported", "unstable"):
        return [outcome.status, ""]
    return [span.result.verdict or outcome.status, wording.summary(outcome)]


def _rows(stored: History, at: int) -> list[Row]:
    case = stored.record.cases.loc[at, ["name", "op", "dtype", "expr", "revision"]]
    rows: list[Any] = []
    for builds in series_of(stored, [at]).values():
        for span in exact_spans(stored, builds, at):
            if span.result:
                ends = stored.builds.take([span.builds[0], span.builds[-1]])
                outcome, verdict, _, flags = span.result
                rows.append(
                    case.rename({"name": "case"}).to_dict()
                    | ends[["device", "hardware"]].iloc[0].to_dict()
                    | dict(zip(("first", "last"), ends["label"], strict=True))
                    | {key: getattr(outcome, key) for key in ("status", "error", "output", "grad")}
                    | {"verdict": verdict, "flags": flags}
                )
    return rows
