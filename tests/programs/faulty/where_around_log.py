"""A where that hides a log from the output, but not from the gradient."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    x = model(randn(4, 8)).abs() * (randn(4, 8) > 0)
    y = torch.where(x > 0, x.log(), torch.zeros_like(x))  # origin
    return y.mean()


train(model, loss_at)
