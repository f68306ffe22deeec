"""Format the answers to a search, as rows and as text."""

from dataclasses import dataclass

import pandas as pd

from gradwatch.analysis import wording
from gradwatch.analysis.blame import blame_of
from gradwatch.analysis.history import History
from gradwatch.analysis.query import BAD_VALUES
from gradwatch.analysis.search import Hits, OperatorRecord
from gradwatch.analysis.symptoms import Symptom
from gradwatch.model import Row, Target, TrackedCase
from gradwatch.render import accuracy, signatures
from gradwatch.render.blame import case_blame_text
from gradwatch.render.data import records
from gradwatch.render.disagreements import direction, explanation
from gradwatch.render.timelines import advice, marked, safe_form_of, story
from gradwatch_suites.core.case import EAGER, EXECUTIONS

WEAK = "A weak match, so no verdict is given."
WATCH = "gradwatch watch -- python train.py"
_INDENT = " " * 4
_SYMPTOMS = {
    Symptom.NAN: "NaN",
    Symptom.INF: "inf",
    Symptom.HUGE: "an explosion",
    Symptom.WRONG: "a wrong result",
    Symptom.RAISED: "an error",
    Symptom.CRASHED: "a crash",
}


@dataclass(frozen=True)
class Answer:
    """The texts that a search shows for one case."""

    tracked: TrackedCase
    story: str
    verdict: str | None  # None for a weak match
    advice: str
    safe_code: str
    safe_form: str  # the name of the case that measures `safe_code`
    similar: int


def answers(history: History, hits: Hits, rows: pd.DataFrame) -> list[Answer]:
    """Return an answer for each of `rows`, which are some of `hits.cases`."""
    ids = rows.index.tolist()
    timelines = {each.tracked.id: each for group in history.best_timelines(ids) for each in group}
    safe_forms = {at: safe_form_of(timeline) for at, timeline in timelines.items()}
    built_in = history.cases[
        history.cases["name"].isin(safe_forms.values()) & ~history.cases["own"]
    ]
    safe_code = dict(zip(built_in["name"], built_in["expr"], strict=True))
    on_other_target = _disagreements(history, hits, ids)
    collected = []
    for at, is_strong, similar in zip(ids, rows["strong"], rows["similar"], strict=True):
        scope = " That holds only for code that is written like this." * bool(
            rows.at[at, "is_composed"]
        )
        timeline = timelines[at]
        outcome_text, verdict = on_other_target.get(at) or (
            story(timeline),
            case_blame_text(blame_of(timeline)),
        )
        collected.append(
            Answer(
                timeline.tracked,
                outcome_text or wording.what_happened(timeline.results[-1].outcome),
                verdict + scope if is_strong else None,
                advice(timeline),
                safe_code.get(safe_forms[at], ""),
                safe_forms[at],
                int(similar),
            )
        )
    return collected


def _disagreements(history: History, hits: Hits, ids: list[int]) -> dict[int, tuple[str, str]]:
    """Return a story and a verdict for each case that differs on a target that the query names."""
    if not hits.query.targets:
        return {}
    return {
        row["case_id"]: (
            f"In {row['version']}, {direction(Target.of(row))}: {row['sentence']}",
            explanation(row),
        )
        for row in records(history.under(EXECUTIONS).disagreements(cases=ids))
        if ("cuda" if row["execution"] == EAGER else "compiled") in hits.query.targets
    }


def all_notes(history: History, question: str, hits: Hits) -> list[str]:
    """Return the sentences that lead an answer.

    A range that holds the question's value is the answer. What the cases lack then goes unsaid,
    since it would seem to clear the operator.
    """
    cited = accuracy.notes_on(question, hits, history.accuracy)
    return [*signatures.notes_on(question, history.signatures), *(cited or notes(hits))]


def notes(hits: Hits) -> list[str]:
    """Say how a query was read, and how far its hits can be trusted."""
    query, sentences = hits.query, list(map(_record_text, hits.records))
    if query.is_of_a_missing_gradient:
        sentences.append(
            "No case can tell why a gradient doesn't arrive in your program. `gradwatch watch` "
            "names the line at which it ends, such as a detach, a bound or a checkpoint."
        )
    elif query.node:
        sentences.append(_node_note(hits))
    elif hits.cases.empty:
        sentences.append("No case matches, which says nothing about whether torch is right there.")
    elif not query.topics and not hits.cases["strong"].any():
        is_nan = query.symptoms & (Symptom.NAN | Symptom.INF) and "compiled" not in query.targets
        sentences.append(
            "That names no operator, so these are the commonest causes, and none may be yours."
            if is_nan
            else "That names no operator, so these are examples."
        )
    elif hits.ops and wants_watching(hits) and not (hits.is_shown or hits.unknown):
        sentences.append(
            "No measured case of that shows the symptom at an input that training reaches. The "
            "cause may lie in an earlier operator. These are the nearest cases."
        )
    elif not hits.cases["strong"].any():
        sentences.append("No case is a close match for that today. These are the nearest.")
    if hits.unknown and not (query.node or query.is_of_a_missing_gradient):
        sentences.append(f"No case mentions: {', '.join(word[:40] for word in hits.unknown)}.")
    return sentences


def _record_text(record: OperatorRecord) -> str:
    """Sum up what an operator's own cases show of the symptoms that were asked about."""
    what = " or ".join(_SYMPTOMS[each] for each in record.symptoms)
    cases = wording.count(record.cases, "case")
    cases += " of the first derivative" * record.has_gradient
    said = f"{record.op} in {record.release}: of {cases}, "
    said += (
        f"{record.showing:,} show{'s' * (record.showing == 1)} {what}"
        if record.showing
        else f"none shows {what}"
    )
    if Symptom.WRONG not in record.symptoms:
        said += f", and {record.wrong or 'none'} {'is' if record.wrong < 2 else 'are'} wrong"
    elsewhere = [
        f"{count:,} {where}"
        for count, where in [
            (record.in_other_ways, "of other kinds, such as second derivatives"),
            (record.at_extremes, "at extreme inputs, such as NaN, an overflow or an empty tensor"),
            (record.bygone, "only in earlier releases"),
        ]
        if count
    ]
    said += f". Further cases that show it: {'; '.join(elsewhere)}." if elsewhere else "."
    if record.miscompiled:
        said += (
            f" Under torch.compile alone, some release is wrong in {record.miscompiled:,}: see "
            f"`gradwatch changes --op {record.op} --execution all`."
        )
    elif record.compiled:
        said += (
            f" Of the {record.compiled:,} that ran under torch.compile, none is wrong only there."
        )
    return said


def _node_note(hits: Hits) -> str:
    """Say what the hits show about the backward function that the query names."""
    node = str(hits.query.node)[:100]
    caution = (
        "The function that detect_anomaly names is often only where an earlier inf met a zero, or "
        "where a NaN from the forward pass arrived."
    )
    if node.startswith("CompiledFunction"):
        return f"{node} is a whole compiled graph. Run without torch.compile to see inside it."
    if hits.cases["strong"].any():
        return f"In these cases {node} is the first to return NaN, commonest cause first. {caution}"
    if not hits.has_run_the_node:
        nearest = "its operator on other kernels" if hits.ops else "the commonest causes"
        return f"No measured case ran {node}, so these show {nearest}. {caution}"
    if hits.is_shown:
        return f"No case is a close match for {node} on the newest build. {caution}"
    return f"In no measured case does {node} make a NaN from ordinary values. {caution}"


def wants_watching(hits: Hits) -> bool:
    """Say whether `gradwatch watch` on the user's own program would answer the query better."""
    return bool(hits.query.symptoms & BAD_VALUES) or hits.query.is_of_a_missing_gradient


def text(shown: list[Answer]) -> str:
    """Lay out answers for a terminal."""
    blocks = []
    for answer in shown:
        case = answer.tracked.case
        more = f"and {answer.similar:,} like it" if answer.similar else ""
        details = "; ".join(filter(None, [case.name, case.dtype, more]))
        lines = [case.expr, answer.story, answer.verdict or WEAK, answer.advice]
        if answer.safe_code:
            lines.append(f"Safe: {answer.safe_code}")
        heading = f"{marked(answer.tracked, wording.title(case))}  [{details}]"
        blocks.append("\n".join([heading, *(_INDENT + line for line in lines if line)]))
    return "\n\n".join(blocks)


def public_row(answer: Answer) -> Row:
    case = answer.tracked.case
    return {
        "case": case.name,
        **{name: getattr(case, name) for name in ("op", "dtype", "expr", "impact", "own")},
        "title": wording.title(case),
        "match": "strong" if answer.verdict else "weak",
        "story": answer.story,
        "verdict": answer.verdict,
        "advice": answer.advice or None,
        "safe_form": answer.safe_form or None,
        "safe_code": answer.safe_code or None,
        "similar": answer.similar,
    }
