"""A table with a missing value, which comes through a DataLoader with a worker."""

import numpy as np
from torch.utils.data import DataLoader
from training import DEVICE, mlp, train

table = np.random.default_rng(0).normal(size=(20, 8)).astype("float32")
table[13, 4] = np.nan
batches = iter(DataLoader(table, batch_size=4, num_workers=1))
model = mlp()


def loss_at(step):
    return model(next(batches).to(DEVICE)).square().mean()  # origin


train(model, loss_at)
