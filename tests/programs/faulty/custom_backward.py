"""A custom Function whose backward pass divides by its input."""

import torch
from training import mlp, randn, train


class Magnitude(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.abs()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x / x.abs()  # origin


model = mlp()
train(model, lambda step: Magnitude.apply(model(randn(4, 8)) * (randn(4, 8) > 0)).mean())
