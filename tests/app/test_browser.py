"""The dashboard in a real browser."""

import csv
import subprocess

import pytest
from made_up import add, own_case, ran
from playwright.sync_api import expect
from product import COMMAND, NEWEST, run_cases, served

from gradwatch.nightly import nights
from gradwatch.store.store import Store
from gradwatch_suites.core.outcome import Outcome

HOSTILE = "<img src=x> **bold** [link](y) & :red[z]"


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def row(page, text):
    return page.get_by_role("row").filter(has_text=text).first


def select(page, label, option):
    box = page.get_by_role("combobox", name=label, exact=True)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=option, exact=True).click()


def test_what_changed_and_when(page, published):
    page.goto(published)
    expect(page.get_by_text(f"AMD): 53 builds, 1.0.0 to {NEWEST}.")).to_be_visible()
    expect(page.get_by_role("heading", name=f"New in {NEWEST}")).to_be_visible()
    expect(row(page, "std of a constant")).to_contain_text("NaN in 1.0.0 to 1.6.0, then 0 in 1.7.0")
    expect(row(page, "ldexp with an integer exponent")).to_contain_text("Fixed in 2.14.0")
    expect(page.get_by_text("elu at NaN: gradient 1 → NaN").first).to_be_hidden()
    page.get_by_text("Only at NaN, inf, overflow or empty inputs").click()
    expect(page.get_by_text("elu at NaN: gradient 1 → NaN").first).to_be_visible()

    # The fixes in a finding that is led by another kind of change are counted too.
    page.locator("a[href*='release=2.14.0&kind=fixed']").click()
    expect(row(page, "clamp (equal bounds)")).to_contain_text("9 fixed")
    expect(page).to_have_title("What changed in 2.14.0 · gradwatch")
    select(page, "Kind", "all kinds")
    expect(row(page, "normalize at a zero vector")).to_contain_text("vector, in float16")
    expect(page.get_by_text("see above")).to_have_count(0)
    follow(page, "Changes")
    expect(page).to_have_url(f"{published}/")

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
    page.get_by_role("link", name="Ways of differentiating").click()
    expect(row(page, "std-at-zeros-forward")).to_contain_text("∅ unsupported")
    select(page, "dtype", "float64")
    page.get_by_role("link", name="Worth a look").click()
    row(page, "std-constant-dim").get_by_role("link", name="✗ wrong NaN").click()
    expect(page).to_have_url(f"{published}/case?case=std-constant-dim&dtype=float64")
    select(page, "Case", "std-constant")
    expect(page).to_have_url(f"{published}/case?case=std-constant&dtype=float64")


def test_search_gives_a_verdict_only_for_a_close_match(page, published):
    first = page.locator(".gw-answer").first
    page.goto(f"{published}/search?q=layer norm nan")
    expect(first).to_contain_text("A hand-written layer norm")
    expect(first).to_contain_text("only for code that is written like this")
    page.get_by_role("textbox").fill("my loss is nan")
    page.keyboard.press("Enter")
    expect(page.get_by_text("these are the commonest causes")).to_be_visible()
    expect(page.locator(".gw-answer b")).to_have_count(0)
    follow(page, "Next")
    expect(page.get_by_text("11 to 20 of")).to_be_visible()
    page.get_by_role("textbox").fill("softmaxx")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Did you mean softmax")).to_be_visible()


def downloads(page):
    """Return the name and the text of a comparison's Markdown, and the rows of its CSV."""
    found = []
    for name in ("Download Markdown", "Download CSV"):
        with page.expect_download() as download:
            page.get_by_role("button", name=name).click()
        found.append(download.value)
    markdown, table = (each.path().read_text() for each in found)
    return found[0].suggested_filename, markdown, list(csv.DictReader(table.splitlines()))


def test_what_an_upgrade_changes(page, published):
    page.goto(published)
    follow(page, "I'm upgrading. What changes?")
    select(page, "From", "1.12.1")
    expect(page).to_have_url(f"{published}/compare?from=1.12.1")
    expect(page.get_by_role("heading", name=f"Between 1.12.1 and {NEWEST}").first).to_be_visible()
    expect(page.get_by_role("row").nth(1)).to_contain_text("✗ broke")
    expect(row(page, "clamp at its bounds")).to_contain_text("Upstream, in 2.14.0, intended")
    expect(row(page, "ldexp")).to_contain_text("Upstream, in 2.11.0, not intended")
    expect(row(page, "ldexp")).to_contain_text("Upstream, in 2.14.0")
    _, markdown, rows = downloads(page)
    assert "`clamp at its bounds: gradient 1 → [0, 1, 0]`" in markdown
    assert {"broke", "fixed", "changed", "slower", "faster"} <= {line["kind"] for line in rows}


def test_what_a_plain_backward_pass_meets_comes_before_other_ways_of_differentiating(
    page, published
):
    page.goto(f"{published}/compare?from=2.9.1&to=2.16.0")
    expect(row(page, "clamp at its bounds")).to_be_visible()
    rows = page.get_by_role("row").all_text_contents()
    clamp = next(at for at, text in enumerate(rows) if "clamp at its bounds" in text)
    assert clamp < 10
    assert not any("under vmap" in text for text in rows[:clamp] if "✗ broke" not in text)


def test_a_downgrade_of_one_operator_says_what_it_is(page, published):
    page.goto(f"{published}/compare?from=2.14&to=v2.9&op=linalg.det")
    expect(page).to_have_title("What changes in det from 2.14.1 to 2.9.1 · gradwatch")
    expect(row(page, "det of a 1 × 1 zero").first).to_contain_text("Going back undoes what 2.12.0")
    expect(page.get_by_text("intended")).to_have_count(0)
    name, markdown, rows = downloads(page)
    assert name == "torch-2.14.1-to-2.9.1-det.md"
    assert markdown.startswith("# What changes in `det` from")
    assert "This is a downgrade" in markdown
    assert "intended" not in markdown
    assert {line["intended"] for line in rows} == {""}


def test_what_is_still_wrong(page, published):
    page.goto(published)
    follow(page, "What is still wrong today?")
    expect(page.get_by_role("heading", name=f"What is still wrong in {NEWEST}")).to_be_visible()
    expect(row(page, "pdist without rows")).to_have_count(0)  # it is folded, as an extreme input
    expect(page.get_by_role("row").nth(1)).to_contain_text("rrelu in training, under checkpointing")
    expect(row(page, "det of a singular")).to_contain_text("another CPU may give another")
    expect(row(page, "det of a singular")).to_contain_text("1.0.0, the oldest build that ran it")
    expect(row(page, "1e+12")).to_contain_text("normalize")
    explosions = page.get_by_role("table").filter(has_text="1e+12")
    expect(explosions.last).not_to_contain_text("you expect")
    select(page, "Operator", "kl_div")
    expect(row(page, "NaN")).to_contain_text("1.13.0")
    expect(row(page, "NaN")).not_to_contain_text("1.0.0")


def test_did_it_get_slower(page, published):
    page.goto(published)
    follow(page, "Did it get slower?")
    expect(page.get_by_test_id("stVegaLiteChart").first).to_contain_text("transformer-step")
    slowdown = row(page, "initialising by trunc_normal_")
    expect(slowdown.first).to_contain_text("paired directly")
    expect(slowdown.first).to_contain_text("On x86_64 avx2 AMD.")
    slowdown.first.get_by_role("link").first.click()
    expect(page.get_by_role("heading", name="Between 2.11.0 and 2.12.1").first).to_be_visible()

    page.goto(f"{published}/speed?op=std")
    expect(row(page, "1.7.1 over 1.6.0")).to_contain_text("▲ slower")
    expect(row(page, "1.7.1 over 1.6.0")).to_contain_text("▼ faster")
    charts = page.get_by_test_id("stVegaLiteChart")
    expect(charts).to_have_count(2)
    for name in ("std-large-boundary", "std-large-ordinary"):
        expect(charts.last).to_contain_text(name)
    select(page, "From", "2.0.1")
    expect(row(page, "1.35× the time (0.935 to 1.94)")).to_contain_text("not confirmed")
    expect(page.get_by_text("A change is confirmed when")).to_be_visible()
    expect(row(page, "1.7.1 over 1.6.0")).to_have_count(0)
    select(page, "To", "2.0.1")
    expect(page.get_by_text("A ratio of times takes two builds")).to_be_visible()
    expect(page.get_by_test_id("stCode")).to_have_count(0)


def test_nothing_is_cut_off_on_a_phone(page, published):
    page.set_viewport_size({"width": 390, "height": 800})
    titles = set()
    for path in ("", "grid?op=std", "wrong", "speed", "compiled", "case?case=std-constant"):
        page.goto(f"{published}/{path}")
        page.wait_for_selector(".gw-table")
        page.wait_for_selector('[data-test-script-state="notRunning"]')
        boxes = page.locator(".gw-scroll, [data-testid=stMain]")
        assert not boxes.evaluate_all("all => all.some(e => e.scrollWidth > e.clientWidth + 1)")
        titles.add(page.title())
    assert len(titles) == 6
    plot = page.locator("[data-testid=stVegaLiteChart] .mark-line").first
    expect(plot).to_be_visible()
    assert plot.bounding_box()["width"] > 200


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
    expect(page.get_by_role("table")).to_have_count(0)
    page.goto(f"{published}/?op=std")
    expect(row(page, "std at a constant input: gradient NaN → 0")).to_be_visible()


@pytest.mark.exhaustive
def test_devices_side_by_side_and_the_nights(page, tmp_path):
    store, gpu = Store(tmp_path), {"device": "cuda", "hardware": HOSTILE}
    add(store, "2.0.0", ran(0.5, 0.5, 0))
    nights.add(store, nights.Night(failures=[HOSTILE, "The index is down."]))
    with served("--results", tmp_path) as url:
        page.goto(f"{url}/compare")
        expect(page.get_by_text("Only one build is stored here")).to_be_visible()
        follow(page, "CUDA")
        expect(page.get_by_text("nothing is known about whether they agree")).to_be_visible()
        expect(page.get_by_text("--device cuda --results FOLDER")).to_be_visible()
        expect(page.get_by_text("✓")).to_have_count(0)
        follow(page, "Changes")
        expect(page.get_by_text("The last night had 2 failures")).to_be_visible()
        expect(page.get_by_text("stale")).to_have_count(0)
        follow(page, "See the nights.")
        expect(row(page, "failed").locator("pre")).to_have_text([HOSTILE, "The index is down."])

        add(store, "2.0.0", Outcome("crashed", error=HOSTILE), **gpu)
        add(store, "2.1.0", ran(0.5, 0.5, 0))
        add(store, "2.1.0", Outcome("unsupported"), **gpu)
        add(store, "2.2.0", ran(0.5, 0.5, 0), hardware="a CPU without the user's case")
        for device in ({}, gpu):
            add(store, "2.2.0", ran(2), own_case(), **device)
        follow(page, "CUDA")
        expect(page.get_by_text("They differ in 0 of the 1 case that both ran")).to_be_visible()
        expect(page.get_by_text("No built-in case has run on CUDA for 2 builds")).to_be_visible()
        page.goto(f"{url}/cuda?build=2.0")
        cells = row(page, "max at a tie").get_by_role("cell")
        expect(cells.nth(1)).to_have_text("✓ ok [0.5, 0.5, 0]")
        expect(cells.nth(2)).to_have_text("↯ crashed ✗ wrong")
        cells.first.get_by_role("link").click()
        expect(row(page, "crashed")).to_contain_text(HOSTILE)
        expect(page.locator("img[src=x]")).to_have_count(0)
        follow(page, "Your cases")
        expect(row(page, "mine")).to_contain_text("2 in 2.2.0")


@pytest.mark.exhaustive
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


def test_an_upgrade_shows_random_streams_and_signatures(page, published):
    page.goto(f"{published}/compare?from=2.6.0&to=2.7.0")
    expect(row(page, "lr_scheduler.StepLR: verbose is gone")).to_contain_text("api-changed")
    row(page, "multinomial (one each").get_by_role("link").first.click()
    expect(page.get_by_role("columnheader", name="Draws")).to_be_visible()
    expect(page.get_by_text("torch.manual_seed(0)")).to_be_visible()


def test_where_a_gradient_holds(page, published):
    page.goto(f"{published}/accuracy")
    expect(row(page, "torch.asinh(x)")).to_contain_text("up to 255.9")
    expect(row(page, "torch.special.erfcx(x)")).to_contain_text("not run")
    follow(page, "atan2")
    expect(page.locator(".vega-embed")).to_have_count(4)
    expect(row(page, "not-finite")).to_contain_text("float16")
    page.goto(f"{published}/accuracy?op=tanh&beside=1.6.0")
    expect(page.get_by_role("heading", name="1.6.0")).to_have_count(4)
    expect(page.get_by_text("torch's formula fails in these ranges")).to_be_visible()
    page.goto(f"{published}/accuracy?op=hardsigmoid&order=2")
    expect(page.get_by_text("says nothing of a build that didn't run it")).to_be_visible()
