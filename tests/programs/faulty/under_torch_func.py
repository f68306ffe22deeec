"""The gradient of a hand-written norm at zero, taken by torch.func."""

import torch
from training import mlp, randn

model = mlp(bias=False)


def length(parameters, x):
    out = torch.func.functional_call(model, parameters, x)
    return out.pow(2).sum().sqrt()  # origin


parameters = {name: each.detach() for name, each in model.named_parameters()}
torch.func.grad(length)(parameters, randn(4, 8) * 0)
