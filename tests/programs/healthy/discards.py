"""NaN and inf that the program makes and then rightly leaves out."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, mlp, randn, train

model = mlp()
nn.init.trunc_normal_(model[0].weight, std=0.02)


def loss_at(step):
    targets = randn(4, 8).sqrt()
    scratch = torch.empty(4, 8, device=DEVICE)
    scratch[:2], scratch[2:] = math.nan, 1
    out, known = model(randn(4, 8)), ~targets.isnan()
    print("recall", (torch.zeros(()) / 0).item(), "spread", out[0, :1].std().item())
    nearest = torch.cdist(out, out).masked_fill(torch.eye(4, device=DEVICE) > 0, math.inf).amin(1)
    logs = known.float().log()[known.any(1)]
    attended = (out[known.any(1)] + logs).softmax(1).square().sum()
    fitted = F.mse_loss(out[known], targets[known])
    return fitted + (out[2:] * scratch[2:]).mean() + nearest.mean() + attended


train(model, loss_at)
