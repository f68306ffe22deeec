"""Add a store's files to a record. Only results that no build has given before are judged."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from packaging.version import Version

from gradwatch import progress
from gradwatch.analysis import disagreements, wording
from gradwatch.analysis.changes import Comparer
from gradwatch.analysis.grid import NOT_RUN, Cells, Grid
from gradwatch.analysis.record import WHOLE, Record
from gradwatch.analysis.snapshots import DerivedTables, OutOfOrder, Snapshot
from gradwatch.analysis.suite import built_in_cases, expectations
from gradwatch.model import BUILD, TARGET, Result, Row, Status, TrackedCase, Verdict
from gradwatch.store.rows import OUTCOME, case_from, outcomes_in, with_current_status
from gradwatch.store.store import Store, newest
from gradwatch_suites.benchmarks.workloads import workloads
from gradwatch_suites.core.benchmark import is_benchmark
from gradwatch_suites.core.case import LARGE, Case
from gradwatch_suites.core.expectation import Expectation
from gradwatch_suites.core.judge import elements, values_differ
from gradwatch_suites.core.outcome import Outcome
from gradwatch_suites.core.revision import revision_without_dtype
from gradwatch_suites.core.support import FROM_THE_HARNESS, NO_TANGENT, WITHOUT_TANGENTS
from gradwatch_suites.generators.classify import classified
from gradwatch_suites.oracle.allowances import when_compiled
from gradwatch_suites.oracle.docs_by_version import earlier_docs, for_version
from gradwatch_suites.training.benchmarks import benchmarks

_DATE = "datetime64[us, UTC]"
_BUILD_KEY = [*TARGET, *BUILD, "published"]
# The columns of a record's tables, with their types.
_CASES = {
    **dict.fromkeys(("revision", "name", "op", "dtype", "expr", "title", "rule"), "str"),
    **dict.fromkeys(("impact", "way", "layout", "mode", "topic"), "str"),
    **dict.fromkeys(("founding", "own", "observed", "superseded"), "bool"),
    "form": "str",  # what a user's case has in common with its other dtypes
    "docs_since": "str",  # the version from which today's docs hold for it
    "date": _DATE,
}
_BUILDS = {
    **dict.fromkeys((*TARGET, *BUILD, "previous"), "str"),
    **{"published": "bool", "observed": "int64", "date": _DATE},
    **{"hidden": "bool", "excerpt_of": "int64"},  # see Record.with_twins_set_aside
}
_RESULTS = {
    **{"case": "int32", "key": "uint64", "steady": "bool"},
    **dict.fromkeys(
        ("status", "verdict", "flags", "error", "nodes", "first_nan", "first_inf"), "str"
    ),
}

_WORTH_A_NOTE = 300_000  # bytes of new observations, which is about one whole build
_HUGE = 1e5
_ORDINARY = 1e3  # an input is ordinary if it is 0, or within this factor of 1


def extended(base: Snapshot | None, files: Store) -> DerivedTables:
    """Extend a snapshot's tables of behaviour with the cases and observations in new files."""
    if sum(path.stat().st_size for path in files.files("observations")) > _WORTH_A_NOTE:
        progress.note("Judging the new results. This is done once.")
    extension = Extension(Record.from_snapshot(base) if base else _empty_record(), files)
    comparer = Comparer(extension.record, base["differences"] if base else None)
    comparer.forget(extension.rejudged)
    tables = extension.record.tables()
    moved = [build for build in extension.record.every_build if build.id in extension.moved]
    # A published build may redraw any series, and an edited case may reword any change.
    if extension.has_edits or any(build.published for build in moved):
        base = None
    tables["changes"] = comparer.between_neighbours(base["changes"] if base else None, moved)
    paired = {build for pair in disagreements.pairs_in(extension.record) for build in pair}
    is_as_before = base and not any(b in paired or b.target.is_compiled for b in moved)
    tables["disagreements"] = (
        base["disagreements"] if base and is_as_before else disagreements.beginnings(comparer)
    )
    tables["differences"] = comparer.result_pairs
    return DerivedTables(tables, is_whole=not extension.has_orphans)


def _empty_record() -> Record:
    cases, builds, results = (_frame([], columns) for columns in (_CASES, _BUILDS, _RESULTS))
    return Record(cases, builds, results, Grid(builds, np.zeros((0, 0), np.int32)))


class Extension:
    """Adds new files to a record, and holds the extended record in `record`."""

    def __init__(self, base: Record, files: Store) -> None:
        self.rejudged: list[int] = []  # the results whose case now expects something else
        self.has_orphans = False  # whether some observations are of a case that isn't stored
        self._base = base
        cases, case_texts, edited = _with_new_cases(base.cases, files)
        self._with_cases = replace(
            base, cases=cases, case_texts=base.case_texts.replaced(case_texts)
        )
        self._revisions = pa.array(cases["revision"].tolist(), pa.string())
        self._docs_of_case, docs_versions = pd.factorize(cases["docs_since"])
        self._docs_since = [Version(version).release for version in docs_versions]
        self._keys = pd.Index(base.results["key"])
        self._unjudged: list[tuple[int, Outcome, Version]] = []  # with the case's id
        self._builds = cast(list[Row], base.builds.to_dict("records"))
        self._build_ids = {
            _build_key(row): at for at, row in enumerate(self._builds) if row["excerpt_of"] == WHOLE
        }
        self._observed: dict[int, list[pd.DataFrame]] = defaultdict(list)  # by the build's id

        columns = ["revision", "date", "previous", *TARGET, *BUILD, *OUTCOME]
        for published in (True, False):
            for batch in files.of_origin(published).batches("observations", columns):
                self._add(batch, published)
        self.moved = set(self._observed)  # the ids of the builds with new results
        was_superseded = base.cases["superseded"].to_numpy()
        is_superseded = cases["superseded"].to_numpy()[: len(was_superseded)]
        self.has_edits = bool(edited) or bool((is_superseded != was_superseded).any())
        grid = self._grid()
        observed = grid.max(axis=0, initial=NOT_RUN) != NOT_RUN
        if (observed != cases["observed"]).any():
            cases = cases.assign(observed=observed)
        results, result_texts = self._results(edited)
        builds = _frame(self._builds, _BUILDS)
        self.record = Record(
            cases,
            builds,
            results,
            Grid(builds, grid),
            self._with_cases.case_texts,
            base.result_texts.replaced(result_texts),
        )
        if builds["published"].take(sorted(self.moved)).any():
            self.record = self.record.with_twins_set_aside()

    def _add(self, batch: Any, published: bool) -> None:
        lacks_a_tangent = pc.and_not(
            pc.equal(batch["error"], NO_TANGENT), pc.starts_with(batch["version"], WITHOUT_TANGENTS)
        )
        is_ours = pc.match_substring(batch["error"], FROM_THE_HARNESS)
        is_ours = pc.or_(is_ours, lacks_a_tangent).fill_null(False)
        batch = batch.filter(pc.invert(is_ours)) if is_ours.true_count else batch
        positions = pc.index_in(batch["revision"], self._revisions)
        if positions.null_count:
            self.has_orphans = True
            batch, positions = batch.filter(positions.is_valid()), positions.drop_null()
        if not batch.num_rows:
            return
        cases = positions.to_numpy()
        build_keys = _row_keys(batch[name] for name in (*TARGET, *BUILD))
        _, firsts, build_of_row = np.unique(build_keys, return_index=True, return_inverse=True)
        builds = batch.select([*TARGET, *BUILD, "previous"]).take(firsts).to_pylist()
        versions = [Version(build["version"]) for build in builds]
        results = self._result_ids(batch, cases, versions, build_of_row)
        dates = batch["date"].cast(pa.int64()).to_numpy()
        rows = pd.DataFrame({"case": cases, "result": results, "date": dates})
        # Each build is kept as its moves from its predecessor, so the oldest gets its id first.
        for at in sorted(range(len(builds)), key=versions.__getitem__):
            build_id = self._build_id(builds[at] | {"published": published})
            self._observed[build_id].append(rows[build_of_row == at])

    def _build_id(self, build: Row) -> int:
        at = self._build_ids.setdefault(_build_key(build), len(self._builds))
        if at == len(self._builds):
            self._builds.append(build | {"hidden": False, "excerpt_of": WHOLE})
        elif pd.isna(self._builds[at]["previous"]):
            self._builds[at]["previous"] = build["previous"]
        return at

    def _result_ids(
        self, batch: Any, cases: NDArray[Any], versions: list[Version], build_of_row: NDArray[Any]
    ) -> Cells:
        """Return the id of each row's result, and queue the new results for judging.

        One outcome is two results if the builds that gave it are held to different docs.
        """
        is_early = np.array(
            [[each.release < since for since in self._docs_since] for each in versions]
        )
        early = is_early[build_of_row, self._docs_of_case[cases]]
        keys = _row_keys([pa.array(cases), pa.array(early), *(batch[name] for name in OUTCOME)])
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        new = firsts[self._keys.get_indexer(pd.Index(keys[firsts])) < 0]
        if len(new):
            self._keys = self._keys.append(pd.Index(keys[new]))
            for row, outcome in zip(new, outcomes_in(batch.take(new)), strict=True):
                self._unjudged.append((int(cases[row]), outcome, versions[build_of_row[row]]))
        return np.asarray(self._keys.get_indexer(pd.Index(keys)), np.int32)

    def _grid(self) -> Cells:
        """Return the grid with the new observations, and bring each build's row up to date."""
        grid = np.full((len(self._builds), len(self._revisions)), NOT_RUN, np.int32)
        old_builds, old_cases = len(self._base.builds), len(self._base.cases)
        grid[:old_builds, :old_cases] = self._base.grid.whole()
        while self._observed:
            at, parts = self._observed.popitem()
            rows, build = newest(pd.concat(parts), ["case"]), self._builds[at]
            cases, results = rows["case"].to_numpy(), rows["result"].to_numpy()
            dates = pd.to_datetime(rows["date"], unit="us", utc=True)
            if at < old_builds:
                # A record has only the build's newest date, so it can't place an older row.
                replaces = (grid[at, cases] != NOT_RUN) & (grid[at, cases] != results)
                if (dates[replaces] < build["date"]).any():
                    raise OutOfOrder
            grid[at, cases] = results
            build["date"] = max(dates.max(), build.get("date", dates.max()))
            build["observed"] = np.count_nonzero(grid[at] != NOT_RUN)
        return grid

    def _results(self, edited: Sequence[int]) -> tuple[pd.DataFrame, dict[int, str]]:
        """Judge the new results and the results of edited cases. Return the table and texts."""
        old = self._base.results
        self.rejudged = np.flatnonzero(old["case"].isin(edited)).tolist()
        any_version = Version("0")  # only a user's case is edited, and it has no earlier docs
        again = [
            (int(old["case"].iloc[at]), result.outcome, any_version)
            for at, result in self._base.decoded(self.rejudged).items()
        ]
        ids = [*self.rejudged, *range(len(old), len(self._keys))]
        if not ids:
            return old, {}
        pending = [*again, *self._unjudged]
        tracked = self._with_cases.tracked(list({case for case, _, _ in pending}))
        by_id = {each.id: each for each in tracked}
        rows = [
            _result_row(by_id[case], outcome, version) | {"key": key}
            for (case, outcome, version), key in zip(pending, self._keys[ids], strict=True)
        ]
        return _replaced(old, _frame(rows, _RESULTS, ids)), _texts(rows, ids)


def _with_new_cases(
    known: pd.DataFrame, files: Store
) -> tuple[pd.DataFrame, dict[int, str], list[int]]:
    """Add the files' cases. Return the table, the new texts, and the ids of the edited cases."""
    stored = files.current("cases")
    ids = pd.Index(known["revision"]).get_indexer(pd.Index(stored["revision"].to_pandas()))
    is_wanted = (ids < 0) | stored["own"].to_numpy(zero_copy_only=False).astype(bool)
    rows = [
        (at, row)
        for at, row in zip(ids[is_wanted], stored.filter(is_wanted).to_pylist(), strict=True)
        if at < 0 or row["date"] >= known["date"].iloc[at]
    ]
    if not rows:
        return known, {}, []
    cases = [case_from(row) for _, row in rows]
    # A built-in case takes its name and its prose from today's suite.
    ops = {case.op for case in cases if not case.own}
    today = {case.revision: case for case in built_in_cases(ops)} if ops else {}
    today |= {case.revision: case for case in (*workloads(), *benchmarks())}
    today = {case.revision: case for case in cases if is_benchmark(case)} | today
    # A large case's inputs don't show its values, so it keeps the impact that it was stored with.
    today = {case.revision: case for case in cases if case.description.topic == LARGE} | today
    cases = [
        today.get(case.revision) or classified(replace(case, impact="", condition=""))
        for case in cases
    ]
    expected = expectations(cases)
    unused = iter(range(len(known), len(known) + len(rows)))
    places = [at if at >= 0 else next(unused) for at, _ in rows]
    new = [
        _case_row(case, expected[case.revision]) | {"date": row["date"]}
        for case, (_, row) in zip(cases, rows, strict=True)
    ]
    table = _replaced(known, _frame(new, _CASES, places))
    in_use = newest(table[table["own"]], ["name"])["form"]
    table["superseded"] = table["own"] & ~table["form"].isin(in_use)
    return table, _texts(new, places), [at for at, _ in rows if at >= 0]


def _texts(rows: Sequence[Row], ids: Sequence[int]) -> dict[int, str]:
    return {int(at): row["text"] for at, row in zip(ids, rows, strict=True)}


def _case_row(case: Case, expected: Expectation | None) -> Row:
    return {
        **case.columns(),
        "way": "" if is_benchmark(case) else case.way,
        "rule": expected and expected.rule,
        "docs_since": ".".join(map(str, earlier_docs(case)[0])) or "0",
        "form": revision_without_dtype(case) if case.own else "",
        "observed": False,
        "superseded": False,
        "text": json.dumps([case.to_json(), expected]),
    }


def _result_row(tracked: TrackedCase, outcome: Outcome, version: Version) -> Row:
    case, expected = tracked.case, tracked.expected
    outcome = with_current_status(case, outcome)
    if outcome.compiled:
        expected = when_compiled(case, expected)
    result = Result.of(outcome, for_version(case, expected, version))
    result = result._replace(flags=_flags(case, expected, outcome))
    if result.verdict == Verdict.OK and (gap := wording.rounding_gap(case, expected, outcome)):
        result = result._replace(reason=gap)
    return {
        "case": tracked.id,
        "steady": result.is_steady,
        "status": outcome.status,
        "verdict": result.verdict and result.verdict.value,
        "flags": " ".join(result.flags),
        "error": outcome.error,
        "nodes": " ".join(outcome.nodes),
        "first_nan": outcome.first_nan,
        "first_inf": outcome.first_inf,
        "text": json.dumps(result),
    }


def _flags(case: Case, expected: Expectation | None, outcome: Outcome) -> list[str]:
    """Return an outcome's flags, such as "nan" or "huge", which don't depend on its verdict."""
    values = [*(outcome.output or ()), *outcome.flat_grad]
    flags = {
        "nan": any(map(math.isnan, values)),
        "inf": any(map(math.isinf, values)),
        "huge": _is_huge(case, outcome),
        "position-dependent": _depends_on_position(case, expected, outcome),
    }
    return [flag for flag, applies in flags.items() if applies]


def _is_huge(case: Case, outcome: Outcome) -> bool:
    """Say whether ordinary inputs give a huge gradient and, unlike exp(20), a modest output."""
    steepest = max((abs(value) for value in outcome.flat_grad if math.isfinite(value)), default=0)
    if steepest < _HUGE or any(abs(v) * _ORDINARY > steepest for v in outcome.output or ()):
        return False
    given = [*(value for tensor in case.inputs for value in tensor.values), *(case.upstream or ())]
    return all(value == 0 or 1 / _ORDINARY <= abs(value) <= _ORDINARY for value in given)


def _depends_on_position(case: Case, expected: Expectation | None, outcome: Outcome) -> bool:
    """Say whether copies of one point give different values at different positions."""
    if expected is None or expected.copies == 1 or outcome.status != Status.RAN:
        return False
    (output, grad), *others = elements(expected, outcome)
    return any(
        values_differ(output, other_output, expected.output, case.dtype)
        or values_differ(grad, other_grad, expected.grad, case.dtype)
        for other_output, other_grad in others
    )


def _frame(rows: list[Row], columns: dict[str, str], ids: Sequence[int] = ()) -> pd.DataFrame:
    index = pd.Index(np.array(ids or range(len(rows)), np.int64))
    cells = [[row[name] for name in columns] for row in rows]
    return pd.DataFrame(cells, index, list(columns), object).astype(columns)


def _replaced(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return a table with rows put in at their ids, which must exist or be the next free ids."""
    kept = table[~table.index.isin(rows.index)]
    return pd.concat([kept, rows]).sort_index().reset_index(drop=True)


def _build_key(build: Row) -> tuple[Any, ...]:
    return tuple(build[name] for name in _BUILD_KEY)


def _row_keys(columns: Iterable[Any]) -> NDArray[np.uint64]:
    """Return a 64-bit key for each row of some Arrow columns, which is equal for equal rows."""
    first, *others = map(_column_keys, columns)
    for other in others:
        first = _mixed(first) + other
    return first


def _column_keys(column: Any) -> NDArray[np.uint64]:
    if pa.types.is_struct(column.type):
        return _row_keys(column.flatten())
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        ends = np.cumsum(lengths)
        members = _column_keys(column.flatten())
        places = np.arange(len(members)) - np.repeat(ends - lengths, lengths)
        totals = np.cumsum(_mixed(members + places.astype(np.uint64)))
        totals = np.concatenate([np.zeros(1, np.uint64), totals])
        keys = _mixed(totals[ends] - totals[ends - lengths] + lengths.astype(np.uint64))
        return np.where(column.is_null().to_numpy(zero_copy_only=False), np.uint64(1), keys)
    if pa.types.is_string(column.type):
        coded = column.fill_null("").dictionary_encode()
        distinct = _mixed(coded.dictionary.to_numpy(zero_copy_only=False))
        return np.asarray(distinct[coded.indices.to_numpy()])
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8()).fill_null(-1)
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype == np.float64:  # pandas would hash -0 as 0
        values = np.where(np.isnan(values), np.nan, values).view(np.uint64)
    return _mixed(values)


def _mixed(values: NDArray[Any]) -> NDArray[np.uint64]:
    return pd.util.hash_array(values, categorize=False)
