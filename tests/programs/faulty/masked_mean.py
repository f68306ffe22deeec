"""A mean over the tokens that count, of which step 4 has none."""

from training import mlp, randn, train

model = mlp()


def loss_at(step):
    mask = (randn(4, 8) > (9 if step == 4 else 0)).float()
    errors = (model(randn(4, 8)) - 1) ** 2
    return (errors * mask).sum() / mask.sum()  # origin


train(model, loss_at)
