"""Make what leads a reader to the site's pages: its lists, its search, its sitemap and its feed."""

import json
import shlex
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from xml.etree import ElementTree

from gradwatch import operators
from gradwatch.analysis import wording
from gradwatch.analysis.changes import period
from gradwatch.analysis.findings import newest_first
from gradwatch.analysis.history import History
from gradwatch.analysis.query import vocabulary
from gradwatch.model import ON_ANY_HARDWARE, Kind, Target
from gradwatch.render.data import records
from gradwatch.render.text import printable, shortened
from gradwatch_app import markup
from gradwatch_app.markup import Html, tag
from gradwatch_app.site import plan
from gradwatch_app.site.plan import Addresses, SitePage
from gradwatch_app.surface import surface
from gradwatch_suites.core.case import EXECUTIONS

_IN_THE_FEED = 200  # findings, the newest
_OF_SPEED = ["slow", "slowdown", "speed", "faster", "performance", "latency"]
_LISTS = {
    plan.RELEASES: ("Every release of PyTorch", "What changed in each, against the one before."),
    plan.OPERATORS: ("Every operator", "What each of PyTorch's operators does, by version."),
    plan.CASES: ("Faults and well-known cases", "Each has its history and a reproducer."),
}
_NEEDS_A_SERVER = (
    "This site has the first page, each release and operator, and the cases that have a title or "
    "lead a fault or a finding. The dashboard also compares any two builds, shows every case in "
    "every dtype and on each kind of hardware, and answers a search with a verdict. It has the "
    "whole history with it, and needs no torch."
)


def own_pages(
    pages: Sequence[SitePage], source_url: str | None
) -> list[tuple[SitePage, Callable[[], None]]]:
    """Return the pages that only the site has, each with the function that lays it out."""
    search = SitePage(plan.SEARCH, "Is it torch or me?", "Search PyTorch's NaNs and regressions.")
    more = SitePage(plan.DASHBOARD, "Compare any two builds of PyTorch", "Get the dashboard.")
    lists = [SitePage(address, *texts) for address, texts in _LISTS.items()]
    return [
        (search, partial(_show_search, search)),
        (more, partial(_show_dashboard, more, source_url)),
        *((each, partial(_show_list, each, pages)) for each in lists),
    ]


def _show_search(page: SitePage) -> None:
    how = "Type an operator, a symptom or an error in the box above."
    without = tag("noscript", "The search needs JavaScript.")
    markup.show(markup.title(page.title), markup.remark(how), without, tag("div", id="answers"))
    watch = tag("code", "gradwatch watch -- python train.py")
    markup.show(tag("p", "To find the line in your own program, install gradwatch and run ", watch))


def _show_dashboard(page: SitePage, source_url: str | None) -> None:
    releases = tag("a", "Each release's page", href=plan.RELEASES)
    here = tag("p", releases, " says what that release changed. Read those that an upgrade passes.")
    markup.show(markup.title(page.title), here, tag("p", _NEEDS_A_SERVER))
    source = shlex.quote(f"git+{source_url}") if source_url else ".  # in a checkout of gradwatch"
    surface().code(f"uv tool install {source}\ngradwatch app\ngradwatch diff 2.9.1 latest")


def _show_list(page: SitePage, pages: Sequence[SitePage]) -> None:
    listed = [each for each in pages if each.listed_in == page.address]
    if page.address == plan.CASES:
        listed.sort(key=lambda each: each.name.lower())
    style = "" if page.address == plan.CASES else "gw-names"

    def links(are_minor: bool) -> Html:
        chosen = (each for each in listed if each.is_minor == are_minor)
        items = (tag("li", tag("a", each.name, href=each.address)) for each in chosen)
        return tag("ul", *items, class_=style)

    markup.show(markup.title(page.title), tag("p", page.description), links(are_minor=False))
    if any(each.is_minor for each in listed):
        markup.show(markup.folded("Other cases that lead a finding", links(are_minor=True)))


def search_index(pages: Sequence[SitePage]) -> str:
    """Return the pages and the words of `gradwatch search` as a script.

    Unlike JSON, a script can be loaded from a folder on disk too.
    """
    names: dict[str, list[str]] = {}
    for name, ops in sorted(operators.by_spelling({each.op for each in pages} - {""}).items()):
        for op in ops if name not in vocabulary()["everyday"].split() else ():
            names.setdefault(op, []).append(name)
    ordered = sorted(pages, key=lambda each: (each.is_minor, each.listed_in != plan.CASES))
    rows = [
        [
            *(page.address, page.title, shortened(page.description, 260), page.keywords),
            [
                *names.get(page.op, ()),
                *(each.rstrip("0123456789").lower() for each in page.culprits),
            ],
            page.is_minor,
        ]
        for page in ordered
    ]
    synonyms = {"slower": _OF_SPEED}
    for table in ("symptoms", "dtypes", "targets", "same_as", "operators"):
        synonyms |= vocabulary()[table]
    index = {"pages": rows, "fillers": vocabulary()["fillers"].split(), "synonyms": synonyms}
    return f"const INDEX = {json.dumps(index, separators=(',', ':'))};\n"


def sitemap(pages: Sequence[SitePage], base_url: str | None) -> bytes:
    root = ElementTree.Element("urlset", xmlns="http://www.sitemaps.org/schemas/sitemap/0.9")
    for page in pages:
        _add(_add(root, "url"), "loc", (base_url or "") + page.address)
    return _as_xml(root)


def feed(history: History, addresses: Addresses, base_url: str | None) -> bytes:
    """Return the newest findings as an Atom feed. An entry's id depends on its builds alone."""
    every, base = history.under(EXECUTIONS), base_url or ""
    dates = {build.id: build.date.isoformat(timespec="seconds") for build in every.builds}
    root = ElementTree.Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _add(root, "title", "gradwatch: new findings in PyTorch")
    _add(root, "id", _urn(base))
    _add(root, "updated", max(dates.values(), default="1970-01-01T00:00:00+00:00"))
    _add(_add(root, "author"), "name", "gradwatch")
    _add(root, "link", rel="self", href=f"{base}feed.xml")
    _add(root, "link", href=base + plan.FRONT)
    findings = newest_first(every.findings[every.findings["kind"] != Kind.ADDED])
    same = ["op", "own", "before", "after", *ON_ANY_HARDWARE]
    for row in records(findings.drop_duplicates(same)[:_IN_THE_FEED]):
        case = {"case": row["case"], "dtype": row["dtype"]} | ({"own": "1"} if row["own"] else {})
        address = addresses.of("case", case) or addresses.of("", {"release": period(row["after"])})
        target = Target.of(row).on_any_hardware
        when = wording.when(row) + f", on {target}" * (target != Target("cpu", ""))
        entry = _add(root, "entry")
        _add(entry, "title", f"{when}, {row['kind']}: {shortened(row['sentence'], 200)}")
        _add(entry, "id", _urn(" ".join(str(row[name]) for name in same)))
        _add(entry, "updated", dates[row["after_id"]])
        _add(entry, "link", href=base + (address or plan.FRONT))
        _add(entry, "summary", f"{wording.step(row)}: {row['sentence']}. Cases: {row['cases']}.")
    return _as_xml(root)


def _urn(name: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, f"gradwatch {name}").urn


def _add(
    parent: ElementTree.Element, name: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    child = ElementTree.SubElement(parent, name, attributes)
    child.text = printable(text)  # XML has no control characters
    return child


def _as_xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
