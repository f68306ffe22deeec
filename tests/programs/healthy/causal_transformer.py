"""A transformer with a causal mask of -inf, padding, dropout and clipping."""

import torch
import torch.nn.functional as F
from torch import nn
from training import DEVICE, randn, train

layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
model = nn.TransformerEncoder(layer, 2).to(DEVICE)
causal = nn.Transformer.generate_square_subsequent_mask(6).to(DEVICE)
padding = (torch.arange(6) >= torch.tensor([[6], [4]])).to(DEVICE)


def loss_at(step):
    x = randn(2, 6, 16)
    by_hand = (x @ x.transpose(1, 2) + causal).softmax(-1) @ model(x, causal, is_causal=True)
    return F.mse_loss(by_hand + model(x, src_key_padding_mask=padding), x)


train(model, loss_at, optimizer=torch.optim.AdamW(model.parameters(), foreach=True))
with torch.no_grad():
    print(
        "evaluated", model.eval()(randn(2, 6, 16), src_key_padding_mask=padding).abs().sum().item()
    )
