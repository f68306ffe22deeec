"""An entropy bonus over a policy whose illegal actions are masked with -inf."""

import math

import torch
import torch.nn.functional as F
from training import DEVICE, mlp, randn, train

policy = mlp()
illegal = torch.arange(8, device=DEVICE) > 5


def loss_at(step):
    logs = F.log_softmax(policy(randn(4, 8)).masked_fill(illegal, -math.inf), -1)
    terms = logs.exp() * logs  # origin
    return terms.sum(-1).mean()


train(policy, loss_at)
