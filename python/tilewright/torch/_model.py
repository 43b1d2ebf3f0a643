"""A part of a graph as a model, whose ports have no strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from .._native import Builder, Tensor
from ._sizes import expression
from ._translation import Translation, written_in_place
from ._values import inverse, traced, type_name


@dataclass
class Part:
    """The nodes of a segment, and those at its border."""

    nodes: list[Any]
    weights: list[Any]
    inputs: list[Any]
    outputs: list[Any]
    writes: dict[Any, Any]  # From an input to its new value.
    symbols: list[Any]
    sizes: set[Any]  # The symbols that are never negative.


class Model:
    """A part as a source. Each tensor of a call has its axes in the order of its memory."""

    def __init__(
        self, part: Part, orders: Mapping[Any, list[int]], result_orders: Sequence[list[int]]
    ) -> None:
        self._part = part
        self.orders = orders
        self._result_orders = result_orders
        self._constants = [node for node in part.weights if node not in orders]
        self._ports = [
            (
                node.name,
                type_name(traced(node).dtype),
                [self._axis(node, a) for a in order],
                node in part.writes,
            )
            for node, order in orders.items()
        ]
        shown = {axis for _, _, shape, _ in self._ports for axis in shape}
        self._further = [symbol for symbol in part.symbols if str(symbol) not in shown]
        for symbol in self._further:
            # A size that no input shows comes as the extent of a tensor with no elements.
            shape: list[int | str] = [str(symbol), 0] if symbol in part.sizes else []
            self._ports.append(
                (f"given.{symbol}", "i64" if symbol.is_integer else "f64", shape, False)
            )
        self.names = [port[0] for port in self._ports]

    @staticmethod
    def _axis(node: Any, axis: int) -> int | str:
        stated = expression(traced(node).shape[axis])
        if stated.is_Integer:
            return int(stated)
        return str(stated) if stated.is_Symbol else f"{node.name}.{axis}"

    def numbers(self, symbols: Sequence[Any]) -> list[Any]:
        values = dict(zip(self._part.symbols, symbols, strict=True))
        return [
            torch.empty(values[symbol], 0, dtype=torch.int64, device="cpu")
            if symbol in self._part.sizes
            else torch.tensor(
                values[symbol],
                dtype=torch.int64 if symbol.is_integer else torch.float64,
                device="cpu",
            )
            for symbol in self._further
        ]

    def sizes(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        return {
            name: length
            for port, shape in zip(self._ports, shapes, strict=True)
            for name, length in zip(port[2], shape, strict=True)
            if isinstance(name, str)
        }

    def program(self) -> _native.Program:
        constants: list[tuple[str, str, list[int | str], bool]] = [
            (node.name, type_name(traced(node).dtype), [int(n) for n in traced(node).shape], False)
            for node in self._constants
        ]
        outputs = [
            (f"out.{node.name}", type_name(traced(node).dtype)) for node in self._part.outputs
        ]
        return _native.model("graph", self._ports + constants, outputs, self._translate)

    def _translate(self, b: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
        part = self._part
        translation = Translation(b, written_in_place(part.writes.values()))
        given = iter(inputs)
        for node, order in self.orders.items():
            translation.values[node] = b.transpose(next(given), inverse(order))
        axes = [
            pair
            for node in self.orders
            for pair in zip(traced(node).shape, b.shape(translation.values[node]), strict=True)
        ]
        for symbol in self._further:
            tensor = next(given)
            if symbol in part.sizes:
                axes.append((symbol, b.shape(tensor)[0]))
            else:
                translation.symbols.numbers[symbol] = tensor
        translation.values.update(zip(self._constants, given, strict=True))
        translation.symbols.learn(axes)
        for node in part.nodes:
            translation.add(node)
        results = list(zip(part.outputs, self._result_orders, strict=True))
        results += [
            (part.writes[node], order) for node, order in self.orders.items() if node in part.writes
        ]
        return [b.transpose(translation[node], order) for node, order in results]
