"""An `ExportedProgram` as a model."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree
from torch.utils._sympy.printers import PythonPrinter

from .. import _native
from .._native import Builder, Error, Tensor
from ._aten import CONVERTERS
from ._aten.call import literal
from ._decompositions import decompositions
from ._sizes import Dim, expression, is_size
from ._translation import UNSUPPORTED, Translation, written_in_place
from ._values import (
    CHECKS,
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


class Exported:
    """Its inputs are the tensors of a call, and then the buffers that it writes."""

    def __init__(self, program: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's own.
            _restore_guards(program)
            self._program = program = program.run_decompositions(decompositions())
        _refuse_missing_operators(program.graph_module)
        signature = program.graph_signature
        nodes = program.graph.find_nodes(op="placeholder")
        specs = dict(zip(nodes, signature.input_specs, strict=True))
        given = [node for node in nodes if specs[node].kind == InputKind.USER_INPUT]
        held = {specs[node].target: node for node in nodes if node not in given}

        results = list(
            zip(signature.output_specs, program.graph.output_node().args[0], strict=True)
        )
        targets = {OutputKind.USER_INPUT_MUTATION: {node.name: node for node in given}}
        targets |= {OutputKind.BUFFER_MUTATION: held, OutputKind.PARAMETER_MUTATION: held}
        self._writes = {
            targets[spec.kind][spec.target]: node for spec, node in results if spec.kind in targets
        }

        names: set[str] = set()
        self._inputs = {
            node: _unique(specs[node].target or node.name, names)
            for node in (*given, *held.values())
            if isinstance(traced(node), (torch.Tensor, *SYMBOLIC))
            and (node in given or node.users or node in self._writes)
        }
        returned = [node for spec, node in results if spec.kind == OutputKind.USER_OUTPUT]
        tree = _pytree.tree_unflatten(list(range(len(returned))), program.call_spec.out_spec)
        self._outputs = {
            _unique(_output_name(path), names): returned[i]
            for path, i in _pytree.tree_flatten_with_path(tree)[0]
            if isinstance(returned[i], torch.fx.Node | int | float)
        }

        stored = {**program.state_dict, **program.constants}
        self.constants: dict[str, object] = {
            name: stored[specs[node].target].detach()
            for node, name in self._inputs.items()
            if node not in given and node not in self._writes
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
        outputs = [(name, _type_of(result)) for name, result in self._outputs.items()]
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
        self._require_assumptions(translation)
        self._add_nodes(translation, self._program.graph_module)
        written = [self._writes[node] for node in self._inputs if node in self._writes]
        results = []
        for result in (*self._outputs.values(), *written):
            value = translation[result] if isinstance(result, torch.fx.Node) else result
            dtype = _type_of(result)
            results.append(
                value if isinstance(value, Tensor) else b.define(dtype, [], literal(value, dtype))
            )
        return results

    def _require_assumptions(self, translation: Translation) -> None:
        conditions = _guards(self._program)
        for stated, bounds in self._program.range_constraints.items():
            conditions += [stated >= bounds.lower] if bounds.lower > 2 else []
            conditions += [stated <= bounds.upper] if bounds.upper.is_Integer else []
        names = {stated: sympy.Symbol(name) for stated, name in self._sizes.items()}
        for condition in conditions:
            if condition.free_symbols <= translation.symbols.sizes.keys():
                label = (
                    f"the export assumes that {PythonPrinter().doprint(condition.xreplace(names))}"
                )
                translation.b.set_label(label)
                try:
                    translation.symbols.require(condition)
                except Error:
                    raise Error(label) from None

    def _bind_number(self, translation: Translation, node: Any, value: Tensor) -> None:
        b, number = translation.b, traced(node)
        symbol = expression(number)
        if not symbol.is_Symbol:
            raise Error(refusal(node, "only an integer or a float may be read from a tensor"))
        value = b.cast(scalar_type(number), b.reshape(value, []))
        if is_size(number):
            translation.symbols.sizes[symbol] = b.size_from(str(value), f"'{node.name}'")
        else:
            translation.symbols.numbers[symbol] = value

    def _add_nodes(self, translation: Translation, module: Any) -> None:
        for node in module.graph.nodes:
            if node.target is aten._local_scalar_dense.default:
                self._bind_number(translation, node, translation[node.args[0]])
            elif node.target is aten._assert_scalar.default:
                translation.symbols.require(traced(node.args[0]))
            elif getattr(node.target, "overloadpacket", None) is aten._assert_async:
                holds = translation.b.reshape(translation[node.args[0]], [])
                what = node.args[1] if len(node.args) > 1 else "an assertion"
                translation.b.require_same(translation.b.size_from(f"i64(bool({holds}))", what), 1)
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


def _user_inputs(program: Any) -> list[Any]:
    pairs = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    return [traced(node) for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _guards(program: Any) -> list[Any]:
    """What the trace took to hold of the sizes, as where the module branched on one."""
    mode = detect_fake_mode(_user_inputs(program))
    return [mode.shape_env.replace(guard.expr) for guard in mode.shape_env.guards] if mode else []


def _restore_guards(program: Any) -> None:
    """One that was loaded has them only as code. Run on the symbols, that states them again."""
    if program._guards_code and not _guards(program):
        program.module()._guards_fn(*_user_inputs(program))


def _type_of(result: Any) -> str:
    value = traced(result) if isinstance(result, torch.fx.Node) else result
    return scalar_type(value) if _is_number(value) else type_name(value.dtype)


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _is_number(value: Any) -> bool:
    return isinstance(value, (*SYMBOLIC, int, float))


def _is_operator(node: Any) -> bool:
    """Whether it takes a converter. The others are about numbers, checks and branches."""
    is_apart = node.target in (*CHECKS, torch.ops.higher_order.cond) or _is_number(traced(node))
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
