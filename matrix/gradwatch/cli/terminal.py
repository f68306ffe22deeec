"""Talk to the user on standard error, which leaves standard output to a command's answer."""

import json
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gradwatch.errors import BadInput
from gradwatch.progress import Count, Event, Note
from gradwatch.render.text import folded, printable

if TYPE_CHECKING:
    from rich.progress import Progress

WIDTH = 100  # columns, where no terminal says how many it has


def say(*texts: str) -> None:
    """Print each text on standard error, without any character that could steer a terminal."""
    for text in texts:
        print(printable(text), file=sys.stderr, flush=True)


def width_of_the_output(if_piped: int) -> int:
    """Return the terminal's columns, or `if_piped` if standard output goes elsewhere."""
    return shutil.get_terminal_size((WIDTH, 0)).columns if sys.stdout.isatty() else if_piped


def answer(*texts: str, if_piped: int = sys.maxsize) -> None:
    """Print the paragraphs of a command's answer, folded to the terminal's width.

    A pipe has no width. By default it gets each entry on one line, which suits grep.
    """
    width = width_of_the_output(if_piped)
    print(folded(printable("\n\n".join(filter(None, texts))), width))


def write_report(report: Path | None, rows: list[dict[str, object]]) -> None:
    """Write the rows of `--report`, if the user asked for one."""
    if report is None:
        return
    try:
        report.write_text(json.dumps(rows, indent=2, allow_nan=False) + "\n")
    except OSError as error:
        raise BadInput(f"The report can't be written to {report}: {error.strerror}.") from error


class ProgressDisplay:
    """Prints the library's notes, and shows its counts as a bar if the output is a terminal."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note):
            say(event.text)
        elif isinstance(event, Count):
            self._show(event)

    def _show(self, count: Count) -> None:
        bar = self._bar = self._bar or _started_bar(count.total)
        bar.update(bar.task_ids[0], completed=count.done)
        if count.is_final:
            bar.stop()
            self._bar = None


def _started_bar(total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    bar = Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
