"""Find which of torch's operators a user's code uses, for `diff --used-in`. It is never run."""

import ast
import builtins
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from matrix import operators
from matrix.errors import BadInput

MAX_BYTES = 5_000_000

_ARITHMETIC: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("div", "/"),
    ast.Pow: ("pow", "**"),
    ast.Mod: ("remainder", "%"),
    ast.MatMult: ("matmul", "@"),
}
_LITERALS = (ast.Constant, ast.JoinedStr, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp)
_BUILT_INS = ("abs", "pow")  # these call the tensor's own method

Found = tuple[str, int, str]  # the operator, the line, and how it is written there


class Use(NamedTuple):
    """A use is a line of code at which an operator is called or named."""

    file: str
    line: int
    written: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}  {self.written}"


@dataclass(frozen=True)
class Usage:
    """What was found in some source files."""

    uses: dict[str, list[Use]]  # by operator
    files: int  # that were read
    unread: list[str]  # each with its cause


def usage_in(paths: Sequence[Path]) -> Usage:
    """Read source files, and the folders that hold them."""
    files = list(dict.fromkeys(file for path in paths for file in _sources(path)))
    uses: dict[str, list[Use]] = {}
    unread = []
    for file in files:
        try:
            for op, line, written in sorted(set(operators_in(parsed(file)))):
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


def parsed(file: Path) -> ast.Module:
    """Return a source file's syntax tree."""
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


def operators_in(tree: ast.Module) -> Iterator[Found]:
    """Yield a module's uses. Any object's `.clamp()` counts, unless it is plainly no tensor."""
    nodes = list(ast.walk(tree))
    scope = _Scope.of(nodes)
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            if id(node) not in inner and isinstance(node.ctx, ast.Load):
                yield from _named(node, scope, id(node) in called)
        elif isinstance(node, ast.BinOp | ast.AugAssign) and scope.has_torch:
            yield from _arithmetic(node)


@dataclass
class _Scope:
    """The names of a whole module. A name that is bound twice keeps both meanings."""

    paths: dict[str, set[str]] = field(default_factory=dict)
    starred: set[str] = field(default_factory=set)
    defined: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, nodes: list[ast.AST]) -> "_Scope":
        scope = cls()
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                scope._add_import(node)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                scope.defined.add(node.name)
        for node in nodes:  # F = torch.nn.functional
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                for path in filter(_is_torch, scope.meanings(node.value)):
                    scope.paths.setdefault(target.id, set()).add(path)
        return scope

    @property
    def has_torch(self) -> bool:
        return any(
            _is_torch(path) for paths in (self.starred, *self.paths.values()) for path in paths
        )

    def meanings(self, node: ast.expr) -> set[str]:
        if isinstance(node, ast.Attribute):
            return {f"{path}.{node.attr}" for path in self.meanings(node.value)}
        return set(self.paths.get(node.id, ())) if isinstance(node, ast.Name) else set()

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.asname or alias.name.partition(".")[0]
                self.paths.setdefault(name, set()).add(alias.name if alias.asname else name)
            elif node.level == 0 and _is_torch(str(node.module)):
                if alias.name == "*":
                    self.starred.add(str(node.module))
                else:
                    path = f"{node.module}.{alias.name}"
                    self.paths.setdefault(alias.asname or alias.name, set()).add(path)


def _named(node: ast.Name | ast.Attribute, scope: _Scope, is_called: bool) -> Iterator[Found]:
    meanings = scope.meanings(node)
    line = node.end_lineno or node.lineno  # in a chain of calls, the method's own line
    if paths := sorted(filter(_is_torch, meanings)):
        ops = [op for path in paths for op in operators.of_path(path, is_called)]
        yield from ((op, line, ast.unparse(node)) for op in ops)
    elif not is_called:
        return
    elif isinstance(node, ast.Attribute):
        is_of_module = isinstance(node.value, ast.Name) and (meanings or node.value.id == "self")
        is_of_package = meanings and isinstance(node.value, ast.Attribute)
        if not (is_of_module or is_of_package or isinstance(node.value, _LITERALS)):
            yield from ((op, line, f".{node.attr}()") for op in operators.of_method(node.attr))
    elif node.id in _BUILT_INS and scope.has_torch:
        yield node.id, line, f"{node.id}()"
    elif node.id not in scope.defined and not hasattr(builtins, node.id):
        for module in sorted(scope.starred):
            yield from (
                (op, line, node.id) for op in operators.of_path(f"{module}.{node.id}", True)
            )


def _arithmetic(node: ast.BinOp | ast.AugAssign) -> Iterator[Found]:
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
    literals = [side for side in sides if isinstance(side, _LITERALS)]
    numbers = [s for s in literals if isinstance(s, ast.Constant) and type(s.value) in (int, float)]
    if type(node.op) in _ARITHMETIC and len(literals) == len(numbers) < 2:
        op, sign = _ARITHMETIC[type(node.op)]
        yield op, node.lineno, sign


def _is_torch(path: str) -> bool:
    return path.partition(".")[0] == "torch"
