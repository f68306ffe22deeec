"""A regression that masks its loss at NaN targets, after it has squared them."""

import numpy as np
import torch
from training import DEVICE, mlp, randn, train

model = mlp()
values = np.ones((4, 8), "float32")
values[1, 2] = np.nan
targets = torch.from_numpy(values).to(DEVICE)  # origin


def loss_at(step):
    errors = (model(randn(4, 8)) - targets) ** 2
    return torch.where(targets.isnan(), 0, errors).mean()


train(model, loss_at)
