"""What a family draws with: random extents, inputs, and pieces of kernel text."""

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bench.job import Array

T = TypeVar("T")
Shape = tuple[int, ...]

# Each takes about a millisecond: operations at the full rate, or elements from a distant cache.
OPERATIONS = 8e7
ELEMENTS = 1.5e6
# What an empty reduction gives.
IDENTITIES = {"sum": "0", "max": "-inf", "min": "inf"}


@dataclass(frozen=True)
class Input:
    dtype: str
    shape: Shape
    values: Callable[[np.random.Generator], Array]  # Of any type that converts to its own.
    is_constant: bool = False


@dataclass(frozen=True)
class Sketch:
    """A kernel but for its inputs, which the drawer has. Every definition states its extents."""

    bodies: dict[str, str]  # By the name of the spelling.
    outputs: dict[str, Shape]
    operations: float  # The least that the result needs.
    dtype: str = ""  # Of the outputs, unless they are the drawer's floats.
    data: str = ""  # An input that may be given an elementwise step first.
    elements_read: float = 0  # If the kernel reads only a part of its inputs.


@functools.cache
def normal_pool() -> Array:
    """Drawing each input afresh would take longer than timing its kernel."""
    return np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def normal(rng: np.random.Generator, shape: Shape) -> Array:
    return np.resize(np.roll(normal_pool(), rng.integers(1 << 20)), shape)


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def ranges(indices: Sequence[str], extents: Sequence[int]) -> str:
    """ "i < 3, j < 4", as a definition or a reduction states them."""
    return listed([f"{index} < {extent}" for index, extent in zip(indices, extents, strict=True)])


@dataclass(frozen=True)
class Band:
    """The values of `index` from `start` to `end`, which lie within `extent`."""

    index: str
    start: str
    end: str
    extent: int
    condition: str  # The same, as a user would test it.

    def spellings(self, body: Callable[[Callable[[str, str], str]], str]) -> dict[str, str]:
        """`body` writes each reduction over the band by a function of its name and its term."""

        def by_bounds(reducer: str, term: str) -> str:
            start = "" if self.start == "0" else f"{self.start} <= "
            return f"{reducer}({term} for {start}{self.index} < {self.end})"

        def by_condition(reducer: str, term: str) -> str:
            chosen = f"{term} if {self.condition} else {IDENTITIES[reducer]}"
            return f"{reducer}({chosen} for {self.index} < {self.extent})"

        return {"bounds": body(by_bounds), "conditions": body(by_condition)}


class Drawer:
    def __init__(self, rng: random.Random, scale: float) -> None:
        self.rng = rng
        self.scale = scale
        self.real = "f64" if self.chance(0.1) else "f32"
        self.inputs: dict[str, Input] = {}
        self.share = scale * 2 ** rng.uniform(-2, 1)  # Of a millisecond's work.
        self.has_constant_weights = self.chance(0.5)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *options: T) -> T:
        return self.rng.choice(options)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.rng.sample(items, len(items))

    def size(self, least: int, most: int) -> int:
        """Even in ratio. It is as often a round number as an arbitrary one."""
        most = max(least, round(most * math.sqrt(self.scale)))
        return self.rounded(least * (most / least) ** self.rng.random(), least)

    def rounded(self, extent: float, least: int) -> int:
        step = self.pick(1, 1, 8, 32)
        return max(least, round(extent / step) * step if extent >= 2 * step else round(extent))

    def rest(self, *, operations: float = 0, elements: float = 0, power: int = 1) -> int:
        """The extent that fills the draw's time, if its `power` times this much is the work."""
        count = self.share / max(operations / OPERATIONS, elements / ELEMENTS)
        return self.rounded(count ** (1 / power), 2)

    def floats(self, name: str, *shape: int, scale: float = 1) -> None:
        self.inputs[name] = Input(self.real, shape, lambda rng: normal(rng, shape) * scale)

    def uniform(self, name: str, *shape: int, low: float, high: float) -> None:
        self.inputs[name] = Input(self.real, shape, lambda rng: rng.uniform(low, high, shape))

    def weights(self, name: str, *shape: int, terms: int = 1) -> None:
        """They keep a sum of so many terms at the size of its other factor."""
        self.inputs[name] = Input(
            self.real,
            shape,
            lambda rng: normal(rng, shape) / math.sqrt(terms),
            self.has_constant_weights,
        )

    def integers(self, name: str, *shape: int, dtype: str, low: int = 0, high: int) -> None:
        self.inputs[name] = Input(dtype, shape, lambda rng: rng.integers(low, high, shape))

    def indices(self, name: str, *shape: int, low: int = 0, high: int) -> None:
        self.integers(name, *shape, dtype=self.pick("i32", "i64"), low=low, high=high)

    def activation(self, x: str) -> str:
        forms = "relu({0})", "gelu({0})", "tanh({0})", "{0} * sigmoid({0})", "clamp({0}, -1, 1)"
        return self.pick(*forms, "max({0}, 0.1 * {0})", "exp(-abs({0}))").format(x)

    def causal_band(self, row: str, column: str, length: int) -> tuple[Band, float]:
        """Columns up to the row's own, and how many those are on average."""
        if self.chance(0.4):
            return Band(column, "0", f"{row} + 1", length, f"{column} <= {row}"), length / 2
        width = self.size(2, max(2, length // 4))
        start, condition = f"max(0, {row} - {width - 1})", f"{row} - {width} < {column} <= {row}"
        return Band(column, start, f"{row} + 1", length, condition), width
