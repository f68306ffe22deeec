"""Imports run one way, down the layers that docs/architecture.md lists."""

import ast
import re

import pytest
from product import ROOT

# Each part may import those on the lines before its own, and no other.
LAYERS = [
    ["suites.benchmarks"],
    ["suites.watcher"],
    ["suites"],
    ["matrix.errors", "matrix.model"],
    ["matrix.folders", "matrix.operators"],
    ["matrix.store", "matrix.builds"],
    ["matrix.history"],
    ["matrix.render"],
    ["matrix.measure"],
    ["matrix.watch"],
    ["matrix.bisect", "matrix.nightly", "matrix.offline", "matrix.upgrade", "matrix.publish"],
    ["matrix.cli", "app"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports():
    """Yield each module's name, with each name that it imports."""
    for path in (
        path for top in ("app", "matrix", "suites") for path in (ROOT / top).rglob("*.py")
    ):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


IMPORTS = list(imports())


def is_in(name, package):
    return f"{name}.".startswith(f"{package}.")


def part_of(name):
    """Return the part that holds a name. A new one fails here until it has its place in LAYERS."""
    return max((part for part in DEPTH if is_in(name, part)), key=len)


def importers_of(package):
    return {part_of(module) for module, name in IMPORTS if is_in(name, package)}


def test_each_part_imports_only_earlier_layers():
    ours = [(m, name) for m, name in IMPORTS if name.split(".")[0] in ("app", "matrix", "suites")]
    across = {(part_of(module), part_of(name)) for module, name in ours}
    assert len(across) > 50
    assert [(a, b) for a, b in across if a != b and DEPTH[a] <= DEPTH[b]] == []


@pytest.mark.parametrize("module", ["record", "deriving"])
def test_the_compressed_form_of_a_history_is_private(module):
    assert importers_of(f"matrix.history.{module}") == {"matrix.history"}


def test_only_the_benchmarks_and_the_watcher_import_torch_and_they_need_nothing_else():
    assert importers_of("torch") == {"suites.benchmarks", "suites.watcher"}
    assert importers_of("streamlit") == {"app"}
    for package in ("suites", "matrix", "numpy", "pandas", "packaging"):
        assert not {"suites.benchmarks", "suites.watcher"} & importers_of(package)


def test_the_dashboard_only_reads():
    assert "app" not in importers_of("matrix.measure") | importers_of("matrix.nightly.tonight")


def test_each_command_has_a_file_of_its_name():
    from matrix.cli.main import application

    for command in application().registered_commands:
        assert re.fullmatch(rf"matrix\.cli\.{command.name}_?", command.callback.__module__)
