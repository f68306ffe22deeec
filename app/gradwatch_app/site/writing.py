"""Write the site into a folder, in place of an earlier one, and touch no other file there."""

import gc
import json
import multiprocessing
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path

import vl_convert

from gradwatch import progress
from gradwatch.analysis.history import History
from gradwatch.errors import BadInput
from gradwatch.folders import atomic
from gradwatch.store.store import Store
from gradwatch_app.contents import PAGES, lay_out
from gradwatch_app.site import finding_aids
from gradwatch_app.site.plan import Addresses, SitePage, plan
from gradwatch_app.site.static import StaticSurface
from gradwatch_app.surface import laid_out_on

_MANIFEST = ".gradwatch-site.json"  # lists the files that are the site's
_MOST_WORKERS = 4  # each takes most of a gigabyte
_in_this_worker: list[History] = []


def write_site(history: History, folder: Path, base_url: str | None, source_url: str | None) -> int:
    """Write the site, and return how many pages it has. `base_url` ends in a slash."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"The site needs a folder, and {folder} is a file.")
    planned = plan(history.complete())
    addresses = Addresses(history, planned)
    own_pages = finding_aids.own_pages(planned, source_url)
    every, ours = [*planned, *(page for page, _ in own_pages)], files(__package__)
    contents = {
        ".nojekyll": b"",  # or GitHub Pages would drop a name that starts with an underscore
        "sitemap.xml": finding_aids.sitemap(every, base_url),
        "feed.xml": finding_aids.feed(history, addresses, base_url),
        "assets/index.js": finding_aids.search_index(planned).encode(),
        "assets/site.js": (ours / "site.js").read_bytes(),
        "assets/style.css": (files("gradwatch_app") / "style.css").read_bytes()
        + (ours / "site.css").read_bytes(),
        "assets/vega.js": vl_convert.javascript_bundle().encode(),  # type: ignore[call-arg]
    }
    earlier, names = _written_before(folder), {*contents, *(page.address for page in every)}
    if taken := sorted(name for name in names - earlier if (folder / name).exists()):
        raise BadInput(f"{folder / taken[0]} isn't from gradwatch, and the site would replace it.")
    _record(folder, earlier | names)  # first, so that a run that is cut short can be repeated
    contents |= {p.address: _document(p, show, addresses, base_url) for p, show in own_pages}
    contents |= _documents(history.store, planned, addresses, base_url)
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    for name in earlier - names:  # such as the pages of a user's results, no longer asked for
        (folder / name).unlink()
    _record(folder, names)
    return len(every)


def _documents(
    store: Store, pages: Sequence[SitePage], addresses: Addresses, base_url: str | None
) -> dict[str, bytes]:
    """Lay out the dashboard's pages in a few processes, each of which reads the history once."""
    workers, documents = min(os.cpu_count() or 1, _MOST_WORKERS), {}
    lay_out_one = partial(_from_the_dashboard, addresses, base_url)
    with (
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _read, (store,)) as pool,
        progress.counting(f"Laying out {len(pages):,} pages.", len(pages)) as advance,
    ):
        for page, document in zip(pages, pool.map(lay_out_one, pages, chunksize=20), strict=True):
            documents[page.address] = document
            advance(1)
    return documents


def _read(store: Store) -> None:
    gc.set_threshold(200_000)  # as in the command's own process
    _in_this_worker.append(History(store))


def _from_the_dashboard(addresses: Addresses, base_url: str | None, page: SitePage) -> bytes:
    show = partial(lay_out, PAGES[str(page.page)][1], _in_this_worker[0])
    return _document(page, show, addresses, base_url)


def _document(
    page: SitePage, show: Callable[[], None], addresses: Addresses, base_url: str | None
) -> bytes:
    surface = StaticSurface(page, addresses)
    with laid_out_on(surface):
        show()
    return surface.document(base_url).encode()


def _written_before(folder: Path) -> set[str]:
    """Return the files in a folder that an earlier run wrote."""
    if not (folder / _MANIFEST).exists():
        return set()
    try:
        listed = set(json.loads((folder / _MANIFEST).read_bytes()))
    except (ValueError, TypeError) as error:
        raise BadInput(
            f"{folder / _MANIFEST} is damaged. Write the site to a new folder."
        ) from error
    return listed & {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def _record(folder: Path, names: Collection[str]) -> None:
    with atomic(folder / _MANIFEST) as draft:
        draft.write_text(json.dumps(sorted(names), indent=0) + "\n")
