"""A regression whose learning rate is far too high."""

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train

model = nn.Linear(8, 1).to(DEVICE)
x, y = randn(32, 8) * 10, randn(32, 1)


def loss_at(step):
    return F.mse_loss(model(x), y)  # origin


train(model, loss_at, steps=40, optimizer=torch.optim.SGD(model.parameters(), lr=0.5))
