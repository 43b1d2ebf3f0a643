"""PyTorch's modules under `torch.compile`, beside eager PyTorch and Inductor."""
