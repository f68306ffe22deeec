"""Label smoothing over a vocabulary whose padding token is masked with -inf."""

import math

import torch
import torch.nn.functional as F
from training import DEVICE, mlp, randn, train

model, labels = mlp(), torch.arange(4, device=DEVICE)


def loss_at(step):
    logits = model(randn(4, 8))
    logits[:, 7] = -math.inf
    return F.cross_entropy(logits, labels, label_smoothing=0.1)  # origin


train(model, loss_at)
