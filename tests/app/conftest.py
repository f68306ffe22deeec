import shutil
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect, sync_playwright
from product import served

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def published():
    with served() as url:
        yield url


@pytest.fixture
def page(browser):
    page, hosts = browser.new_page(viewport={"width": 1280, "height": 800}), set()
    page.set_default_timeout(120_000)  # another test may be keeping both cores busy
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    yield page
    expect(page.get_by_test_id("stException")).to_have_count(0)
    page.close()
    assert hosts - {None} == {"127.0.0.1"}
