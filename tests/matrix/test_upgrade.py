import ast

import pytest

from matrix.upgrade import operators_in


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
