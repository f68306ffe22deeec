"""A hand-written InfoNCE loss on embeddings that are not normalised."""

import torch
from training import mlp, randn, train

model = mlp()


def loss_at(step):
    z = model(randn(8, 8))
    similarity = torch.exp(z @ z.T / 0.005)  # origin
    share = similarity.diagonal() / similarity.sum(1)
    return -share.log().mean()


train(model, loss_at)
