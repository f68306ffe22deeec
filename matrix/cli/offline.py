"""`gradwatch pack` and `gradwatch import`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from matrix.builds.index import configured_url
from matrix.cli import options
from matrix.cli.sites import suite_for
from matrix.cli.terminal import Terminal
from matrix.errors import BadInput
from matrix.history import wording
from matrix.offline.importing import import_into
from matrix.offline.pack import OLDEST_PYTHON, write_pack
from matrix.store.store import Store


class Machine(StrEnum):
    x86_64 = "x86_64"
    aarch64 = "aarch64"


def pack(
    python: Annotated[
        str, typer.Option(metavar="VERSION", help="The host's Python, such as 3.11.")
    ],
    machine: Annotated[Machine, typer.Option(help="The host's processor.")] = Machine.x86_64,
    output: Annotated[Path, typer.Option(metavar="FILE")] = Path("gradwatch-pack.pyz"),
    op: options.Ops = None,
    cases: options.CaseFile = None,
    results: options.Results = None,
) -> None:
    """Pack what a Linux host without a network needs in order to measure its own torch.

    Example: gradwatch pack --python 3.11
    """
    named = re.fullmatch(r"(?i)(?:python)?\s*3\.(\d\d?)(\.\d+)?", python.strip(), re.ASCII)
    if not named or int(named[1]) < OLDEST_PYTHON:
        raise BadInput(f"--python needs a version from 3.{OLDEST_PYTHON} on, and got {python!r}.")
    if output.is_dir():
        raise BadInput(f"--output needs a file's name, and {output} is a folder.")
    write_pack(output, f"3.{named[1]}", machine.value, suite_for(cases, [], op), configured_url())
    size = f"{output.stat().st_size / 1e6:.0f} MB"
    Terminal().say(f"Copy {output} ({size}) to the host, and there run: python {output.name}")


def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="A store, or the results of a pack.")
    ],
    results: options.Results = None,
) -> None:
    """Check results from another machine, and merge them. Importing twice changes nothing.

    Example: gradwatch import gradwatch-results
    """
    added, total = import_into(Store(Store.at(results).folder), paths)
    files = wording.count(added, "file")
    Terminal().say(f"Imported {files} of results. {total - added} had been stored already.")
