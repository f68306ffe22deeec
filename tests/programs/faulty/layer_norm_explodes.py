"""A hand-written layer norm that stays finite on zeros, and divides by eps alone."""

import torch
import torch.nn.functional as F
from training import DEVICE, mlp, randn, train

model = mlp(bias=False)


def loss_at(step):
    x = randn(4, 8)
    x[2] *= step != 1
    hidden = model(x) + offset
    centred = hidden - hidden.mean(-1, keepdim=True)
    normed = centred / (hidden.std(-1, keepdim=True) + 1e-6)  # origin
    return F.mse_loss(normed, randn(4, 8))


offset = torch.zeros(8, device=DEVICE, requires_grad=True)
train(model, loss_at)
