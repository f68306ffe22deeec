"""A binary cross entropy by hand, in a loop that gives up at a loss that is not finite."""

import math

import torch
from training import mlp, randn, train

model = mlp(outputs=1)


def loss_at(step):
    probability = torch.sigmoid(model(randn(16, 8)) * (500 if step == 2 else 1))
    loss = -torch.log(1 - probability).mean()  # origin
    if not math.isfinite(loss.item()):
        raise SystemExit("The loss isn't finite.")
    return loss


train(model, loss_at)
