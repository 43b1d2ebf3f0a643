"""What a traced graph says of its values: their types, layouts and places in the user's code."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _options
from .._native import Error

aten = torch.ops.aten

DTYPES = {name: getattr(torch, own) for own, name in _options.TYPES.items()}
_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# They give no tensor.
CHECKS = (
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(\S.*))?')
_PYTORCH = Path(torch.__file__).parent


def type_name(dtype: Any) -> str:
    if dtype not in _TYPE_NAMES:
        raise Error(f"the type {dtype} is not supported")
    return _TYPE_NAMES[dtype]


def scalar_type(number: Any) -> str:
    if isinstance(number, bool | torch.SymBool):
        return "bool"
    return "i64" if isinstance(number, int | torch.SymInt) else "f64"


def traced(node: Any) -> Any:
    """A stand-in for the node's value, with its type, shape and strides."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def require_plain(tensor: Any) -> None:
    type_name(tensor.dtype)
    if tensor.device.type != "cpu":
        raise Error(f"tensors on the device '{tensor.device}' are not supported")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error("sparse and nested tensors are not supported")
    if tensor.is_neg():
        raise Error("negated views are not supported")


def is_view(node: Any) -> bool:
    """Whether its value lies in the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_random(node: Any) -> bool:
    """Attention has the tag for its dropout, with which it is not translated."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory. One of extent 1 keeps its place."""
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    ordered = iter(sorted(long, key=lambda axis: -strides[axis]))
    return [axis if extent == 1 else next(ordered) for axis, extent in enumerate(shape)]


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill their memory, in some order of the axes."""
    dense = dense_strides(shape, axis_order(shape, strides))
    return 0 in shape or all(
        extent == 1 or own == wanted
        for extent, own, wanted in zip(shape, strides, dense, strict=True)
    )


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def place_of(node: Any) -> tuple[str, str]:
    """The line outside PyTorch that made the node, as "model.py:12" and as its text."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not Path(frame[0]).is_relative_to(_PYTORCH)]
    if not frames:
        return "", ""
    file, line, text = (outside or frames)[-1]
    return f"{file}:{line}", text


def operator_name(node: Any) -> str:
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    return str(target) if hasattr(target, "_schema") else getattr(target, "__name__", str(target))


def refusal(node: Any, reason: str) -> str:
    place, text = place_of(node)
    message = f"{operator_name(node)}{' at ' if place else ''}{place}: {reason}"
    return f"{message}\n    {text}" if text else message


def refusals(reasons: Mapping[Any, str]) -> dict[str, str]:
    """For each operator, that of its first node."""
    first: dict[str, str] = {}
    for node, reason in reasons.items():
        first.setdefault(operator_name(node), refusal(node, reason))
    return first


def cannot_compile(listed: Iterable[str]) -> Error:
    return Error("\n".join(["Tilewright cannot compile these operators:", *listed]))
