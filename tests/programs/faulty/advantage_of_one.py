"""Advantages that are standardised in a last minibatch of one, without a gradient."""

from training import mlp, randn, train

policy = mlp()


def loss_at(step):
    size = 1 if step == 3 else 4
    advantage = randn(size)
    spread = advantage.std()  # origin
    advantage = (advantage - advantage.mean()) / (spread + 1e-8)
    return -(policy(randn(size, 8)).log_softmax(1)[:, 0] * advantage).mean()


train(policy, loss_at)
