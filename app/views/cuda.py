"""Does CUDA agree with CPU?"""

import streamlit as st

from app import markup, tables
from app.choice import choose
from app.markup import tag
from matrix.history import wording
from matrix.history.history import History
from matrix.questions.agreement import agreement, on_both
from matrix.writing.formats import records

_MOST = 300  # rows


def show(history: History) -> None:
    markup.show(tag("h1", "Does CUDA agree with CPU?"))
    pairs = on_both(history)
    if pairs:
        with st.columns(2)[0]:
            chosen = choose("Build", "build", list(pairs)[::-1])
        _side_by_side(history, *pairs[chosen])
    else:
        said = " No build here was measured on both, so nothing is known about whether they agree."
        markup.show(markup.notice(markup.badge("not run"), tag("b", said)))
    builds = history.builds
    with_cuda = builds.loc[builds["device"] == "cuda", "version"]
    lacking = builds.loc[~builds["version"].isin(with_cuda), "version"].unique().tolist()
    if lacking:
        count = wording.count(len(lacking), "build")
        markup.show(tag("p", f"CUDA wasn't run for {count}, up to {lacking[-1]}."))
    markup.show(tag("p", "On a machine with an NVIDIA GPU, this measures both devices:"))
    version = lacking[-1] if lacking else "latest"
    st.code(f"gradwatch run {version} --device cpu --device cuda", language="bash")
    markup.show(markup.remark("For a GPU host without a network, see gradwatch pack --help."))


def _side_by_side(history: History, cpu: int, cuda: int) -> None:
    found = agreement(history, cpu, cuda)
    apart, record = found.apart[:_MOST], history.record
    both = f"They differ in {len(found.apart):,} of the {wording.count(found.compared, 'case')}"
    alone = f"{found.alone:,} more were run, or are supported, on only one of the two."
    markup.show(tag("p", f"{both} that both ran."), markup.remark(alone * bool(found.alone)))
    sides = (record.judged(record.grid[build, apart["case_at"]]) for build in (cpu, cuda))
    rows = [
        [markup.case_link(row["case"], row["dtype"], row["sentence"]), *map(tables.brief, results)]
        for row, *results in zip(records(apart), *sides, strict=True)
    ]
    if rows:
        more = f"These are the first {_MOST}." * (len(found.apart) > _MOST)
        markup.show(markup.table(["From CPU to CUDA", "CPU", "CUDA"], rows), markup.remark(more))
