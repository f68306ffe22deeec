"""`gradwatch nightly` and `gradwatch nights`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from matrix.cli import options
from matrix.cli.sites import devices_for, raise_for, site_at, suite_for
from matrix.cli.terminal import Terminal
from matrix.errors import Unavailable
from matrix.folders import atomic
from matrix.measuring.hardware import NO_GPU, this_machine
from matrix.measuring.job import Job
from matrix.nightly import nights as stored_nights
from matrix.nightly.due import due
from matrix.nightly.job import work
from matrix.quiet import alone_in
from matrix.store.store import Store
from matrix.writing import formats, summary


def nightly(
    budget: Annotated[
        float,
        typer.Option(
            metavar="MINUTES",
            min=0,
            help="The time for catching up. The newest nightly and release are always measured.",
        ),
    ] = 60,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only print the builds that are due, as a JSON array.")
    ] = False,
    op: options.Ops = None,
    device: options.Devices = None,
    timing: Annotated[
        bool, typer.Option(help="Also time each build in pairs with the one before it.")
    ] = False,
    as_json: options.Json = False,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    index: options.IndexUrl = None,
    cache_limit: options.CacheLimit = options.DEFAULT_CACHE_LIMIT,
    results: options.Results = None,
) -> None:
    """Measure the nightlies and releases that are new, and announce each finding once.

    Example: gradwatch nightly --budget 30 --results nightly-data
    """
    cases, timed = suite_for(None, [], op)
    hardware, store = this_machine(), Store.at(results)
    devices, cuda_required = devices_for(device, hardware)
    if cuda_required and not hardware.gpu:
        raise Unavailable(f"cuda wasn't run. {NO_GPU}")
    site = site_at(results, index, cache_limit, hardware, [], "cuda" in devices, timeout)
    job = Job(site, cases, timed if timing else [], devices, cuda_required)
    if plan:
        found = due(site.environments.index, job.lacks)
        print(formats.as_json(list(map(str, found.builds))))
        raise_for(found.failures)
        return

    with alone_in(store.folder / "nightly/.lock", "Waiting for another nightly run to end."):
        night = work(job, store, budget * 60)
    texts = {"md": summary.as_markdown(night), "json": formats.as_json(summary.as_row(night))}
    stem = store.folder / f"nightly/{night.date:%Y-%m-%d-%H%M%S-%f}"
    for suffix, text in texts.items():
        with atomic(stem.with_suffix(f".{suffix}")) as draft:
            draft.write_text(text, encoding="utf-8")
    print(formats.as_json(summary.as_row(night)["findings"]) if as_json else texts["md"])
    site.reporter.say(f"The summary is in {stem}.md and .json")
    raise_for([failure.splitlines()[0] for failure in night.failures])


def nights(
    last: Annotated[int, typer.Option(metavar="N", min=1, help="How many nights.")] = 7,
    news: Annotated[
        bool,
        typer.Option("--news", help="Only findings and recoveries; without any, print nothing."),
    ] = False,
    as_json: options.Json = False,
    results: options.Results = None,
) -> None:
    """Show the latest nights' summaries, newest first, and warn if the job is overdue.

    Example: gradwatch nights --last 1 --results nightly-data
    """
    every, say = stored_nights.read(Store.at(results)), Terminal().say
    shown = every[-last:][::-1]
    if as_json:
        print(formats.as_json(list(map(summary.as_row, shown))))
    elif news:
        print(summary.announcement([each for night in shown for each in night.findings]), end="")
    else:
        print("\n".join(map(summary.as_markdown, shown)), end="")
    for warning in stored_nights.staleness(every, None, datetime.now(UTC)):
        say(warning)
    if not every:
        say("No night is stored. `gradwatch nightly` runs one.")
