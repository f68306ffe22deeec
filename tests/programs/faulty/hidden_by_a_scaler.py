"""A root at 0 under a GradScaler, which skips every step without a word."""

import torch
from training import DEVICE, mlp, randn

model = mlp()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler(DEVICE)
for _ in range(3):
    optimizer.zero_grad()
    with torch.autocast(DEVICE, torch.float16):
        z = model(randn(4, 8))
        distances = (z[:, None] - z[None]).pow(2).sum(-1).sqrt()  # origin
    scaler.scale(distances.float().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
