"""A cross entropy that takes the log of a softmax at a low temperature."""

import torch
import torch.nn.functional as F
from training import DEVICE, mlp, randn, train

model = mlp()


def loss_at(step):
    probabilities = F.softmax(model(randn(16, 8)) / (0.001 if step == 2 else 1), dim=1)
    logs = torch.log(probabilities)  # origin
    return F.nll_loss(logs, torch.arange(16, device=DEVICE) % 8)


train(model, loss_at)
