"""Steep slopes that cancel, and gradients that are large only through their units."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    out = model(randn(6, 8))
    entropy = -((out * 40).softmax(1) + 1e-12).log()[:, 0].mean()
    distances = ((out[:, None] - out[None]).pow(2).sum(-1) + 1e-12).sqrt().mean()
    curvature = (out.diff(n=2) / 1e-6).abs().mean()
    return entropy + distances + curvature + out.norm(dim=1).mean() + out.std()


train(model, loss_at, optimizer=torch.optim.Adam(model.parameters()))
