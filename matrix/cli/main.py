"""The `gradwatch` command."""

import gc
import io
import logging
import signal
import sys

import typer

from matrix.cli import coverage, exporting, measuring, publishing, reading, showing, tracing
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable

gradwatch = typer.Typer(
    help="What every PyTorch build does at the boundaries of autograd, and how fast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    measuring.run,
    measuring.time,
    reading.changes,
    reading.diff,
    tracing.history,
    exporting.export,
    showing.app,
    coverage.coverage,
):
    gradwatch.command()(command)
gradwatch.command(hidden=True)(publishing.publish)
gradwatch.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
    showing.asv
)


def main() -> None:
    gc.set_threshold(200_000)  # a suite is a million small objects, and none of them garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal = Terminal()
    logging.basicConfig(level=logging.INFO, handlers=[terminal])
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that children end too
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        gradwatch(prog_name="gradwatch")
    except BadInput as error:
        terminal.say(str(error))
        sys.exit(2)
    except (Unavailable, OSError) as error:
        terminal.say(str(error))
        sys.exit(3)


if __name__ == "__main__":
    main()
