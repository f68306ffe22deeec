"""The right answers, from mathematics and from PyTorch's documented rules."""
