"""Tilewright for PyTorch. Importing this imports PyTorch."""
