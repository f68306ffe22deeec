"""The dashboard in a real browser."""

import csv
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from made_up import add, ran
from playwright.sync_api import expect
from product import COMMAND, NEWEST, run_cases, served

from matrix.nightly import nights
from matrix.store.store import Store
from suites.benchmarks.outcome import Outcome

HOSTILE = "<img src=x> **bold** [link](y) & :red[z]"


@pytest.fixture(scope="module")
def published():
    with served() as url:
        yield url


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def row(page, text):
    return page.get_by_role("row").filter(has_text=text).first


def select(page, label, option):
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=option, exact=True).click()


def test_what_changed_and_when(page, published):
    page.goto(published)
    expect(page.get_by_text(f"53 builds, 1.0.0 to {NEWEST}. CUDA: not run")).to_be_visible()
    expect(page.get_by_role("heading", name=f"New in {NEWEST}")).to_be_visible()
    expect(row(page, "std of a constant")).to_contain_text("NaN in 1.0.0 to 1.6.0, then 0 in 1.7.0")
    follow(page, "1.10.0")
    expect(row(page, "det of a 1 × 1 zero")).to_contain_text("✗ broke")
    expect(row(page, "det of a 1 × 1 zero")).to_contain_text("Upstream, not intended")
    page.reload()
    row(page, "det of a 1 × 1 zero").get_by_role("link", name="broke").click()
    expect(row(page, "det-at-zero-row")).to_be_visible()
    page.go_back()
    expect(row(page, "maximum at (0, 0)")).to_be_visible()


def test_is_it_torch_or_me(page, published, new_python):
    page.goto(published)
    follow(page, "I get NaN. Is it torch or me?")
    page.get_by_role("textbox").fill("std nan")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{published}/search?q=std+nan")
    follow(page, "std of a constant tensor gives a NaN gradient")
    expect(page.get_by_role("heading", name="The safe form, as measured")).to_be_visible()
    expect(page.get_by_text("The first release with the fix is 1.7.0")).to_be_visible()
    expect(row(page, "1.0.0 to 1.6.0")).to_contain_text("x: [NaN, NaN, NaN, NaN, NaN]")
    expect(page.get_by_text("the rule picks the subgradient of least norm")).to_be_visible()
    expect(page.get_by_role("link", name="#45468")).to_be_visible()
    expect(page.get_by_text("gradwatch bisect std-constant")).to_be_visible()
    expect(page.get_by_text(f"1.7.0 to {NEWEST}: slope 0")).to_be_visible()
    source = page.get_by_test_id("stCode").first.inner_text()
    assert "tensor([0., 0., 0., 0., 0.])" in subprocess.check_output(
        [new_python, "-c", source], text=True
    )

    follow(page, "All cases of std")
    cells = row(page, "std-constant-dim").get_by_role("cell")
    expect(cells).to_have_text(["std-constant-dim", "✗ wrong NaN", "✓ ok 0"])
    expect(row(page, "std-at-zeros-forward")).to_contain_text("∅ unsupported")
    select(page, "dtype", "float64")
    expect(page).to_have_url(f"{published}/grid?op=std&dtype=float64")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("LayerNorm", "F.layer_norm is safe on a constant input"),
        ("RuntimeError: Function 'StdBackward0' returned nan values", "std of a constant tensor"),
        ("normalise", "Did you mean normalize"),
    ],
)
def test_search(page, published, query, found):
    page.goto(f"{published}/search?q={query}")
    expect(page.get_by_text(found).first).to_be_visible()


def test_what_an_upgrade_changes(page, published):
    page.goto(published)
    follow(page, "I'm upgrading. What changes?")
    select(page, "From", "1.12.1")
    expect(page).to_have_url(f"{published}/compare?from=1.12.1")
    expect(page.get_by_role("heading", name=f"Between 1.12.1 and {NEWEST}")).to_be_visible()
    expect(page.get_by_role("row").nth(1)).to_contain_text("✗ broke")
    expect(row(page, "clamp at its bounds")).to_contain_text("Upstream, intended")
    texts = []
    for name in ("Download Markdown", "Download CSV"):
        with page.expect_download() as download:
            page.get_by_role("button", name=name).click()
        texts.append(download.value.path().read_text())
    assert "`clamp at its bounds: gradient 1 → [0, 1, 0]`" in texts[0]
    kinds = {line["kind"] for line in csv.DictReader(texts[1].splitlines())}
    assert {"broke", "fixed", "changed", "slower", "faster"} <= kinds


def test_what_is_still_wrong(page, published):
    page.goto(published)
    follow(page, "What is still wrong today?")
    expect(page.get_by_role("heading", name=f"What is still wrong in {NEWEST}")).to_be_visible()
    expect(row(page, "pdist")).to_contain_text("a crash")
    expect(row(page, "[4, -2, -2, 1]")).to_contain_text("1.0.0 or earlier")
    expect(row(page, "1e+12")).to_contain_text("normalize")


def test_did_it_get_slower(page, published):
    page.goto(published)
    follow(page, "Did it get slower?")
    expect(row(page, "1.7.1 over 1.6.0")).to_contain_text("▲ slower")
    expect(row(page, "1.7.1 over 1.6.0")).to_contain_text("▼ faster")
    charts = page.get_by_test_id("stVegaLiteChart")
    expect(charts).to_have_count(2)
    for name in ("std-large-boundary", "std-large-ordinary"):
        expect(charts.last).to_contain_text(name)


def test_cuda_that_was_not_run_never_looks_like_a_pass(page, published):
    page.goto(published)
    follow(page, "Does CUDA agree with CPU?")
    expect(page.get_by_text("nothing is known about whether they agree")).to_be_visible()
    expect(page.get_by_text("--device cuda")).to_be_visible()
    expect(page.get_by_text("✓")).to_have_count(0)


def test_does_torch_compile_agree_with_eager(page, published):
    page.goto(published)
    follow(page, "Does torch.compile agree with eager?")
    found = row(page, "avg_pool1d with ceil_mode")
    expect(found).to_contain_text("Right in eager mode, and wrong in inductor")
    found.get_by_role("link").click()
    expect(page.get_by_role("heading", name="under inductor")).to_be_visible()
    expect(page.get_by_text("--execution=inductor")).to_be_visible()


def test_stale_links_get_help(page, published):
    page.goto(f"{published}/case?case=std-constnt")
    follow(page, "std-constant")
    expect(page.get_by_text("The first release with the fix")).to_be_visible()
    page.goto(f"{published}/compare?from=0.4.1")
    expect(page.get_by_text("Nothing is stored here for 0.4.1")).to_be_visible()
    page.goto(f"{published}/?op=std")
    expect(row(page, "std at a constant input: gradient NaN → 0")).to_be_visible()


def test_devices_side_by_side_and_the_nights(page, tmp_path):
    store = Store(tmp_path)
    add(store, "2.0.0", ran(0.5, 0.5, 0))
    add(store, "2.0.0", Outcome("crashed", error=HOSTILE), device="cuda", hardware=HOSTILE)
    add(store, "2.1.0", ran(0.5, 0.5, 0))
    add(store, "2.1.0", ran(*[0] * 5, output=[0]), "std-constant")
    nights.add(store, nights.Night(failures=[HOSTILE], date=datetime.now(UTC) - timedelta(3)))
    with served("--results", tmp_path) as url:
        page.goto(url)
        expect(page.get_by_text("The nightly job last ran 3 days ago")).to_be_visible()
        follow(page, "See the nights.")
        expect(row(page, "failed")).to_contain_text(HOSTILE)
        page.goto(f"{url}/cuda")
        cells = row(page, "max at a tie").get_by_role("cell")
        expect(cells.nth(1)).to_have_text("✓ ok [0.5, 0.5, 0]")
        expect(cells.nth(2)).to_have_text("↯ crashed ✗ wrong")
        expect(page.get_by_text("CUDA wasn't run for 1 build")).to_be_visible()
        cells.first.get_by_role("link").click()
        expect(row(page, "crashed")).to_contain_text(HOSTILE)
        expect(page.locator("img[src=x]")).to_have_count(0)


def test_new_results_appear_while_two_runs_write_and_their_text_stays_text(
    page, founding_store, tmp_path
):
    results = tmp_path / "results"
    with served("--results", results) as url:
        page.goto(url)
        expect(page.get_by_text("Nothing has been measured yet")).to_be_visible()
        command = [
            COMMAND,
            "run",
            "1.7.0",
            "1.6.0",
            "--op=max",
            "--no-timing",
            "--results",
            results,
        ]
        runs = [subprocess.Popen([*command, "--device=cpu"]) for _ in range(2)]
        while any(run.poll() is None for run in runs):
            page.reload()
            expect(page.get_by_role("heading", level=1)).to_be_visible()
        assert [run.returncode for run in runs] == [0, 0]
        text = f"[[case]]\nname = '{HOSTILE}'\nexpr = 'x.std()'\ninputs = {{ x = [1, 1] }}"
        run_cases(tmp_path, text, "1.6.0", "1.7.0")
        page.reload()
        expect(row(page, "max at a tie")).to_contain_text("22 changed")
        page.get_by_role("link", name=f"{HOSTILE}: gradient NaN → 0").click()
        expect(page.get_by_role("heading", name=f"{HOSTILE} (your case)")).to_be_visible()
        expect(page.locator("img[src=x]")).to_have_count(0)
