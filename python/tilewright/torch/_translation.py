"""From the nodes of a graph of ATen operators to the formulas of a program."""

import operator
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.fx.node import map_arg

from .. import _native
from .._native import Builder, Error, Tensor
from ._aten import CONVERTERS
from ._aten.call import Call, overloads
from ._sizes import Symbols, example, examples, symbols_in
from ._values import (
    SYMBOLIC,
    aten,
    operator_name,
    place_of,
    refusal,
    require_plain,
    tensors_in,
    traced,
    type_name,
)

UNSUPPORTED = "the operator is not supported"
_SCATTERS = overloads("index_add index_copy index_put select_scatter slice_scatter")


def written_in_place(new_values: Iterable[Any]) -> set[Any]:
    """The scatters that lead to the new values of inputs."""
    scatters = set()
    for node in new_values:
        node = node.args[1] if node.target is aten.copy_.default else node
        while node.target in _SCATTERS:
            scatters.add(node)
            node = node.args[0]
    return scatters


class Translation:
    def __init__(self, b: Builder, in_place: set[Any] | None = None) -> None:
        self.b = b
        self.symbols = Symbols(b)
        self.values: dict[Any, Any] = {}
        self._in_place = in_place or set()

    def __getitem__(self, node: Any) -> Any:
        value = traced(node)
        if isinstance(value, SYMBOLIC):
            return self.symbols.scalar(value)
        return value if isinstance(value, int | float) else self.values[node]

    def add(self, node: Any) -> None:
        """Raises an `Error` that names the operator and the user's line."""
        place = Path(place_of(node)[0]).name
        self.b.set_label(f"{operator_name(node)}{' at ' if place else ''}{place}")
        try:
            self.convert(node)
        except Error as error:
            raise Error(refusal(node, str(error).partition("\n")[0])) from None

    def convert(self, node: Any) -> None:
        if node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        converter = CONVERTERS.get(node.target)
        if converter is None:
            raise Error(UNSUPPORTED)
        wanted = traced(node)
        for tensor in tensors_in(wanted):
            require_plain(tensor)
        call = Call(self.b, self.symbols, node, node in self._in_place)
        made = converter(
            call, map_arg(node.args, self.__getitem__), map_arg(node.kwargs, self.__getitem__)
        )
        if isinstance(wanted, torch.Tensor):
            self.values[node] = self._fitted(made, wanted)
        else:
            self.values[node] = [
                None if own is None or like is None else self._fitted(own, like)
                for own, like in zip(made, wanted, strict=True)
            ]

    def _fitted(self, made: Tensor, wanted: Any) -> Tensor:
        """With the type that was traced. It must have the shape."""
        if made.rank != wanted.ndim:
            raise Error(f"the result would have rank {made.rank}, not {wanted.ndim}")
        self.symbols.learn(zip(wanted.shape, self.b.shape(made), strict=True))
        return self.b.cast(type_name(wanted.dtype), made)


def obstacle(node: Any, symbols: Collection[Any], shape_env: Any) -> str | None:
    """Why the node cannot be translated, if it cannot. `symbols` are those that are sizes."""
    operands = [traced(operand) for operand in node.all_input_nodes]

    def attempt(b: Builder) -> None:
        translation = Translation(b)
        known = examples([*operands, traced(node)], shape_env)
        for symbol in symbols_in([*operands, traced(node)]):
            if symbol in symbols:
                translation.symbols.sizes[symbol] = known[symbol]
            else:
                dtype = "i64" if symbol.is_integer else "f64"
                translation.symbols.numbers[symbol] = b.input(str(symbol), dtype, [])
        for operand, value in zip(node.all_input_nodes, operands, strict=True):
            if isinstance(value, torch.Tensor):
                require_plain(value)
                shape = [example(extent) for extent in value.shape]
                translation.values[operand] = b.input(operand.name, type_name(value.dtype), shape)
        translation.convert(node)

    try:
        if node.target not in CONVERTERS:
            return UNSUPPORTED
        _native.with_scratch_builder(attempt)
    except Error as error:
        return str(error).partition("\n")[0]
    return None
