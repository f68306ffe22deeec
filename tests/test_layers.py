"""Imports run one way, down the layers that docs/architecture.md lists."""

import ast
import graphlib
import re
import sys
from collections import Counter

import pytest
from product import ROOT

SUITES = "gradwatch_suites"
# Each part may import those on the lines before its own, and no other.
LAYERS = [
    [f"{SUITES}.core"],
    [f"{SUITES}.runner", f"{SUITES}.agent"],
    [f"{SUITES}.benchmarks", f"{SUITES}.training", f"{SUITES}.own_cases", f"{SUITES}.oracle"],
    [f"{SUITES}.generators", f"{SUITES}.accuracy"],
    [f"{SUITES}.cases"],
    [SUITES],
    ["gradwatch.errors", "gradwatch.model", "gradwatch.progress"],
    ["gradwatch.folders", "gradwatch.operators"],
    ["gradwatch.code_digest", "gradwatch.store", "gradwatch.builds"],
    ["gradwatch.analysis"],
    ["gradwatch.render"],
    ["gradwatch.measure"],
    ["gradwatch.watching"],
    [
        f"gradwatch.{name}"
        for name in ["bisect", "compare", "nightly", "offline", "upgrade", "publish"]
    ],
    ["gradwatch.api"],
    ["gradwatch_app"],
    ["gradwatch.cli"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
# The catalog loads the declarations, which are written with the other generators.
UPWARD = {(f"{SUITES}.generators", f"{SUITES}.cases")}

TREES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts): ast.parse(path.read_text())
    for top in ("app", "matrix", "suites")
    for path in (ROOT / top).rglob("*.py")
}


def imports():
    """Yield each module's name, with each name that it imports."""
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = [*module.split(".")[: -node.level], *filter(None, [node.module])]
                yield from ((module, ".".join([*base, alias.name])) for alias in node.names)


IMPORTS = list(imports())


def is_in(name, package):
    return f"{name}.".startswith(f"{package}.")


def part_of(name):
    """Return the part that holds a name. A new one fails here until it has its place in LAYERS."""
    if name == "gradwatch.__init__":
        return "gradwatch.api"
    return max((part for part in DEPTH if is_in(name, part)), key=len)


def importers_of(package):
    return {part_of(module) for module, name in IMPORTS if is_in(name, package)}


def test_each_part_imports_only_earlier_layers():
    ours = [(module, name) for module, name in IMPORTS if re.match(r"gradwatch\w*\.", name)]
    across = {(part_of(module), part_of(name)) for module, name in ours}
    assert len(across) > 50
    assert {(a, b) for a, b in across if a != b and DEPTH[a] <= DEPTH[b]} == UPWARD


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set() for module in TREES}
    for module, name in IMPORTS:
        graph[module] |= {name, name.rpartition(".")[0]} & TREES.keys()
    assert sum(map(len, graph.values())) > 500
    graphlib.TopologicalSorter(graph).prepare()


def test_no_two_public_classes_share_a_name():
    classes = (node for tree in TREES.values() for node in tree.body)
    counts = Counter(node.name for node in classes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []


@pytest.mark.parametrize("module", ["record", "deriving"])
def test_the_compressed_form_of_a_history_is_private(module):
    assert importers_of(f"gradwatch.analysis.{module}") == {"gradwatch.analysis"}


def test_only_the_runner_and_the_agent_import_torch_and_they_need_nothing_else():
    assert importers_of("torch") == {f"{SUITES}.runner", f"{SUITES}.agent"}
    assert importers_of("streamlit") == {"gradwatch_app"}
    in_a_build = [f"{SUITES}.{name}" for name in ("core", "runner", "agent", "benchmarks")]
    always = [each for each in IMPORTS if not each[0].endswith("pytest_plugin")]  # pytest loads it
    needed = {name.split(".")[0] for module, name in always if part_of(module) in in_a_build}
    assert needed - sys.stdlib_module_names == {SUITES, "torch", "asv_runner"}  # the host lends it


def test_the_agent_imports_by_relative_names_alone():
    """A watched program loads it under a private name, with `core` beside it."""
    for module, tree in TREES.items():
        if part_of(module) in (f"{SUITES}.agent", f"{SUITES}.core"):
            named = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
            assert not any(is_in(name or "", SUITES) for name in named), module


def test_the_dashboard_only_reads():
    writers = importers_of("gradwatch.measure") | importers_of("gradwatch.nightly.tonight")
    assert "gradwatch_app" not in writers


def test_each_command_has_a_file_of_its_name():
    from gradwatch.cli.main import application

    for command in application().registered_commands:
        assert re.fullmatch(rf"gradwatch\.cli\.{command.name}_?", command.callback.__module__)
