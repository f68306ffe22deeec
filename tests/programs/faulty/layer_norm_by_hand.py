"""A hand-written layer norm with eps after the root, on a padding token."""

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train


class Norm(nn.Module):
    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        spread = centred.pow(2).mean(-1, keepdim=True).sqrt()  # origin
        return centred / (spread + 1e-2)


model = nn.Sequential(nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 8, bias=False), Norm())
model.to(DEVICE)
tokens = torch.tensor([[1, 2, 3], [4, 5, 0]], device=DEVICE)
train(model, lambda step: F.mse_loss(model(tokens), randn(2, 3, 8)))
