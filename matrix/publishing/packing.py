"""Make a store small enough to ship, and ready to answer at once."""

import shutil

import pyarrow as pa

from matrix.folders import atomic
from matrix.history import derived
from matrix.history.built_in import built_in_cases
from matrix.history.expectations import answer_table
from matrix.history.history import History
from matrix.history.order import BUILD, SERIES
from matrix.store.schema import BASE, RESULTS
from matrix.store.store import Store
from suites.workloads import workloads

_PACKED = "packed"
_PACKING = {"compression_level": 17, "row_group_size": 250_000}
# Rows that agree in these answer the same question, and the newest stands.
_QUESTIONS = {
    "cases": ["revision"],
    "observations": ["revision", *SERIES, *BUILD],
    "timings": ["revision", "pass", "machine", "device", *BUILD],
    "comparisons": ["revision", "pass", "machine", "device", *BUILD, BASE["build"]],
}


def pack(store: Store) -> None:
    revisions = {case.revision for case in (*built_in_cases(), *workloads())}
    for table in RESULTS:
        _compact(store, table, revisions)
    shutil.rmtree(store.folder / "asv", ignore_errors=True)
    _write_derived(store)


def _compact(store: Store, table: str, revisions: set[str]) -> None:
    """One file, with each case's rows together: what builds repeat then costs almost nothing.

    Cases that have left the suite are dropped. The old files go last, so an interruption loses
    nothing.
    """
    files = store.files(table)
    is_packed = [path.name.startswith(_PACKED) for path in files] == [True]
    if not files or (is_packed and store.distinct(table, "revision") <= revisions):
        return
    rows = store.table(table, revision=revisions)
    order = ["op", "name" if table == "cases" else "case", "dtype", *_QUESTIONS[table]]
    keys = rows.select(order).to_pandas().drop_duplicates(_QUESTIONS[table], keep="last")
    store.add_table(table, _PACKED, rows.take(pa.array(keys.sort_values(order).index)), **_PACKING)
    for path in set(files) - set(store.damaged()):
        path.unlink()


def _write_derived(store: Store) -> None:
    tables = History(store).complete().tables | answer_table()
    paths = {derived.shipped(name, store.folder): frame for name, frame in tables.items()}
    for path, frame in paths.items():
        if not path.exists():
            with atomic(path) as draft:
                frame.to_parquet(draft, compression="zstd", compression_level=17)
    for stale in set(store.folder.glob("derived/*")) - set(paths):
        stale.unlink()
