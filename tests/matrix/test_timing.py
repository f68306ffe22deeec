"""Paired measurement. How fast or how sensitive it is, the benchmarks in scripts/ show."""

import json
import math
import random
import statistics
import subprocess

import pandas as pd
import pytest
from product import COMMAND, changes, gradwatch

from matrix.quiet import alone
from matrix.timing.estimate import estimate, is_settled
from suites.benchmarks.program import IMPORTS, program
from suites.workloads import workloads


def simulated(generator, ratio):
    """A machine that drifts by half, processes that differ by 3%, and one slice in ten tripled."""
    first, second = [], []
    while not is_settled(first, second):
        drift = [generator.uniform(1, 1.6) for _ in range(10)]
        for rounds, speed in ((first, 1), (second, ratio)):
            bias = speed * generator.lognormvariate(0, 0.03)
            rounds.append([mood * bias * generator.choice([1] * 9 + [3]) for mood in drift])
    return estimate(first, second)


def test_the_rule_on_a_simulated_noisy_machine():
    generator = random.Random(0)
    assert statistics.mean(simulated(generator, 1).significant for _ in range(1000)) <= 0.01
    assert statistics.mean(simulated(generator, 1.2).significant for _ in range(1000)) >= 0.95


def test_the_interval_is_students_on_the_rounds():
    logs = [0.1, 0.2, 0.3, 0.4, 0.5]
    found = estimate([[1.0]] * 5, [[math.exp(log)] for log in logs])
    margin = 2.776 * math.sqrt(0.025 / 5)
    expected = [math.exp(0.3 + side * margin) for side in (0, -1, 1)]
    assert [found.ratio, found.low, found.high] == pytest.approx(expected)


def test_no_claim_rests_on_few_processes():
    assert not estimate([[1.0]] * 4, [[2.0]] * 4).significant
    assert estimate([[1.0]] * 5, [[2.0]] * 5).significant


def test_every_workload_runs_on_the_newest_release(new_python):
    assert len({case.op for case in workloads()}) >= 40
    stages = [stage for case in workloads() for stage in program(case, "cpu")]
    subprocess.run([new_python, "-"], input="\n".join([IMPORTS, *stages]), text=True, check=True)


def test_time_gives_ratios_from_stored_samples_in_fresh_processes(old_python, tmp_path):
    parents = tmp_path / "parents"
    setups = {
        "crashes": "import ctypes; ctypes.string_at(0)",
        "hangs": "while True: pass",
        "turns-grad-off": "torch.set_grad_enabled(False)",
        "plain": f"import os; print(os.getppid(), file=open({str(parents)!r}, 'a'), flush=True)",
    }
    (tmp_path / "cases.toml").write_text(
        "\n".join(
            f"[[case]]\nname = '{name}'\nexpr = 'x * 2'\ninputs.x = 1\nsetup = '''{setup}'''"
            for name, setup in setups.items()
        )
    )
    options = ["--cases", tmp_path / "cases.toml", "--timeout=2", "--json", "--results", tmp_path]
    done = gradwatch("time", old_python, old_python, *options)
    assert "crashes, hangs, turns-grad-off" in done.stderr

    rows = json.loads(done.stdout)
    assert [(row["case"], row["pass"]) for row in rows] == [
        ("plain", "forward"),
        ("plain", "forward_backward"),
    ]
    stored = pd.read_parquet(tmp_path / "comparisons").query("case == 'plain'")
    for row, (_, samples) in zip(rows, stored.iterrows(), strict=True):
        assert row["low"] <= row["ratio"] <= row["high"]
        assert row["ratio"] == estimate(samples["base_samples"], samples["samples"]).ratio
        assert samples["threads"] == 1
    assert len(set(parents.read_text().split())) == 2 * max(row["rounds"] for row in rows)
    assert changes(tmp_path) == []


def test_run_pairs_exactly_the_suspects(founding_store):
    times = pd.read_parquet(founding_store / "timings").dropna(subset="seconds")
    times = times.pivot(index=["case", "pass"], columns="version", values="seconds").dropna()
    suspects = times[~(times["1.7.0"] / times["1.6.0"]).between(1 / 1.1, 1.1)]
    paired = pd.read_parquet(founding_store / "comparisons")
    assert sorted(zip(paired["case"], paired["pass"], strict=True)) == sorted(suspects.index)
    assert set(zip(paired["base_version"], paired["version"], strict=True)) == {("1.6.0", "1.7.0")}


def test_a_baseline_is_paired_with_every_timed_case_once(founding_store, tmp_path):
    arguments = ["1.7.0", "--baseline=1.6.0", "--op=abs", "--device=cpu", "--results", tmp_path]
    for _ in range(2):
        gradwatch("run", *arguments)
        assert list(pd.read_parquet(tmp_path / "comparisons")["base_version"]) == ["1.6.0"] * 8


def test_other_work_waits_while_something_is_timed(old_python, tmp_path):
    arguments = ["run", old_python, "--op=neg", "--device=cpu", "--results", tmp_path]
    with alone():
        process = subprocess.Popen([COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
        assert any("Waiting while another gradwatch is timing" in line for line in process.stderr)
        assert not (tmp_path / "observations").exists()
    process.communicate()
    assert process.returncode == 0
