"""Adam on float16 parameters, in which its eps is 0."""

import torch
from torch import nn
from training import DEVICE

table = nn.Embedding(6, 8).to(DEVICE, torch.float16)
optimizer = torch.optim.Adam(table.parameters())
for _ in range(3):
    optimizer.zero_grad()
    table(torch.tensor([1, 2], device=DEVICE)).float().square().mean().backward()
    optimizer.step()  # origin
