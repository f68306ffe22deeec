"""One environment for each release: installed when it is first needed, and kept under a cap."""

import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from packaging.version import Version

from matrix.builds.index import Index, Release, configured_url
from matrix.builds.installing import numpy_for, python_for, uv, uv_cache
from matrix.builds.interpreter import Interpreter, probe, variables
from matrix.builds.specs import Build
from matrix.errors import BadInput, Unavailable
from matrix.folders import atomic, busy, cache_folder

GB = 10**9
READY = "gradwatch-ready.json"  # written last, and touched at each use
_CAN_COMPILE = "gradwatch-can-compile"  # the environment has all that torch.compile imports
_OURS = re.compile(r"torch-\d+(\.\d+)+(\.(post|dev)\d+)?-(cpu|cuda)")


def installed() -> set[Version]:
    """Return the versions whose environments are ready in the cache."""
    ready = (path for path in _our_environments() if (path / READY).exists())
    return {Version(path.name.split("-")[1]) for path in ready}


@dataclass(frozen=True)
class Environments:
    """The cache's environments, with the index from which missing ones are installed."""

    index: Index
    limit: float  # bytes
    for_compiling: bool = False  # then one that lacks what that needs is installed again

    @contextlib.contextmanager
    def open(self, build: Build, cuda: bool) -> Iterator[Interpreter]:
        """Yield the build's Python, installing it if need be. It can't be removed meanwhile."""
        if isinstance(build, Interpreter):
            yield build
            return
        folder = _folder(build, cuda)
        try:
            with _lock(folder):
                with busy():
                    found = self._ready(build, folder) or self._installed(build, folder, cuda)
                yield found
        finally:
            with busy():
                shrink_to(self.limit)

    def has(self, build: Build, cuda: bool) -> bool:
        """Say whether the build can be opened without an install."""
        return isinstance(build, Interpreter) or (_folder(build, cuda) / READY).exists()

    def _ready(self, version: Version, folder: Path) -> Interpreter | None:
        marker = folder / READY
        if not marker.exists() or (self.for_compiling and not (folder / _CAN_COMPILE).exists()):
            return None
        try:
            found = probe(folder, managed=True)
        except BadInput:  # its Python has been uninstalled
            return None
        if _needs_pkg_resources(version) and not any(found.site_packages.glob("setuptools-*")):
            return None
        marker.touch()
        return replace(found, version=str(version), **json.loads(marker.read_text()))

    def _installed(self, version: Version, folder: Path, cuda: bool) -> Interpreter:
        release = self.index.find(version)
        if release is None:
            raise Unavailable("The index no longer has it.")
        python = python_for(release)
        _remove(folder)
        shrink_to(self.limit - _room_for(version))
        logging.info(f"torch {version}: installing")
        try:
            uv("venv", "--no-project", "--python", python, folder)
            self._install(release, folder, cuda)
            _check_import(folder)
            if self.for_compiling or not cuda:
                (folder / _CAN_COMPILE).touch()
            with atomic(folder / READY) as draft:
                draft.write_text(json.dumps({"previous": release.previous}, default=str))
            if found := self._ready(version, folder):
                return found
            raise Unavailable("Its wheel was installed, but holds no torch that works.")
        except BaseException:
            _remove(folder)
            raise

    def _install(self, release: Release, folder: Path, cuda: bool) -> None:
        excludes = folder / "excludes.txt"
        # Triton is large, and only torch.compile uses it, on CUDA.
        excludes.write_text("" if cuda and self.for_compiling else "triton\npytorch-triton\n")
        command: list[str | Path] = ["pip", "install", "--python", folder, "--excludes", excludes]
        torch = f"torch=={release.version}"
        if release.source and not cuda and "cpu" in release.variants:
            torch += "+cpu"
        command += [torch, numpy_for(release.version)]
        # Inductor imports setuptools without declaring it. 69 has the last pkg_resources.packaging.
        command.append("setuptools<70" if release.version.release < (2, 5) else "setuptools")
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
                logging.info(
                    f"torch {release.version}: no CPU wheel, so taking the default index's"
                )
        uv(*command, index=self.index.url)


def _needs_pkg_resources(version: Version) -> bool:
    """Say whether a release imports pkg_resources without declaring that it needs it.

    1.10 does so at once, and 2.1 as soon as `torch.func` or checkpointing is used.
    """
    return version.major == 1 or version.release[:2] == (2, 1)


def _check_import(folder: Path) -> None:
    """Import torch once, or a broken wheel would stay in the cache. This also compiles it."""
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
    return environments_folder() / f"torch-{version}-{'cuda' if cuda else 'cpu'}"


def _room_for(version: Version) -> float:
    """Return the most bytes that an environment takes. From 1.13, NVIDIA's libraries come too."""
    return (2 if version.release < (1, 13) else 6.5) * GB


def environments_folder() -> Path:
    return cache_folder() / "environments"


def _our_environments() -> list[Path]:
    """Return only the folders that gradwatch made, since someone may have put others there."""
    found = environments_folder().glob("torch-*")
    return [path for path in found if _OURS.fullmatch(path.name) and not path.is_symlink()]


def _lock(environment: Path) -> BaseFileLock:
    """Return the lock that is held while an environment is made, used or removed."""
    return FileLock(cache_folder() / "locks" / f"{environment.name}.lock")


def size_on_disk(*folders: Path) -> int:
    """Return the bytes that the folders take, with each hard-linked file counted once."""
    blocks = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # another run is at work
                    found = os.lstat(f"{parent}/{name}")
                    blocks[found.st_ino] = found.st_blocks
    return 512 * sum(blocks.values())


def shrink_to(limit: float) -> None:
    """Remove the least recently used environments, but none that is in use."""

    def fits() -> bool:
        return size_on_disk(*_our_environments(), uv_cache()) <= limit

    for environment in sorted(_our_environments(), key=_last_use):
        if fits():
            return
        with contextlib.suppress(Timeout), _lock(environment).acquire(timeout=0):
            _remove(environment)
            _forget_unused_packages()
    if not fits():
        uv("cache", "clean")


def _remove(environment: Path) -> None:
    (environment / READY).unlink(missing_ok=True)
    shutil.rmtree(environment, ignore_errors=True)


def _last_use(environment: Path) -> float:
    try:
        return (environment / READY).stat().st_mtime
    except FileNotFoundError:
        return 0


def _forget_unused_packages() -> None:
    """Clean uv's cache, but keep the NVIDIA libraries that the next release may share."""
    described = uv_cache().glob("archive-*/*/*.dist-info/METADATA")
    unused = {path.parent.name.split("-")[0] for path in described if path.stat().st_nlink == 1}
    if unused:
        uv("cache", "clean", *sorted(unused))
