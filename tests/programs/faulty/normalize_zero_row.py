"""Embeddings that a ReLU has made all zero, and whose gradient is then 1e12."""

import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train

model = nn.Linear(8, 8).to(DEVICE)
nn.init.zeros_(model.bias)


def loss_at(step):
    x = randn(4, 8)
    x[1] = 0
    unit = F.normalize(model(x), dim=1)  # origin
    return (1 - (unit * randn(4, 8)).sum(1)).mean()


train(model, loss_at, steps=2)
