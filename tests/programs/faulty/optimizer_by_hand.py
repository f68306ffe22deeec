"""A hand-written RMSprop without an eps, on a weight whose gradient is 0."""

import torch
from torch import nn
from training import DEVICE, randn

model = nn.Linear(8, 1, bias=False).to(DEVICE)
average = torch.zeros_like(model.weight)
for _ in range(3):
    x = randn(4, 8)
    x[:, 5] = 0
    model.zero_grad()
    model(x).square().mean().backward()
    average = 0.9 * average + 0.1 * model.weight.grad**2
    model.weight.data -= 0.01 * model.weight.grad / average.sqrt()  # origin
