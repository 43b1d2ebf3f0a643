"""Tilewright for PyTorch. Importing this imports PyTorch."""

from ._backend import backend
from ._operator import operator

__all__ = ["backend", "operator"]
