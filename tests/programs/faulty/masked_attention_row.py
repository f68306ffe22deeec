"""Attention over a padded batch, of which one sequence is empty in step 3."""

import torch
from torch import nn
from training import DEVICE, randn, train


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 24)

    def forward(self, x, padding):
        q, k, v = self.project(x).chunk(3, -1)
        scores = (q @ k.transpose(1, 2)).masked_fill(padding[:, None], float("-inf"))
        weights = scores.softmax(-1)  # origin
        return weights @ v


model = nn.ModuleDict({"attention": Attention()}).to(DEVICE)


def loss_at(step):
    lengths = torch.tensor([5, 3, 0 if step == 3 else 2])
    padding = (torch.arange(5) >= lengths[:, None]).to(DEVICE)
    return model["attention"](randn(3, 5, 8), padding).square().mean()


train(model, loss_at)
