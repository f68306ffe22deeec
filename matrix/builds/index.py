"""The builds of torch that package indexes offer."""

import functools
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from matrix.errors import Unavailable

OLDEST = Version("1.0.0")
_NIGHTLY = "https://download.pytorch.org/whl/nightly"
_CUDA_OF_DRIVER = {580: 13, 525: 12, 450: 11}  # from this driver on, any minor of that CUDA runs
_STILL_BUILT = 7  # days; the index goes on listing variants that are no longer built
_TIMEOUTS = (10, 30)  # seconds to connect, and to wait for data


@dataclass(frozen=True)
class Release:
    """A release or a nightly that an index offers."""

    version: Version
    pythons: frozenset[int]  # the minor versions of CPython 3 with a wheel for this machine
    previous: Version | None  # of its own kind
    variants: frozenset[str] = frozenset()  # such as cpu and cu130
    source: str | None = None  # a nightly's index


class NoTorch(Unavailable):
    """The index answered, and has no torch."""


class Index:
    """An index lists releases and nightlies. It asks the network once, at the first look-up.

    With a GPU's `driver`, nightlies come from the newest CUDA variant that suits it.
    """

    def __init__(self, url: str | None = None, driver: str | None = None) -> None:
        self.chosen = url is not None
        self.url = url or configured_url()
        self._driver = driver
        self._answers: dict[str | None, list[str] | Unavailable] = {}

    @functools.cached_property
    def releases(self) -> dict[Version, Release]:
        """Return the releases by version, oldest first."""
        return releases_in(self._wheels(self.url))

    @functools.cached_property
    def nightlies(self) -> dict[Version, Release]:
        """Return the nightlies by version, oldest first."""
        if self.chosen:
            return self._nightlies_at(str(self.url))
        root = os.environ.get("GRADWATCH_NIGHTLY_INDEX", _NIGHTLY).rstrip("/")
        if root == "off":
            raise Unavailable("GRADWATCH_NIGHTLY_INDEX is off. Name an index with --index.")
        for_cpu = self._nightlies_at(f"{root}/cpu")
        return self._for_cuda(root, for_cpu) if self._driver and for_cpu else for_cpu

    def find(self, version: Version) -> Release | None:
        return (self.nightlies if version.is_devrelease else self.releases).get(version)

    def _for_cuda(self, root: str, for_cpu: Iterable[Version]) -> dict[Version, Release]:
        today = max(map(date_of, for_cpu))
        for variant in cuda_variants(str(self._driver)):
            try:
                found = self._nightlies_at(f"{root}/{variant}")
            except NoTorch:
                continue
            if found and (today - max(map(date_of, found))).days <= _STILL_BUILT:
                return found
        raise Unavailable(f"No CUDA nightly suits driver {self._driver}. Name one with --index.")

    def _nightlies_at(self, url: str) -> dict[Version, Release]:
        found = releases_in(self._wheels(url), nightly=True)
        return {version: replace(each, source=url) for version, each in found.items()}

    def _wheels(self, url: str | None) -> list[str]:
        if url not in self._answers:
            self._answers[url] = _listing(url)
        answer = self._answers[url]
        if isinstance(answer, Unavailable):
            raise answer
        return answer


def cuda_variants(driver: str) -> list[str]:
    """Return the variants that a driver can run, such as cu130, newest first."""
    series = int(driver.partition(".")[0])
    majors = [major for least, major in _CUDA_OF_DRIVER.items() if series >= least]
    return [f"cu{major}{minor}" for major in majors for minor in range(9, -1, -1)]


def releases_in(wheels: list[str], nightly: bool = False) -> dict[Version, Release]:
    """Return the releases, or else the nightlies, that a list of wheels' names makes up."""
    platforms = {*platform_tags(), "any"}
    pythons: dict[Version, set[int]] = {}
    variants: dict[Version, set[str]] = {}
    for wheel in wheels:
        try:
            _, full, _, tags = parse_wheel_filename(wheel)
            if nightly:
                date_of(full)
        except (InvalidWheelFilename, ValueError):
            continue
        if full >= OLDEST and full.is_prerelease == nightly:
            variants.setdefault(Version(full.public), set()).add(full.local or "")
            pythons.setdefault(Version(full.public), set()).update(
                int(tag.interpreter[3:])
                for tag in tags
                if tag.platform in platforms
                and tag.interpreter.startswith("cp3")
                and not tag.abi.endswith("t")
            )
    # A night's build may have failed for this platform alone, and then that day is missing.
    versions = sorted(version for version in pythons if pythons[version] or not nightly)
    return {
        version: Release(
            version, frozenset(pythons[version]), previous, frozenset(variants[version])
        )
        for previous, version in zip([None, *versions], versions, strict=False)
    }


def without_credentials(text: str) -> str:
    """Remove passwords and tokens, which lie before a URL's host or in its query."""
    text = re.sub(r"(?<=://)\S+@", "", text)
    return re.sub(r"(?<=/)([^\s?]*)\?[^\s)'\"`]+", r"\1", text)


def configured_url() -> str | None:
    """Return the index that the user's settings of uv or pip name, if they name one."""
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


def _listing(url: str | None) -> list[str] | Unavailable:
    import pypi_simple
    import requests

    try:
        with pypi_simple.PyPISimple(url or pypi_simple.PYPI_SIMPLE_ENDPOINT) as client:
            page = client.get_project_page("torch", timeout=_TIMEOUTS)
    except (
        requests.RequestException,
        pypi_simple.NoSuchProjectError,
        pypi_simple.UnsupportedContentTypeError,
        ValueError,
    ) as error:
        # PyTorch's index answers 403 for what it lacks.
        is_refusal = isinstance(error, requests.HTTPError) and error.response.status_code == 403
        is_absent = is_refusal or isinstance(error, pypi_simple.NoSuchProjectError)
        return (NoTorch if is_absent else Unavailable)(
            f"The package index didn't list torch: {without_credentials(str(error))}\n"
            "Check the network, or name another index with --index."
        )
    return [p.filename for p in page.packages if p.package_type == "wheel" and not p.is_yanked]


def date_of(nightly: Version) -> date:
    """Return the day of a nightly. Any other version raises ValueError."""
    return date.fromisoformat(str(nightly.dev))
