"""Run uv, with its cache inside ours."""

import json
import os
import subprocess
from pathlib import Path

from matrix.builds.index import without_credentials
from matrix.errors import Unavailable
from matrix.folders import cache_folder, scratch


def uv_cache() -> Path:
    return cache_folder() / "uv"


def uv(*arguments: str | Path, index: str | None = None, first_index: str | None = None) -> str:
    from uv import find_uv_bin

    variables = {**os.environ, "UV_CACHE_DIR": str(uv_cache()), "NO_COLOR": "1"}
    # Environments are hard links into the cache, which is what lets builds share their libraries.
    variables["UV_LINK_MODE"] = "hardlink"
    variables.pop("UV_TORCH_BACKEND", None)
    if index:
        variables["UV_DEFAULT_INDEX"] = index  # not an argument, which other users could read
    (cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    # A folder of its own keeps uv away from any project whose settings it would apply.
    with scratch() as folder:
        if first_index:  # only a settings file can say that 403 means "look in the next index"
            url = json.dumps(first_index)
            (folder / "uv.toml").write_text(f"[[index]]\nurl = {url}\nignore-error-codes = [403]")
        done = subprocess.run(
            [find_uv_bin(), *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    if done.returncode:
        raise Unavailable(without_credentials(done.stderr.strip()[-1500:]))
    return done.stdout.strip()
