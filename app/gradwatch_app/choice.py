"""Show controls whose values live in the page's URL."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence

from gradwatch import operators
from gradwatch.analysis.history import History
from gradwatch.builds import specs
from gradwatch.errors import BadInput, Unavailable
from gradwatch.model import AMD, Series, version_of
from gradwatch_app import markup
from gradwatch_app.surface import surface

SERIES = "Device and execution"
# Takes the text in a link and the options. Returns the option that the text stands for, or None.
Resolver = Callable[[str, Sequence[str]], str | None]
_A_VERSION = re.compile(r"(?i)latest|nightly|v?[0-9]+(\.[0-9]+){0,2}(\.dev[0-9]+)?(\+[a-z0-9]+)?")


def choose(
    label: str,
    parameter: str,
    options: Sequence[str] | Mapping[str, str],
    default: str | None = None,
    resets: Sequence[str] = (),
) -> str:
    """Show a select box, and return its value. An unknown value in the URL gets a notice.

    `options` may map each value to a label of its own.
    """
    linked = surface().parameters.get(parameter)
    chosen = next(each for each in (linked, default, *options) if each in options)
    labels = options if isinstance(options, Mapping) else {each: each for each in options}
    surface().select(label, parameter, labels, chosen, resets)
    if linked is not None and linked != chosen:
        markup.show(markup.notice(f"Nothing is stored here for {linked}, so this shows {chosen}."))
    return str(chosen)


def choose_subject(
    label: str,
    parameter: str,
    options: Sequence[str],
    resolve: Resolver,
    default: str | None = None,
    resets: Sequence[str] = (),
) -> str | None:
    """Show a select box for the subject of a page, and return its value.

    A link may spell the value as the command line would. If the link names an unknown value,
    nothing is chosen, since an answer about another subject would mislead.
    """
    linked = surface().parameters.get(parameter)
    if linked is None or linked in options:
        return choose(label, parameter, options, default, resets)
    chosen = resolve(linked, options)
    surface().select(label, parameter, {each: each for each in options}, chosen, resets)
    if chosen is None:
        nearest = difflib.get_close_matches(linked[:200], options)
        hint = f"Nearest: {', '.join(nearest)}." if nearest else "Choose another."
        markup.show(markup.notice(f"Nothing is stored here for {linked[:200]}. {hint}"))
    return chosen


def a_version(text: str, options: Sequence[str]) -> str | None:
    """Return the label among `options` that `2.9`, `v2.9.1`, `2.9.1+cu126` or `latest` means."""
    by_version = {version_of(each): each for each in options if each[0].isdigit()}
    versions = sorted(by_version)
    releases = [each for each in versions if not each.is_prerelease] or versions
    nightlies = [each for each in versions if each.is_devrelease]
    text = text.strip().replace(" ", "+")  # a URL reads a plus as a space
    if not _A_VERSION.fullmatch(text):  # anything else might be taken for the path of a Python
        return None
    try:
        resolved = specs.resolve(text, lambda: releases, versions, lambda: nightlies)
    except (BadInput, Unavailable):
        return None
    return by_version.get(specs.version(resolved[-1]))


def an_operator(text: str, options: Sequence[str]) -> str | None:
    """Return the operator among `options` that a name such as `LayerNorm` means."""
    resolved = operators.resolve(text[:200], options)
    first = operators.operators_of(text[:200])[0]
    return first if first in resolved else next(iter(resolved), None)


def choose_series(
    history: History, all_series: Sequence[Series], resets: Sequence[str] = ()
) -> Series:
    """Show a select box of series, and return the choice. Its URL parameter is `device`."""
    by_name = {series.name: series for series in all_series}
    labels = {series.name: series_label(history, series) for series in all_series}
    return by_name[choose(SERIES, "device", labels, resets=resets)]


def series_label(history: History, series: Series) -> str:
    """Return a series' name with its CPU's maker. The name has only AMD, for the sake of links."""
    device, hardware, _ = series.target
    is_intel = device == "cpu" and AMD not in hardware and "Intel" in history.cpu_of(series)
    return series.name + ", Intel" * is_intel
