"""Stored text, made harmless for a terminal or for Markdown."""

import re
from collections.abc import Iterable, Sequence

# C0 and C1 without the newline, and the marks that reverse the direction of what follows.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A case's name or an error's text can't steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def code(text: str) -> str:
    """A code span. Escaping wouldn't do: GitHub links an escaped @name or #1 all the same."""
    line = " ".join(printable(text).split())
    ticks = _longer_fence(line, 1)
    space = " " * (len(ticks) > 1)
    return f"{ticks}{space}{line}{space}{ticks}" if line else ""


def fenced(text: str, language: str = "") -> str:
    ticks = _longer_fence(text, 3)
    lines = "\t".join(map(printable, text.strip("\n").split("\t")))
    return f"{ticks}{language}\n{lines}\n{ticks}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_in_a_cell, line))} |" for line in lines)


def aligned(lines: Sequence[Sequence[str]]) -> str:
    """A table for a terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _in_a_cell(text: str) -> str:
    """A backslash of the text's own must not cancel the one that keeps a bar in its cell."""
    return re.sub(r"(\\*)\|", lambda found: found[1] + " " * bool(found[1]) + r"\|", text)


def _longer_fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
