"""A whitening layer on a covariance with repeated eigenvalues."""

import torch
from torch import nn
from training import DEVICE, randn, train

model = nn.Linear(4, 4, bias=False).to(DEVICE)
nn.init.eye_(model.weight)


def loss_at(step):
    x = model(torch.eye(4, device=DEVICE))
    values, vectors = torch.linalg.eigh(x.T @ x)  # origin
    return (x @ vectors * values.rsqrt() - randn(4, 4)).square().mean()


train(model, loss_at)
