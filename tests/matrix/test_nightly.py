"""Several nights against an index on loopback, with real uv and real torch."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from made_up import add, add_pair, ran
from nightly_index import nightly
from packaging.version import Version
from product import COMMAND, built_in, exported, gradwatch

from matrix.builds.index import Index
from matrix.errors import Unavailable
from matrix.history.history import History
from matrix.nightly import news, nights
from matrix.nightly.due import in_order
from matrix.nightly.nights import Night
from matrix.store.store import Store
from suites import catalog
from suites.benchmarks.outcome import Outcome

PUBLISHED = Version("2.16.0")


def test_a_run_of_nights(index, old_python, nan_python, own_cache, tmp_path):
    results = tmp_path / "results"
    options = ["--op=std_mean", "--device=cpu", "--results", results]
    secret_url = index.url.replace("://", "://me:s3cret@")

    def night(*more, status=0):
        done = gradwatch("nightly", "--index", secret_url, *options, *more, status=status)
        assert "s3cret" not in done.stdout + done.stderr
        summary = max(results.glob("nightly/*.json"))
        assert summary.with_suffix(".md").read_text().strip() == done.stdout.strip()
        return json.loads(summary.read_text()) | {"text": done.stdout}

    for day in (1, 2, 3):
        index.add(old_python, day)
    plan = gradwatch("nightly", "--plan", "--index", index.url, *options).stdout
    assert json.loads(plan) == [nightly(3), nightly(1), nightly(2)]
    first = night("--budget=0")
    assert (first["outcome"], first["measured"]) == ("quiet", [nightly(3)])
    assert first["left"] == [nightly(1), nightly(2)]

    index.drop(1)
    index.add(nan_python, 5)  # the 4th is missing
    broke = night()
    (finding,) = broke["findings"]
    assert broke["measured"] == [nightly(2), nightly(5)]
    assert (finding["kind"], finding["before"], finding["after"]) == (
        "broke",
        nightly(3),
        nightly(5),
    )
    assert (finding["confirmed"], finding["recovery"]) == (True, False)
    assert (
        "gradient 0 → NaN" in gradwatch("nights", "--news", "--last=1", "--results", results).stdout
    )

    assert "no new build" in night()["text"]
    assert gradwatch("nights", "--news", "--last=1", "--results", results).stdout == ""

    index.add(nan_python, 6)
    index.add(old_python, 7, extra="raise ImportError('a library is missing')")
    index.add(old_python, 8).write_bytes(b"not a zip file")
    failed = night(status=3)
    assert (failed["measured"], failed["findings"]) == ([nightly(6)], [])
    assert len(failed["failures"]) == 2
    assert "a library is missing" in failed["text"]

    index.down = True
    assert "503" in night(status=3)["text"]

    index.down = False
    index.add(old_python, 8)
    (recovery,) = night(status=3)["findings"]
    assert (recovery["recovery"], recovery["before"], recovery["after"]) == (
        True,
        nightly(6),
        nightly(8),
    )

    index.add(old_python, 7)  # it narrows the recovery, which is no news
    command = [COMMAND, "nightly", "--index", index.url, *options]
    overlapping = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in overlapping] == [0, 0]
    assert [each.outcome for each in nights.read(Store(results))[-2:]] == ["quiet", "no new build"]

    index.drop(2)
    assert (
        "already stored"
        in gradwatch("run", nightly(2), "--no-timing", "--index", index.url, *options).stderr
    )
    versions = list(dict.fromkeys(row["version"] for row in exported(results)))
    assert versions == [nightly(day) for day in (2, 3, 5, 6, 7, 8)]
    kept = [*results.rglob("*"), *own_cache.glob("environments/*/lib/*/*/torch-*/*")]
    assert not [path for path in kept if path.is_file() and b"s3cret" in path.read_bytes()]


def test_a_change_that_does_not_hold_is_not_announced(index, old_python, own_cache, tmp_path):
    results = tmp_path / "results"
    for day in (1, 2):
        index.add(old_python, day)
    options = ["--op=std_mean", "--device=cpu", "--index", index.url, "--results", results]
    gradwatch("run", "2026-12-01..2026-12-02", "--no-timing", *options)
    store = Store(results)
    run = store.read("observations", version=[nightly(2)]).iloc[0]
    details = {name: run[name] for name in ("build", "commit", "hardware")}
    glitch = Outcome("ran", shape=[], output=[0], grad={"x": [7] * 5})
    add(store, nightly(2), glitch, "std-mean-constant", **details)
    assert len(History(store).changes) == 1
    assert json.loads(gradwatch("nightly", "--json", *options).stdout) == []
    assert History(store).changes.empty


def test_the_cuda_variant_suits_the_driver_and_is_still_built(index, monkeypatch):
    for variant, day in [("cpu", 20), ("cu130", 20), ("cu129", 1), ("cu128", 19)]:
        (index.folder / f"torch-{nightly(day)}+{variant}-cp311-cp311-any.whl").touch()
    monkeypatch.setenv("GRADWATCH_NIGHTLY_INDEX", index.root)

    def variant(driver):
        (found,) = Index(driver=driver).nightlies.values()
        return found.source.rpartition("/")[2]

    assert [variant(driver) for driver in (None, "580.65", "570.1")] == ["cpu", "cu130", "cu128"]
    with pytest.raises(Unavailable, match="No CUDA nightly suits"):
        variant("470.1")


def test_new_releases_are_due_and_old_ones_are_not():
    releases = [Version(v) for v in ("2.15.0", "2.16.0", "2.16.1", "2.17.0")]
    first, rest = in_order(releases, [Version(nightly(1)), Version(nightly(2))], PUBLISHED)
    assert list(map(str, first + rest)) == ["2.17.0", nightly(2), nightly(1), "2.16.1"]


def announce(store):
    history, earlier = History(store), nights.read(store)
    found = [
        *news.findings_of(news.new_changes(history, earlier, PUBLISHED).assign(confirmed=False)),
        *news.new_speeds(history, earlier, PUBLISHED),
        *news.new_disagreements(history, earlier),
    ]
    nights.add(store, Night(findings=found))
    return [(each.kind, each.after, each.recovery) for each in found]


def test_a_release_repeats_nothing_and_a_relapse_is_news(tmp_path):
    store, good, bad = Store(tmp_path), ran(0.5, 0.5, 0), ran(1, 1, 0)
    add(store, "2.15.0", bad)
    add(store, "2.16.0", good)
    assert announce(store) == []
    for day, outcome, due in [(1, bad, "broke"), (2, good, "fixed"), (3, bad, "broke")]:
        add(store, nightly(day), outcome)
        assert announce(store) == [(due, nightly(day), due == "fixed")]
    add(store, "2.17.0", bad)
    assert announce(store) == []
    add(store, "2.17.1", good)
    assert announce(store) == [("fixed", "2.17.1", False)]


def test_other_hardware_does_not_announce_a_finding_again(tmp_path):
    store, told = Store(tmp_path), []
    for hardware in ("avx2", "avx2 AMD"):
        add(store, nightly(1), ran(1, 0, 0), hardware=hardware)
        add(store, nightly(2), ran(1, 1, 0), hardware=hardware)
        told.append(announce(store))
    assert told == [[("broke", nightly(2), False)], []]


def test_a_flood_is_one_entry(tmp_path):
    store = Store(tmp_path)
    names = {
        case.op: case.name
        for case in catalog.cases()
        if case.name.endswith("-control") and case.dtype == "float32"
    }
    for name in list(names.values())[: news.FLOOD + 1]:
        add(store, nightly(1), Outcome("raised", "forward"), name)
        add(store, nightly(2), Outcome("crashed"), name)
    assert len(announce(store)) == 1
    assert "a flood: 11 cases of 11 operators" in gradwatch("nights", "--results", tmp_path).stdout
    assert announce(store) == []


def test_a_disagreement_of_devices_is_announced_once_and_its_end_once(tmp_path):
    store, told = Store(tmp_path), []
    for day, on_gpu in enumerate([ran(0, 1, 0), ran(0, 1, 0), ran(1, 0, 0), ran(1, 0, 0)], 1):
        add(store, nightly(day), ran(1, 0, 0))
        add(store, nightly(day), on_gpu, device="cuda", hardware="a GPU")
        told += [each[1:] for each in announce(store) if each[0] == "device-dependent"]
    assert told == [(nightly(1), False), (nightly(3), True)]


def test_only_a_large_change_of_speed_is_announced(tmp_path):
    store, told = Store(tmp_path), []
    for day, ratio in enumerate([1.1, 2, 0.5], 1):
        add_pair(store, nightly(day), nightly(day + 1), ratio)
        told += announce(store) + announce(store)
    assert told == [("slower", nightly(3), False), ("faster", nightly(4), True)]
    assert built_in("std-constant").revision in nights.read(store)[2].findings[0].revisions


def test_staleness():
    now = datetime(2026, 12, 25, tzinfo=UTC)

    def said(days, **night):
        return " ".join(nights.staleness([Night(date=now - timedelta(days), **night)], None, now))

    assert said(1, newest=nightly(24)) == ""
    assert "last ran 3 days ago" in said(3)
    assert "is 15 days old" in said(0, newest=nightly(10))
    assert "1 failure" in said(0, failures=["down"])
    assert nights.staleness([], now - timedelta(91), now)
