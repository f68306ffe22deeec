"""torch.func, TorchScript, a default device, and a model that is compiled and exported."""

import torch
from training import DEVICE, mlp, randn, train

model = mlp()
compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
traced = torch.jit.trace(model, randn(1, 8)) if hasattr(torch.jit, "trace") else model


def loss_at(step):
    with torch.device(DEVICE):
        x = torch.ones(4, 8)
    slopes = torch.func.vmap(torch.func.grad(lambda row: model(row).std()))(x)
    return compiled(x).square().mean() + slopes.square().mean() + traced(x).mean()


train(model, loss_at)
print("exported", torch.export.export(model, (randn(2, 8),)).module()(randn(2, 8)).sum().item())
