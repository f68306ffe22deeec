"""Talk to the user on standard error."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from matrix.writing.text import printable


class Terminal(logging.Handler):
    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    @contextlib.contextmanager
    def counting(self, text: str, total: int) -> Iterator[Callable[[int], None]]:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        self.say(text)
        console = Console(stderr=True)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        hidden = not console.is_terminal
        with Progress(*columns, console=console, transient=True, disable=hidden) as progress:
            task = progress.add_task(text, total=total)
            # The count stays at its total while the surprising cases run again.
            yield lambda more: progress.advance(task, min(more, progress.tasks[0].remaining or 0))
