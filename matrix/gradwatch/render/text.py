"""Make stored text safe to show in a terminal or in Markdown, and safe to share."""

import getpass
import itertools
import platform
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from gradwatch.builds.index import without_credentials

_NARROWEST = 18  # characters in a column of a table, which hold a range of releases
# C0 and C1 without the newline, and the marks that reverse the direction of what follows.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a case's name or an error can't steer a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """Cut a text to at most `most` characters, and mark the cut with an ellipsis."""
    return text if len(text) <= most else f"{text[: most - 1].rstrip()}…"


def folded(text: str, width: int) -> str:
    """Break long lines at their spaces, and indent what follows. A URL or a name stays whole."""
    lines = []
    for line in text.split("\n"):
        # A line goes on under its own text, which may come after a kind or a number.
        start = re.match(r" +(?:\S+ {2,})?|", line)
        indent = " " * min(start.end() if start else 0, width // 3)
        lines += _wrapped(line, width, indent) if len(line) > width else [line]
    return "\n".join(lines)


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        max(width, 1),
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def code(text: str) -> str:
    """Return a Markdown code span. Escaping wouldn't do, as GitHub links an escaped @name too."""
    line = " ".join(printable(text).split())
    ticks = _longer_fence(line, 1)
    space = " " if len(ticks) > 1 else ""
    return f"{ticks}{space}{line}{space}{ticks}" if line else ""


def fenced(text: str, language: str = "") -> str:
    """Return a block of code that nothing in the text can end early."""
    ticks = _longer_fence(text, 3)
    lines = "\t".join(map(printable, text.strip("\n").split("\t")))
    return f"{ticks}{language}\n{lines}\n{ticks}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of cells that are Markdown already."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_in_a_cell, line))} |" for line in lines)


def aligned(lines: Sequence[Sequence[str]], width: int = sys.maxsize) -> str:
    """Return a table that fits a width, by breaking the cells of its widest columns."""
    columns = list(zip(*lines, strict=True))
    widths = [max(map(len, column)) for column in columns]
    # A column is never narrower than its longest word, so that a name or a number stays whole.
    words = ([len(word) for cell in column for word in cell.split()] for column in columns)
    least = [max([_NARROWEST, *lengths]) for lengths in words]
    room = width - 2 * (len(columns) - 1)
    while sum(widths) > room and (wide := [at for at, n in enumerate(widths) if n > least[at]]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    rows = (
        row
        for line in lines
        for row in itertools.zip_longest(*map(_wrapped, line, widths), fillvalue="")
    )
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _in_a_cell(text: str) -> str:
    """Escape the bars in a table cell, in a way that the text's own backslashes can't cancel."""
    return text.replace("\\|", "\\ |").replace("|", "\\|")


def _longer_fence(text: str, least: int) -> str:
    """Return at least `least` backticks, and more than any run of backticks in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def anonymous(text: str) -> str:
    """Remove folders, credentials, and the names of this user and this host."""
    text = re.sub(
        r"(?:(?<![\w:/.)\]])|(?<=file://))/(?:[^\s/'\":]+/)+", "…/", without_credentials(text)
    )
    text = text.replace(str(Path.home()), "~") if Path.home().name else text
    for name in {getpass.getuser(), Path.home().name, platform.node()} - {""}:
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "…", text)
    return text
