"""An ArcFace head in bfloat16, in which a cosine near 1 rounds to 1."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train


class ArcFace(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Parameter(torch.eye(4, 8))

    def forward(self, features, labels):
        cosine = F.linear(F.normalize(features), F.normalize(self.centres))
        sine = torch.sqrt(1.0 - cosine**2)  # origin
        shifted = cosine * math.cos(0.5) - sine * math.sin(0.5)
        logits = torch.where(F.one_hot(labels, 4) > 0, shifted, cosine)
        return F.cross_entropy(4 * logits, labels)


head, labels = ArcFace().to(DEVICE, torch.bfloat16), torch.arange(4, device=DEVICE)


def loss_at(step):
    features = head.centres.detach() + randn(4, 8) * (0.01 if step == 1 else 1)
    return head(features.bfloat16(), labels)


train(head, loss_at)
