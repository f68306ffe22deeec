"""A diversity loss on a kernel matrix that is not positive definite."""

import torch
from training import DEVICE, mlp, randn, train

model = mlp()


def loss_at(step):
    features = model(randn(3, 8))
    kernel = features @ features.T - 50 * torch.eye(3, device=DEVICE)
    return -torch.logdet(kernel)  # origin


train(model, loss_at)
