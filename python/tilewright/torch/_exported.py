"""An `ExportedProgram` as a model."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from .. import _native
from .._native import Builder, Error, Tensor
from ._aten import CONVERTERS
from ._decompositions import decompositions
from ._sizes import Dim, expression
from ._translation import UNSUPPORTED, Translation, written_in_place
from ._values import (
    SYMBOLIC,
    aten,
    cannot_compile,
    refusal,
    refusals,
    require_plain,
    scalar_type,
    traced,
    type_name,
)

_WRITES = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.PARAMETER_MUTATION,
)
_FLOW = (
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range_for_size.default,
    torch.ops.higher_order.cond,
)


class Exported:
    """Its inputs are the tensors of a call, and then the buffers that it writes."""

    def __init__(self, program: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's own.
            self._program = program = program.run_decompositions(decompositions())
        _refuse_missing_operators(program.graph_module)
        signature = program.graph_signature
        nodes = program.graph.find_nodes(op="placeholder")
        names = {
            node: spec.target or node.name
            for node, spec in zip(nodes, signature.input_specs, strict=True)
        }
        results = list(
            zip(signature.output_specs, program.graph.output_node().args[0], strict=True)
        )
        written = {spec.target: node for spec, node in results if spec.kind in _WRITES}
        self._writes = {node: written[name] for node, name in names.items() if name in written}

        returned = [node for spec, node in results if spec.kind == OutputKind.USER_OUTPUT]
        tree = _pytree.tree_unflatten(list(range(len(returned))), program.call_spec.out_spec)
        self._outputs = {
            _output_name(path): returned[i]
            for path, i in _pytree.tree_flatten_with_path(tree)[0]
            if isinstance(returned[i], torch.fx.Node)
        }

        stored = {**program.state_dict, **program.constants}
        kinds = {node: spec.kind for node, spec in zip(nodes, signature.input_specs, strict=True)}
        taken = [node for node in nodes if isinstance(traced(node), (torch.Tensor, *SYMBOLIC))]
        taken = [
            n for n in taken if kinds[n] == InputKind.USER_INPUT or n.users or n in self._writes
        ]
        taken.sort(key=lambda node: kinds[node] != InputKind.USER_INPUT)
        self._inputs = {node: names[node] for node in taken}
        self.constants: dict[str, object] = {
            names[node]: stored[names[node]].detach()
            for node in taken
            if kinds[node] != InputKind.USER_INPUT and node not in self._writes
        }
        self._sizes: dict[Any, str] = {}
        self._ports = [self._port(node, name) for node, name in self._inputs.items()]

    def _port(self, node: Any, name: str) -> tuple[str, str, list[int | str], bool]:
        value = traced(node)
        if isinstance(value, SYMBOLIC):
            return name, scalar_type(value), [], False
        try:
            require_plain(value)
        except Error as error:
            raise Error(f"the input '{name}': {error}") from None
        shape: list[int | str] = [
            int(stated) if stated.is_Integer else self._sizes.setdefault(stated, f"{name}.{axis}")
            for axis, stated in enumerate(map(expression, value.shape))
        ]
        return name, type_name(value.dtype), shape, node in self._writes

    def ranges(self) -> dict[str, tuple[int, int]]:
        """Those of the sizes that the export has bounded."""
        bounds = {
            name: self._program.range_constraints.get(stated)
            for stated, name in self._sizes.items()
        }
        return {
            name: (_least(own), int(own.upper))
            for name, own in bounds.items()
            if own is not None and own.upper.is_Integer
        }

    def program(self) -> _native.Program:
        outputs = [
            (
                name,
                scalar_type(value)
                if isinstance(value := traced(node), SYMBOLIC)
                else type_name(value.dtype),
            )
            for name, node in self._outputs.items()
        ]
        return _native.model("model", self._ports, outputs, self._translate)

    def _translate(self, b: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
        translation = Translation(b, written_in_place(self._writes.values()))
        symbols = translation.symbols
        symbols.may_find = True
        axes: list[tuple[Any, Dim]] = []
        for node, tensor in zip(self._inputs, inputs, strict=True):
            if isinstance(traced(node), SYMBOLIC):
                self._bind_number(translation, node, tensor)
            else:
                translation.values[node] = tensor
                axes += zip(traced(node).shape, b.shape(tensor), strict=True)
        symbols.learn(axes)
        for symbol, size in symbols.sizes.items():
            bounds = self._program.range_constraints.get(symbol)
            if bounds is not None and bounds.lower > 2:
                b.require_order(int(bounds.lower), size)
            if bounds is not None and bounds.upper.is_Integer:
                b.require_order(size, int(bounds.upper))
        self._add_nodes(translation, self._program.graph_module)
        written = [self._writes[node] for node in self._inputs if node in self._writes]
        results = [translation[node] for node in (*self._outputs.values(), *written)]
        return [
            each if isinstance(each, Tensor) else b.define("i64", [], str(each)) for each in results
        ]

    def _bind_number(self, translation: Translation, node: Any, value: Tensor) -> None:
        b, number = translation.b, traced(node)
        symbol = expression(number)
        if not symbol.is_Symbol:
            raise Error(refusal(node, "only an integer or a float may be read from a tensor"))
        value = b.cast(scalar_type(number), b.reshape(value, []))
        if symbol.is_integer and number.node.shape_env.var_to_range[symbol].lower >= 0:
            translation.symbols.sizes[symbol] = b.size_from(str(value), f"'{node.name}'")
        else:
            translation.symbols.numbers[symbol] = value

    def _add_nodes(self, translation: Translation, module: Any) -> None:
        for node in module.graph.nodes:
            if node.target is aten._local_scalar_dense.default:
                self._bind_number(translation, node, translation[node.args[0]])
            elif node.target is aten._assert_scalar.default:
                translation.symbols.require(traced(node.args[0]))
            elif node.target is aten._assert_async.msg:
                holds = translation.b.reshape(translation[node.args[0]], [])
                translation.b.require_same(
                    translation.b.size_from(f"i64(bool({holds}))", node.args[1]), 1
                )
            elif node.target is torch.ops.higher_order.cond:
                translation.values[node] = self._branch(translation, module, node)
            elif _is_operator(node):
                translation.add(node)

    def _branch(self, translation: Translation, module: Any, node: Any) -> list[Tensor]:
        b = translation.b
        condition, if_true, if_false, operands = node.args

        def side(attribute: Any) -> list[Tensor]:
            graph = operator.attrgetter(attribute.target)(module)
            for own, given in zip(graph.graph.find_nodes(op="placeholder"), operands, strict=True):
                translation.values[own] = translation[given]
            self._add_nodes(translation, graph)
            return [translation[result] for result in graph.graph.output_node().args[0]]

        taken = b.size_from(f"i64(bool({b.reshape(translation[condition], [])}))", "the condition")
        results = b.branch(taken, lambda: side(if_true), lambda: side(if_false))
        for result, like in zip(results, traced(node), strict=True):
            translation.symbols.learn(zip(like.shape, b.shape(result), strict=True))
        return results


def _is_operator(node: Any) -> bool:
    """Whether it takes a converter. The others are about numbers, checks and branches."""
    is_apart = node.target in _FLOW or isinstance(traced(node), (*SYMBOLIC, int, float))
    return node.op == "call_function" and not is_apart


def _refuse_missing_operators(root: Any) -> None:
    missing = {
        node: UNSUPPORTED
        for module in root.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if _is_operator(node)
        and node.target is not operator.getitem
        and node.target not in CONVERTERS
    }
    if missing:
        raise cannot_compile(refusals(missing).values())


def _least(bounds: Any) -> int:
    """A trace takes it that a size is at least 2, but PyTorch runs it on 1 too."""
    return 1 if bounds.lower <= 2 else int(bounds.lower)


def _output_name(path: Sequence[Any]) -> str:
    """The keys that lead to it, as in "logits" or "output.0"."""
    keys = [getattr(step, "key", getattr(step, "name", getattr(step, "idx", ""))) for step in path]
    return ".".join(map(str, keys if keys and isinstance(keys[0], str) else ["output", *keys]))
