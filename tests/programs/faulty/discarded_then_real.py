"""A NaN that is rightly discarded in every step, and another that is not."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    out = model(randn(4, 8))
    weights = randn(4, 8).log().nan_to_num(0.0)
    angle = torch.asin(out * (9 if step == 3 else 0.1))  # origin
    return (angle * weights).mean()


train(model, loss_at)
