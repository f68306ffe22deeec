"""Choose a Python for a release."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from matrix.builds.index import Release
from matrix.builds.interpreter import OLDEST_PYTHON
from matrix.builds.uv import uv
from matrix.errors import Unavailable


def preference(release: Release) -> list[str]:
    """One Python serves as many releases as it can, so that few differences come from Python.

    1.13 has wheels for 3.11, but TorchScript fails there, and forward mode with it.
    """
    best = 11 if release.version.major >= 2 else 10
    minors = [minor for minor in release.pythons if minor >= OLDEST_PYTHON]
    return [f"3.{minor}" for minor in sorted(minors, key=lambda m: (abs(m - best), m))]


def python_for(release: Release) -> str:
    """The path of one on this machine, else of one that uv downloads."""
    wanted = preference(release)
    if not wanted:
        raise Unavailable("The index has no wheel of it for this kind of machine.")
    for version in wanted:
        if found := _in_pyenv(version) or _known_to_uv(version):
            return found
    try:
        uv("python", "install", "--no-bin", wanted[0])
        return uv("python", "find", "--system", "--no-project", wanted[0])
    except Unavailable as error:
        raise Unavailable(
            f"It needs Python {' or '.join(wanted)}. None was found, and uv couldn't download one:"
            f"\n{error}\nInstall one with `uv python install {wanted[0]}` or with pyenv."
        ) from error


def _in_pyenv(version: str) -> str | None:
    """uv sees only the versions that pyenv has made active."""
    root = os.environ.get("PYENV_ROOT")
    if not root and shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
    found = Path(root or Path.home() / ".pyenv").glob(f"versions/{version}.*[0-9]/bin/python")
    return max(map(str, found), default=None)


def _known_to_uv(version: str) -> str | None:
    with contextlib.suppress(Unavailable):
        return uv("python", "find", "--system", "--no-project", f"cpython@{version}")
    return None
