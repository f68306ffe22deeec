"""Lay a page out as one HTML file, which needs no server."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from string import Template
from typing import Any
from urllib.parse import quote, urlencode

import pandas as pd

from gradwatch.render.text import printable, shortened
from gradwatch_app import markup
from gradwatch_app.markup import Html, tag
from gradwatch_app.site import plan
from gradwatch_app.site.plan import Addresses, SitePage
from gradwatch_app.surface import Area, Surface

_TEMPLATE = Template((files(__package__) / "page.html").read_text(encoding="utf-8"))
_TABS = {
    "Releases": plan.RELEASES,
    "Operators": plan.OPERATORS,
    "Cases": plan.CASES,
    "Broke": "broke.html",
    "Still wrong": "wrong.html",
    "Accuracy": "accuracy.html",
    "Speed": "speed.html",
    "CUDA": "cuda.html",
    "Compiled": "compiled.html",
    "Nights": "nights.html",
}
_DESCRIPTION = 300  # characters
_FEW = 8  # options; a select box with more is folded, and is offered only on an overview

Parts = list["str | Parts"]  # markup, and the areas that hold more of it


class StaticSurface(Surface):
    """Collects one page's markup. A choice is shown as text, with links to the site's others."""

    is_interactive = False

    def __init__(self, page: SitePage, addresses: Addresses) -> None:
        self.page, self._addresses, self.has_charts = page, addresses, False
        self._body: Parts = []
        self._area = self._body

    @property
    def parameters(self) -> Mapping[str, str]:
        return self.page.parameters

    def address(self, page: str, parameters: Mapping[str, str]) -> str | None:
        address = self._addresses.of(page, parameters)
        if address in (None, self.page.address):
            return None
        query = f"?{urlencode(parameters)}" * (page == "search" and bool(parameters))
        return self.relative(str(address)) + query

    def relative(self, address: str) -> str:
        """Return a link from this page to a file, which holds wherever the site lies."""
        return quote(posixpath.relpath(address, posixpath.dirname(self.page.address) or "."))

    def name(self, title: str) -> None:
        """Do nothing, since the plan has a title that says more to a search engine."""

    def html(self, markup: str) -> None:
        self._area.append(markup)

    def code(self, text: str, language: str = "bash") -> None:
        self.html(tag("pre", tag("code", text), class_="gw-code"))

    def chart(self, spec: dict[str, Any], rows: pd.DataFrame | None = None) -> None:
        if rows is not None:
            spec = spec | {"data": {"values": json.loads(rows.to_json(orient="records"))}}
        # JavaScript reads no NaN or Infinity in JSON.
        finite = json.loads(json.dumps(spec), parse_constant=lambda _: None)
        text, self.has_charts = json.dumps(finite, separators=(",", ":")), True
        script = Html(text.replace("<", "\\u003c"))  # so that no text can end the element
        self.html(tag("div", tag("script", script, type="application/json"), class_="gw-chart"))

    def columns(self, widths: int | Sequence[int]) -> Sequence[Area]:
        areas: list[Parts] = [[] for _ in range(widths if isinstance(widths, int) else len(widths))]
        self._area += [
            '<div class="gw-columns">',
            [["<div>", a, "</div>"] for a in areas],
            "</div>",
        ]
        return list(map(self._into, areas))

    def slot(self) -> Area:
        area: Parts = []
        self._area.append(area)
        return self._into(area)

    @contextmanager
    def _into(self, area: Parts) -> Iterator[None]:
        outer, self._area = self._area, area
        yield
        self._area = outer

    def select(
        self,
        label: str,
        parameter: str,
        options: Mapping[str, str],
        chosen: str | None,
        resets: Sequence[str],
    ) -> None:
        kept = {name: value for name, value in self.parameters.items() if name not in resets}
        is_long = len(options) > _FEW
        links = [
            markup.onward(text, self.page.page or "", **kept | {parameter: value})
            for value, text in options.items()
            if value != chosen and not (is_long and parameter in self.parameters)
        ]
        if not any(links) and (chosen or "").startswith(("all ", "no ")):
            return  # nothing is left out, and nothing can be chosen
        others = markup.joined(links, " · ")
        shown = [markup.faint(f"{label}: "), tag("b", options.get(chosen or "", ""))]
        if any(links):
            shown += [markup.folded("Others", others)] if is_long else [Html(" · "), others]
        self.html(tag("div", *shown, class_="gw gw-choice"))

    def document(self, base_url: str | None) -> str:
        """Return the whole file."""
        page, root = self.page, "../" * self.page.address.count("/")
        title = printable(page.title)
        description = shortened(printable(page.description), _DESCRIPTION)
        head = [
            tag("title", f"{title} · gradwatch"),
            tag("meta", name="description", content=description),
            tag("meta", property="og:title", content=title),
            tag("meta", property="og:description", content=description),
        ]
        if base_url:
            head.append(tag("link", rel="canonical", href=base_url + page.address))
        scripts = ["vega.js"] * self.has_charts + ["index.js"] * (page.address == plan.SEARCH)
        head += [tag("script", src=f"{root}assets/{name}", defer="") for name in scripts]
        named = _TABS | {"Your cases": self._addresses.of("mine", {})}
        tabs = (tag("a", text, href=self.relative(to)) for text, to in named.items() if to)
        return _TEMPLATE.substitute(
            root=root, head="\n".join(head), tabs="\n".join(tabs), body="".join(_flat(self._body))
        )


def _flat(parts: Parts) -> Iterator[str]:
    for part in parts:
        yield from [part] if isinstance(part, str) else _flat(part)
