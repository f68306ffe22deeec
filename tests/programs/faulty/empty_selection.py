"""A detection loss over the positive anchors, in a batch without any."""

import torch
from training import DEVICE, mlp, randn, train

model = mlp()


def loss_at(step):
    out = model(randn(6, 8))
    positive = torch.arange(6, device=DEVICE) < (0 if step == 2 else 3)
    boxes = out[positive].abs().mean()  # origin
    return boxes + out.square().mean()


train(model, loss_at)
