"""What a contender is given, and what it gives back."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.rows import Row

Array = NDArray[Any]


@dataclass(frozen=True)
class Settings:
    threads: int
    cache: Path
    tune: float = 0
    strict: bool = False
    db: Path | None = None
    tvm_seconds: float = 120
    approximate: bool = False


@dataclass(frozen=True)
class Job:
    row: Row
    settings: Settings
    inputs: dict[str, Array]
    outs: list[Array]
    scratch: Path  # An empty folder that lasts for this row.

    @property
    def out(self) -> Array:
        (only,) = self.outs
        return only

    @property
    def arrays(self) -> list[Array]:
        return list(self.inputs.values())

    def own_arrays(self) -> list[Array]:
        """For one form: the same, with fresh copies of those that a call changes."""
        changed = self.row.inouts()
        return [aligned_copy(x) if name in changed else x for name, x in self.inputs.items()]

    def size(self, name: str) -> int:
        return ({"STRIDE": 1, "PAD": 0, "DILATION": 1} | self.row.sizes)[name]


@dataclass(frozen=True)
class Form:
    """One way for a library to compute a row. Of those with one `entrant`, the fastest races."""

    entrant: str
    name: str
    call: Callable[[], Any]
    # Fetches the output as an array, where `call` does not return it. Several are a sequence.
    result: Callable[[], Any] | None = None
    winograd: bool = False

    @staticmethod
    def of(
        entrant: str, name: str, way: Callable[..., Any], arguments: list[Any], row: Row
    ) -> "Form":
        """A function of the kernel's arguments. If it works in place, its result is the first."""
        result = (lambda: arguments[0]) if row.inouts() else None
        return Form(entrant, name, functools.partial(way, *arguments), result)


Forms = Iterator[Form]


def aligned_copy(array: Array) -> Array:
    """Every library gets its arrays on cache lines, which NumPy does not see to."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def numpy_type(dtype: str) -> np.dtype[Any]:
    """For the name of a kernel's integer or float, such as "f32"."""
    return np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")
