import json
import subprocess

import pytest
from product import gradwatch

from matrix import operators
from suites import catalog


def test_the_names_are_those_of_real_torch(new_python):
    script = (
        "import json, torch; F = torch.nn.functional;"
        "print(json.dumps([dir(torch.Tensor), dir(torch.nn), dir(F)]))"
    )
    methods, modules, functions = json.loads(subprocess.check_output([new_python, "-c", script]))
    ops = {case.op for case in catalog.cases()}
    removed = {"lstsq", "solve"}  # as methods, they only raise
    assert {op for op in ops & set(methods) if not operators.of_method(op)} <= removed
    reached = {op for name in modules for op in operators.of_path(f"torch.nn.{name}", True)}
    assert {op for op in ops & set(functions) if op.endswith(("loss", "norm", "lu"))} <= reached


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        *(
            (name, ["clamp"])
            for name in ("clamp", "clip", "torch.clip", "Tensor.clamp_", " Clamp ")
        ),
        *((name, ["layer_norm"]) for name in ("LayerNorm", "nn.LayerNorm", "layernorm")),
        ("torch.linalg.inv", ["inverse"]),
        ("clampp", []),
    ],
)
def test_what_a_typed_name_means(name, ops):
    assert operators.resolve(name, {"clamp", "layer_norm", "inverse", "norm"}) == ops


@pytest.mark.parametrize("command", ["history", "changes --op", "diff 2.13 2.14 --op"])
def test_every_command_knows_the_same_names(command):
    alias, own_name = (gradwatch(*command.split(), name).stdout for name in ("torch.clip", "clamp"))
    assert "clamp-bounds" in alias
    assert alias == own_name
