"""Imports run one way."""

import ast

import pytest
from product import ROOT

# Each package, with those that it must not import.
FORBIDDEN = {
    "suites/benchmarks": ("app", "matrix", "suites", "numpy", "pandas"),
    "suites": ("app", "matrix"),
    "matrix": ("app", "streamlit", "torch"),
    "matrix/builds": ("matrix.history", "matrix.measuring", "matrix.store"),
    "matrix/store": ("matrix.builds", "matrix.history", "matrix.measuring"),
    "matrix/history": ("matrix.measuring", "matrix.questions", "matrix.writing"),
    "matrix/questions": ("matrix.measuring", "matrix.nightly", "matrix.bisecting"),
    "app": ("torch", "matrix.cli", "matrix.measuring", "matrix.bisecting"),
}


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_direction(folder):
    found = list(imported(folder))
    forbidden = tuple(f"{name}." for name in FORBIDDEN[folder])
    assert found
    assert [(path.name, name) for path, name in found if f"{name}.".startswith(forbidden)] == []


def test_only_the_benchmarks_import_torch_and_only_the_command_line_imports_itself():
    torch = {path.parent.name for path, name in imported("suites") if name.split(".")[0] == "torch"}
    cli = {path.parent.name for path, name in imported("matrix") if name.startswith("matrix.cli")}
    assert (torch, cli) == ({"benchmarks"}, {"cli"})
