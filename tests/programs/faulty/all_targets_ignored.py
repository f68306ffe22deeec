"""A language model on a batch whose labels are all the ignored index."""

import torch
import torch.nn.functional as F
from training import DEVICE, mlp, randn, train

model = mlp()


def loss_at(step):
    labels = torch.full((6,), -100 if step == 1 else 2, device=DEVICE)
    return F.cross_entropy(model(randn(6, 8)), labels)  # origin


train(model, loss_at)
