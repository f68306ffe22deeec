"""Find the operators in one module's syntax tree."""

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field

from matrix.usage import names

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


def operators_in(tree: ast.Module) -> Iterator[Found]:
    """Types are unknown, so any object's `.clamp()` counts, unless it is plainly no tensor."""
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
    """One for the whole module. A name that is bound twice keeps both meanings."""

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
        ops = [op for path in paths for op in names.of_path(path, is_called)]
        yield from ((op, line, ast.unparse(node)) for op in ops)
    elif not is_called:
        return
    elif isinstance(node, ast.Attribute):
        is_of_module = isinstance(node.value, ast.Name) and (meanings or node.value.id == "self")
        is_of_package = meanings and isinstance(node.value, ast.Attribute)
        if not (is_of_module or is_of_package or isinstance(node.value, _LITERALS)):
            yield from ((op, line, f".{node.attr}()") for op in names.of_method(node.attr))
    elif node.id in _BUILT_INS and scope.has_torch:
        yield node.id, line, f"{node.id}()"
    elif node.id not in scope.defined and not hasattr(builtins, node.id):
        for module in sorted(scope.starred):
            yield from ((op, line, node.id) for op in names.of_path(f"{module}.{node.id}", True))


def _arithmetic(node: ast.BinOp | ast.AugAssign) -> Iterator[Found]:
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
    literals = [side for side in sides if isinstance(side, _LITERALS)]
    numbers = [s for s in literals if isinstance(s, ast.Constant) and type(s.value) in (int, float)]
    if type(node.op) in _ARITHMETIC and len(literals) == len(numbers) < 2:
        op, sign = _ARITHMETIC[type(node.op)]
        yield op, node.lineno, sign


def _is_torch(path: str) -> bool:
    return path.partition(".")[0] == "torch"
