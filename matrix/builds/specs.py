"""From what a user typed to the builds that it means."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pandas as pd
from packaging.version import InvalidVersion, Version

from matrix.builds.interpreter import Interpreter, probe
from matrix.errors import BadInput

Build = Version | Interpreter

_FORMS = (
    "A build is a version (2.14.0), a minor (2.14), a range (1.6..2.0), latest, all, or the path "
    "of a Python that has torch."
)


class NoSuchRelease(BadInput):
    def __init__(self, version: Version, releases: Sequence[Version]) -> None:
        below = [release for release in releases if release < version][-1:]
        above = [release for release in releases if release > version][:1]
        self.nearest = " and ".join(map(str, below + above))
        super().__init__(f"The index has no release {version} of torch. Nearest: {self.nearest}.")


def resolve(
    spec: str, releases: Callable[[], Sequence[Version]], known: Collection[Version] = ()
) -> list[Build]:
    """`releases` asks the index. A path, or a full version that is `known`, doesn't call it."""
    spec = spec.strip()
    if os.sep in spec:
        return [_named_python(spec)]
    if spec == "all":
        return [*releases()]
    if spec == "latest":
        return [releases()[-1]]
    if ".." in spec:
        return [*_range(spec, releases)]
    if _parsed(spec) is None and spec and os.path.exists(spec):  # noqa: PTH110 (any length)
        return [_named_python(spec)]
    version = _version(spec)
    if len(version.release) > 2 and version in known:
        return [version]
    return [_matching(version, releases())[-1]]


def only(spec: str, builds: Sequence[Build]) -> Build:
    if len(builds) > 1:
        raise BadInput(f"{spec} is {len(builds)} builds, and one is needed here.")
    return builds[0]


def is_build(rows: pd.DataFrame, build: Build, prefix: str = "") -> "pd.Series[bool]":
    """Which stored rows are this build's. A release is any build of its version."""
    if isinstance(build, Interpreter):
        return (rows[f"{prefix}build"] == build.build) & (rows[f"{prefix}commit"] == build.commit)
    return rows[f"{prefix}version"] == str(build)


def _named_python(spec: str) -> Interpreter:
    return probe(Path(spec).expanduser())


def _parsed(text: str) -> Version | None:
    try:
        return Version(Version(re.sub(r"^(py)?torch\s*(==|-)?", "", text.strip())).public)
    except InvalidVersion:
        return None


def _version(text: str) -> Version:
    version = _parsed(text)
    if version is None:
        raise BadInput(f"{text!r} isn't a build. {_FORMS}")
    return version


def _range(spec: str, releases: Callable[[], Sequence[Version]]) -> list[Version]:
    """Both ends count, with all their patches, and either may be left out."""
    ends = [end.strip() for end in spec.split("..", 1)]
    start, end = (None if end in ("", "latest") else _version(end) for end in ends)
    every = releases()
    first = _matching(start, every)[0] if start else every[-1 if ends[0] else 0]
    last = _matching(end, every)[-1] if end else every[-1]
    if first > last:
        raise BadInput(f"The range {spec} is reversed. Write it as {ends[1]}..{ends[0]}.")
    return [version for version in every if first <= version <= last]


def _matching(version: Version, releases: Sequence[Version]) -> list[Version]:
    digits = version.release
    if len(digits) > 2 or version.is_prerelease:
        found = [release for release in releases if release == version]
    else:
        found = [release for release in releases if release.release[: len(digits)] == digits]
    if not found:
        raise NoSuchRelease(version, releases)
    return found
