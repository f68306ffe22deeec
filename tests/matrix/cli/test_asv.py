import json
import shutil

from product import exported, gradwatch


def test_asv_compares_and_publishes(founding_store, tmp_path):
    results = shutil.copytree(founding_store, tmp_path / "results")
    table = gradwatch("asv", "compare", "1.6.0", "1.7.0", "--results", results).stdout
    (line,) = [line for line in table.splitlines() if "wrong.track_std " in line]
    wrong = [r["version"] for r in exported(results, "--op=std") if r["verdict"] == "wrong"]
    counts = [int(cell) for cell in line.split("|")[2:4]]
    assert counts == [wrong.count("1.6.0"), wrong.count("1.7.0")]
    assert "times.std_constant.time_call" in table

    gradwatch("asv", "publish", "--results", results)
    index = json.loads((results / "asv/html/index.json").read_text())
    assert index["tags"] == {"1.6.0": 0, "1.7.0": 1}
