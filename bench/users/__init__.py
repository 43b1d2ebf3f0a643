"""The kernels of workloads/users/: their inputs, and their results in NumPy."""
