"""Measure how fast the dashboard and the reading commands answer. docs/figures.md has results.

Usage: .venv/bin/python scripts/benchmark_dashboard.py [published|grown|large]
"""

import contextlib
import itertools
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from playwright.sync_api import Browser, Page, sync_playwright

from gradwatch.folders import PUBLISHED
from gradwatch.nightly import nights
from gradwatch.store.formats import TABLES
from gradwatch.store.store import PUBLISHED_STEM, Store
from gradwatch_suites.core.revision import revised

REPEATS = 5
NIGHTS, OBSERVATIONS = 365, 15_000_000  # of the made-up store
FULLEST = ["x86_64 avx512 AMD"]  # the published hardware that has every case
GRADWATCH = [sys.executable, "-m", "gradwatch.cli.main"]
EMPTY = """
import streamlit as st
st.session_state["runs"] = st.session_state.get("runs", 0) + 1
st.button("Again")
st.write(f"Run {st.session_state['runs']}.")
"""
# Where a link leads, and a text near the end of that page.
CLICKS = {
    "?release=1.13.0": "Operators with cases that now run",
    "search?q=std+nan": "To find the line in your own program",
    "grid?op=norm": "Findings, in all dtypes",
    "case?case=std-constant": "Bisect it, and draft a report",
    "compare?from=2.9.1&to=2.14.0": "--used-in",
    "wrong": "Silent explosions",
    "speed?op=std": "The latest confirmed changes",
    "cuda": "For a GPU host",
    "compiled": "A build that isn't listed",
    "nights": "The nightly job",
}
FIRST_PAGE = "Last measured on"
UNTIL = """([selector, href, text]) => new Promise(done => {
    const target = document.querySelector(selector), start = performance.now();
    if (href) target.href = href;
    target.click();
    const look = () => document.body.textContent.includes(text)
        ? done(performance.now() - start) : setTimeout(look, 10);
    look();
})"""


def made_up_nights(folder: Path) -> Iterator[None]:
    """Add a night to a store at each step: two devices, and a few changes every fifth night.

    The store starts as a copy of the published one. A night's rows are made up from those, for as
    many of the cases as bring a year's store to OBSERVATIONS.
    """
    shutil.copytree(PUBLISHED, folder, ignore=shutil.ignore_patterns("derived"))
    store, published, generator = Store(folder), Store(PUBLISHED), np.random.default_rng(0)
    new, old = (
        published.table("observations", version=[version], hardware=FULLEST).sort_by("revision")
        for version in ("2.16.0", "1.13.1")
    )
    held = sum(len(batch) for batch in published.batches("observations", ["version"]))
    chosen = np.sort(generator.choice(len(new), (OBSERVATIONS - held) // NIGHTS // 2, False))
    new, old = new.take(chosen), old.take(chosen)
    both, pairs = pa.concat_tables([new, old]), published.table("comparisons", version=["2.16.0"])
    is_old, on_gpu = np.zeros(len(new), bool), generator.random(len(new)) < 0.2
    previous = "2.16.0"
    for day in itertools.count():
        version = f"2.17.0.dev{date(2027, 1, 1) + timedelta(day):%Y%m%d}"
        is_old ^= (generator.random(len(new)) < 0.01) & (day % 5 == 0)
        run = {"version": version, "build": version, "previous": previous}
        for device, hardware in (("cpu", new["hardware"][0].as_py()), ("cuda", "a made-up GPU")):
            rows = both.take(
                np.arange(len(new)) + len(new) * (is_old | on_gpu & (device == "cuda"))
            )
            store.add_table(
                "observations",
                version,
                _with(rows, **run, commit="", device=device, hardware=hardware),
            )
        store.add_table(
            "comparisons", version, _with(pairs, **run, base_version=previous, base_build=previous)
        )
        nights.add(store, nights.Night(measured=[version], newest=version))
        previous = version
        yield


def half_as_many_cases_again(folder: Path) -> None:
    """Fill a store with the published history, and with a copy of every other case."""
    shutil.copytree(PUBLISHED, folder, ignore=shutil.ignore_patterns("derived"))
    store, published = Store(folder), Store(PUBLISHED)
    originals = list(published.cases().values())[::2]
    copies = [revised(replace(c, name=f"{c.name}-again", expr=f"({c.expr})")) for c in originals]
    store.add_cases(copies)
    revisions = pa.array([case.revision for case in originals])
    for rows in published.batches("observations", TABLES["observations"].names):
        places = pc.index_in(rows["revision"], revisions)
        renamed = pa.array([case.revision for case in copies]).take(places.drop_null())
        rows = pa.table(rows.filter(places.is_valid())).set_column(0, "revision", renamed)
        store.add_table("observations", PUBLISHED_STEM, rows)


def _with(rows: Any, **columns: str) -> Any:
    for name, value in columns.items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, pa.repeat(value, len(rows)))
    return rows


@contextlib.contextmanager
def served(command: list[str], option: str) -> Iterator[tuple[str, psutil.Popen]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with psutil.Popen([*command, f"{option}={port}"], stdout=subprocess.DEVNULL) as server:
        try:
            while not any(each.status == "LISTEN" for each in server.net_connections()):
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/", server
        finally:
            server.kill()


def visit(browser: Browser, url: str, text: str) -> tuple[float, Page]:
    """Time a page for a new visitor, who has nothing in the browser's cache."""
    page, start = browser.new_page(viewport={"width": 1280, "height": 800}), time.monotonic()
    page.goto(url)
    has_text = "text => document.body.textContent.includes(text)"
    page.wait_for_function(has_text, arg=text, polling=10, timeout=600_000)
    return 1000 * (time.monotonic() - start), page


def first_page(browser: Browser, url: str, text: str) -> float:
    times = []
    for _ in range(REPEATS + 1):
        taken, page = visit(browser, url, text)
        times.append(taken)
        page.close()
    return statistics.median(times[1:])


def clicked(page: Page, selector: str, href: str, text: str) -> float:
    page.wait_for_timeout(400)
    return float(page.evaluate(UNTIL, [selector, href, text]))


def empty_app(browser: Browser, folder: Path) -> tuple[float, float]:
    (folder / "empty.py").write_text(EMPTY)
    command = [sys.executable, "-m", "streamlit", "run", str(folder / "empty.py")]
    command += ["--server.headless=true", "--server.address=127.0.0.1"]
    with served([*command, "--browser.gatherUsageStats=false"], "--server.port") as (url, _):
        load, page = first_page(browser, url, "Run 1."), visit(browser, url, "Run 1.")[1]
        button = "[data-testid=stButton] button"
        reruns = [clicked(page, button, "", f"Run {count + 2}.") for count in range(REPEATS)]
        page.close()
    return load, statistics.median(reruns)


def dashboard(
    browser: Browser,
    options: list[str],
    load: float,
    rerun: float,
    add_night: Callable[[], None] | None,
) -> None:
    with served([*GRADWATCH, "app", *options], "--port") as (url, server):
        taken, page = visit(browser, url, FIRST_PAGE)
        print(f"  the very first visit: {taken / 1000:.1f} s")
        ours = first_page(browser, url, FIRST_PAGE)
        print(f"  first page: {ours:.0f} ms, {ours / load:.2f}× the empty app's {load:.0f} ms")
        for href, text in CLICKS.items():
            times = []
            for _ in range(REPEATS):
                times.append(clicked(page, "a.gw-inside", url + href, text))
                page.wait_for_timeout(300)
                page.go_back()
                page.get_by_text(FIRST_PAGE).wait_for()
            shown = f"{times[0]:.0f} at first, then {statistics.median(times[1:]):.0f}"
            print(f"  click to {href}: {shown}, of {2 * rerun + 300:.0f} ms")
        page.close()
        if add_night:
            visits = []
            for _ in range(REPEATS):
                add_night()
                taken, page = visit(browser, url, FIRST_PAGE)
                visits.append(taken / 1000)
                page.close()
            print(f"  the first visit after a new night: {statistics.median(visits):.1f} s")
        status = Path(f"/proc/{server.pid}/status").read_text()
        print(f"  server's peak: {int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e9:.2f} GB")


def terminal(options: list[str]) -> None:
    commands = (
        [sys.executable, "-c", "import pandas"],
        [*GRADWATCH, "diff", "2.9.1", "2.14.0", *options],
    )
    times: list[list[float]] = [[], []]
    for _ in range(2 * REPEATS + 1):
        for command, taken in zip(commands, times, strict=True):
            start = time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            taken.append(time.monotonic() - start)
    pandas, diff = map(statistics.median, times)
    print(f"  diff: {diff:.2f} s, {diff / pandas:.2f}× the {pandas:.2f} s of importing pandas")


def measured(*arguments: str) -> tuple[float, float]:
    """Run a command with its output thrown away, and return its seconds and its peak in GB."""
    start = time.monotonic()
    silence = subprocess.DEVNULL
    process = subprocess.Popen([*GRADWATCH, *arguments], stdout=silence, stderr=silence)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e9


def after_a_small_run() -> None:
    """Time `changes` just after one operator's made-up results have arrived, and once more."""
    published, store = Store(PUBLISHED), Store.at(None)
    firsts, seconds = [], []
    for op in ("std", "clamp", "det", "prod", "max", "norm", "pow"):
        store.add_cases(list(published.cases(op=[op]).values()))
        rows = published.table(
            "observations", op=[op], version=["2.13.0", "2.16.0"], hardware=FULLEST
        )
        store.add_table("observations", op, _with(rows, hardware="a made-up CPU"))
        firsts.append(measured("changes")[0])
        seconds.append(measured("changes")[0])
    first, warm = statistics.median(firsts), statistics.median(seconds)
    print(f"  changes after a small run: {first:.2f} s, {first / warm:.2f}× the warm {warm:.2f} s")


def export() -> None:
    for form in ("parquet", "jsonl"):
        taken, peak = measured("export", f"--format={form}")
        print(f"  export as {form}: {taken:.1f} s, with a peak of {peak:.2f} GB")


def site(folder: Path, options: list[str]) -> None:
    taken, _ = measured("site", str(folder), *options)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"  the site: {taken:.0f} s, and {size / 1e6:.0f} MB")


def benchmark(browser: Browser, size: str, folder: Path) -> None:
    print(size, flush=True)
    if size == "published":
        dashboard(browser, [], *empty_app(browser, folder), None)
        terminal([])
        export()
        site(folder / "site", [])
        after_a_small_run()
        return
    if size == "grown":
        half_as_many_cases_again(folder / size)
        dashboard(browser, [f"--results={folder / size}"], *empty_app(browser, folder), None)
        terminal([f"--results={folder / size}"])
        return
    nights_to_come, results = made_up_nights(folder / "large"), [f"--results={folder}/large"]
    for _ in range(NIGHTS):
        next(nights_to_come)
    dashboard(browser, results, *empty_app(browser, folder), lambda: next(nights_to_come))
    terminal(results)
    site(folder / "large-site", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        os.environ |= {"GRADWATCH_CACHE": f"{name}/cache", "XDG_DATA_HOME": name}
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in sys.argv[1:] or ["published", "grown", "large"]:
            benchmark(chromium, size, Path(name))
