"""A Swin transformer of timm."""

import timm
import torch
import torch.nn.functional as F
from training import DEVICE, randn, train

model = timm.create_model(
    "swin_tiny_patch4_window7_224", img_size=56, depths=(2, 2), num_heads=(3, 6)
).to(DEVICE)
labels, optimizer = torch.arange(2, device=DEVICE), torch.optim.AdamW(model.parameters())
train(model, lambda step: F.cross_entropy(model(randn(2, 3, 56, 56)), labels), 3, optimizer)
