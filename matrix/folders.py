"""Where gradwatch keeps things, and how a file gets there whole."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

PUBLISHED = Path(__file__).parent / "published"


def data_folder() -> Path:
    return platformdirs.user_data_path("gradwatch")


def cache_folder() -> Path:
    chosen = os.environ.get("GRADWATCH_CACHE")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("gradwatch")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write. It takes the name `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
