"""Nearest upsampling by 1.3, whose gradient goes to the wrong pixels in torch itself."""

import torch
import torch.nn.functional as F
from torch import nn
from training import train

model = nn.Conv1d(2, 2, 1)


def loss_at(step):
    signal = model(torch.randn(2, 2, 3))
    larger = F.interpolate(signal, scale_factor=1.3, mode="nearest")  # origin
    return F.mse_loss(larger, torch.randn_like(larger))


train(model, loss_at)
