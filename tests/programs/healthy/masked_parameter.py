"""A transition matrix with a forbidden move at -inf, and a batch that is skipped."""

import math

import torch
from torch import nn
from training import randn

moves = nn.Parameter(randn(4, 4))
moves.data[0, 1] = -math.inf
optimizer = torch.optim.AdamW([moves])
for step in range(4):
    loss = (randn(0 if step == 1 else 2, 4, 1) + moves).logsumexp(1).mean()
    if not torch.isfinite(loss):
        continue
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
