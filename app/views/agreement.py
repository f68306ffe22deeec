"""The pages that answer the questions: Does CUDA agree with CPU? Does torch.compile with eager?"""

import pandas as pd
import streamlit as st

from app import markup, tables
from app.choice import choose
from app.markup import Html, tag
from matrix.history import wording
from matrix.history.changes import findings
from matrix.history.disagreements import Pair
from matrix.history.history import History
from matrix.model import Kind
from matrix.render.data import records
from matrix.render.disagreements import explanation
from suites.benchmarks.program import COMPILED

_MOST = 300  # rows


def show_devices(history: History) -> None:
    markup.show(tag("h1", "Does CUDA agree with CPU?"))
    pairs = {
        f"{cuda.label} on {cuda.target.hardware} and {cpu.target.hardware}": Pair(cpu, cuda)
        for cpu, cuda in history.pairs
    }
    if pair := _choose(pairs):
        _side_by_side(history, pair, "CPU", "CUDA")
    with_cuda = {build.version for build in history.builds if build.target.device == "cuda"}
    lacking = sorted({build.version for build in history.builds} - with_cuda)
    if lacking:
        count = wording.count(len(lacking), "build")
        markup.show(tag("p", f"CUDA wasn't run for {count}, up to {lacking[-1]}."))
    markup.show(tag("p", "On a machine with an NVIDIA GPU, this measures both devices:"))
    version = lacking[-1] if lacking else "latest"
    st.code(f"gradwatch run {version} --device cpu --device cuda", language="bash")
    markup.show(markup.remark("For a GPU host without a network, see gradwatch pack --help."))


def show_executions(history: History) -> None:
    markup.show(tag("h1", "Does torch.compile agree with eager mode?"))
    compiled = history.under(COMPILED)
    # The last is shown first. That is inductor's, which is what torch.compile uses by default.
    ordered = sorted(compiled.pairs, key=lambda pair: pair.second.target.execution)
    pairs = {_name(pair): pair for pair in ordered}
    if pair := _choose(pairs):
        _side_by_side(compiled, pair, "eager", pair.second.target.execution)
        changes = compiled.changes()
        changes = changes[(changes["after_id"] == pair.second.id) & (changes["kind"] != Kind.ADDED)]
        if len(changes):
            heading = f"What changed under {pair.second.target.execution}"
            markup.show(tag("h2", heading), tables.changes(findings(changes), when=True))
    markup.show(tag("p", "A build that isn't listed wasn't compiled. This measures one:"))
    st.code("gradwatch run latest --execution inductor", language="bash")


def _name(pair: Pair) -> str:
    build = pair.second
    return f"{build.label} on {build.target}{'' if build.published else ', your runs'}"


def _choose(pairs: dict[str, Pair]) -> Pair | None:
    if not pairs:
        said = " No build here was measured on both, so nothing is known about whether they agree."
        markup.show(markup.notice(markup.badge("not run"), tag("b", said)))
        return None
    with st.columns(2)[0]:
        return pairs[choose("Build", "build", list(pairs)[::-1])]


def _side_by_side(history: History, pair: Pair, first: str, second: str) -> None:
    found = history.agreement(pair)
    compared = wording.count(len(found.compared), "case")
    parts = [tag("p", f"They differ in {len(found.apart):,} of the {compared} that both ran.")]
    if found.alone:
        alone = f"{found.alone:,} more were run, or are supported, on only one of the two."
        parts.append(markup.remark(alone))
    headings = [f"From {first} to {second}", first, second]
    apart = found.apart
    if len(apart) > _MOST // 10:
        is_lead = ~apart.duplicated(["op", "own"])
        parts.append(_table(history, pair, apart[is_lead], headings))
        others = _table(history, pair, apart[~is_lead], headings)
        parts.append(markup.folded(f"{(~is_lead).sum():,} more cases of these operators", others))
    elif len(apart):
        parts.append(_table(history, pair, apart, headings))
    markup.show(*parts)


def _table(history: History, pair: Pair, apart: pd.DataFrame, headings: list[str]) -> Html:
    shown = apart[:_MOST]
    sides = (history.results(build, shown["case_id"].tolist()) for build in pair)
    rows = [
        [
            tag(
                "div",
                markup.case_link(row["case"], row["dtype"], row["sentence"], row["own"]),
                tag("div", markup.faint(explanation(row))),
            ),
            *map(tables.brief, results),
        ]
        for row, *results in zip(records(shown), *sides, strict=True)
    ]
    cut = f"These are the first {_MOST}." if len(apart) > _MOST else ""
    return tag("div", markup.table(headings, rows), markup.remark(cut))
