"""The user's own packages (`--with`), installed beside a build and never into it."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix.builds.environments import numpy_for
from matrix.builds.interpreter import Interpreter
from matrix.builds.uv import uv
from matrix.errors import BadInput, Unavailable
from matrix.folders import scratch
from matrix.quiet import busy

Extra = Requirement | Path

_SOURCES = (".py", ".toml", ".cfg", ".c", ".cc", ".cpp", ".cu", ".h", ".pyx")


def parse(text: str) -> Extra:
    path = Path(text).expanduser().absolute()
    is_project = any((path / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if is_project or (path.is_file() and path.name.endswith((".whl", ".tar.gz", ".zip"))):
        return path
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise BadInput(
            f"--with {text} isn't a requirement, a wheel, or a folder with a pyproject.toml."
        ) from error
    if canonicalize_name(requirement.name) == "torch":
        raise BadInput("--with can't name torch. Give the version to test as a BUILD.")
    return requirement


def digest(extras: Sequence[Extra]) -> str:
    """Part of the cases' revision, so that an edited package is measured afresh."""
    if not extras:
        return ""
    parts = sorted(hashlib.sha256(b"\0".join(_content(extra))).digest() for extra in extras)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@contextlib.contextmanager
def added(
    interpreter: Interpreter, extras: Sequence[Extra], index: str | None
) -> Iterator[Interpreter]:
    if not extras:
        yield interpreter
        return
    with scratch() as folder:
        target, excludes, constraints = (folder / n for n in ("with", "not.txt", "only.txt"))
        excludes.write_text("torch\n")
        constraints.write_text(numpy_for(Version(interpreter.version)))
        command: list[str | Path] = ["pip", "install", "--python", interpreter.executable]
        command += ["--target", target, "--excludes", excludes, "--constraints", constraints]
        with busy():
            uv(*command, "--", *map(str, extras), index=index)
        if (target / "torch").exists() or (target / "torch.py").exists():
            raise Unavailable("A package from --with holds a torch, which would replace this one.")
        pins = sorted(
            f"{found.name}=={found.version}" for found in distributions(path=[str(target)])
        )
        path = (*interpreter.extra_path, target)
        yield replace(interpreter, extra_path=path, extra_packages=" ".join(pins))


def _content(extra: Extra) -> Iterator[bytes]:
    if isinstance(extra, Requirement):
        yield str(extra).encode()
    elif extra.is_file():
        yield extra.read_bytes()
    else:
        for parent, folders, names in os.walk(extra):
            folders[:] = sorted(name for name in folders if _holds_source(Path(parent, name)))
            for path in sorted(Path(parent, name) for name in names if name.endswith(_SOURCES)):
                yield bytes(path.relative_to(extra))
                yield path.read_bytes()


def _holds_source(folder: Path) -> bool:
    is_made = folder.name.startswith(".") or folder.name in ("build", "dist")
    return not is_made and not (folder / "pyvenv.cfg").exists()
