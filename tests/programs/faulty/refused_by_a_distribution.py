"""A negative variance, whose NaN makes a distribution raise before any backward pass."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    mean, variance = model(randn(4, 8)).chunk(2, 1)
    scale = (variance + (5 if step < 2 else 0)).sqrt()  # origin
    return -torch.distributions.Normal(mean, scale).log_prob(randn(4, 4)).mean()


train(model, loss_at)
