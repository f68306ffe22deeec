"""Rank the cases for a typed question or a pasted error.

A case scores for each topic of the query that the case is about, for showing the symptom, and for
being likely to be met. A case is a strong match only if it accounts for the query, and only a
strong match may be shown with a verdict.
"""

import difflib
import itertools
import re
import string
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradwatch import operators
from gradwatch.analysis.grid import NOT_RUN, Cells
from gradwatch.analysis.query import (
    BAD_VALUES,
    Query,
    Reader,
    Topic,
    family_of,
    stem,
    vocabulary,
    words_in,
)
from gradwatch.analysis.record import Mask, Record
from gradwatch.analysis.symptoms import Symptom, Symptoms, latest_results
from gradwatch.errors import BadInput
from gradwatch.model import MeasuredBuild, Status, Verdict
from gradwatch_suites.core.case import (
    AUTOCAST,
    CHAIN,
    COMPILED,
    COMPOSITION,
    EAGER,
    ENGINE,
    EXTREME,
    NO_DERIVATIVE,
    PLAIN_WAYS,
    TRANSFORMS,
    WAYS,
)
from gradwatch_suites.core.conditions import Fact, parse
from gradwatch_suites.core.expectation import DIFFERENCES

MAX_LENGTH = 100_000  # characters

Scores = NDArray[np.floating]

# How far a case is about a topic, by where the topic turns up.
_IN_ITS_TITLE, _IN_ITS_KEYWORDS, _IN_ITS_NAME, _IN_ITS_CODE = 1.0, 0.8, 0.7, 0.6
_IN_ITS_ADVICE = 0.3
# What a full match is worth.
_OPERATOR, _WORD, _NODE, _ERROR, _TARGET = 6.0, 3.5, 14.0, 9.0, 6.0
_SHOWS_NOW, _SHOWED_ONCE, _MAY_LEAD_TO_IT = 3.5, 2.75, 3.0
_ENOUGH = 0.7  # of a query's worth, which a strong match has to account for
_MOST_RECORDS = 3
_QUOTED = 5  # words in a row, by which a pasted error is recognised
_TROUBLE = Symptom.NAN | Symptom.INF | Symptom.HUGE | Symptom.WRONG | Symptom.CRASHED
_CONSTANTS = r"\b(None|True|False)\b"  # which say nothing of what a case is about
# By the stem of a query's word, the ways of differentiating that it asks about.
_WAYS = {
    "twic": [way for (_, order), way in WAYS.items() if order == 2],
    "forward-mod": ["forward", "forward-over-forward"],
    "func": list(TRANSFORMS),
    "vmap": ["vmap-of-grad"],
    "checkpoint": ["checkpoint", NO_DERIVATIVE],
}
_LAYOUTS = ("channels-last", "transpos", "expand", "slic", "strid")
# For the stem of a query's word, the pattern that stands for the word in the names of cases.
_IN_NAMES = {
    "twic": "second|-over-|hessian",
    "forward-mod": "forward",
    "zero": "zero|at-0(?:$|-)",
    "singl": "single|one-element|one-sample|-1-for-",
}


class OperatorRecord(NamedTuple):
    """How many of an operator's cases show some symptoms, by the newest result of each."""

    op: str
    release: str
    symptoms: Symptom
    has_gradient: bool  # if not, the operator has only value cases, and those are counted
    cases: int  # of the first derivative in reverse mode, at inputs that training reaches
    showing: int  # of those
    wrong: int  # of those, whatever the symptom
    in_other_ways: int
    at_extremes: int
    bygone: int  # of the first derivative, in which only earlier builds show them
    compiled: int  # that have run under torch.compile
    miscompiled: int  # wrong there in a release whose eager mode isn't


@dataclass(frozen=True)
class Hits:
    """The cases that answer a query, with the facts that qualify the answer.

    Each row of `cases` says whether the match is `strong`, how many `similar` cases the row stands
    for, and whether the row is `yours`: a user's case, or a case whose symptom only a user's build
    shows.
    """

    query: Query
    ops: list[str]
    cases: pd.DataFrame  # the best first
    unknown: list[str]  # the words that no case has
    nearest: list[str]  # the operators that an unknown word may be a misspelling of
    has_run_the_node: bool  # the backward function that was named ran in some case
    is_shown: bool  # some case that training reaches shows the symptom in an operator of the query
    records: list[OperatorRecord]  # of the operators that the query names


@dataclass
class _CaseTopics:
    """The topics and the advice of a case that has a title or is the user's."""

    ids: list[int]  # one for each dtype
    advice: str
    is_composed: bool  # its trouble comes from several operators together
    topics: dict[str, float] = field(default_factory=dict)  # by stem, or by an operator's name


@dataclass(frozen=True)
class _BuildResults:
    """The results and the symptoms of the cases on some builds."""

    latest: Cells  # by case, the result of the newest build that ran it
    given: Mask  # by result, whether any of the builds gave it
    now: Symptoms
    ever: Symptoms


class _Match(NamedTuple):
    """How well each case matches a query. Each field is indexed by case id."""

    scores: Scores
    is_hit: Mask
    fits: Mask  # the case accounts for what the query names
    can_blame: Mask  # the case fits so well that its verdict answers the query
    has_op: Mask  # the case is about an operator that the query names
    shows: Mask  # the case shows the symptom on some build
    is_bygone: Mask  # only older builds show the symptom
    is_asked_for: Mask  # the query has a word for what sets the case apart within its operator


class Searcher:
    """Answers queries about one history. A user's results add hits, but reorder no hit."""

    def __init__(
        self, record: Record, symptoms: Symptoms, disagreements: pd.DataFrame, changed: object
    ) -> None:
        self._record, self._cases, self._disagreements = record, record.cases, disagreements
        self._case_of = record.results["case"].to_numpy()
        self._reader = Reader(self._cases["op"].unique().tolist())
        self._is_own = self._cases["own"].to_numpy()
        self._is_extreme = (self._cases["impact"] == EXTREME).to_numpy()
        published = [build for build in record.measured if build.published]
        self._has_published = bool(published)
        self._newest = max(published or record.measured, key=lambda each: each.version).label
        self._published = self._results_on(published or record.measured, symptoms)
        self._users = self._results_on([b for b in record.measured if not b.published], symptoms)
        self._case_topics = self._read_case_topics()
        self._is_described = self._mask_of([at for each in self._case_topics for at in each.ids])
        self._text = (
            (self._cases["name"] + " " + self._cases["expr"])
            .str.replace(_CONSTANTS, "", regex=True)
            .str.lower()
        )
        self._is_safe_form = self._cases["name"].str.endswith("-safe").to_numpy() & ~self._is_own
        self._is_composed = self._mask_of(
            [at for each in self._case_topics if each.is_composed for at in each.ids]
        )
        self._is_composed |= self._cases["topic"].isin([CHAIN, COMPOSITION]).to_numpy()
        self._is_a_value_case = (self._cases["way"] == NO_DERIVATIVE).to_numpy()
        self._is_a_cause, self._prior = self._priors(self._mask_of(changed))

    def search(self, text: str) -> Hits:
        if len(text) > MAX_LENGTH:
            raise BadInput(f"That is over {MAX_LENGTH:,} characters. Paste only the end of it.")
        query = self._reader.read(text)
        relevances = [self._relevance(topic) for topic in query.topics]
        is_named = (self._cases["name"] == text.strip()).to_numpy()
        ranked = self._ranked(query, text, relevances, is_named, self._published)
        if self._has_published:
            ranked = ranked[~ranked["own"]]
        parts = [ranked.assign(yours=ranked["own"])]
        if self._has_published and self._users.given.any():
            yours = self._ranked(query, text, relevances, is_named, self._users)
            is_news = ~yours["name"].isin(ranked.loc[ranked["shows"], "name"]) & yours["shows"]
            parts.append(yours[yours["own"] | is_news].assign(yours=True))
        hits = pd.concat(parts)
        pairs = zip(query.topics, relevances, strict=True)
        unknown = [topic.text for topic, strengths in pairs if not strengths.any()]
        known = self._cases["op"].unique().tolist() if unknown else []
        nearest = [op for word in unknown for op in difflib.get_close_matches(word, known, 2, 0.8)]
        ops = self._reader.operators_of(query.node) if query.node else query.ops
        shown = hits[hits["shows"] & hits["has_op"] & (hits["impact"] != EXTREME)]
        is_shown = bool(len(shown[~shown["is_composed"]] if query.built_ins else shown))
        has_run = query.node is not None and _without_number(query.node) in self._nodes
        cases = self._collapsed(hits)
        cases["strong"] &= ~cases.index.isin(self._about_other_arguments(cases, text))
        records = [] if query.node else [self._record_of(op, query) for op in ops[:_MOST_RECORDS]]
        records = [each for each in records if each.cases]
        return Hits(query, ops, cases, unknown, nearest, has_run, is_shown, records)

    def _about_other_arguments(self, hits: pd.DataFrame, text: str) -> list[int]:
        """Return the cases that turn on an argument which a text doesn't name."""
        is_doubtful = hits["strong"] & ~hits["own"] & (hits["name"] != text)
        words, found = f" {' '.join(words_in(text))} ", []
        for each in self._record.tracked(hits.index[is_doubtful].tolist()):
            given = [fact[1:] for fact in parse(each.case.condition) if fact[0] == Fact.ARGUMENT]
            if each.case.description.title:  # which says if an argument matters
                given = re.findall(r"(\w+)=(\w+)", each.case.description.title)
            names = (" ".join(words_in(part)) for argument in given for part in argument)
            if given and not any(f" {name} " in words for name in names):
                found.append(each.id)
        return found

    def _record_of(self, op: str, query: Query) -> OperatorRecord:
        """Count an operator's own cases that show a query's symptom, or else that are wrong."""
        cases, results = self._cases, self._published
        symptoms = query.symptoms or Symptom.WRONG
        is_chosen = (cases["op"] == op).to_numpy() & ~self._is_own & ~self._is_composed
        is_chosen &= self._record.is_conclusive[results.latest] & (
            not query.dtypes or cases["dtype"].isin(query.dtypes).to_numpy()
        )
        is_usual = is_chosen & ~self._is_extreme
        has_gradient = not self._is_a_value_case[is_chosen].all()
        is_first = (
            is_usual & (cases["way"] == ("reverse" if has_gradient else NO_DERIVATIVE)).to_numpy()
        )
        now, ever = (each & symptoms.value != 0 for each in (results.now, results.ever))
        compiled = self._disagreements[self._disagreements["execution"] != EAGER]
        eager, there = (
            compiled[f"verdict_{side}"] == Verdict.WRONG for side in ("before", "after")
        )
        miscompiled = self._mask_of(compiled["case_id"][there & ~eager])
        has_a_part = is_chosen | (cases["op"] == op).to_numpy() & self._is_composed
        counted = (
            is_first,
            is_first & now,
            is_first & (results.now & Symptom.WRONG != 0),
            is_usual & ~is_first & now,
            is_chosen & self._is_extreme & now,
            is_first & ever & ~now,
            has_a_part & self._is_compiled,
            has_a_part & miscompiled,
        )
        return OperatorRecord(
            op, self._newest, symptoms, has_gradient, *(int(each.sum()) for each in counted)
        )

    def _ranked(
        self,
        query: Query,
        text: str,
        relevances: list[Scores],
        is_named: Mask,
        build_results: _BuildResults,
    ) -> pd.DataFrame:
        """Return the cases that match a query at all, the best first, each in its best dtype."""
        match = self._by_topics(query, relevances, build_results)
        if query.node:
            match = self._by_node(query.node, match, build_results)
        else:
            match = self._with_quoted_error(text, match, build_results)
        if query.targets:
            match = self._on_targets(query, match)
        is_asked_for = match.is_asked_for | self._is_a_cause
        is_remote = self._is_extreme & ~is_asked_for & (not query.symptoms & Symptom.CRASHED)
        is_bygone = match.is_bygone & ~self._is_described & ~is_asked_for
        in_dtype = self._cases["dtype"].isin(query.dtypes).to_numpy()
        scores = match.scores + self._prior + 1.5 * in_dtype - 3 * is_remote + 100 * is_named
        scores += 2.0 * query.mentions_autocast * (self._cases["way"] == AUTOCAST).to_numpy()
        is_hit = (match.is_hit & ~self._is_safe_form) | is_named
        if query.is_of_a_missing_gradient:
            is_hit &= match.has_op
        can_blame = match.can_blame & match.shows & ~is_remote & ~is_bygone
        is_hit &= (build_results.latest != NOT_RUN) & ~self._cases["superseded"].to_numpy()
        hits = self._cases[is_hit].assign(
            score=scores[is_hit],
            strong=((can_blame & self._is_as_asked(query, match)) | is_named)[is_hit],
            shows=match.shows[is_hit],
            has_op=match.has_op[is_hit],
            is_composed=self._is_composed[is_hit],
            symptoms=(build_results.now.astype(int) << 8 | build_results.ever)[is_hit],
        )
        ordered = hits.sort_values("score", ascending=False, kind="stable")
        return ordered.drop_duplicates(["name", "own"])

    def _is_as_asked(self, query: Query, match: _Match) -> Mask:
        """Mark the cases whose operator, dtype, way and layout are those that a query is about."""
        cases, stems = self._cases, {topic.stem for topic in query.topics}
        named = sum(bool(topic.ops) for topic in query.topics)  # operators
        if query.is_of_a_missing_gradient:
            return self._mask_of([])
        ways = [way for each in stems for way in _WAYS.get(each, ())]
        ways = ways or [*PLAIN_WAYS, *[AUTOCAST] * query.mentions_autocast]
        fits = cases["way"].isin(ways)
        fits &= (cases["layout"] == "") | (not stems.isdisjoint(_LAYOUTS))
        fits &= cases["dtype"].str.startswith("complex") == ("complex" in stems)
        if query.dtypes:
            fits &= cases["dtype"].isin(query.dtypes)
        elif not query.node:
            fits &= ~cases["dtype"].str.endswith("float16")
        if query.built_ins and not query.node:  # of which an imitation says nothing
            is_alone = cases["op"].isin(query.built_ins) & ~self._is_composed
            calls_it = cases["expr"].str.contains(rf"\b(?:{'|'.join(query.built_ins)})\(")
            fits &= is_alone | (self._is_composed & calls_it & (named > 1))
        # Where an operator itself has shown the symptom, a lookalike can't clear it.
        is_its_own = cases["op"].isin(query.ops).to_numpy() & ~self._is_composed & ~self._is_extreme
        is_about_one = named == 1 and "hand" not in stems
        if is_about_one and not query.node and (is_its_own & fits & match.shows).any():
            fits &= ~self._is_composed
        return np.asarray(fits | self._is_own)

    def _by_topics(
        self, query: Query, relevances: list[Scores], build_results: _BuildResults
    ) -> _Match:
        """Match the cases by a query's topics and its symptoms."""
        is_op = np.array([bool(topic.ops) for topic in query.topics], bool)
        worths = np.where(is_op, _OPERATOR, _WORD)
        strengths = np.array(relevances).reshape(len(relevances), len(self._cases))
        is_about = strengths >= _IN_ITS_CODE
        fits = (worths @ is_about >= _ENOUGH * worths.sum()) & bool(relevances)
        has_op = is_about[is_op].any(axis=0)

        wanted = (query.symptoms or _TROUBLE).value
        now, ever = build_results.now & wanted != 0, build_results.ever & wanted != 0
        # An inf becomes a NaN further on, and so does an explosion.
        causes = (Symptom.INF | Symptom.HUGE).value if query.symptoms & Symptom.NAN else 0
        leads = (build_results.now & causes != 0) & self._is_described
        for_symptom = np.select([now, leads, ever], [_SHOWS_NOW, _MAY_LEAD_TO_IT, _SHOWED_ONCE])
        shows = ever | leads | (not query.symptoms)

        is_hit = strengths.any(axis=0) & (shows | self._is_a_cause | self._is_own)
        if not is_hit.any() and (query.symptoms or query.dtypes) and not query.targets:
            is_hit = has_op if has_op.any() else ever | leads
        is_asked_for = (strengths[~is_op] >= _IN_ITS_NAME).any(axis=0)
        # A word that a case doesn't account for may be the very thing that the question is about.
        is_specific = has_op | (self._is_described & (len(relevances) > 1))
        is_whole = is_about.all(axis=0) & is_specific & (not query.is_long)
        # Without a word for the input, an error or a wrong value could be any fault of an operator.
        can_blame = fits & is_whole & (is_asked_for | bool(query.symptoms & BAD_VALUES))
        scores = worths @ strengths + for_symptom * (1 if query.symptoms else 0.5)
        return _Match(
            scores=scores + _OPERATOR / 2 * has_op + _WORD / 2 * fits,
            is_hit=is_hit,
            fits=fits,
            can_blame=can_blame,
            has_op=has_op,
            shows=shows,
            is_bygone=ever & ~now,
            is_asked_for=is_asked_for,
        )

    def _by_node(self, node: str, match: _Match, build_results: _BuildResults) -> _Match:
        """Match the cases in which a backward function is the first to return NaN.

        If no such case has an ordinary or boundary input, the known causes of NaN are added, led by
        the causes in the function's own operator.
        """
        codes, names = self._first_nan

        def results_with(is_like: Callable[[str], bool]) -> NDArray[np.intp]:
            return np.flatnonzero(
                np.array([*map(is_like, names), False])[codes] & build_results.given
            )

        of_family = results_with(lambda name: family_of(name) == family_of(node))
        of_kernel = results_with(lambda name: _without_number(name) == _without_number(node))
        of_name = results_with(lambda name: name.lower() == node.lower())
        fits, can_blame = (self._mask_of(self._case_of[each]) for each in (of_family, of_kernel))
        does_now = np.isin(build_results.latest, of_family)
        ops = frozenset(self._reader.operators_of(node))
        of_op = (self._relevance(Topic(node, node, ops)) >= _IN_ITS_KEYWORDS) & self._is_described
        is_hit = fits
        if not (can_blame & ~self._is_extreme).any():
            is_hit = fits | of_op | (self._is_a_cause & match.shows)
        scores = _NODE * (fits & ~self._is_extreme) + _OPERATOR * does_now + _NODE / 2 * fits
        scores += self._mask_of(self._case_of[of_name]) + _NODE * of_op * ~can_blame
        return match._replace(
            scores=scores + match.scores / 8,  # the calls in a traceback only break ties
            is_hit=is_hit,
            fits=fits,
            can_blame=can_blame,
            has_op=can_blame,
            is_bygone=~does_now,
        )

    def _with_quoted_error(self, text: str, match: _Match, build_results: _BuildResults) -> _Match:
        """Add the cases whose error message the text quotes."""
        runs = _runs_of_words(text)
        if not runs:
            return match
        codes, by_run = self._errors
        counts = Counter(code for run in runs for code in by_run.get(run, ()))
        best = [code for code, count in counts.items() if 2 * count > max(counts.values())]
        results = np.flatnonzero(np.isin(codes, best) & build_results.given)
        is_quoted = self._mask_of(self._case_of[results])
        # An error that a documented trap gives is far more often that trap than a fault of torch.
        is_a_trap = self._is_described & (self._cases["topic"] == ENGINE).to_numpy()
        return match._replace(
            scores=match.scores + _ERROR * is_quoted * (1 + is_a_trap),
            is_hit=match.is_hit | is_quoted,
            # Most errors have other causes than the suite's, so an error needs its operator too.
            can_blame=match.can_blame | (is_quoted & (self._is_described | match.has_op)),
            fits=match.fits | is_quoted,
            shows=match.shows | is_quoted,
            is_asked_for=match.is_asked_for | is_quoted,
        )

    def _on_targets(self, query: Query, match: _Match) -> _Match:
        """Raise the scores of the cases that differ on CUDA, or under torch.compile."""
        kinds = np.where(self._disagreements["execution"] == EAGER, "cuda", "compiled")
        disagreements = self._disagreements[np.isin(kinds, list(query.targets))]
        differs = self._mask_of(disagreements["case_id"])
        is_wrong_there = self._mask_of(
            disagreements["case_id"][disagreements["verdict_after"] == Verdict.WRONG]
        )
        is_wrong_there &= self._published.now & Symptom.WRONG == 0
        differs &= match.fits | (not query.topics)
        # Most programs run on a GPU, so naming it needn't mean that the CPU does otherwise.
        is_compiled = "compiled" in query.targets
        is_general = not query.topics and bool(query.symptoms)
        return match._replace(
            scores=match.scores + _TARGET * differs * (is_compiled + is_wrong_there),
            is_hit=match.is_hit | differs | (is_general & self._is_a_cause & match.shows),
            shows=differs if is_compiled else match.shows,
            # A wrong value or an error that is put down to the GPU needs evidence from there.
            can_blame=np.where(
                differs, match.fits, match.can_blame & bool(query.symptoms & BAD_VALUES)
            ),
            is_bygone=match.is_bygone & ~differs,
        )

    def _relevance(self, topic: Topic) -> Scores:
        """Return each case's relevance to a topic, from 0 to 1."""
        if topic.ops:
            scores = self._cases["op"].isin(topic.ops).to_numpy() * _IN_ITS_TITLE
        else:
            start = _IN_NAMES.get(topic.stem) or re.escape(topic.stem)
            end = "" if len(topic.stem) > 3 else "s?(?:$|[^a-z])"
            typed = re.escape(
                topic.text
            )  # whose stem may be too short to stand for it, as in fused
            has_word = self._text.str.contains(
                f"(?:^|[^a-z])(?:(?:{start}){end}|{typed}(?:$|[^a-z]))"
            )
            scores = has_word.to_numpy() * _IN_ITS_NAME
        for each in self._case_topics:
            strength = max(each.topics.get(key, 0) for key in (topic.stem, *topic.ops))
            if strength > scores[each.ids[0]]:
                scores[each.ids] = strength
        return scores

    def _collapsed(self, hits: pd.DataFrame) -> pd.DataFrame:
        """Keep the best of an operator's cases with the same symptoms, and count the others."""
        advice = {at: each.advice for each in self._case_topics for at in each.ids}
        keyed = hits.assign(advice=[advice.get(at, "") for at in hits.index.tolist()])
        group_key = ["yours", "op", "symptoms"]
        is_repeat = keyed.duplicated([*group_key, "advice"])
        is_repeat |= keyed.duplicated(group_key) & (keyed["advice"] == "")
        is_repeat &= ~keyed["own"]
        similar = is_repeat.groupby([keyed[name] for name in group_key]).transform("sum")
        kept = keyed.assign(similar=similar.where(~keyed.duplicated(group_key), 0))[~is_repeat]
        return kept[[*self._cases.columns, "strong", "similar", "yours", "is_composed"]]

    def _results_on(self, builds: list[MeasuredBuild], symptoms: Symptoms) -> _BuildResults:
        record = self._record
        on_cpu_last = sorted(builds, key=lambda build: build.target.device == "cpu")
        latest, given = latest_results(record, on_cpu_last), record.given_by(builds)
        ever = np.zeros(len(self._cases), np.uint8)
        np.bitwise_or.at(ever, self._case_of[given], symptoms[:-1][given])
        return _BuildResults(latest, given, symptoms[latest], ever)

    def _read_case_topics(self) -> list[_CaseTopics]:
        cases, reader = self._cases, self._reader
        chosen = cases[(cases["title"] != "") | cases["own"]]
        groups = [ids.tolist() for ids in chosen.groupby(["name", "own"]).groups.values()]
        case_topics = []
        for ids, tracked in zip(groups, self._record.tracked([g[0] for g in groups]), strict=True):
            case = tracked.case
            extra = "" if case.own else vocabulary()["causes"].get(case.name, "")
            is_composed = len(reader.called_in(case.expr)) > 1 and not case.own
            described = _CaseTopics(ids, case.description.advice or case.name, is_composed)
            described.topics = dict.fromkeys(
                map(stem, words_in(case.description.advice)), _IN_ITS_ADVICE
            )
            described.topics |= dict.fromkeys(reader.called_in(case.expr), _IN_ITS_CODE)
            # In a title, "where" isn't the operator.
            title = (case.description.title or case.name).replace(" where ", " ")
            for prose, strength in ((extra, _IN_ITS_KEYWORDS), (title, _IN_ITS_TITLE)):
                for topic in (t for part in prose.split(",") for t in reader.describe(part).topics):
                    described.topics |= dict.fromkeys(topic.ops or [topic.stem], strength)
            case_topics.append(described)
        return case_topics

    def _priors(self, has_changed: Mask) -> tuple[Mask, Scores]:
        """Mark the known causes, and score each case for how likely a program is to meet it."""
        cases, causes = self._cases, pd.Index(list(vocabulary()["causes"]))
        ranks = np.where(self._is_own, -1, causes.get_indexer(pd.Index(cases["name"])))
        scores = np.where(ranks >= 0, 3 - 2 * ranks / len(causes), 0) + self._is_described
        scores -= 1.0 * (cases["way"] != "reverse") + 1.0 * (cases["layout"] != "")
        scores += 0.9 * (
            has_changed & self._is_a_value_case
        )  # most have no symptom to rank them by
        scores -= 0.3 * (cases["rule"] == DIFFERENCES) + 0.3 * (cases["dtype"] != "float32")
        scores -= 1.5 * cases["dtype"].str.startswith("complex")
        scores += 0.7 * (self._published.now & Symptom.WRONG != 0) - cases["name"].str.len() / 200
        return ranks >= 0, np.asarray(scores, float)

    def _mask_of(self, ids: object) -> Mask:
        mask = np.zeros(len(self._cases), bool)
        mask[np.asarray(ids, np.intp)] = True
        return mask

    @cached_property
    def _is_compiled(self) -> Mask:
        compiled = self._record.under(COMPILED)
        is_run: Mask = latest_results(compiled, compiled.measured) != NOT_RUN
        return is_run

    @cached_property
    def _first_nan(self) -> tuple[NDArray[np.intp], list[str]]:
        codes, names = pd.factorize(self._record.results["first_nan"])
        return codes, list(names)

    @cached_property
    def _nodes(self) -> set[str]:
        graphs = self._record.results["nodes"].unique()
        return {_without_number(node) for graph in graphs for node in graph.split()}

    @cached_property
    def _errors(self) -> tuple[NDArray[np.intp], dict[tuple[str, ...], list[int]]]:
        """Return a code for each result's error, and a map from runs of words to those codes."""
        results = self._record.results
        codes, errors = pd.factorize(results["error"].where(results["status"] == Status.RAISED))
        by_run: dict[tuple[str, ...], list[int]] = {}
        for code, error in enumerate(errors):
            for run in _runs_of_words(error):
                by_run.setdefault(run, []).append(code)
        return codes, by_run


def _without_number(node: str) -> str:
    return operators.normalised_name(node).rstrip(string.digits)


def _runs_of_words(text: str) -> set[tuple[str, ...]]:
    words = [word for word in words_in(text) if word.isalpha()]
    starts = (itertools.islice(words, start, None) for start in range(_QUOTED))
    return set(zip(*starts, strict=False))
