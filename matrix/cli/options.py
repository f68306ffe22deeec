"""The options that several commands share."""

import difflib
from collections.abc import Collection, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from matrix.builds.specs import FORMS
from matrix.errors import BadInput

Results = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Use this folder as the only store.", show_default=False),
]
Ops = Annotated[
    list[str] | None,
    typer.Option("--op", metavar="NAME", help="Only this operator, such as std. May be repeated."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON array.")]
IndexUrl = Annotated[
    str | None,
    typer.Option("--index", metavar="URL", help="Take releases and nightlies from this index."),
]
CacheLimit = Annotated[
    float,
    typer.Option(
        metavar="GB",
        min=0,
        envvar="GRADWATCH_CACHE_LIMIT",
        help="The size cap for environments and uv's cache.",
    ),
]
DEFAULT_CACHE_LIMIT = 15
Builds = Annotated[
    list[str],
    typer.Argument(
        metavar="BUILD...",
        help=f"Each is {FORMS}.",
    ),
]
CaseFile = Annotated[
    Path | None,
    typer.Option("--cases", metavar="FILE", help="Take this file's cases, not the built-in ones."),
]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQUIREMENT|PATH",
        help="Install this package for the file's cases. May be repeated.",
    ),
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", min=0.1, max=86400, help="The limit for one case.")
]
DEFAULT_TIMEOUT = 20
Each = Annotated[
    bool, typer.Option("--each", help="List every changed case, not one for each finding.")
]


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


Devices = Annotated[
    list[Device] | None,
    typer.Option("--device", help="By default cpu, and cuda too where there is a GPU."),
]


def operators(given: Sequence[str] | None, known: Collection[str], what: str = "case") -> list[str]:
    """`torch.std` and `F.normalize` mean `std` and `normalize`."""
    names = [name if name in known else name.rpartition(".")[2] for name in given or ()]
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known)
            hint = f" Nearest: {', '.join(nearest)}." if nearest else ""
            raise BadInput(f"No {what} has the operator {name!r}.{hint}")
    return names
