"""Pages that once misled, or lost the reader's place."""

import csv
import re

import pytest
from made_up import add, own_case, ran
from playwright.sync_api import expect
from product import NEWEST, gradwatch, served

from gradwatch.analysis.findings import findings
from gradwatch.analysis.history import History
from gradwatch.folders import PUBLISHED
from gradwatch.store.store import Store
from gradwatch_suites.core.outcome import Outcome


def row(page, text):
    return page.get_by_role("row").filter(has_text=text).first


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {name}").click()
    return download.value.path().read_text()


def test_a_finding_cites_only_the_threads_of_the_case_that_it_shows():
    changes = History(Store(PUBLISHED)).changes()
    leads = findings(changes)
    assert leads["threads"].map(len).sum() > 100
    assert leads["threads"].tolist() == changes["threads"][leads.index].tolist()


def test_a_break_is_not_called_intended_for_another_cases_sake(page, published):
    page.goto(f"{published}/compare?from=1.6.0&to=2.0.1")
    dist = page.get_by_role("row").filter(has_text=re.compile(r"broke\s*dist \("))
    expect(dist).to_have_count(1)
    expect(dist).not_to_contain_text("Upstream")


def test_the_newest_breaks_come_first_and_the_full_list_says_which_are_fixed(page, published):
    page.goto(published)
    lately = page.get_by_role("table").first
    expect(lately.get_by_role("row").nth(1)).to_contain_text("In 2.15.0")
    expect(lately).to_contain_text("In 2.5.0")
    page.get_by_role("link", name="Everything that broke").click()
    expect(page.get_by_role("heading", name="What broke in PyTorch")).to_be_visible()
    rows = page.get_by_role("row").filter(has_text="✗ broke")
    expect(rows.first).to_contain_text("No measured build has a fix")
    assert all(re.search("[Ff]ix|Gone in", text) for text in rows.all_text_contents())


@pytest.mark.parametrize(
    ("before", "after", "execution"),
    [(NEWEST, "2.17.0.dev20261201", "inductor"), ("2.15.0", "2.16.0.dev20260901", "eager")],
)
def test_any_break_of_a_night_is_on_the_first_page(page, users_store, before, after, execution):
    for version, outcome in [(before, ran(0.5, 0.5, 0)), (after, ran(7, 7, 0))]:
        add(users_store, version, outcome, hardware="a runner", execution=execution)
    with served() as url:
        page.goto(url)
        first = page.get_by_role("row").nth(1)
        expect(first).to_contain_text("On cpu (a runner)")
        first.get_by_role("link", name="1 broke").click()
        expect(row(page, "max-ties")).to_contain_text("[7, 7, 0]")


def test_the_page_on_compiling_says_how_much_it_covers(page, published):
    page.goto(f"{published}/compiled")
    expect(
        page.get_by_text(re.compile(r"inductor ran [\d,]+ of this build's .* 11%"))
    ).to_be_visible()
    page.goto(f"{published}/compiled?op=soft_margin_loss")
    found = row(page, "at (-100, 1)")
    expect(found).to_contain_text("Neither is blamed")
    expect(found).to_contain_text("The expected gradient is -1")
    expect(page.get_by_text("--execution inductor --op soft_margin_loss")).to_be_visible()
    page.goto(f"{published}/compiled?op=Adam")
    expect(page.get_by_text("nothing is known about whether they agree")).to_be_visible()


@pytest.mark.parametrize(
    ("query", "execution"),
    [("from=2.13.0&to=2.14.0&op=clamp", "eager"), ("from=2.13.0&to=2.16.0&op=clamp", "inductor")],
)
def test_a_download_has_what_the_page_shows(page, published, query, execution):
    page.goto(f"{published}/compare?{query}&execution={execution}")
    markdown, table = downloaded(page, "Markdown"), downloaded(page, "CSV")
    rows = [each for each in csv.DictReader(table.splitlines()) if each["impact"]]
    assert len(rows) > 3
    assert {each["execution"] for each in rows} == {execution}
    headings = " ".join(page.get_by_role("heading", name="Behaviour on").all_text_contents())
    for each in rows:
        assert f"({each['hardware']})" in headings
        assert f"`{each['case']}`" in markdown
    assert ("under inductor" in markdown.partition("\n")[0]) == (execution == "inductor")


def test_the_grid_says_what_changed_and_keeps_the_readers_place(page, published):
    page.goto(f"{published}/grid?op=interpolate")
    expect(row(page, "interpolate-nearest-1d")).to_contain_text("output [1, 2, 3] → [1, 1, 2]")
    page.get_by_role("link", name=re.compile(r"^Wrong: \d+")).click()
    expect(page.get_by_text("These are wrong in some measured build")).to_be_visible()
    rows = page.locator(".gw-grid").first.get_by_role("row")
    assert all("✗ wrong" in text for text in rows.all_text_contents()[1:])
    link = rows.nth(30).get_by_role("link").first
    name = link.text_content()
    link.click()
    expect(page.get_by_role("heading", name="Reproducer")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name=name, exact=True)).to_be_in_viewport()

    page.goto(f"{published}/case?case=interpolate-117f8-control&dtype=float64")
    expect(page.get_by_text("a weighted sum of the output")).to_be_visible()
    expect(page.get_by_text("A simpler case seems to show the same fault")).to_be_visible()
    into_the_grid = page.locator("a.gw-inside[href*='grid']").evaluate_all(
        "all => all.map(a => a.href)"
    )
    assert len(into_the_grid) == 2
    assert all("dtype=float64" in each for each in into_the_grid)


def test_the_grid_clears_only_the_series_that_it_shows(page, published):
    page.goto(f"{published}/grid?op=avg_pool1d&show=wrong")  # which only inductor gets wrong
    notice = page.locator(".gw-notice").filter(has_text="None of these cases was judged wrong")
    expect(notice).to_contain_text("on cpu (x86_64 avx512 AMD). That says nothing of other")


def test_the_second_cpu_has_its_name_and_its_findings(page, published):
    page.goto(published)
    page.get_by_role("combobox").click()
    page.get_by_role("combobox").fill("Intel")
    page.get_by_role("option", name="Intel").click()
    expect(page).to_have_url(f"{published}/?device=cpu+%28x86_64+avx512%29")
    page.locator("a[href*='release=1.7.0&kind=fixed&device=cpu+%28x86_64+avx512%29']").click()
    expect(row(page, "std at a constant input")).to_contain_text("NaN → 0")
    expect(page.get_by_text("another series")).to_have_count(0)


def test_a_users_nan_stands_out_and_a_dropped_case_can_be_hidden(page, store):
    add(store, "2.0.0", ran(5), own_case("dropped", grad={"x": [2.0]}))
    add(store, "2.0.0", ran(float("nan")), own_case("undefined", expr="x * 3"))
    error = Outcome("raised", "forward", "RuntimeError: no such thing")
    add(store, "2.0.0", error, own_case("failing", expr="x * 4"))
    results = ["--results", store.folder]
    with served(*results) as url:
        page.goto(f"{url}/mine")
        expect(row(page, "undefined").locator(".gw-bad").first).to_have_text("! NaN")
        expect(row(page, "failing").locator(".gw-bad").first).to_have_text("! error")
        expect(row(page, "failing")).to_contain_text("no such thing")
        expect(row(page, "dropped")).to_contain_text("✗ wrong")
        assert "called 'droped'" in gradwatch("hide", "droped", *results, status=2).stderr
        gradwatch("hide", "dropped", *results)
        page.reload()
        expect(page.get_by_text("Hidden: 1")).to_be_visible()
        expect(row(page, "dropped")).to_have_count(0)
        page.goto(f"{url}/wrong")
        expect(page.get_by_text("Silent explosions")).to_be_visible()
        expect(row(page, "dropped")).to_have_count(0)
        gradwatch("hide", "--undo", "dropped", *results)
        page.reload()
        expect(row(page, "dropped")).to_contain_text("and you expect 2")
