"""Talk to the user on standard error, which leaves standard output to a command's answer."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from matrix.render.text import printable


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    """Says what the layers below this one log, since they can't call `say` themselves."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def counting(text: str, total: int) -> Iterator[Callable[[int], None]]:
    """Say what is being done, and yield a function that moves a progress bar on in a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    say(text)
    console = Console(stderr=True)
    with Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(text, total=total)
        yield lambda more: progress.advance(task, min(more, progress.tasks[0].remaining or 0))
