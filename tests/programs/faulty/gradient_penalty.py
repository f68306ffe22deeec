"""A gradient penalty whose hand-written norm meets a critic that is flat."""

import torch
from torch import nn
from training import DEVICE, randn, train

critic = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 1)).to(DEVICE)
nn.init.zeros_(critic[2].weight)


def loss_at(step):
    x = randn(4, 8).requires_grad_()
    (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
    length = torch.sqrt(torch.sum(slope**2, dim=1))  # origin
    return ((length - 1) ** 2).mean()


train(critic, loss_at)
