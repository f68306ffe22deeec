"""A triplet loss, with the same sample as anchor and positive in step 2."""

import torch.nn.functional as F
from training import mlp, randn, train

model = mlp()


def distance(a, b):
    squared = (a - b).pow(2).sum(1)
    return squared.sqrt()  # origin


def loss_at(step):
    anchor, positive, negative = randn(6, 8), randn(6, 8), randn(6, 8)
    if step == 2:
        positive[3] = anchor[3]
    a, p, n = model(anchor), model(positive), model(negative)
    return F.relu(distance(a, p) - distance(a, n) + 5).mean()


train(model, loss_at)
