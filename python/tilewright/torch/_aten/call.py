"""What a converter is given, and how it is declared."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import torch

from ..._native import Builder, Error, Extent, Tensor
from .._sizes import Dim, Symbols
from .._values import tensors_in, traced, type_name

Scalar = bool | int | float | Extent
Operand = Tensor | Scalar
Converter = Callable[["Call", Sequence[Any], Mapping[str, Any]], Any]
Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[Any, Converter] = {}

# The traced result says all that these do.
_TOLD_BY_RESULT = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
_RENAMED = {"self": "x", "input": "x"}
_LARGEST_F32 = float(torch.finfo(torch.float32).max) * (1 + 2.0**-25)


def overloads(names: str) -> list[Any]:
    """Those of names such as "add.Tensor relu prims::iota"."""
    found = []
    for each in names.split():
        space, _, own = each.rpartition("::")
        name, _, overload = own.partition(".")
        found.append(attrgetter(f"{space or 'aten'}.{name}.{overload or 'default'}")(torch.ops))
    return found


def converts(names: str) -> Callable[[Function], Function]:
    """The function gets a `Call`, and those arguments of the operator that it names.

    `self` and `input` are named `x`. Any argument that it does not name must have its default.
    """

    def declare(function: Function) -> Function:
        wanted = set(inspect.signature(function).parameters)
        for overload in overloads(names):
            CONVERTERS[overload] = _by_name(overload._schema, function, wanted)
        return function

    return declare


def _by_name(schema: Any, function: Callable[..., Any], wanted: set[str]) -> Converter:
    def convert(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = {}
        for i, argument in enumerate(schema.arguments):
            default = argument.default_value
            value = args[i] if i < len(args) else kwargs.get(argument.name, default)
            name = _RENAMED.get(argument.name, argument.name)
            if name in wanted or "rest" in wanted:
                given[name] = value
            elif value != default and name not in _TOLD_BY_RESULT:
                raise Error(f"the argument '{argument.name}' is not supported")
        return function(call, **given)

    return convert


def is_float(dtype: str) -> bool:
    return "f" in dtype


def wide(dtype: str) -> str:
    """The type that its arithmetic has."""
    return "f32" if dtype in ("f16", "bf16") else dtype


def lowest(dtype: str) -> str:
    if is_float(dtype):
        return "(-inf)"
    return literal(-(1 << int(dtype[1:]) - 1) if dtype[0] == "i" else 0, dtype)


def literal(value: Operand, dtype: str) -> str:
    """A number, or a tensor of rank 0, as a formula of that type."""
    dtype = wide(dtype)
    if isinstance(value, Tensor | Extent):
        return f"{dtype}({value})"
    if isinstance(value, complex):
        raise Error("complex numbers are not supported")
    if dtype == "bool":
        return f"bool({int(bool(value))})"
    if is_float(dtype):
        overflows = dtype == "f32" and abs(value) >= _LARGEST_F32
        return f"({math.copysign(math.inf, value) if overflows else float(value)!r})"
    if not math.isfinite(value):
        raise Error(f"{value} is no integer")
    bits = int(dtype[1:])
    half = 1 << bits - 1 if dtype[0] == "i" else 0
    return f"{dtype}({(int(value) + half) % (1 << bits) - half})"


def indices(count: int, letter: str = "i", first: int = 0) -> list[str]:
    """Those of a defined tensor's axes. With "k", those of a reduction or a scatter."""
    return [f"{letter}{axis}" for axis in range(first, first + count)]


def read(tensor: Tensor | str, subscripts: Iterable[object]) -> str:
    listed = ", ".join(map(str, subscripts))
    return f"{tensor}[{listed}]" if listed else str(tensor)


def replaced(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    return [*items[:axis], item, *items[axis + 1 :]]


def ranges(extents: Iterable[Dim]) -> str:
    return "for " + ", ".join(f"k{i} < {extent}" for i, extent in enumerate(extents))


def product(extents: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for extent in extents:
        total = total * extent
    return total


def fixed(value: Any, what: str) -> int:
    if not isinstance(value, int):
        raise Error(f"{what} must not depend on the sizes or the data")
    return value


def extent(value: Any, what: str) -> Dim:
    if not isinstance(value, int | Extent):
        raise Error(f"{what} must not depend on the data")
    return value


class Call:
    """One node of a graph, as it is translated."""

    def __init__(self, b: Builder, symbols: Symbols, node: Any, is_in_place: bool) -> None:
        self.b = b
        self.symbols = symbols
        self.node = node
        self.is_in_place = is_in_place  # Whether its result becomes the value of an input.
        self._results = tensors_in(traced(node))

    @property
    def dtype(self) -> str:
        """That in which the first result is computed."""
        return wide(type_name(self._results[0].dtype))

    @property
    def shape(self) -> list[Dim]:
        """That of the first result."""
        return self.shape_of(self._results[0])

    def shape_of(self, value: Any) -> list[Dim]:
        return [self.symbols.extent(each) for each in value.shape]

    def cast(self, value: Tensor, dtype: str | None = None) -> Tensor:
        """By default to the type of the result. A narrow float stays as it is stored."""
        dtype = dtype or self.dtype
        return value if wide(value.dtype) == dtype else self.b.cast(dtype, value)

    def operand(self, value: Operand, dtype: str | None = None) -> Tensor | str:
        dtype = dtype or self.dtype
        return self.cast(value, dtype) if isinstance(value, Tensor) else literal(value, dtype)

    def map(self, pattern: str, *operands: Operand) -> Tensor:
        """An elementwise formula, all in the type of the result."""
        return self.b.map(self.dtype, pattern, *map(self.operand, operands))

    def stretched(self, x: Tensor, subscripts: Sequence[object]) -> str:
        """The element at the subscripts of a shape that `x` is broadcast to."""
        own = zip(self.b.shape(x), subscripts[len(subscripts) - x.rank :], strict=True)
        return read(x, (0 if length == 1 else subscript for length, subscript in own))

    def along(self, x: Tensor, axis: int) -> Tensor:
        """A vector, or one number, that broadcasts along that axis of the result."""
        rank = self._results[0].ndim
        return self.b.reshape(x, [product(self.b.shape(x))] + [1] * (rank - axis - 1))

    def with_axis(self, x: Tensor, dim: Any) -> tuple[Tensor, int]:
        """PyTorch lets a tensor of rank 0 have the axis 0."""
        x = self.b.reshape(x, [1]) if x.rank == 0 else x
        return x, fixed(dim, "an axis") % x.rank

    def flat(self, x: Tensor) -> Tensor:
        return self.b.reshape(x, [product(self.b.shape(x))])

    def shaped(self, x: Tensor) -> Tensor:
        return self.b.reshape(x, self.shape)
