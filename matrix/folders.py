"""Where gradwatch keeps things, and how a file gets there whole."""

import contextlib
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from matrix.errors import BadInput

PUBLISHED = Path(__file__).parent / "published"

_DRAFT = ".gradwatch-draft"
_ABANDONED = 600  # seconds, after which a draft is that of a process which was killed


def data_folder() -> Path:
    return platformdirs.user_data_path("gradwatch")


def cache_folder() -> Path:
    chosen = os.environ.get("GRADWATCH_CACHE")
    if not chosen:
        return platformdirs.user_cache_path("gradwatch")
    folder = Path(chosen).absolute()
    # Ours has its locks before it has anything that is ever cleaned.
    if (folder / "uv").exists() and not (folder / "locks").exists():
        raise BadInput(f"GRADWATCH_CACHE needs a folder of its own, and {folder} has uv's cache.")
    return folder


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gradwatch-") as name:
        yield Path(name)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write. It takes the name `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in path.parent.glob(f".*{_DRAFT}"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED:
                old.unlink()
    draft = path.with_name(f".{uuid.uuid4().hex}{_DRAFT}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OSError(f"{path} couldn't be written: {cause}") from error
    finally:
        draft.unlink(missing_ok=True)
