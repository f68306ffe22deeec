"""One case: whose fault it is, the right answer, each version's values, and what to do next."""

import difflib
import shlex

import pandas as pd
import streamlit as st

from app import charts, markup, tables
from app.choice import choose
from app.markup import Html, tag
from app.views.speed import absolute_times
from matrix.history import wording
from matrix.history.history import History
from matrix.history.record import Subject
from matrix.questions import upstream
from matrix.questions.blame import blame
from matrix.questions.curves import curve
from matrix.questions.spans import Span, exact_spans, extent, series_of, spans
from matrix.writing.formats import records
from suites.benchmarks.case import Case
from suites.benchmarks.program import reproducer


def show(history: History) -> None:
    cases = history.record.cases[history.record.cases["observed"]]
    usual = (
        cases.loc[cases["name"] == "std-constant", "name"].tolist() or cases["name"][:1].tolist()
    )
    name = st.query_params.get("case", usual[0])
    named = cases[cases["name"] == name]
    if named.empty:
        _stale(name, cases)
        return
    title = st.container()
    left, right = st.columns([2, 1])
    with left:
        siblings = cases.loc[cases["op"] == named["op"].iloc[0], "name"].unique().tolist()
        choose("Case", "case", siblings, name, resets=["dtype"])
    with right:
        named = named[
            named["dtype"] == choose("dtype", "dtype", sorted(set(named["dtype"])), "float32")
        ]
    # An edited case keeps its name, but its revisions are never compared.
    newest, *earlier = named.sort_values("date", ascending=False).index
    ((case, _),) = history.record.subjects([newest])
    with title:
        operator = markup.link(f"All cases of {case.op}", "grid", op=case.op)
        markup.show(tag("h1", case.title or wording.subject(case)), operator)
    _revision(history, newest)
    for at in earlier:
        markup.show(tag("h2", "An earlier revision of this case"))
        _revision(history, at)


def _stale(name: str, cases: pd.DataFrame) -> None:
    like = cases.loc[cases["name"].str.startswith(name[:2]), "name"].unique()
    nearest = [markup.link(n, "case", case=n) for n in difflib.get_close_matches(name[:200], like)]
    markup.show(
        tag("h1", "No such case"),
        tag("p", f"No measured case is called {name}. The link may be for another store."),
        *([tag("p", "The nearest names: ", markup.joined(nearest))] if nearest else []),
        markup.link("Search for it", "search", q=name.replace("-", " ")),
    )


def _revision(history: History, at: int) -> None:
    (subject,) = history.record.subjects([at])
    case, every = subject.case, series_of(history, [at])
    main = next(iter(every.values()))
    folded = spans(history, main, [at])[0]
    markup.show(
        tag("p", tag("code", case.expr), " at ", tag("code", wording.inputs(case))),
        markup.notice(tag("b", blame(history, folded))),
        _answer(subject),
        tag("p", case.advice),
        *(tables.thread(t.url, t.intended, t.note) for t in upstream.of_case(history, at)),
    )
    usual = subject.expected.reason if subject.expected else ""
    for series, builds in every.items():
        table = tables.values(history, case, usual, exact_spans(history, builds, at))
        markup.show(tag("h2", f"Values on {series}"), table)
    markup.show(_cuda(history, at, list(every)), *_safe_form(history, case))
    plot = st.container()
    markup.show(tag("h2", "Reproducer"), markup.remark("It needs only torch, and is what was run."))
    st.code(reproducer(case, history.builds["device"][main[0]]), language="python", wrap_lines=True)
    markup.show(tag("h2", "Bisect it, and draft a report"))
    st.code(_bisect_command(case), language="bash", wrap_lines=True)
    times = history.timings[history.timings["revision"] == case.revision]
    markup.show(*absolute_times(times) if len(times) else ())
    with plot:  # last, since it is the slowest
        _plot(history, case, folded)


def _answer(subject: Subject) -> Html:
    case, expected = subject
    if expected is None:
        return markup.remark("There is no expected value, so results are only tracked.")
    heading = tag("b", "Your expectation. " if case.own else "The right answer. ")
    right = wording.right(expected, 7, 64)
    return tag(
        "p", heading, f"The {wording.slope_name(case)} is {right}. " * bool(right), expected.reason
    )


def _cuda(history: History, at: int, series: list[str]) -> Html:
    if not any(name.startswith("cuda") for name in series):
        return tag(
            "p", "CUDA: ", markup.badge("not run"), " ", markup.link("How to run it", "cuda")
        )
    apart = history.disagreements[history.disagreements["case_at"] == at]
    said = [
        f"In {row['version']}, from CPU to CUDA: {row['sentence']}" for row in records(apart[-3:])
    ]
    return tag("div", *map(markup.notice, said))


def _safe_form(history: History, case: Case) -> list[Html]:
    if not case.safe_form:
        return []
    cases = history.record.cases
    named = cases[(cases["name"] == case.safe_form) & cases["observed"] & ~cases["own"]]
    if named.empty:
        return [tag("h2", "The safe form"), tag("p", markup.badge("not run"), f" {case.safe_form}")]
    at = int(named.index[int((named["dtype"] == case.dtype).argmax())])
    ((safe, expected),) = history.record.subjects([at])
    found = spans(history, next(iter(series_of(history, [at]).values())), [at])[0]
    return [
        tag("h2", "The safe form, as measured"),
        tag(
            "p",
            tag("code", safe.expr),
            " ",
            markup.case_link(safe.name, safe.dtype, "Its own page"),
        ),
        tables.values(history, safe, expected.reason if expected else "", found),
    ]


def _plot(history: History, case: Case, found: list[Span]) -> None:
    ran = [
        (s.builds, s.result.outcome) for s in found if s.result and s.result.outcome.status == "ran"
    ]
    if ran and (drawn := curve(case, [outcome.flat_grad for _, outcome in ran])):
        markup.show(
            tag("h2", "The function, and the slope that each version returned"),
            markup.remark(f"The function is the exact one, with only {drawn.variable} moving."),
        )
        charts.slopes(drawn, [(extent(history, b), o.flat_grad[drawn.element]) for b, o in ran])


def _bisect_command(case: Case) -> str:
    options = [f"--dtype={case.dtype}"] * (case.dtype != "float32") + ["--cases", "FILE"] * case.own
    name = ["--"] * case.name.startswith("-") + [case.name]
    return shlex.join(["gradwatch", "bisect", *options, *name])
