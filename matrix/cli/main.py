"""The `gradwatch` command."""

import gc
import importlib
import io
import logging
import signal
import sys

import typer

from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable

# Each command's module. Importing them all would take longer than `diff` does.
_COMMANDS = {
    "run": "measuring",
    "time": "measuring",
    "changes": "reading",
    "diff": "reading",
    "history": "tracing",
    "bisect": "bisecting",
    "app": "showing",
    "nightly": "nightly",
    "nights": "nightly",
    "export": "exporting",
    "pack": "offline",
    "import": "offline",
    "coverage": "coverage",
    "asv": "showing",
    "publish": "publishing",
}
_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


def application(asked: str | None = None) -> typer.Typer:
    gradwatch = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @gradwatch.callback()
    def about() -> None:
        """What every PyTorch build does at the boundaries of autograd, and how fast.

        Example: gradwatch diff 2.9.1 2.14.0
        """

    for name in [asked] if asked in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"matrix.cli.{_COMMANDS[name]}")
        settings = _PASS_THROUGH if name == "asv" else None
        add = gradwatch.command(name, hidden=name == "publish", context_settings=settings)
        add(getattr(module, "import_" if name == "import" else name))
    return gradwatch


def main() -> None:
    gc.set_threshold(200_000)  # a suite is a million small objects, and none of them garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal = Terminal()
    logging.basicConfig(level=logging.INFO, handlers=[terminal])
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that children end too
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        application(next(iter(sys.argv[1:]), None))(prog_name="gradwatch")
    except KeyboardInterrupt:  # before Typer has taken over
        sys.exit(130)
    except BadInput as error:
        terminal.say(str(error))
        sys.exit(2)
    except (Unavailable, OSError) as error:
        terminal.say(str(error))
        sys.exit(3)
    finally:
        gc.freeze()  # or the interpreter would search all of pandas for garbage as it ends


if __name__ == "__main__":
    main()
