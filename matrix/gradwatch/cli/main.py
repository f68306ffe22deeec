"""The `gradwatch` command, which finds the subcommand and turns errors into exit statuses."""

import gc
import importlib
import io
import signal
import sys

import typer

from gradwatch import progress
from gradwatch.cli.terminal import ProgressDisplay, say
from gradwatch.errors import BadInput, Unavailable

# Only the requested command is imported, since importing all would take longer than a `diff`.
_COMMANDS = (
    *("search", "watch", "compare", "run", "time", "changes", "diff", "history", "bisect"),
    *("wrong", "accuracy"),
    *(
        "app",
        "site",
        "nightly",
        "nights",
        "hide",
        "export",
        "pack",
        "import",
        "coverage",
        "asv",
        "publish",
    ),
)
_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


def application(asked: str | None = None) -> typer.Typer:
    """Return the Typer application. If `asked` names a command, only that command is loaded."""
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
        identifier = "import_" if name == "import" else name
        module = importlib.import_module(f"gradwatch.cli.{identifier}")
        settings = _PASS_THROUGH if name == "asv" else None
        add = gradwatch.command(name, hidden=name == "publish", context_settings=settings)
        add(getattr(module, identifier))
    return gradwatch


def main() -> None:
    gc.set_threshold(200_000)  # a suite is a million small objects, and none of them garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line by line, an answer and the notes on standard error stay in order in one log.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that children end too
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with progress.listening(ProgressDisplay()):
            application(next(iter(sys.argv[1:]), None))(prog_name="gradwatch")
    except KeyboardInterrupt:  # before Typer has taken over
        sys.exit(130)
    except BadInput as error:
        say(str(error))
        sys.exit(2)
    except (Unavailable, OSError) as error:
        say(str(error))
        sys.exit(3)
    finally:
        gc.freeze()  # or the interpreter would search all of pandas for garbage as it ends


if __name__ == "__main__":
    main()
