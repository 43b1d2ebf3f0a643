"""Finds kernels and spellings on which the default schedule is far slower than it could be."""
