"""Attention with a row that is masked whole by -1e9, where torch has a wrong gradient."""

import torch
import torch.nn.functional as F
from torch import nn
from training import train

model = nn.Linear(8, 24)
mask = torch.zeros(2, 1, 5, 5)
mask[1, :, 0] = -1e9


def loss_at(step):
    q, k, v = model(torch.randn(2, 2, 5, 8)).chunk(3, -1)
    mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)  # origin
    return mixed.square().mean()


train(model, loss_at)
