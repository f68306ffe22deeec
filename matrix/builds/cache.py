"""Keep the environments, and uv's cache with them, under a size cap."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from matrix.builds.uv import uv, uv_cache
from matrix.folders import cache_folder

GB = 10**9
READY = "gradwatch-ready.json"  # written last, and touched at each use
_OURS = re.compile(r"torch-\d+(\.\d+)+(\.(post|dev)\d+)?-(cpu|cuda)")


def environments_folder() -> Path:
    return cache_folder() / "environments"


def environments() -> list[Path]:
    """Only what gradwatch has made: someone may have put other things beside them."""
    found = environments_folder().glob("torch-*")
    return [path for path in found if _OURS.fullmatch(path.name) and not path.is_symlink()]


def lock(environment: Path) -> BaseFileLock:
    """Held while an environment is made, used or removed."""
    return FileLock(cache_folder() / "locks" / f"{environment.name}.lock")


def size(*folders: Path) -> int:
    """Bytes on disk, with each hard-linked file counted once."""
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
        return size(*environments(), uv_cache()) <= limit

    for environment in sorted(environments(), key=_last_use):
        if fits():
            return
        with contextlib.suppress(Timeout), lock(environment).acquire(timeout=0):
            remove(environment)
            _forget_unused_packages()
    if not fits():
        uv("cache", "clean")


def remove(environment: Path) -> None:
    (environment / READY).unlink(missing_ok=True)
    shutil.rmtree(environment, ignore_errors=True)


def _last_use(environment: Path) -> float:
    try:
        return (environment / READY).stat().st_mtime
    except FileNotFoundError:
        return 0


def _forget_unused_packages() -> None:
    """The rest stay, so that the next release can link the NVIDIA libraries that it shares."""
    described = uv_cache().glob("archive-*/*/*.dist-info/METADATA")
    unused = {path.parent.name.split("-")[0] for path in described if path.stat().st_nlink == 1}
    if unused:
        uv("cache", "clean", *sorted(unused))
