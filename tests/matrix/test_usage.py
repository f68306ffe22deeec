"""`diff --used-in`, on the published history."""

import ast
import json
import subprocess

import pytest
from product import gradwatch

from matrix.usage import names
from matrix.usage.parsing import operators_in
from suites import catalog


@pytest.mark.parametrize(
    ("source", "ops"),
    [
        ("import torch as th\nth.clip(x, 0, 1)", {"clamp"}),
        ("from torch import clamp as bound\nbound(x)", {"clamp"}),
        ("import torch.nn.functional as G\nact = G.hardswish", {"hardswish"}),
        ("import torch\nG = torch.nn.functional\nG.relu_(x)", {"relu"}),
        ("from torch.nn.functional import *\nnormalize(x)\nprint(x)", {"normalize"}),
        ("def f(x):\n    return x.clamp_(0, 1).std()", {"clamp", "std"}),
        ("from torch import nn\nclass A(nn.LayerNorm): pass", {"layer_norm"}),
        (
            "from torch import nn\nnn.BatchNorm2d(3), nn.BCELoss()",
            {"batch_norm", "binary_cross_entropy"},
        ),
        ("import torch\ntorch.linalg.inv(x) ** 0.5", {"inverse", "pow"}),
        ("import torch\ntorch.ops.aten.clamp.default(x)", {"clamp"}),
        ("import torch\ntorch.Tensor.clamp(x)", {"clamp"}),
        ("import torch\nself.weight.data.clamp_(0)", {"clamp"}),
        ("import numpy as np, math\nnp.clip(x), np.linalg.det(x), math.sqrt(2), max(x)", set()),
        ("import torch\n'x.clamp()'  # x.std()\nself.norm(x), 'a %s' % x, 1 / 2", set()),
        (
            "import torch\ntorch.zeros(2, dtype=torch.half), torch.nn.Module, torch.optim.SGD(x)",
            set(),
        ),
    ],
)
def test_what_a_module_uses(source, ops):
    assert {op for op, _, _ in operators_in(ast.parse(source))} == ops


def test_the_names_are_those_of_real_torch(new_python):
    script = (
        "import json, torch; F = torch.nn.functional;"
        "print(json.dumps([dir(torch.Tensor), dir(torch.nn), dir(F)]))"
    )
    methods, modules, functions = json.loads(subprocess.check_output([new_python, "-c", script]))
    ops = {case.op for case in catalog.cases()}
    removed = {"lstsq", "solve"}  # as methods, they only raise
    assert {op for op in ops & set(methods) if not names.of_method(op)} <= removed
    reached = {op for name in modules for op in names.of_path(f"torch.nn.{name}", True)}
    assert {op for op in ops & set(functions) if op.endswith(("loss", "norm", "lu"))} <= reached


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mön projet"
    (folder / "venv").mkdir(parents=True)
    (folder / "venv/pyvenv.cfg").touch()
    (folder / "venv/other.py").write_text("import torch\ntorch.fmax(a, b)")
    (folder / "safe.py").write_text("import torch\nopen('ran', 'w')\ntorch.nn.LSTM(2, 2)(x).std()")
    (folder / "model.py").write_bytes(b"\xef\xbb\xbfimport torch\r\ny = (x\r\n  .clamp_(0, 1))\r\n")
    return folder


def diff(*arguments, **options):
    return gradwatch("diff", "2.9.1", "2.14.0", "--used-in", *arguments, **options)


def test_findings_come_with_file_and_line_and_can_fail_a_build(project):
    rows = json.loads(diff(project, "--json", cwd=project).stdout)
    assert {row["op"] for row in rows} == {"clamp"}
    assert rows[0]["used_in"] == [
        {"file": f"{project}/model.py", "line": 3, "written": ".clamp_()"}
    ]
    assert "model.py:3" in diff(project, "--fail-on-findings", status=1).stdout
    assert not (project / "ran").exists()


def test_an_empty_answer_does_not_read_as_safe(project):
    text = diff(project / "safe.py", "--fail-on-findings").stdout
    assert "lstm  " in text
    assert "eager mode" in text
    assert "static reading" in text


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_checked(project):
    (project / "old.py").write_text("print 'hello'")
    text = diff(project, status=3).stdout
    assert "old.py:1" in text
    assert "clamp at its bounds" in text
    assert "no such file" in diff(project / "missing", status=2).stderr


def test_breaks_come_first():
    kinds = [
        row["kind"]
        for row in json.loads(
            gradwatch("diff", "1.12.1", "1.13.0", "--op=xlogy", "--op=mvlgamma", "--json").stdout
        )
    ]
    assert kinds[0] == "broke"
