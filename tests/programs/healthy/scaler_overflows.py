"""Mixed precision with a scale so high that the first steps overflow and are skipped."""

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, mlp, randn

model = mlp()
optimizer = torch.optim.Adam(model.parameters())
scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**26)
for _ in range(14):
    optimizer.zero_grad()
    with torch.autocast(DEVICE, torch.float16):
        loss = F.mse_loss(F.normalize(model(randn(4, 8))).float(), randn(4, 8))
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
assert 1 < scaler.get_scale() < 2.0**25
print("loss", loss.item())
