"""The options that several commands share."""

import difflib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer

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
    typer.Option("--index", metavar="URL", help="Take releases from this package index alone."),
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


def operators(given: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """`torch.std` and `F.normalize` mean `std` and `normalize`."""
    names = [name if name in known else name.rpartition(".")[2] for name in given or ()]
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known)
            hint = f" Nearest: {', '.join(nearest)}." if nearest else ""
            raise BadInput(f"No case has the operator {name!r}.{hint}")
    return names
