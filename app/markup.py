"""HTML in which stored text stays text. Streamlit's own labels would read it as Markdown."""

import html
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

import streamlit as st

STYLE = """<style>
.stMainBlockContainer { padding-top: 4.5rem; }
.stHtml a { color: #2f7ed8; }
.gw-scroll { overflow-x: auto; }
.gw-table { border-collapse: collapse; font-size: 0.9rem; width: 100%; }
.gw-table th, .gw-table td {
    padding: 0.3rem 0.7rem; text-align: left; vertical-align: top; border-bottom: 1px solid #8884;
}
.gw-badge { padding: 0.05rem 0.45rem; border-radius: 0.4rem; white-space: nowrap; }
.gw-good { background: #2da44e33; }
.gw-bad { background: #e5484d44; }
.gw-warn { background: #d4a72c40; }
.gw-plain { background: #8882; }
.gw-faint { opacity: 0.65; }
</style>"""

# Each state has a sign and a word, so that none is told by colour alone.
_STATES = {
    "ok": ("✓", "good"),
    "off-rule": ("≈", "warn"),
    "wrong": ("✗", "bad"),
    "unspecified": ("?", "plain"),
    "fixed": ("✓", "good"),
    "broke": ("✗", "bad"),
    "changed": ("↔", "warn"),
    "added": ("+", "plain"),
    "removed": ("−", "warn"),
    "slower": ("▲", "bad"),
    "faster": ("▼", "good"),
    "unstable": ("~", "warn"),
}


class Html(str):
    """Markup. Any other string is escaped on its way into a tag."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(text)}"' for key, text in attributes.items())
    inside = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{name}{pairs}>{inside}</{name}>")


def show(*parts: Html) -> None:
    st.html(tag("div", *parts))


def faint(text: str) -> Html:
    return tag("span", text, class_="gw-faint")


def badge(state: str) -> Html:
    sign, tone = _STATES.get(state, ("", "plain"))
    return tag("span", f"{sign} {state}".strip(), class_=f"gw-badge gw-{tone}")


def link(text: str, page: str, **parameters: str) -> Html:
    return tag("a", text, href=f"{page}?{urlencode(parameters)}")


def case_link(name: str, dtype: str, text: str = "") -> Html:
    return link(text or name, "case", case=name, dtype=dtype)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body, class_="gw-table"), class_="gw-scroll")
