"""The page that answers the question: Does CUDA agree with CPU?"""

import streamlit as st

from app import markup, tables
from app.choice import choose
from app.markup import tag
from matrix.history import wording
from matrix.history.history import History
from matrix.model import (
    MeasuredBuild,
)
from matrix.render.data import records

_MOST = 300  # rows


def show(history: History) -> None:
    markup.show(tag("h1", "Does CUDA agree with CPU?"))
    pairs = {
        f"{cuda.label} on {cuda.target.hardware} and {cpu.target.hardware}": (cpu, cuda)
        for cpu, cuda in history.device_pairs()
    }
    if pairs:
        with st.columns(2)[0]:
            chosen = choose("Build", "build", list(pairs)[::-1])
        _side_by_side(history, *pairs[chosen])
    else:
        said = " No build here was measured on both, so nothing is known about whether they agree."
        markup.show(markup.notice(markup.badge("not run"), tag("b", said)))
    with_cuda = {build.version for build in history.builds if build.target.device == "cuda"}
    lacking = sorted({build.version for build in history.builds} - with_cuda)
    if lacking:
        count = wording.count(len(lacking), "build")
        markup.show(tag("p", f"CUDA wasn't run for {count}, up to {lacking[-1]}."))
    markup.show(tag("p", "On a machine with an NVIDIA GPU, this measures both devices:"))
    version = lacking[-1] if lacking else "latest"
    st.code(f"gradwatch run {version} --device cpu --device cuda", language="bash")
    markup.show(markup.remark("For a GPU host without a network, see gradwatch pack --help."))


def _side_by_side(history: History, cpu: MeasuredBuild, cuda: MeasuredBuild) -> None:
    found = history.agreement(cpu, cuda)
    compared = wording.count(len(found.compared), "case")
    parts = [tag("p", f"They differ in {len(found.apart):,} of the {compared} that both ran.")]
    if found.alone:
        alone = f"{found.alone:,} more were run, or are supported, on only one of the two."
        parts.append(markup.remark(alone))
    apart = found.apart[:_MOST]
    sides = (history.results(build, apart["case_id"].tolist()) for build in (cpu, cuda))
    rows = [
        [
            markup.case_link(row["case"], row["dtype"], row["sentence"], row["own"]),
            *map(tables.brief, results),
        ]
        for row, *results in zip(records(apart), *sides, strict=True)
    ]
    if rows:
        parts.append(markup.table(["From CPU to CUDA", "CPU", "CUDA"], rows))
    if len(found.apart) > _MOST:
        parts.append(markup.remark(f"These are the first {_MOST}."))
    markup.show(*parts)
