"""Tilewright as an `onnx.backend.base.Backend`. The module itself serves as one, as is usual."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._compile import compile
from ._native import Error, Kernel

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda"}


class _Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: Kernel) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name, and gives the outputs both ways."""
        if isinstance(inputs, Mapping):
            outputs = tuple(self.model.run(inputs).values())
        else:
            outputs = self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        named: tuple[Any, ...] = base.namedtupledict("Outputs", self.model.outputs)(*outputs)
        return named


class Backend(base.Backend):  # type: ignore[misc]
    """Further keywords of its methods go to `tw.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device not in _TARGETS:
            return False
        try:
            compile("kernel probe() -> (y: f32) { y = 0; }", target=_TARGETS[device])()
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options | {"target": "interp", "tune": 0, "trials": None})
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> _Prepared:
        if device not in _TARGETS:
            raise Error(f"there is no device '{device}'; the devices are {', '.join(_TARGETS)}")
        # ONNX's test runner passes its tolerances along.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        return _Prepared(compile(model, **{"target": _TARGETS[device], **options}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: object = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest by default."""
        names = [name for name in node.input if name]
        if len(names) != len(inputs):
            raise Error(f"the node takes {len(names)} inputs, but the call has {len(inputs)}")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        make = onnx.helper
        declared = [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [make.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = make.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        graph = make.make_graph([node], node.op_type, declared, results)
        model = make.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **options).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
