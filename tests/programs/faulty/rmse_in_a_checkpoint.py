"""The RMSE against a teacher that starts as a copy, under autocast and a checkpoint."""

import copy

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from training import DEVICE, mlp, randn, train

model = mlp()
teacher = copy.deepcopy(model).requires_grad_(False)


def distil(x):
    error = F.mse_loss(model(x), teacher(x))
    return torch.sqrt(error)  # origin


def loss_at(step):
    with torch.autocast(DEVICE, torch.bfloat16):
        return checkpoint(distil, randn(4, 8), use_reentrant=False)


train(model, loss_at)
