"""Build HTML in which stored text is escaped. Streamlit's own labels would read it as Markdown."""

import html
import math
import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import urlencode

from gradwatch_app.surface import surface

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
    "random": ("↔", "warn"),
    "api-changed": ("↔", "warn"),
    "range": ("↔", "warn"),
    "removed": ("−", "warn"),
    "slower": ("▲", "bad"),
    "faster": ("▼", "good"),
    "larger": ("▲", "bad"),
    "smaller": ("▼", "good"),
    "unstable": ("~", "warn"),
    "huge": ("!", "warn"),
    "NaN": ("!", "bad"),
    "inf": ("!", "bad"),
    "error": ("!", "bad"),
    "crashed": ("↯", "fatal"),
    "timed-out": ("…", "fatal"),
    "failed": ("↯", "fatal"),
    "findings": ("!", "warn"),
    "recovered": ("✓", "good"),
    "quiet": ("✓", "good"),
    "no new build": ("○", "absent"),
    "stale": ("!", "warn"),
    "unfinished": ("!", "warn"),
    "device-dependent": ("≠", "warn"),
    "execution-dependent": ("≠", "warn"),
    "unsupported": ("∅", "lacking"),
    "not run": ("○", "absent"),
}


class Html(str):
    """A text that is markup already. Any other string is escaped on its way into a tag."""


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(text)}"'
        for key, text in attributes.items()
    )
    inside = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{name}{pairs}>" + f"{inside}</{name}>" * (name not in ("meta", "link")))


def show(*parts: str) -> None:
    surface().html(tag("div", *parts, class_="gw"))


def title(text: str) -> Html:
    """Return a page's heading, and give the browser's tab the same name."""
    surface().name(text)
    return tag("h1", text)


def faint(*parts: str) -> Html:
    return tag("span", *parts, class_="gw-faint")


def whole(*parts: str) -> Html:
    """Return a span that is never broken across lines."""
    return tag("span", *parts, class_="gw-whole")


def remark(*parts: str) -> Html:
    return tag("p", faint(*parts)) if any(parts) else Html("")


def notice(*parts: str) -> Html:
    return tag("div", *parts, class_="gw-notice")


def folded(summary: str, *parts: str, is_open: bool = False) -> Html:
    """Return a section that opens when its summary is clicked."""
    state = {"open": ""} if is_open else {}
    return tag("details", tag("summary", summary), *parts, **state)


def paged(count: int, size: int, parameter: str, part: Callable[[slice], Html]) -> Html:
    """Return one page of a long list, with links to the next and the previous page.

    The page's number is the URL parameter `parameter`. `part` lays out a slice of the list.
    """
    if not surface().is_interactive:
        return part(slice(0, count))
    asked, last = surface().parameters.get(parameter, ""), max(1, math.ceil(count / size))
    number = min(max(int(asked), 1), last) if re.fullmatch(r"[0-9]{1,9}", asked) else 1
    start = (number - 1) * size
    shown = part(slice(start, start + size))
    if last == 1:
        return shown

    def turn(text: str, to: int) -> Html:
        query = urlencode({**surface().parameters, parameter: to})
        return tag("a", text, href=f"?{query}", class_="gw-inside gw-turn")

    links: list[str] = [f"{start + 1:,} to {min(start + size, count):,} of {count:,}"]
    if number > 1:
        links.append(turn("Previous", number - 1))
    if number < last:
        links.append(turn("Next", number + 1))
    return tag("div", shown, tag("p", joined(links, " · ")), class_="gw-paged")


def joined(parts: Iterable[str], separator: str = ", ") -> Html:
    return tag("span", *[each for part in parts if part for each in (separator, part)][1:])


def badge(state: str) -> Html:
    sign, tone = _STATES.get(state, ("", "plain"))
    return tag("span", f"{sign} {state}".strip(), class_=f"gw-badge gw-{tone}")


def link(text: str, page: str, **parameters: str) -> Html:
    """Return a link to a page, or the bare text if the site lacks it. The front page is ""."""
    return onward(text, page, **parameters) or tag("span", text)


def onward(text: str, page: str, **parameters: str) -> Html:
    """Return a link whose text is of no use alone, and so nothing if the site lacks the page."""
    address = surface().address(page, parameters)
    return Html("") if address is None else tag("a", text, href=address, class_="gw-inside")


def case_link(name: str, dtype: str, text: str = "", own: bool = False) -> Html:
    """Return a link to a case. `own` tells a user's case from a built-in case of the same name."""
    whose = {"own": "1"} if own else {}
    return link(text or name, "case", case=name, dtype=dtype, **whose)


def outside(text: str, url: str) -> Html:
    """Return a link that leaves the dashboard. The URL must never come from a store."""
    return tag("a", text, href=url, target="_blank")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> Html:
    """Return a table. A cell that is a `td` already isn't wrapped in another.

    Each cell carries its heading, which a narrow screen shows beside the cell in place of the
    columns.
    """
    labels = ["" if isinstance(heading, Html) else heading for heading in headings]

    def cell(content: str, label: str) -> str:
        if isinstance(content, Html) and content[:3] == "<td":
            return content
        return tag("td", content, data_label=label)

    head = tag("tr", *(tag("th", heading) for heading in headings))
    body = (tag("tr", *map(cell, row, labels)) for row in rows)
    return tag("div", tag("table", head, *body, class_=f"gw-table {style}"), class_="gw-scroll")
