"""These pages answer: Does CUDA agree with the CPU? Does torch.compile agree with eager mode?"""

from collections.abc import Sequence

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.disagreements import Pair
from gradwatch.analysis.findings import findings
from gradwatch.analysis.history import History
from gradwatch.model import Kind, MeasuredBuild, Result, Row, TrackedCase, Verdict
from gradwatch.render.data import records
from gradwatch.render.disagreements import explanation
from gradwatch.render.faults import AT_EXTREMES
from gradwatch_app import markup, source, tables
from gradwatch_app.choice import a_version, an_operator, choose_subject
from gradwatch_app.markup import Html, tag
from gradwatch_app.surface import surface
from gradwatch_suites.core.case import COMPILED, EXTREME

_ALL, _YOURS = "all operators", ", your runs"
_NAMED = 10  # builds, the newest, whose coverage is spelt out


def show_devices(history: History) -> None:
    markup.show(markup.title("Does CUDA agree with CPU?"))
    pairs: dict[str, Pair] = {}
    for cpu, cuda in history.pairs:
        name = f"{cuda.label} on {cuda.target.hardware} and {cpu.target.hardware}"
        while name in pairs:  # the published build comes first, and keeps the plain name
            name += _YOURS
        pairs[name] = Pair(cpu, cuda)
    pair, ops = _choose(history, pairs)
    if pair:
        _side_by_side(history, pair, ops, "CPU", "CUDA")
    on_cuda = [build for build in history.builds if build.target.device == "cuda"]
    covered = {build.version for build in on_cuda if history.coverage(build).built_in}
    lacking = sorted({build.version for build in history.builds} - covered)
    sentences = _coverage(history, on_cuda)
    if lacking:
        count = wording.count(len(lacking), "build")
        sentences.append(f"No built-in case has run on CUDA for {count}, up to {lacking[-1]}.")
    markup.show(
        tag("h2", "What ran on CUDA"),
        *(tag("p", each) for each in sentences),
        tag("p", "On a machine with an NVIDIA GPU, this measures both devices:"),
    )
    command = source.command("run", "latest", "--device", "cpu", "--device", "cuda")
    surface().code(command)
    markup.show(
        tag(
            "p",
            "For a GPU host other than this machine, make one file that needs no network there. "
            "Then copy the folder that it writes back here, and import it:",
        )
    )
    steps = [
        "gradwatch pack --python 3.11  # here, for the host's version of Python",
        "python gradwatch-pack.pyz  # on the host, with the torch to measure",
        f"{source.command('import', 'gradwatch-results')}  # here again; it takes a store too",
    ]
    surface().code("\n".join(steps))


def show_executions(history: History) -> None:
    markup.show(markup.title("Does torch.compile agree with eager mode?"))
    compiled = history.under(COMPILED)
    # The last pair is shown first. It is inductor's, which torch.compile uses by default.
    ordered = sorted(compiled.pairs, key=lambda pair: pair.second.target.execution)
    pair, ops = _choose(compiled, {_name(pair.second): pair for pair in ordered})
    if pair:
        markup.show(_share(history, pair, ops))
        _side_by_side(compiled, pair, ops, "eager", pair.second.target.execution)
        changes = compiled.changes(ops)
        changes = changes[(changes["after_id"] == pair.second.id) & (changes["kind"] != Kind.ADDED)]
        if len(changes):
            heading = f"What changed under {pair.second.target.execution}"
            listed = tables.findings(findings(changes), None, "-changes", when=True)
            markup.show(tag("h2", heading), listed)
    how = "A build that isn't listed wasn't compiled. This checks one operator on any build:"
    markup.show(tag("p", how))
    op = ops[0] if ops else "layer_norm"
    surface().code(source.command("run", "latest", "--execution", "inductor", "--op", op))


def _share(history: History, pair: Pair, ops: list[str] | None) -> Html:
    """Say what part of a build's cases was compiled."""
    eager = [each for each in history.builds if each.identity == pair.second.identity]
    total, ran = history.count_run([pair.first, *eager], ops), history.count_run([pair.second], ops)
    of = f" of {ops[0]}" if ops else ""
    text = (
        f"{pair.second.target.execution} ran {ran:,} of this build's {wording.count(total, 'case')}"
        f"{of}, which is {ran / max(total, 1):.0%}."
    )
    return markup.notice(text, " Nothing is known about the others." * (ran < total))


def _name(build: MeasuredBuild) -> str:
    return f"{build.label} on {build.target}{'' if build.published else _YOURS}"


def _coverage(history: History, builds: Sequence[MeasuredBuild]) -> list[str]:
    """Say how many cases each of the newest builds ran conclusively, which may be few or none."""
    sentences = []
    for build in builds[: -_NAMED - 1 : -1]:
        built_in, own = history.coverage(build)
        parts = [wording.count(built_in, "built-in case")]
        if own:
            parts.append(f"{own:,} of your own")
        if others := build.observed - built_in - own:
            parts.append(f"{others:,} that it doesn't support or can't repeat")
        sentences.append(f"{_name(build)}: {', and '.join(parts)}.")
    if len(builds) > _NAMED:
        sentences.append(f"And {wording.count(len(builds) - _NAMED, 'older build')}.")
    return sentences


def _choose(history: History, pairs: dict[str, Pair]) -> tuple[Pair | None, list[str] | None]:
    """Show select boxes of pairs and of operators, and return the choices.

    The default is the pair with the most comparable cases, in the newest build that has any.
    """
    usual = next((name for name in reversed(pairs) if history.count_comparable(pairs[name])), None)
    if usual is None:
        notice = " No case here ran on both, so nothing is known about whether they agree."
        markup.show(markup.notice(markup.badge("not run"), tag("b", notice)))
        return None, None

    def fullest(label: str, execution: str) -> str:
        names = [
            n for n, (_, b) in pairs.items() if (b.label, b.target.execution) == (label, execution)
        ]
        return max(names, key=lambda name: history.count_comparable(pairs[name]))

    def resolve(text: str, _: Sequence[str]) -> str | None:
        by_label = {pair.second.label: pair.second.target.execution for pair in pairs.values()}
        label = a_version(text, list(by_label))
        return label and fullest(label, by_label[label])

    build = pairs[usual].second
    left, right = surface().columns(2)
    with left:
        default = fullest(build.label, build.target.execution)
        chosen = choose_subject("Build", "build", list(pairs)[::-1], resolve, default)
    with right:
        op = choose_subject("Operator", "op", [_ALL, *history.operators], an_operator)
    return pairs[chosen] if chosen and op else None, [op] if op and op != _ALL else None


def _side_by_side(
    history: History, pair: Pair, ops: list[str] | None, first: str, second: str
) -> None:
    agreement = history.agreement(pair, ops)
    if not agreement.compared:
        notice = " No case ran on both of these, so nothing is known about whether they agree."
        markup.show(markup.notice(markup.badge("not run"), notice))
        return
    compared, disagreements = wording.count(len(agreement.compared), "case"), agreement.apart
    parts = [tag("p", f"They differ in {len(disagreements):,} of the {compared} that both ran.")]
    if agreement.on_one_side:
        on_one_side = (
            f"{agreement.on_one_side:,} more were run, or are supported, on only one of the two."
        )
        parts.append(markup.remark(on_one_side))

    def listed(rows: pd.DataFrame, parameter: str) -> Html:
        def table(at: slice) -> Html:
            return _table(history, pair, rows[at], [f"From {first} to {second}", first, second])

        return markup.paged(len(rows), tables.ON_A_PAGE, parameter, table)

    is_blamed = (disagreements[["verdict_before", "verdict_after"]] == Verdict.WRONG).any(axis=1)
    is_extreme = (disagreements["impact"] == EXTREME) & ~is_blamed & ~disagreements["own"]
    usual = disagreements[~is_extreme]
    is_lead = ~usual.duplicated(["op", "own"]) | (len(usual) <= tables.ON_A_PAGE or bool(ops))
    if len(usual):
        parts.append(listed(usual[is_lead], "page"))
    for summary, parameter, rows in (
        ("More cases of these operators", "page-more", usual[~is_lead]),
        (f"{AT_EXTREMES}, and not blamed", "page-extreme", disagreements[is_extreme]),
    ):
        if len(rows):
            inside, is_open = listed(rows, parameter), parameter in surface().parameters
            parts.append(markup.folded(f"{summary}: {len(rows):,}", inside, is_open=is_open))
    markup.show(*parts)


def _reference(row: Row, tracked: TrackedCase, result: Result | None) -> str:
    """Give the right answer and the excuse, where no side is held to that answer."""
    if row["right"] or result is None or result.verdict != Verdict.UNSPECIFIED:
        return ""
    answer = wording.right(result.resolved_expectation(tracked.expected))
    return f" The expected {wording.slope_name(tracked.case)} is {answer}. {result.reason}" * bool(
        answer
    )


def _table(history: History, pair: Pair, disagreements: pd.DataFrame, headings: list[str]) -> Html:
    ids = disagreements["case_id"].tolist()
    sides = (history.results(build, ids) for build in pair)
    rows = [
        [
            tag(
                "div",
                markup.case_link(row["case"], row["dtype"], row["sentence"], row["own"]),
                tag("div", markup.faint(explanation(row), _reference(row, tracked, results[0]))),
            ),
            *map(tables.brief, results),
        ]
        for row, tracked, *results in zip(
            records(disagreements), history.tracked(ids), *sides, strict=True
        )
    ]
    return markup.table(headings, rows)
