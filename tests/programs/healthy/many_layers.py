"""Convolutions, an LSTM, sparse embeddings, an FFT and CTC, with workers and checkpoints."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from training import DEVICE, train

convolve = nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU(inplace=True))
parts = [nn.Embedding(9, 8, sparse=True), convolve, nn.LSTM(8, 8), nn.InstanceNorm1d(8)]
embed, convolve, recur, norm = model = nn.ModuleList(parts).to(DEVICE)
batches = iter(DataLoader(TensorDataset(torch.randint(9, (10, 6))), 2, shuffle=True, num_workers=1))


def loss_at(step):
    x = checkpoint(convolve, embed(next(batches)[0].to(DEVICE)).mT, use_reentrant=False)
    x = F.interpolate(norm(x), scale_factor=2.0, mode="nearest")
    x = torch.fft.irfft(torch.fft.rfft(F.dropout(x)), 12)
    logs = recur(x.permute(2, 0, 1))[0].log_softmax(-1)
    return F.ctc_loss(logs, torch.tensor([[1, 2], [3, 3]], device=DEVICE), [12, 12], [2, 2])


train(model, loss_at)
