"""Read a user's source files. They are parsed, and never run."""

import ast
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matrix.errors import BadInput
from matrix.usage.parsing import operators_in

MAX_BYTES = 5_000_000


class Use(NamedTuple):
    file: str
    line: int
    written: str


@dataclass(frozen=True)
class Usage:
    uses: dict[str, list[Use]]  # by operator
    files: int  # that were read
    unread: list[str]  # each with its cause


def usage_in(paths: Sequence[Path]) -> Usage:
    files = list(dict.fromkeys(file for path in paths for file in _sources(path)))
    uses: dict[str, list[Use]] = {}
    unread = []
    for file in files:
        try:
            for op, line, written in sorted(set(operators_in(_parsed(file)))):
                uses.setdefault(op, []).append(Use(str(file), line, written))
        except SyntaxError as error:
            unread.append(f"{file}:{error.lineno or 1}: {error.msg}")
        except (RecursionError, MemoryError):
            unread.append(f"{file}: it is nested too deeply")
        except (OSError, ValueError) as error:
            unread.append(f"{file}: {error}")
    if len(unread) == len(files):
        raise BadInput("\n  ".join(["--used-in could read no file:", *unread[:20]]))
    return Usage(uses, len(files) - len(unread), unread)


def _parsed(file: Path) -> ast.Module:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    with warnings.catch_warnings(action="ignore"):  # its invalid escapes are no business of ours
        return ast.parse(file.read_bytes())


def _sources(path: Path) -> list[Path]:
    if not path.exists():
        raise BadInput(f"--used-in {path}: there is no such file or folder.")
    if path.suffix == ".ipynb":  # it is JSON, which would parse as Python that uses nothing
        raise BadInput(f"--used-in can't read the notebook {path}. Export it as a .py file.")
    found = list(_walk(path)) if path.is_dir() else [path]
    if not found:
        raise BadInput(f"--used-in {path}: it holds no .py file.")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    def stop(error: OSError) -> None:
        raise BadInput(f"--used-in can't list {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=stop):
        folders[:] = sorted(name for name in folders if _is_own_code(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".py"))


def _is_own_code(folder: Path) -> bool:
    is_tooling = folder.name.startswith(".") or folder.name in ("site-packages", "node_modules")
    return not is_tooling and not (folder / "pyvenv.cfg").exists()
