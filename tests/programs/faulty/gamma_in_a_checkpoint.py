"""Gamma correction of black pixels, inside a reentrant checkpoint."""

from torch.utils.checkpoint import checkpoint
from training import mlp, randn, train

model = mlp()


def render(x):
    linear = model(x).sigmoid() * (x > 0)
    return linear ** (1 / 2.2)  # origin


def loss_at(step):
    return checkpoint(render, randn(4, 8).requires_grad_(), use_reentrant=True).mean()


train(model, loss_at)
