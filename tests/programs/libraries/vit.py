"""A vision transformer of timm."""

import timm
import torch
import torch.nn.functional as F
from training import DEVICE, randn, train

model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, drop_path_rate=0.1).to(
    DEVICE
)
labels, optimizer = torch.arange(2, device=DEVICE), torch.optim.AdamW(model.parameters())
train(model, lambda step: F.cross_entropy(model(randn(2, 3, 32, 32)), labels), 3, optimizer)
