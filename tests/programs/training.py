"""What the programs share: a seed, the device that DEVICE names, a small network and a loop."""

import os

import torch
from torch import nn

DEVICE = os.environ.get("DEVICE", "cpu")
torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape).to(DEVICE)


def mlp(inputs=8, outputs=8, bias=True):
    layers = nn.Linear(inputs, 16, bias=bias), nn.Tanh(), nn.Linear(16, outputs, bias=bias)
    return nn.Sequential(*layers).to(DEVICE)


def train(model, loss_at, steps=5, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_at(step)
        loss.backward()
        optimizer.step()
    print("loss", loss.item())
