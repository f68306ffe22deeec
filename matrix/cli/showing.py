"""`gradwatch app` and `gradwatch asv`: hand the store to another program."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli import options
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput, Unavailable
from matrix.measuring.asv_process import run_on_store
from matrix.store.store import Store

_LOOPBACK = "127.0.0.1"
_STREAMLIT = {
    "server.address": _LOOPBACK,
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": "false",
    "client.toolbarMode": "minimal",
}


def app(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8501, results: options.Results = None
) -> None:
    """Serve the dashboard, to this machine only."""
    store = Store.at(results)
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise Unavailable(f"Port {port} can't be used: {error}. Choose one with --port.") from error
    script = Path(__file__).parents[2] / "app/dashboard.py"
    settings = [f"--{name}={value}" for name, value in _STREAMLIT.items()]
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(script), f"--server.port={port}"]
    os.execv(sys.executable, [*command, *settings, "--", *([str(store.folder)] if results else [])])


def asv(context: typer.Context, results: options.Results = None) -> None:
    """Run an asv command on the stored results: compare 1.6.0 1.7.0, publish, show or preview."""
    folder = Store.at(results).folder
    if not (folder / "asv").is_dir():
        raise BadInput(f"{folder} has no asv results yet. Measure a build with `gradwatch run`.")
    status = run_on_store(folder, context.args)
    if status == 0 and context.args[:1] == ["publish"]:
        Terminal().say(
            f"The site is in {folder / 'asv/html'}. See it with `gradwatch asv preview`."
        )
    raise typer.Exit(2 if status else 0)
