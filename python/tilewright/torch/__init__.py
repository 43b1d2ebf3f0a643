"""Tilewright for PyTorch. Importing this imports PyTorch."""

from ._operator import operator

__all__ = ["operator"]
