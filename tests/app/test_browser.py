"""The dashboard in a real browser."""

import contextlib
import shutil
import socket
import time
from urllib.parse import urlparse

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from product import COMMAND, run_cases

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def served(results):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with psutil.Popen([COMMAND, "app", "--port", str(port), "--results", results]) as server:
        try:
            while not (listening := [c for c in server.net_connections() if c.status == "LISTEN"]):
                assert server.poll() is None
                time.sleep(0.1)
            assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, hosts = browser.new_page(), set()
        page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
        yield page
        browser.close()
    assert hosts - {None} == {"127.0.0.1"}


def test_from_the_changes_to_a_case_and_the_grid(page, founding_store):
    with served(founding_store) as url:
        page.goto(url)
        row = page.get_by_role("row").filter(has_text="std at a constant input: gradient NaN → 0")
        expect(row.first).to_contain_text("In 1.7.0 (after 1.6.0)")
        row.first.get_by_role("link").click()

        expect(page.get_by_text("std of a constant tensor gives a NaN gradient")).to_be_visible()
        rows = page.get_by_role("row")
        expect(rows.filter(has_text="1.6.0").first).to_contain_text("x: [NaN, NaN, NaN, NaN, NaN]")
        expect(rows.filter(has_text="1.7.0").first).to_contain_text("x: [0, 0, 0, 0, 0]")
        expect(rows.filter(has_text="forward + backward")).to_contain_text("µs")
        expect(page.get_by_text("CUDA: not run")).to_be_visible()
        expect(page.get_by_text("result = x.std()")).to_be_visible()

        page.goto(f"{url}/grid?op=max")
        cells = page.get_by_role("row").filter(has_text="max-ties").get_by_role("cell")
        expect(cells).to_have_text(["max-ties", "≈ off-rule [1, 0, 0]", "✓ ok [0.5, 0.5, 0]"])
        page.get_by_role("combobox").nth(1).click()
        page.get_by_role("option", name="float64").click()
        expect(page).to_have_url(f"{url}/grid?op=max&dtype=float64")

        page.goto(f"{url}/speed?op=std")
        expect(page.get_by_text("Time over the baseline 1.6.0, on cpu")).to_be_visible()
        expect(page.get_by_role("row").filter(has_text="std-large-boundary").last).to_be_visible()

        page.goto(f"{url}/case?case=gone")
        expect(page.get_by_text("No measured case is called gone")).to_be_visible()


def test_new_results_appear_and_their_text_stays_text(page, founding_store, tmp_path):
    name = "<img src=x> **bold** [link](y) & :red[z]"
    with served(tmp_path / "results") as url:
        page.goto(url)
        expect(page.get_by_text("Nothing has been measured yet")).to_be_visible()
        text = f"[[case]]\nname = '{name}'\nexpr = 'x.std()'\ninputs = {{ x = [1, 1] }}"
        run_cases(tmp_path, text, "1.6.0", "1.7.0")
        page.reload()
        page.get_by_role("link", name=f"{name}: gradient NaN → 0").click()
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        expect(page.locator("img[src=x]")).to_have_count(0)
