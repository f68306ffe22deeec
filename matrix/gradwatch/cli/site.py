"""The command `gradwatch site`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from gradwatch.analysis import wording
from gradwatch.analysis.history import History
from gradwatch.cli import options
from gradwatch.cli.terminal import say
from gradwatch.errors import BadInput
from gradwatch.folders import PUBLISHED
from gradwatch.render import notices
from gradwatch.store.store import Store
from gradwatch_app.site.writing import write_site


def site(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
    base_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where it will be served, for the sitemap and the feed."),
    ] = None,
    source_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The git repository from which readers can install it."),
    ] = None,
    mine: Annotated[
        bool, typer.Option("--mine", help="Add your own results and nights to the published ones.")
    ] = False,
    results: options.Results = None,
) -> None:
    """Write the record as static pages, which need no install and no server.

    Example: gradwatch site public --base-url https://example.org/gradwatch/
    """
    for option, url in (("--base-url", base_url), ("--source-url", source_url)):
        if url is not None and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
            raise BadInput(f"{option} takes a plain address, such as https://example.org/record.")
    history = History(Store.at(results) if results or mine else Store(PUBLISHED))
    if results and not results.is_dir():
        raise BadInput(f"--results needs a store, and there is none at {results}.")
    count = write_site(history, folder, base_url and f"{base_url.rstrip('/')}/", source_url)
    say(f"Wrote {wording.count(count, 'page')}. The first is {folder / 'index.html'}.")
    if not base_url:
        say("A search engine takes a sitemap only with whole addresses. --base-url gives those.")
    say(*notices.incomplete(history))
