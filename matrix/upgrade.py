"""Find which of torch's operators a user's code uses, for `diff --used-in`. It is never run."""

import ast
import builtins
import contextlib
import json
import os
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from matrix import operators
from matrix.errors import BadInput
from suites import casefile

MAX_BYTES = 5_000_000
MAX_NOTEBOOK_BYTES = 200_000_000  # its outputs are in the file too

# A cell's lines are numbered from its number times this, so that one number places a use.
_LINES_OF_A_CELL = 1_000_000
_RUN_PYTHON = ("time", "timeit", "capture", "prun", "writefile")  # of IPython's cell magics
_MAGIC_BEFORE_PYTHON = re.compile(r"(?<!%)%(?:timeit|time|prun) +(?:-[nrp] *\d+ +|-[a-z] +)*(?=\S)")
# A line such as `%pip install x`, `!ls`, `files = !ls` or `torch.clamp?`, with its continuations.
_OTHER_MAGIC = re.compile(
    r"^([ \t]*)(?:(?:[\w, ]+= *)?(?:%%?[A-Za-z]|!(?!=)|\?)(?:.*\\\n)*.*|[\w.]+\?\??[ \t]*)$",
    re.MULTILINE,
)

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
    cell: int | None  # in a notebook, counted from 1 over all its cells
    line: int  # in the file, or in that cell
    written: str

    def __str__(self) -> str:
        return f"{_place(self.file, self.cell, self.line)}  {self.written}"

    def as_row(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass
class Usage:
    """What was found in some source files."""

    uses: dict[str, list[Use]] = field(default_factory=dict)  # by operator
    files: int = 0  # that were read
    unread: list[str] = field(default_factory=list)  # each with its cause
    left_out: list[str] = field(default_factory=list)  # the folders that aren't the user's code


def usage_in(paths: Sequence[Path]) -> Usage:
    """Read source files and notebooks, and the folders that hold them."""
    usage = Usage()
    files: dict[str, Path] = {}  # by where each really lies, since links can lead to one twice
    for path in paths:
        for file in _sources(path, usage):
            files.setdefault(os.path.realpath(file), file)
    for file in files.values():
        try:
            found = _notebook_uses(file, usage) if file.suffix == ".ipynb" else _module_uses(file)
        except SyntaxError as error:
            usage.unread.append(f"{file}:{error.lineno or 1}: {casefile.syntax_cause(error)}")
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            usage.unread.append(f"{file}: {casefile.cause(error)}")
        else:
            usage.files += 1
            for op, use in sorted(set(found)):
                usage.uses.setdefault(op, []).append(use)
    return usage


def _module_uses(file: Path) -> list[tuple[str, Use]]:
    found = operators_in(parsed(_content(file, MAX_BYTES)))
    return [(op, Use(str(file), None, line, written)) for op, line, written in found]


def _notebook_uses(file: Path, usage: Usage) -> list[tuple[str, Use]]:
    """Read a notebook's cells as one module. A cell that isn't Python is added to the unread."""
    module = ast.Module([], [])
    for number, source in _code_cells(file):
        try:
            tree = _parsed_cell(source)
        except SyntaxError as error:
            place = _place(str(file), number, error.lineno or 1)
            usage.unread.append(f"{place}: {casefile.syntax_cause(error)}")
        else:
            module.body += ast.increment_lineno(tree, number * _LINES_OF_A_CELL).body
    return [
        (op, Use(str(file), *divmod(line, _LINES_OF_A_CELL), written))
        for op, line, written in operators_in(module)
    ]


def _code_cells(file: Path) -> list[tuple[int, str]]:
    """Return the number and the text of each cell of code in a notebook of Python."""
    try:
        notebook = json.loads(_content(file, MAX_NOTEBOOK_BYTES))
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = enumerate(notebook["cells"], 1)
        code = [(at, "".join(cell["source"])) for at, cell in cells if cell["cell_type"] == "code"]
        return code if language.lower().startswith("python") else []
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise ValueError("it isn't a notebook in Jupyter's format 4") from error


def _parsed_cell(source: str) -> ast.Module:
    """Parse a cell. IPython's own commands are passed over, but not the Python that they run."""
    source = textwrap.dedent(source)
    magic = re.match(r"\s*%%(\w+)", source)
    if magic and magic[1] not in _RUN_PYTHON:
        return ast.Module([], [])
    with contextlib.suppress(SyntaxError):
        return parsed(source)
    source = _MAGIC_BEFORE_PYTHON.sub("", source)
    return parsed(
        _OTHER_MAGIC.sub(lambda line: f"{line[1]}pass" + "\n" * line[0].count("\n"), source)
    )


def _place(file: str, cell: int | None, line: int) -> str:
    return f"{file}:{line}" if cell is None else f"{file}:cell {cell}:{line}"


def _content(file: Path, limit: int) -> bytes:
    if file.stat().st_size > limit:
        raise ValueError(f"it is larger than the limit of {limit:,} bytes")
    return file.read_bytes()


def parsed(source: str | bytes) -> ast.Module:
    """Return the syntax tree of a user's code, and print no warning about it."""
    with warnings.catch_warnings(action="ignore"):  # its invalid escapes are no business of ours
        return ast.parse(source)


def _sources(path: Path, usage: Usage) -> list[Path]:
    if not path.exists():
        raise BadInput(f"--used-in {path}: there is no such file or folder.")
    found = list(_walk(path, usage)) if path.is_dir() else [path]
    if not found and not usage.unread:
        raise BadInput(f"--used-in {path}: it holds no .py file and no notebook.")
    return found


def _walk(top: Path, usage: Usage) -> Iterator[Path]:
    """Yield the source files under a folder. A linked folder is entered, but only once."""

    def unlisted(error: OSError) -> None:
        usage.unread.append(f"{error.filename}: {error.strerror}")

    entered = set()
    for parent, folders, names in os.walk(top, onerror=unlisted, followlinks=True):
        if os.path.realpath(parent) in entered:
            folders.clear()
            continue
        entered.add(os.path.realpath(parent))
        # A folder goes before any link to it, so that its files are given by their own paths.
        inside = [Path(parent, name) for name in sorted(folders)]
        inside.sort(key=Path.is_symlink)
        folders[:] = [folder.name for folder in inside if _is_own_code(folder)]
        usage.left_out += [str(folder) for folder in inside if folder.name not in folders]
        for name in sorted(names):
            if name.endswith((".py", ".ipynb")) and not name.startswith("._"):  # macOS leaves those
                yield Path(parent, name)


def _is_own_code(folder: Path) -> bool:
    is_tooling = folder.name.startswith(".") or folder.name in ("site-packages", "node_modules")
    return not is_tooling and not os.access(folder / "pyvenv.cfg", os.F_OK)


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
