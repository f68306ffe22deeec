"""The torch releases that a package index offers."""

import functools
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from matrix.errors import Unavailable

OLDEST = Version("1.0.0")


@dataclass(frozen=True)
class Release:
    version: Version
    pythons: frozenset[int]  # the minor versions of CPython 3 with a wheel for this machine
    previous: Version | None


class Index:
    """Asks the network once, and only when a release is looked up."""

    def __init__(self, url: str | None = None) -> None:
        self.chosen = url is not None
        self.url = url or _configured_url()

    @property
    def releases(self) -> dict[Version, Release]:
        """Oldest first."""
        if isinstance(self._answer, Unavailable):
            raise self._answer
        return self._answer

    @functools.cached_property
    def _answer(self) -> dict[Version, Release] | Unavailable:
        import pypi_simple
        import requests

        try:
            with pypi_simple.PyPISimple(self.url or pypi_simple.PYPI_SIMPLE_ENDPOINT) as client:
                page = client.get_project_page("torch", timeout=30)
        except (
            requests.RequestException,
            pypi_simple.NoSuchProjectError,
            pypi_simple.UnsupportedContentTypeError,
        ) as error:
            return Unavailable(
                f"The package index didn't list torch: {without_credentials(str(error))}\n"
                "Check the network, or name another index with --index."
            )
        wheels = [
            p.filename for p in page.packages if p.package_type == "wheel" and not p.is_yanked
        ]
        return releases_in(wheels) or Unavailable("The package index has no release of torch.")


def releases_in(wheels: list[str]) -> dict[Version, Release]:
    platforms = {*platform_tags(), "any"}
    pythons: dict[Version, set[int]] = {}
    for wheel in wheels:
        _, full, _, tags = parse_wheel_filename(wheel)
        if full >= OLDEST and not full.is_prerelease:
            pythons.setdefault(Version(full.public), set()).update(
                int(tag.interpreter[3:])
                for tag in tags
                if tag.platform in platforms
                and tag.interpreter.startswith("cp3")
                and not tag.abi.endswith("t")
            )
    versions = sorted(pythons)
    return {
        version: Release(version, frozenset(pythons[version]), previous)
        for previous, version in zip([None, *versions], versions, strict=False)
    }


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "", text)


def _configured_url() -> str | None:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if url := os.environ.get(variable):
            return re.sub(r"^[\w.-]+=", "", url)  # uv allows NAME=URL
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for path in (home / "uv/uv.toml", Path("/etc/uv/uv.toml")):
        if path.is_file():
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            urls = [entry["url"] for entry in settings.get("index", []) if entry.get("default")]
            urls += [settings.get("index-url"), settings.get("pip", {}).get("index-url")]
            if url := next(filter(None, urls), None):
                return str(url)
    return None
