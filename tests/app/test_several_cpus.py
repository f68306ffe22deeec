"""One history from several kinds of CPU: no finding and no case lies hidden in another series."""

import pytest
from made_up import add, add_published_again, ran
from playwright.sync_api import expect
from product import NEWEST, gradwatch, served

from gradwatch.analysis.history import History
from gradwatch.nightly import nights
from gradwatch.store.store import PUBLISHED_STEM

RIGHT, WRONG = ran(0.5, 0.5, 0), ran(7, 7, 0)


def publish(store):
    for path in store.folder.glob("*/*.parquet"):
        if not path.name.startswith(PUBLISHED_STEM):
            path.rename(path.with_name(f"{PUBLISHED_STEM}-{path.name}"))


@pytest.fixture
def swept(store):
    """A history of std on one CPU, and a later sweep of one case that moved to another halfway."""
    for version in ("2.13.0", "2.14.0", "2.15.0", NEWEST):
        add_published_again(store, version, ["std"], hardware="first")
    for version, outcome, hardware in [
        ("2.13.0", RIGHT, "first"),
        ("2.14.0", WRONG, "first"),
        ("2.14.0", WRONG, "second"),
        ("2.15.0", RIGHT, "second"),
        (NEWEST, WRONG, "second"),
    ]:
        add(store, version, outcome, hardware=hardware)
        # With these, the second CPU's builds look like mere twins of compiled ones.
        add(store, version, outcome, hardware=hardware, execution="inductor")
    publish(store)
    return store


def test_a_sweep_that_changes_cpu_halfway_gives_one_listing(swept):
    history = History(swept)
    found = history.changes(["max"])[["after", "kind", "hardware"]].itertuples(False, None)
    assert sorted(found) == [
        ("2.14.0", "broke", "first"),
        ("2.15.0", "fixed", "second"),
        (NEWEST, "broke", "second"),
    ]
    breaks = history.breaks[history.breaks["op"] == "max"]
    assert breaks["fate"].tolist() == ["no measured build has a fix", "fixed in 2.15.0"]
    assert "(second)" in gradwatch("history", "max", "--results", swept.folder).stdout


def test_the_pages_show_what_only_the_second_cpu_ran(page, swept):
    with served("--results", swept.folder) as url:
        page.goto(url)
        expect(page.get_by_text("On cpu (second).").first).to_be_visible()
        expect(page.get_by_role("heading", name=f"Still wrong in {NEWEST}")).to_be_visible()
        page.goto(f"{url}/wrong?op=max")
        expect(page.get_by_role("cell", name="of the gradient for x is 7")).to_be_visible()


def test_a_nights_break_on_another_cpu_reaches_the_first_page(page, users_store):
    for version, outcome in [(NEWEST, RIGHT), ("2.17.0.dev20261201", WRONG)]:
        add(users_store, version, outcome, hardware="a runner")
    with served() as url:
        page.goto(url)
        expect(page.get_by_role("row").nth(1)).to_contain_text("On cpu (a runner).")
        expect(page.get_by_text("This build is partial on cpu: it has run 1 case")).to_be_visible()
        page.goto(f"{url}/grid?op=max")
        expect(page.get_by_text("The newer 2.17.0.dev20261201 ran on")).to_be_visible()


def test_the_first_page_says_that_the_very_first_night_failed(page, store):
    nights.add(store, nights.Night(failures=["The index is down."]))
    History(store).look_ahead()  # as the server does when it starts
    with served("--results", store.folder) as url:
        page.goto(url)
        expect(page.get_by_text("The last night had 1 failure.")).to_be_visible()
