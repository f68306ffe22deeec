"""A cosine similarity with a zero vector, which is steep but not a fault of torch."""

import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train

model = nn.Linear(8, 8).to(DEVICE)
nn.init.zeros_(model.bias)


def loss_at(step):
    x = randn(4, 8)
    x[0] = 0
    return F.cosine_similarity(model(x), randn(4, 8)).mean()  # origin


train(model, loss_at, steps=1)
