"""What may change between releases."""

from __future__ import annotations

from collections.abc import Iterable

from . import _native, _options

__all__ = ["register_intrinsic"]


def register_intrinsic(
    description: str, llvm: str, *, features: Iterable[str] | None = None, cost: float = 1
) -> str:
    """Offers a tensor intrinsic to `Schedule.tensorize` and to the search, and returns its name.

    Args:
        description: What it computes: a kernel of one reduction with fixed sizes.
        llvm: One function in LLVM's IR, from the accumulators and each input as a row-major
            vector, to the new accumulators.
        features: What a processor must have, by LLVM's names.
        cost: How many vector multiply-adds it is worth.
    """
    if isinstance(cost, bool) or not isinstance(cost, int | float):
        raise _native.Error(f"cost must be a number, not {type(cost).__name__}")
    return _native.register_intrinsic(
        _options.text("description", description),
        _options.text("llvm", llvm),
        sorted(_options.names("features", features)),
        float(cost),
    )
