"""The formulas of ATen's operators. Each module adds its own to `CONVERTERS`."""

from . import (
    creation,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    reductions,
    resampling,
    windows,
)
from .call import CONVERTERS

__all__ = [
    "CONVERTERS",
    "creation",
    "indexing",
    "movement",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "resampling",
    "windows",
]
