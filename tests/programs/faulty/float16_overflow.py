"""Activations that overflow when they are squared in float16."""

from training import mlp, randn, train

model = mlp()


def loss_at(step):
    hidden = (model(randn(4, 8)) * (2000 if step == 2 else 1)).half()
    energy = hidden * hidden  # origin
    return energy.float().mean()


train(model, loss_at)
