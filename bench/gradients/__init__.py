"""Custom kernels and their gradients, against autograd."""
