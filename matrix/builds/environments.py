"""One environment for each release, installed by uv when it is first needed."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from matrix.builds import cache
from matrix.builds.index import Index, Release, configured_url
from matrix.builds.interpreter import Interpreter, probe, variables
from matrix.builds.pythons import python_for
from matrix.builds.specs import Build
from matrix.builds.uv import uv
from matrix.errors import BadInput, Unavailable
from matrix.folders import atomic
from matrix.quiet import busy


def numpy_for(version: Version) -> str:
    return "numpy<2" if version.release < (2, 3) else "numpy"


def installed() -> set[Version]:
    ready = (path for path in cache.environments() if (path / cache.READY).exists())
    return {Version(path.name.split("-")[1]) for path in ready}


@dataclass(frozen=True)
class Environments:
    index: Index
    limit: float  # bytes
    say: Callable[[str], None]

    @contextlib.contextmanager
    def open(self, build: Build, cuda: bool) -> Iterator[Interpreter]:
        if isinstance(build, Interpreter):
            yield build
            return
        folder = _folder(build, cuda)
        try:
            with cache.lock(folder):
                with busy():
                    found = self._ready(build, folder) or self._installed(build, folder, cuda)
                yield found
        finally:
            with busy():
                cache.shrink_to(self.limit)

    def has(self, build: Build, cuda: bool) -> bool:
        return isinstance(build, Interpreter) or (_folder(build, cuda) / cache.READY).exists()

    def _ready(self, version: Version, folder: Path) -> Interpreter | None:
        marker = folder / cache.READY
        if not marker.exists():
            return None
        try:
            found = probe(folder, managed=True)
        except BadInput:  # its Python has been uninstalled
            return None
        marker.touch()
        return replace(found, version=str(version), **json.loads(marker.read_text()))

    def _installed(self, version: Version, folder: Path, cuda: bool) -> Interpreter:
        release = self.index.find(version)
        if release is None:
            raise Unavailable("The index no longer has it.")
        python = python_for(release)
        cache.remove(folder)
        cache.shrink_to(self.limit - _room_for(version))
        self.say(f"torch {version}: installing")
        try:
            uv("venv", "--no-project", "--python", python, folder)
            self._install(release, folder, cuda)
            _check_import(folder)
            with atomic(folder / cache.READY) as draft:
                draft.write_text(json.dumps({"previous": release.previous}, default=str))
            if found := self._ready(version, folder):
                return found
            raise Unavailable("Its wheel was installed, but holds no torch that works.")
        except BaseException:
            cache.remove(folder)
            raise

    def _install(self, release: Release, folder: Path, cuda: bool) -> None:
        excludes = folder / "excludes.txt"
        excludes.write_text("triton\npytorch-triton\n")  # large, and only torch.compile uses it
        command: list[str | Path] = ["pip", "install", "--python", folder, "--excludes", excludes]
        small = "+cpu" * bool(release.source and not cuda and "cpu" in release.variants)
        command += [f"torch=={release.version}{small}", numpy_for(release.version)]
        if release.version.major == 1:
            command.append("setuptools<70")  # 1.10 imports pkg_resources.packaging, unannounced
        if release.source:
            # A broken wheel may have been replaced since. What torch needs can come from either.
            command += ["--refresh-package", "torch"]
            uv(*command, index=configured_url(), first_index=release.source)
            return
        small_wheels = os.environ.get("GRADWATCH_CPU_INDEX")
        if not (cuda or self.index.chosen or small_wheels == "off"):
            source = ["--index", small_wheels] if small_wheels else ["--torch-backend", "cpu"]
            try:
                uv(*command, *source, index=self.index.url)
                return
            except Unavailable:
                self.say(f"torch {release.version}: no CPU wheel, so taking the default index's")
        uv(*command, index=self.index.url)


def _check_import(folder: Path) -> None:
    """Or a broken wheel would stay in the cache. This also compiles what every run imports."""
    done = subprocess.run(
        [folder / "bin/python", "-c", "import torch"],
        cwd=folder,
        env=variables(managed=True),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise Unavailable(f"Its wheel was installed, but `import torch` fails: {cause}")


def _folder(version: Version, cuda: bool) -> Path:
    return cache.environments_folder() / f"torch-{version}-{'cuda' if cuda else 'cpu'}"


def _room_for(version: Version) -> float:
    """The most that an environment takes. From 1.13, NVIDIA's libraries come too."""
    return (2 if version.release < (1, 13) else 6.5) * cache.GB
