"""A ResNet of torchvision."""

import torch
import torch.nn.functional as F
import torchvision
from training import DEVICE, randn, train

model = torchvision.models.resnet18(num_classes=4, zero_init_residual=True).to(DEVICE)
labels = torch.arange(4, device=DEVICE)
train(model, lambda step: F.cross_entropy(model(randn(4, 3, 32, 32)), labels), steps=2)
