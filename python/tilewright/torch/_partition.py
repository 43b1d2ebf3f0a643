"""Cuts a graph into segments that are compiled, and the nodes between them that PyTorch runs."""

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.fx.node import map_arg

from ._model import Part
from ._segment import Segment
from ._sizes import evaluator, example, expression, is_size, symbols_in
from ._translation import obstacle
from ._values import CHECKS, SYMBOLIC, aten, is_dense, is_view, tensors_in, traced

_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)


def _values_of(node: Any) -> list[Any]:
    """The tensors and the symbolic numbers that the node takes and gives."""
    values = [traced(each) for each in (*node.all_input_nodes, node)]
    return [
        v
        for value in values
        for v in ([value] if isinstance(value, SYMBOLIC) else tensors_in(value))
    ]


def _is_gapless(tensor: Any) -> bool:
    shape, strides = ([example(n) for n in each] for each in (tensor.shape, tensor.stride()))
    return is_dense(shape, strides) and example(tensor.storage_offset()) == 0


class Partition:
    """A view is taken anew wherever it is needed, so only tensors of their own cross a border."""

    def __init__(self, module: Any, weights: Collection[Any], options: Mapping[str, Any]) -> None:
        self.obstacles: dict[Any, str] = {}
        self._weights = weights
        self._options = options
        self._nodes = [
            n for n in module.graph.nodes if n.target is not aten._assert_tensor_metadata.default
        ]
        self._places = {node: i for i, node in enumerate(self._nodes)}
        self._reads_memory = any(node.target in _BY_ADDRESS for node in self._nodes)
        self._verdicts: dict[str, str | None] = {}
        self._sources: dict[Any, tuple[Any, int | None]] = {}  # Where a call finds each symbol.
        self._sizes: set[Any] = set()
        self._shape_env: Any = None
        self._graph = Graph()
        self._made: dict[Any, Any] = {}  # From a node, or a symbol, to its node in the new graph.
        self._free: set[Any] = set()  # The views and the numbers that can be had anywhere.
        self._open: dict[Any, None] = {}  # The nodes of the segment that is being gathered.
        self._waiting: dict[Any, None] = {}  # Those that PyTorch runs after it.
        for node in self._nodes:
            self._take(node)
        self.run: Callable[..., Any] = GraphModule(module, self._graph).forward

    def _take(self, node: Any) -> None:
        if node.op in ("placeholder", "get_attr"):
            self._made[node] = self._graph.node_copy(node)
            self._note_symbols(node)
        elif node.op == "output":
            self._close()
            self._graph.output(map_arg(node.args[0], self._in_pytorch))
        elif self._is_known_number(node):
            self._free.add(node)
        elif not self._is_translated(node):
            self._waiting[node] = None
            self._note_symbols(node)
        elif is_view(node):
            self._free.add(node)
        else:
            needs = [
                *self._bases(node),
                *(self._sources[s][0] for s in symbols_in(_values_of(node))),
            ]
            if any(each in self._waiting for each in needs) or (
                self._waiting and node.target is aten.copy_.default
            ):
                self._close()
            self._open[node] = None

    def _is_known_number(self, node: Any) -> bool:
        value = traced(node)
        if isinstance(value, SYMBOLIC):
            return self._sources.keys() >= set(symbols_in([value]))
        is_read = node.target is aten._local_scalar_dense.default
        return isinstance(value, int | float) and not is_read and not node.is_impure()

    def _note_symbols(self, node: Any) -> None:
        value = traced(node)
        numbers: list[tuple[int | None, Any]] = [(None, value)]
        if isinstance(value, torch.Tensor):
            numbers = list(enumerate(value.shape))
        for axis, number in numbers:
            if isinstance(number, SYMBOLIC) and (symbol := expression(number)).is_Symbol:
                self._shape_env = number.node.shape_env
                self._sources.setdefault(symbol, (node, axis))
                if is_size(number):
                    self._sizes.add(symbol)

    def _is_translated(self, node: Any) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._open or node.args[0] in self._free
        if node.target in CHECKS or getattr(node.target, "namespace", None) == "tilewright":
            return False
        reason = self._obstacle(node)
        if reason is not None:
            self.obstacles[node] = reason
        return reason is None

    def _obstacle(self, node: Any) -> str | None:
        if any(traced(operand) is None for operand in node.all_input_nodes):
            return "an operand whose type is not known is not supported"
        if not self._sources.keys() >= set(symbols_in(_values_of(node))):
            return "a shape or a number that depends on data is not supported"
        if (
            self._reads_memory
            and not is_view(node)
            and not all(map(_is_gapless, tensors_in(traced(node))))
        ):
            return "a result with gaps between its elements is not supported"
        if node.target is aten.copy_.default and (
            node.args[0].op != "placeholder" or any(user.op != "output" for user in node.users)
        ):
            return "only a graph's last writes to its inputs are supported"
        # The layers of a model ask the same.
        described = map_arg((node.args, node.kwargs, node), lambda each: _described(traced(each)))
        key = f"{node.target} {described}"
        if key not in self._verdicts:
            self._verdicts[key] = obstacle(node, self._sizes, self._shape_env)
        return self._verdicts[key]

    def _bases(self, node: Any, views: dict[Any, None] | None = None) -> list[Any]:
        """What the node reads, through views. Those are added to `views`."""
        bases = []
        for operand in node.all_input_nodes:
            if operand not in self._free:
                bases += [] if isinstance(traced(operand), SYMBOLIC) else [operand]
            elif is_view(operand) and (views is None or operand not in views):
                bases += self._bases(operand, views)
                if views is not None:
                    views[operand] = None
        return bases

    def _is_read_outside(self, node: Any) -> bool:
        return any(
            is_view(user) and self._is_read_outside(user)
            if user in self._free
            else user not in self._open
            for user in node.users
            if user in self._places
        )

    def _close(self) -> None:
        if self._open:
            self._add_segment()
        for node in self._waiting:
            self._made[node] = self._graph.node_copy(node, self._in_pytorch)
        self._open, self._waiting = {}, {}

    def _add_segment(self) -> None:
        views: dict[Any, None] = {}
        read = dict.fromkeys(base for node in self._open for base in self._bases(node, views))
        writes = {node.args[0]: node for node in self._open if node.target is aten.copy_.default}
        given = [node for node in read if node not in self._open]
        weights = [node for node in given if node in self._weights]
        outputs = [
            node
            for node in self._open
            if isinstance(traced(node), torch.Tensor)
            and node.target is not aten.copy_.default
            and self._is_read_outside(node)
        ]
        if not outputs and not writes:
            return
        nodes = sorted([*self._open, *views], key=self._places.__getitem__)
        symbols = symbols_in(value for node in nodes for value in _values_of(node))
        inputs = [node for node in given if node not in self._weights]
        part = Part(nodes, weights, inputs, outputs, writes, symbols, self._sizes & set(symbols))
        arguments = (tuple(map(self._symbol, symbols)), tuple(map(self._in_pytorch, weights)))
        call = self._graph.call_function(
            Segment(part, self._options), (*arguments, *map(self._in_pytorch, inputs))
        )
        for i, node in enumerate(outputs):
            self._made[node] = self._graph.call_function(operator.getitem, (call, i))
        for target, node in writes.items():
            self._made[node] = self._made[target]

    def _symbol(self, symbol: Any) -> Any:
        if symbol not in self._made:
            node, axis = self._sources[symbol]
            own = self._made[node]
            self._made[symbol] = (
                own if axis is None else self._graph.call_method("size", (own, axis))
            )
        return self._made[symbol]

    def _in_pytorch(self, node: Any) -> Any:
        if node in self._made:
            return self._made[node]
        value = traced(node)
        if is_view(node):
            self._made[node] = self._graph.node_copy(node, self._in_pytorch)
        elif isinstance(value, SYMBOLIC):
            symbols = symbols_in([value])
            evaluate = evaluator(symbols, [expression(value)])
            values = self._graph.call_function(evaluate, tuple(map(self._symbol, symbols)))
            self._made[node] = self._graph.call_function(operator.getitem, (values, 0))
        else:
            self._made[node] = value
        return self._made[node]


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        layout = value.shape, value.stride(), value.storage_offset()
        return f"{value.dtype} {value.device} {layout} {value.is_neg()}"
    return str([_described(each) for each in value] if isinstance(value, list | tuple) else value)
