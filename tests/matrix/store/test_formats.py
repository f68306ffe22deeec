import pyarrow.parquet as pq
from made_up import add, ran, rows_of, steps
from product import ROOT, changes, exported, gradwatch, one

from matrix.store import formats
from matrix.store.store import Store


def test_rows_that_leave_out_amd_join_its_series_and_not_intels(store):
    add(store, "1.0.0", ran(1, 0, 0), hardware="avx2", cpu="Intel Xeon")
    add(store, "1.1.0", ran(1, 1, 0), hardware="avx2", cpu="AMD EPYC")
    add(store, "1.2.0", ran(1, 0, 0), hardware="avx2 AMD", cpu="AMD Ryzen")
    add(store, "1.2.0", ran(1, 0, 0), hardware="a GPU", cpu="AMD Ryzen", device="cuda")
    assert steps(store) == [("1.1.0", "1.2.0", "fixed")]
    assert [row["hardware"] for row in rows_of(store)] == ["avx2", "avx2 AMD", "avx2 AMD", "a GPU"]
    assert store.distinct("observations", "version", hardware=["avx2 AMD"]) == {"1.1.0", "1.2.0"}


def test_a_newer_schema_asks_for_an_upgrade(tmp_path):
    rows = formats.TABLES["cases"].empty_table().replace_schema_metadata({formats.VERSION_KEY: "2"})
    Store(tmp_path).add_table("cases", "newer", rows)
    assert "Upgrade gradwatch" in gradwatch("changes", "--results", tmp_path, status=2).stderr


def test_a_store_of_format_1_opens_whole():
    results = ROOT / "tests/stores/format-1"
    rows = exported(results)
    assert len(rows) == pq.read_table(results / "observations").num_rows
    assert one(rows, case="flat", version="1.6.0")["grad"] == {"x": ["nan", "nan"]}
    found = changes(results)
    assert {row["case"] for row in found if row["kind"] == "fixed"} >= {"flat", "std-mean-constant"}
    assert any("ratio" in row for row in found)


def test_a_file_is_read_by_its_version_and_not_by_its_exact_columns(store):
    add(store, "1.0.0", ran(1, 0, 0))
    (path,) = store.files("observations")
    rows = pq.read_table(path)
    pq.write_table(rows.select(rows.column_names[::-1]).append_column("note", [["mine"]]), path)
    assert [row["grad"] for row in rows_of(store)] == [{"x": [1, 0, 0]}]


def test_format_1_is_as_it_was_released():
    for path in (ROOT / "tests/stores/format-1").rglob("*.parquet"):
        assert pq.read_schema(path).equals(formats.FORMATS[1][path.parent.name])
