"""A part of a graph that becomes one model, and is compiled for the calls that it gets."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._compile import compile
from .._native import Error, Kernel
from ._model import Model, Part
from ._packs import Pack, Packs
from ._sizes import evaluator, expression
from ._values import axis_order, dense_strides, is_dense, is_random, traced
from ._weights import addresses

# A range reaches this many times as far as the call that it is compiled for.
_HEADROOM = 8
_MOST_LAUNCHES = 256


class _Launch(NamedTuple):
    """All that a call with certain sizes and strides needs."""

    native: _native.Launch
    copied: list[tuple[int, list[int]]]  # The inputs with gaps, and the strides of their copies.
    written: list[int]
    numbers: list[Any]  # The further inputs that give the symbols.
    outputs: list[tuple[list[int], list[int], Any]]
    is_random: bool


class Segment:
    def __init__(self, part: Part, options: Mapping[str, Any]) -> None:
        self.__name__ = "tilewright_segment"
        self._part = part
        self._options = options
        self._packs = Packs()
        self._lock = threading.Lock()
        results = [traced(node) for node in part.outputs]
        self._layouts = evaluator(
            part.symbols, [expression(n) for each in results for n in (*each.shape, *each.stride())]
        )
        self._is_random = any(map(is_random, part.nodes))

    def __call__(
        self, symbols: tuple[Any, ...], weights: tuple[Any, ...], *inputs: Any
    ) -> list[Any]:
        pack = self._packs.holding(weights)
        pack.calls += 1
        given = [*inputs, *(weights[i] for i in pack.watch.loose)]
        key = (symbols, *map(torch.Tensor.stride, given))
        launch = pack.launches.get(key)
        if launch is None:
            with self._lock:
                if len(pack.launches) == _MOST_LAUNCHES:
                    pack.launches.clear()
                launch = pack.launches[key] = self._prepare(pack, symbols, weights, given)
        return _run(launch, given)

    def _prepare(
        self, pack: Pack, symbols: Sequence[Any], weights: Sequence[Any], given: Sequence[Any]
    ) -> _Launch:
        part = self._part
        nodes = [*part.inputs, *(part.weights[i] for i in pack.watch.loose)]
        orders = [axis_order(each.shape, each.stride()) for each in given]
        flat = iter(self._layouts(*symbols))
        outputs, result_orders = [], []
        for result in map(traced, part.outputs):
            shape, strides = ([int(next(flat)) for _ in result.shape] for _ in range(2))
            result_orders.append(axis_order(shape, strides))
            if not is_dense(shape, strides):
                strides = dense_strides(shape, result_orders[-1])
            outputs.append((shape, strides, result.dtype))

        model = Model(part, dict(zip(nodes, orders, strict=True)), result_orders)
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
        model: Model,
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
        except Error as error:
            if not sizes:
                raise
            reason = str(error)
        options |= {"inputs": None, "tune": 0, "trials": None}
        kernel = compile(model.program(), **options)
        message = f"Tilewright compiles a graph for each shape, and does not tune it: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return kernel, None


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
