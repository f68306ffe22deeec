"""The length of an optical flow that is 0 at some pixels, where torch itself gives NaN."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    across, down = (model(randn(6, 8)) * (randn(6, 1) > 0)).chunk(2, 1)
    return torch.hypot(across, down).mean()  # origin


train(model, loss_at)
