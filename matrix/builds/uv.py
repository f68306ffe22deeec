"""Run uv, with its cache inside ours."""

import os
import subprocess
from pathlib import Path

from matrix.builds.index import without_credentials
from matrix.errors import Unavailable
from matrix.folders import cache_folder


def uv_cache() -> Path:
    return cache_folder() / "uv"


def uv(*arguments: str | Path, index: str | None = None) -> str:
    from uv import find_uv_bin

    variables = {**os.environ, "UV_CACHE_DIR": str(uv_cache()), "NO_COLOR": "1"}
    # Environments are hard links into the cache, which is what lets builds share their libraries.
    variables["UV_LINK_MODE"] = "hardlink"
    variables.pop("UV_TORCH_BACKEND", None)
    if index:
        variables["UV_DEFAULT_INDEX"] = index  # not an argument, which other users could read
    uv_cache().mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        [find_uv_bin(), *arguments],
        cwd=cache_folder(),  # away from any project whose settings uv would apply
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise Unavailable(without_credentials(done.stderr.strip()[-1500:]))
    return done.stdout.strip()
