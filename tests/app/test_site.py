"""The static site, served from a folder below a host's root."""

import contextlib
import functools
import http.server
import threading
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlparse
from xml.etree import ElementTree

import pytest
from made_up import add, own_case, ran
from playwright.sync_api import expect
from product import gradwatch, strict_json

from gradwatch.nightly import nights

HOSTILE = '</script></title><img src=x> ../$root & "q" \x1b'
BASE = "https://example.invalid/record/"
ATOM = "{http://www.w3.org/2005/Atom}"


class Links(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.links, self.loads, self.description = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        if address := attributes.get("href") or attributes.get("src") or attributes.get("action"):
            is_loaded = tag not in ("a", "form") and attributes.get("rel") != "canonical"
            (self.loads if is_loaded else self.links).append(address)
        if attributes.get("name") == "description":
            self.description = attributes["content"]


def check_links(site):
    """Follow every link from the first page, and return the pages, all of which it must reach."""
    pages, waiting = {}, ["index.html"]
    while waiting:
        name = waiting.pop()
        if name in pages:
            continue
        pages[name] = parsed = Links((site / name).read_text())
        assert parsed.description, name
        assert all(each == "data:," or not urlparse(each).netloc for each in parsed.loads), name
        for address in {*parsed.links, *parsed.loads} - {"data:,"}:
            whole = urljoin(BASE + name, address)
            if urlparse(address).netloc and not whole.startswith(BASE):
                assert whole.startswith("https://github.com/pytorch/"), name
                continue
            assert whole.startswith(BASE), (name, address)
            target = unquote(urlparse(whole).path).removeprefix("/record/")
            assert (site / target).is_file(), (name, address)
            waiting += [target] * target.endswith(".html")
    assert set(pages) == {path.relative_to(site).as_posix() for path in site.rglob("*.html")}
    return pages


@contextlib.contextmanager
def hosted(site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}"
        server.shutdown()


def entries(site):
    found = ElementTree.parse(site / "feed.xml").findall(f"{ATOM}entry")
    return {each.findtext(f"{ATOM}id"): each.find(f"{ATOM}link").get("href") for each in found}


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: text.split()[0] in unquote(url))
    return page.locator(".gw-answer a")


def test_the_published_record(page, users_store, tmp_path):
    add(users_store, "2.16.0", ran(2), own_case("a-secret-of-mine"))
    nights.add(users_store, nights.Night(failures=["a-secret-of-mine"]))
    site = tmp_path / "record"
    gradwatch("site", site, "--base-url", BASE.rstrip("/"))
    files = [path for path in site.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 100e6
    assert max(Counter(str(path).lower() for path in files).values()) == 1
    for text in (b"a-secret-of-mine", str(tmp_path).encode(), str(Path.cwd()).encode()):
        assert not any(text in path.read_bytes() for path in files)

    pages = check_links(site)
    assert sum(name.startswith("release/") for name in pages) == 53
    for fault in strict_json(gradwatch("wrong", "--json").stdout):
        dtype = "" if fault["dtype"] == "float32" else f".{fault['dtype']}"
        assert "import torch" in (site / f"case/{fault['case']}{dtype}.html").read_text()
    mapped = [each.text for each in ElementTree.parse(site / "sitemap.xml").findall("*/*")]
    assert sorted(mapped) == sorted(BASE + name for name in pages)
    assert len(entries(site)) == 200
    for entry in ElementTree.parse(site / "feed.xml").findall(f"{ATOM}entry"):
        title, summary = (entry.findtext(ATOM + name) for name in ("title", "summary"))
        assert ("under inductor" in title) == ("under inductor" in summary)
        assert title.partition(",")[0] == summary.partition(",")[0]  # "Between", if it is
    assert "wrong in inductor" in pages["case/avg-pool-ceil.html"].description
    assert "[inductor] l1_loss" in (site / "op/l1_loss.html").read_text()
    assert "--execution" not in (site / "case/std-constant-nonzero.html").read_text()
    assert "--execution=inductor" in (site / "case/avg-pool-ceil.html").read_text()
    assert "2.7.1.html" in (site / "release/2.7.0.html").read_text()
    assert set(entries(site).values()) <= set(mapped)

    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": 390, "height": 800})
    with hosted(site) as url:
        page.goto(f"{url}/")
        expect(search(page, "LayerNorm nan").first).to_contain_text("layer_norm")
        expect(search(page, "2.14").first).to_contain_text("What changed in PyTorch 2.14")
        expect(search(page, "grad_input must be contiguous").first).to_contain_text("nll_loss")
        expect(search(page, "Faster dropout").first).to_contain_text("Did dropout get slower")
        expect(search(page, "compile l1_loss").first).to_contain_text("[inductor] l1_loss")
        expect(search(page, "standard deviation NaN").nth(1)).to_contain_text("std")
        expect(search(page, "zzyzx")).to_have_count(0)
        expect(page.get_by_text("That doesn't clear torch")).to_be_visible()
        search(page, "std constant nan").first.click()
        expect(page.get_by_text("The first release with the fix is 1.7.0")).to_be_visible()
        expect(page.locator(".gw-chart .mark-line").first).to_be_visible()
        for name, charts in [
            *(("index", 0), ("wrong", 0), ("release/2.14.0", 0), ("op/interpolate", 0)),
            *(("accuracy/atan2", 4), ("speed", 2), ("speed/std.forward_backward", 2)),
        ]:
            page.goto(f"{url}/{name}.html")
            expect(page.locator(".gw-chart svg")).to_have_count(charts)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
        page.goto(f"{url}/")
        page.get_by_role("link", name="I'm upgrading").click()
        expect(page.get_by_text("gradwatch app")).to_be_visible()
    assert errors == []


def test_a_users_results_stay_text_and_keep_their_addresses(page, store, tmp_path_factory):
    site, results = tmp_path_factory.mktemp("host") / "site", ["--results", store.folder]
    cases = [own_case(HOSTILE[:-2]), own_case("dropped", expr="x * 3")]
    for version, value in (("2.0.0", 2), ("2.1.0", 5)):
        add(store, version, ran(value, value, 0), hardware=HOSTILE)
        for case in cases:
            add(store, version, ran(value), case, hardware=HOSTILE)
    nights.add(store, nights.Night(failures=[HOSTILE]))
    gradwatch("site", site, *results)
    before, announced = check_links(site), entries(site)
    (site / "CNAME").write_text("example.invalid")

    add(store, "2.2.0.dev20261201", ran(0.5, 0.5, 0), hardware=HOSTILE)
    gradwatch("hide", "dropped", *results)
    gradwatch("site", site, *results)
    after = check_links(site)
    assert [name[:13] for name in before.keys() - after.keys()] == ["mine/dropped-"]
    assert after.keys() - before.keys() == {"release/2.2.0.dev.html"}
    assert announced.keys() < entries(site).keys()
    assert (site / "CNAME").exists()
    with hosted(site) as url:
        for name in after:
            page.goto(f"{url}/{name}")
            expect(page.locator("img")).to_have_count(0)
        search(page, "img src").first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{HOSTILE[:-2]} (your case)")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["index.html"], "is a file"),
        (["."], "index.html isn't from gradwatch"),
        (["new", "--base-url=example.invalid"], "--base-url takes"),
        (["new", "--results=nowhere"], "there is none at nowhere"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(tmp_path, arguments, said):
    (tmp_path / "index.html").write_text("mine")
    assert said in gradwatch("site", *arguments, cwd=tmp_path, status=2).stderr
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("index.html", "mine")]
