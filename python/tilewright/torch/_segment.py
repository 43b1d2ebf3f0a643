"""A part of a graph that becomes one model, and is compiled for the calls that it gets."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .. import _native
from .._compile import compile
from .._native import Builder, Error, Kernel, Tensor
from ._sizes import evaluator, expression
from ._translation import Translation, written_in_place
from ._values import axis_order, dense_strides, inverse, is_dense, traced, type_name
from ._weights import Watch, addresses

# A range reaches this many times as far as the call that it is compiled for.
_HEADROOM = 8
# Packing a weight again does not pay if it changes within this many calls, twice in a row.
_FEW_CALLS = 100
_MOST_LAUNCHES = 256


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


class _Launch(NamedTuple):
    """All that a call with certain sizes and strides needs."""

    native: _native.Launch
    copied: list[tuple[int, list[int]]]  # The inputs with gaps, and the strides of their copies.
    written: list[int]
    numbers: list[Any]  # The further inputs that give the symbols.
    outputs: list[tuple[list[int], list[int], Any]]
    is_random: bool


@dataclass
class _Pack:
    """The kernels that hold one set of weights."""

    watch: Watch
    loose: list[int]  # The weights that calls pass as inputs.
    hasty: set[int]  # Those that changed soon after they were last packed.
    calls: int = 0
    kernels: dict[Any, tuple[Kernel, dict[str, range] | None]] = field(default_factory=dict)
    launches: dict[Any, _Launch] = field(default_factory=dict)


class Segment:
    def __init__(self, part: Part, options: Mapping[str, Any]) -> None:
        self.__name__ = "tilewright_segment"
        self._part = part
        self._options = options
        self._packs: dict[tuple[int, ...], _Pack] = {}
        self._lock = threading.Lock()
        results = [traced(node) for node in part.outputs]
        self._layouts = evaluator(
            part.symbols, [expression(n) for each in results for n in (*each.shape, *each.stride())]
        )
        tags = (getattr(node.target, "tags", ()) for node in part.nodes)
        self._is_random = any(
            torch.Tag.nondeterministic_seeded in own and "attention" not in str(node.target)
            for node, own in zip(part.nodes, tags, strict=True)
        )

    def __call__(
        self, symbols: tuple[Any, ...], weights: tuple[Any, ...], *inputs: Any
    ) -> list[Any]:
        pack = self._packs.get(addresses(weights))
        if pack is None or not pack.watch.holds(weights):
            with self._lock:
                pack = self._review(weights)
        pack.calls += 1
        given = [*inputs, *(weights[i] for i in pack.loose)]
        key = (symbols, *map(torch.Tensor.stride, given))
        launch = pack.launches.get(key)
        if launch is None:
            with self._lock:
                if len(pack.launches) == _MOST_LAUNCHES:
                    pack.launches.clear()
                launch = pack.launches[key] = self._prepare(pack, symbols, weights, given)
        return _run(launch, given)

    def _review(self, weights: Sequence[Any]) -> _Pack:
        """The pack for these weights as they are now."""
        old = self._packs.get(addresses(weights))
        if old is None:  # A weight that was given other memory has changed too.
            old = next((each for each in self._packs.values() if not each.watch.is_alive()), None)
        watch = Watch(weights, () if old is None else old.loose)
        loose = {i for i, digest in enumerate(watch.digests) if digest is None}
        if old is None:
            pack = _Pack(watch, sorted(loose), set())
        elif watch.digests == old.watch.digests:
            pack, old.watch = old, watch
        else:
            pairs = enumerate(zip(old.watch.digests, watch.digests, strict=True))
            hasty = {i for i, (before, now) in pairs if before != now and old.calls < _FEW_CALLS}
            loose |= hasty if hasty & old.hasty else set()
            pack = _Pack(Watch(weights, loose), sorted(loose), hasty)
        kept = (each for each in self._packs.values() if each.watch.is_alive() and each is not old)
        self._packs = {each.watch.addresses: each for each in (*kept, pack)}
        return pack

    def _prepare(
        self, pack: _Pack, symbols: Sequence[Any], weights: Sequence[Any], given: Sequence[Any]
    ) -> _Launch:
        part = self._part
        nodes = [*part.inputs, *(part.weights[i] for i in pack.loose)]
        orders = [axis_order(each.shape, each.stride()) for each in given]
        flat = iter(self._layouts(*symbols))
        outputs, result_orders = [], []
        for result in map(traced, part.outputs):
            shape, strides = ([int(next(flat)) for _ in result.shape] for _ in range(2))
            result_orders.append(axis_order(shape, strides))
            if not is_dense(shape, strides):
                strides = dense_strides(shape, result_orders[-1])
            outputs.append((shape, strides, result.dtype))

        model = _Model(part, dict(zip(nodes, orders, strict=True)), result_orders)
        numbers = model.numbers(symbols)
        tensors = [each.permute(order) for each, order in zip(given, orders, strict=True)] + numbers
        sizes = model.sizes([each.shape for each in tensors])
        key = str((orders, result_orders))
        kernel, reach = pack.kernels.get(key, (None, {}))
        if kernel is None or (
            reach is not None and any(sizes[name] not in reach[name] for name in sizes)
        ):
            pairs = zip(part.weights, weights, strict=True)
            constants = {node.name: weight for node, weight in pairs if node not in model.orders}
            kernel, _ = pack.kernels[key] = self._compile(
                model, constants, tensors, sizes, reach or {}
            )
            pack.watch = Watch(weights, pack.loose)  # Reading them took their marks off.
            pack.launches.clear()

        shapes = [list(each.shape) for each in tensors]
        shapes += [
            [shape[a] for a in order]
            for (shape, _, _), order in zip(outputs, result_orders, strict=True)
        ]
        copied = [
            (i, dense_strides(each.shape, orders[i]))
            for i, each in enumerate(given)
            if not is_dense(each.shape, each.stride())
        ]
        written = [nodes.index(node) for node in part.writes]
        return _Launch(
            _native.Launch(kernel, shapes), copied, written, numbers, outputs, self._is_random
        )

    def _compile(
        self,
        model: "_Model",
        constants: Mapping[str, Any],
        samples: Sequence[Any],
        sizes: Mapping[str, int],
        before: Mapping[str, range],
    ) -> tuple[Kernel, dict[str, range] | None]:
        """With the ranges that it serves. None if it compiles again for each size."""
        options = {"threads": torch.get_num_threads(), **self._options}
        options["constants"] = {name: each.detach() for name, each in constants.items()}
        if options.get("tune") or options.get("trials"):
            pairs = zip(model.names, samples, strict=True)
            options["inputs"] = {name: each.detach() for name, each in pairs}
        reach = {}
        for name, size in sizes.items():
            old = before.get(name, range(2, 2))
            end = old.stop if size < old.stop else max(size, _HEADROOM) * _HEADROOM + 1
            reach[name] = range(min(old.start, size), end)
        try:
            ends = {name: (each.start, each.stop - 1) for name, each in reach.items()}
            return compile(model.program(), sizes=ends, **options), reach
        except Error:
            if not sizes:
                raise
        options |= {"inputs": None, "tune": 0, "trials": None}
        return compile(model.program(), **options), None


def _run(launch: _Launch, given: Sequence[Any]) -> list[Any]:
    tensors = list(given)
    for i, strides in launch.copied:
        like = given[i]
        tensors[i] = torch.empty_strided(like.shape, strides, dtype=like.dtype, device="cpu").copy_(
            like.detach()
        )
    for i in launch.written:
        tensors[i].data_ptr()  # This announces a write to whoever shares the memory lazily.
    outputs = [
        torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        for shape, strides, dtype in launch.outputs
    ]
    seed = int(torch.randint(2**62, (), device="cpu")) if launch.is_random else None
    launch.native.run(addresses([*tensors, *launch.numbers, *outputs]), seed)
    for i, _ in launch.copied:
        if i in launch.written:
            given[i].detach().copy_(tensors[i])
    return outputs


class _Model:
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
