"""Every stored observation with its verdict, a few builds at a time, for `gradwatch export`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from matrix.history.changes import DEVICES_DIFFER, Comparer, device_pairs
from matrix.history.record import NOT_RUN, Cells, Ids, Mask, Record
from matrix.model import BUILD, TARGET, MeasuredBuild
from matrix.store.formats import FORMATS
from matrix.store.rows import Run
from matrix.store.store import Store

_FIRST = ["case", "op", "expr", "version", "device", "dtype", "status", "verdict", "output", "grad"]
SCHEMA = pa.schema(
    {
        **dict.fromkeys(_FIRST, pa.string()),
        **{field.name: field.type for field in FORMATS[1]["observations"] if field.name != "wrt"},
        "grad": pa.map_(pa.string(), pa.list_(pa.float64())),
        **dict.fromkeys(("reason", "rule"), pa.string()),
        "flags": pa.list_(pa.string()),
        "own": pa.bool_(),
        **dict.fromkeys(("impact", "way", "layout", "first_nan", "first_inf"), pa.string()),
    }
)
# A record leaves these out, so they are read from the store again.
_FROM_THE_STORE = ["cudnn", "runs", *Run.__annotations__]
_OF_CASE = {
    "name": "case",
    **{name: name for name in ("op", "expr", "dtype", "revision", "rule", "own")},
    **{name: name for name in ("impact", "way", "layout")},
}
_OF_OUTCOME = ("status", "stage", "error", "shape", "output", "grad", "nodes")
_AT_ONCE = 150_000  # rows


def observations(comparer: Comparer, store: Store, cases: Ids) -> Iterator[dict[str, Any]]:
    """Yield the observations of some cases, oldest build first, as Arrow arrays by SCHEMA's names.

    An array whose values repeat is a dictionary array, so that a writer needs to encode each once.
    """
    record, group, size = comparer.record, [], 0
    for build in record.measured:
        group.append(build)
        size += int((record.cells([build], cases) != NOT_RUN).sum())
        if size >= _AT_ONCE or (size and build is record.measured[-1]):
            yield _of_builds(comparer, store, group, cases)
            group, size = [], 0


def _of_builds(
    comparer: Comparer, store: Store, builds: Sequence[MeasuredBuild], cases: Ids
) -> dict[str, Any]:
    record = comparer.record
    stored, places = _stored(record, store, builds, cases)
    build_at, case_at = places["build_at"].to_numpy(), places["case_at"].to_numpy()
    columns = {name: stored[name].combine_chunks() for name in _FROM_THE_STORE}
    for name, public in _OF_CASE.items():
        values = pa.array(record.cases[name].take(np.asarray(cases)).tolist(), from_pandas=True)
        columns[public] = _repeated(values.cast(SCHEMA.field(public).type), case_at)

    result_ids = record.cells(builds, cases)[build_at, case_at]
    is_dependent = np.array([_disagreeing(comparer, build)[cases] for build in builds])
    # The same result is two values where it has the flag on one build and lacks it on another.
    keys = np.where(is_dependent[build_at, case_at], -1 - result_ids, result_ids)
    result_at, distinct = pd.factorize(keys)
    decoded = record.decoded(np.unique(result_ids))
    results = []
    for key in distinct.tolist():
        if key >= 0:
            results.append(decoded[key])
        else:
            result = decoded[-1 - key]
            results.append(result._replace(flags=[*result.flags, DEVICES_DIFFER]))
    for name in (*_OF_OUTCOME, "verdict", "reason", "flags"):
        cells = [getattr(each.outcome if name in _OF_OUTCOME else each, name) for each in results]
        columns[name] = _repeated(pa.array(cells, SCHEMA.field(name).type), result_at)
    telling = np.array([_with_culprits(record, build)[cases] for build in builds])
    for name in ("first_nan", "first_inf"):
        coded = pa.array(
            record.results[name].tolist(), pa.string(), from_pandas=True
        ).dictionary_encode("encode")
        columns[name] = coded.take(telling[build_at, case_at])
    return {name: columns[name] for name in SCHEMA.names}


def _with_culprits(record: Record, build: MeasuredBuild) -> Cells:
    """Return the results that name a build's failing backward functions.

    A row that stands for a later publication too takes them from that, since it may predate them.
    """
    for later, first in record.first_published.items():
        if first == build:
            stands_for_it = (record.row(later) != NOT_RUN) & ~adds_something(record, later)
            return np.where(stands_for_it, record.row(later), record.row(build))
    return record.row(build)


def _stored(
    record: Record, store: Store, builds: Sequence[MeasuredBuild], cases: Ids
) -> tuple[Any, pd.DataFrame]:
    """Return the rows that stand, in order, with each one's place among builds and cases."""
    revisions = pd.Index(record.cases["revision"].take(np.asarray(cases)))
    places = pd.DataFrame(
        [build.target.columns() | build.identity._asdict() for build in builds]
    ).assign(published=[build.published for build in builds], build_at=range(len(builds)))
    parts, origins = [], []
    for published in sorted({build.published for build in builds}):
        wanted = {"version": set(places["version"]), "revision": revisions.tolist()}
        parts.append(store.of_origin(published).current("observations", _FROM_THE_STORE, **wanted))
        origins.append(np.full(len(parts[-1]), published))
    stored = pa.concat_tables(parts)
    rows = stored.select(["revision", *TARGET, *BUILD]).to_pandas()
    rows = rows.assign(published=np.concatenate(origins), row=range(len(rows))).merge(places)
    rows = rows.assign(case_at=revisions.get_indexer(rows["revision"]))
    is_shown = np.array([adds_something(record, build)[cases] for build in builds])
    rows = rows[is_shown[rows["build_at"], rows["case_at"]]].sort_values(["build_at", "case_at"])
    return stored.take(rows["row"].to_numpy()), rows


def adds_something(record: Record, build: MeasuredBuild) -> Mask:
    """Mark a build's results, but not those that only repeat a published one.

    A user's result repeats one that it equals exactly. A result that was published again on other
    hardware repeats the first if it has the same status and verdict.
    """
    found: Mask = record.row(build) != NOT_RUN
    if first := record.first_published.get(build):
        found &= record.states[record.row(build)] != record.states[record.row(first)]
    for other in record.measured:
        is_twin = (other.identity, other.target) == (build.identity, build.target)
        if is_twin and other.published and not build.published:
            found &= record.row(build) != record.row(other)
    return found


def _disagreeing(comparer: Comparer, build: MeasuredBuild) -> Mask:
    """Mark the cases in which a build disagrees with itself on the other device."""
    found = np.zeros(len(comparer.record.cases), bool)
    for pair in device_pairs(comparer.record.measured):
        if build in pair:
            found |= comparer.disagreeing(*pair)
    return found


def _repeated(values: Any, indices: Any) -> Any:
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), values)
