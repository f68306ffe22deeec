"""Several nights against an index on loopback, with real uv and real torch."""

import json
import subprocess

from made_up import add
from nightly_index import nightly
from packaging.version import Version
from product import (
    COMMAND,
    exported,
    gradwatch,
)

from matrix.history.history import History
from matrix.nightly import nights
from matrix.nightly.tonight import in_order
from matrix.store.store import Store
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
    assert len(History(store).changes()) == 1
    assert json.loads(gradwatch("nightly", "--json", *options).stdout) == []
    assert History(store).changes().empty


def test_new_releases_are_due_and_old_ones_are_not():
    releases = [Version(v) for v in ("2.15.0", "2.16.0", "2.16.1", "2.17.0")]
    first, rest = in_order(releases, [Version(nightly(1)), Version(nightly(2))], PUBLISHED)
    assert list(map(str, first + rest)) == ["2.17.0", nightly(2), nightly(1), "2.16.1"]
