"""Faults, each against the real command."""

import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nightly_index import nightly
from product import COMMAND, ROOT, changes, exported, gradwatch, one, run_cases

from matrix.builds import cache
from matrix.store import schema
from matrix.store.rows import outcomes_in
from matrix.store.store import Store

SMALL = ["--op=std_mean", "--no-timing", "--device=cpu"]


def observed(results):
    rows = Store(results).table("observations")
    keys = zip(rows["revision"].to_pylist(), rows["version"].to_pylist(), strict=True)
    return {key: repr(outcome) for key, outcome in zip(keys, outcomes_in(rows), strict=True)}


def killed_at_seeded_moments(folder, arguments, count, env_for):
    """Each moment lies in another part of a whole run's time."""
    start = time.monotonic()
    gradwatch("run", *arguments, "--results", folder / "whole", env=env_for("whole"))
    whole, due = time.monotonic() - start, observed(folder / "whole")
    generator = random.Random(count)
    moments = [whole * (part + generator.random()) / count for part in range(count)]

    def killed(part):
        results, env = folder / str(part), env_for(part)
        command = [COMMAND, "run", *arguments, "--results", results]
        with psutil.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL) as process:
            time.sleep(moments[part])
            process.kill()
        for path in results.rglob("*.parquet"):
            pq.read_table(path)
        gradwatch("run", *arguments, "--results", results, env=env)
        assert observed(results) == due
        return process.returncode

    with ThreadPoolExecutor(min(2, len(os.sched_getaffinity(0)))) as pool:
        assert list(pool.map(killed, range(count))).count(-signal.SIGKILL) >= count / 2


def test_a_killed_run_is_completed_by_the_next(founding_store, tmp_path):
    killed_at_seeded_moments(
        tmp_path, ["1.6.0", "1.7.0", *SMALL], 15, lambda _: {"TMPDIR": str(tmp_path)}
    )


def test_a_temporary_folder_may_be_too_long_for_a_socket(founding_store, tmp_path):
    (tmp_path / ("long" * 30)).mkdir()
    env = {"TMPDIR": str(tmp_path / ("long" * 30))}
    gradwatch("run", "1.7.0", *SMALL, "--results", tmp_path, env=env)
    assert observed(tmp_path)


def test_a_killed_install_is_completed_by_the_next(index, old_python, tmp_path):
    index.add(old_python, 1)
    arguments = ["nightly", "--index", index.url, *SMALL]

    def env_for(part):
        return {"GRADWATCH_CACHE": str(tmp_path / f"cache-{part}"), "TMPDIR": str(tmp_path)}

    killed_at_seeded_moments(tmp_path, arguments, 6, env_for)


def on_a_small_disk(disk, size, script):
    """The script has $G, and `grow`, which makes the disk large."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine allows no private mount")
    disk.mkdir()
    start = f'mount -t tmpfs -o size={size} disk "$D"; grow() {{ mount -o remount,size=2g "$D"; }}'
    env = {**os.environ, "G": COMMAND, "D": str(disk)}
    command = ["unshare", "-rm", "sh", "-c", f"{start}\n{script}"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert "No space left on device" in done.stderr
    return done.stdout.split()


def test_a_full_disk_during_an_install(index, old_python, tmp_path):
    index.add(old_python, 1)
    options = f"--index {index.url} {' '.join(SMALL)} --results {tmp_path}/r"
    run = f'GRADWATCH_CACHE="$D" "$G" run nightly {options}'
    script = f'{run}; echo $?; ls "$D/environments"; grow; {run}; echo $?'
    assert on_a_small_disk(tmp_path / "disk", "8m", script) == ["3", "0"]
    assert {row["version"] for row in exported(tmp_path / "r")} == {nightly(1)}


def test_a_full_disk_during_a_write(founding_store, tmp_path):
    run = f'"$G" run 1.7.0 {" ".join(SMALL)} --results "$D"'
    script = (
        f'{run}; echo $?; find "$D" -name "*draft"; grow; {run}; echo $?; cp -r "$D" {tmp_path}/r'
    )
    assert on_a_small_disk(tmp_path / "disk", "36k", script) == ["3", "0"]
    assert (
        one(exported(tmp_path / "r"), case="std-mean-constant", dtype="float32")["verdict"] == "ok"
    )


def test_cleaning_the_cache_spares_what_is_not_ours(own_cache, tmp_path, old_python):
    (own_cache / "locks").mkdir(parents=True)
    theirs = [
        own_cache / name for name in ("environments/torch-mine/a", "derived/mine.parquet", "a")
    ]
    ours = own_cache / "environments/torch-2.0.0-cpu/a"
    for path in [*theirs, ours]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("kept")
    cache.shrink_to(0)
    assert [path.exists() for path in [*theirs, ours]] == [True, True, True, False]

    (tmp_path / "shared/uv").mkdir(parents=True)
    done = gradwatch(
        "run", old_python, *SMALL, env={"GRADWATCH_CACHE": str(tmp_path / "shared")}, status=2
    )
    assert "a folder of its own" in done.stderr


def test_the_limits_of_the_machine_are_never_stored_as_behaviour(old_python, tmp_path):
    setups = {
        "greedy": "held = [torch.empty(2**28) for _ in range(1000)]",
        "killed": "import os; os.kill(os.getpid(), 15)",
        "no-room": "open('/dev/full', 'wb', 0).write(b'x')",
        "leaves-a-child": "import subprocess; subprocess.Popen(['sleep', '987'])",
        "plain": "",
    }
    text = "".join(
        f"[[case]]\nname = '{name}'\nexpr = 'x * 2'\ninputs.x = 1\nsetup = '''{setup} '''\n"
        for name, setup in setups.items()
    )
    done, rows = run_cases(tmp_path, text, old_python, status=3)
    assert {row["case"]: row["grad"] for row in rows} == {
        name: {"x": [2]} for name in ("leaves-a-child", "plain")
    }
    for name in ("greedy", "killed", "no-room"):
        assert f"{name} (float32) couldn't be run" in done.stderr
    assert ["sleep", "987"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def spoil_within(path):
    column = pq.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek((column.dictionary_page_offset or column.data_page_offset) + 200)
        file.write(b"\xff" * 8)


def foreign(path):
    pq.write_table(pa.table({"a": [1]}).replace_schema_metadata({schema.VERSION_KEY: "1"}), path)


@pytest.mark.parametrize("damage", [cut_short, spoil_within, foreign])
def test_a_damaged_file_is_named_each_time_and_measured_again(founding_store, tmp_path, damage):
    results = shutil.copytree(founding_store, tmp_path / "results")
    (path,) = results.glob("observations/1.6.0-*")
    damage(path)
    for _ in range(2):
        done = gradwatch("export", "--op=max", "--results", results)
        assert done.stderr.count(f"{path.name} is damaged") == 1
        assert '"version": "1.7.0"' in done.stdout
    gradwatch("run", "1.6.0", "--op=max", "--no-timing", "--device=cpu", "--results", results)
    assert one(changes(results), case="max-ties", dtype="float32")["before"] == "1.6.0"


def test_a_newer_schema_asks_for_an_upgrade(tmp_path):
    rows = schema.TABLES["cases"].empty_table().replace_schema_metadata({schema.VERSION_KEY: "2"})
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
