"""Checks of the types of options, so that a wrong one is a `tw.Error` that names it.

Whether a value makes sense is the compiler's business.
"""

import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, SupportsIndex

from . import _native
from ._native import Error

TYPES = {"bool": "bool", "bfloat16": "bf16"} | {
    f"{name}{bits}": f"{name[0]}{bits}"
    for name in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (name, bits) != ("float", 8)
}


def wrong_type(what: str, expected: str, value: object) -> NoReturn:
    raise Error(f"{what} must be {expected}, not {type(value).__name__}")


def integer(what: str, value: object, lo: int = -(2**31), hi: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        wrong_type(what, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:
        wrong_type(what, "an integer", value)
    if not lo <= number <= hi:
        raise Error(f"{what} is out of range: it must be from {lo} to {hi}")
    return number


def position(what: str, value: object) -> int:
    return integer(what, value, -(2**63), 2**63 - 1)


def seed(value: object) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def threads(value: object) -> int:
    return 0 if value is None else integer("threads", value, 1, _native.max_threads)


def seconds(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        wrong_type(what, "a number of seconds", value)
    try:
        return float(value)
    except OverflowError:
        raise Error(f"{what} is out of range") from None


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        wrong_type(what, "True or False", value)
    return value


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        wrong_type(what, "a str", value)
    return value.encode(errors="backslashreplace").decode()


def path(what: str, value: object) -> bytes:
    if not isinstance(value, str | bytes | os.PathLike):
        wrong_type(what, "a path", value)
    try:
        encoded = os.fsencode(value)
    except UnicodeError as error:
        raise Error(f"{what} is no valid path: {error}") from None
    if b"\0" in encoded:
        raise Error(f"{what} is no valid path: it holds a null character")
    return encoded


def names(what: str, value: object) -> set[str]:
    if value is None:
        return set()
    if isinstance(value, str) or not isinstance(value, Iterable):
        wrong_type(what, "a list of names", value)
    return {text(f"a name in {what}", name) for name in value}


def targets(value: object) -> str:
    if not isinstance(value, list | tuple):
        return "" if value is None else text("target", value)
    if not value:
        raise Error("target must name at least one target")
    return ",".join(text("a target", name) for name in value)


def by_name(what: str, value: object) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        wrong_type(what, "a mapping from names to values", value)
    return {text(f"a name in {what}", name): item for name, item in value.items()}


def sizes(value: object) -> tuple[dict[str, int], dict[str, _native.SizeRange]]:
    """The sizes that have one value, and those that have a range."""
    values, ranges = {}, {}
    for name, size in by_name("sizes", value).items():
        what = f"size {name}"
        if not isinstance(size, tuple | list | range):
            values[name] = position(what, size)
        elif isinstance(size, range) or len(size) != 2:
            raise Error(f"the range of {what} must be a pair (lo, hi), both included, not {size}")
        else:
            ends = (position(f"an end of {what}", end) for end in size)
            ranges[name] = _native.SizeRange(*ends)
    return values, ranges


def dtype_name(dtype: object) -> str:
    """The kernel language's name for a dtype of any library, or else the dtype's own."""
    name = str(getattr(dtype, "name", getattr(dtype, "__name__", dtype))).rpartition(".")[2]
    return TYPES.get(name, name)


def element_type(what: str, value: object) -> str:
    name = dtype_name(value)
    if name not in TYPES.values():
        raise Error(f"{what} must be an element type such as 'f32', not {name!r}")
    return name


def types(value: object) -> dict[str, str]:
    return {
        name: element_type(f"type {name}", own) for name, own in by_name("types", value).items()
    }


def leading_axes(value: object) -> int | None:
    return None if value is None else integer("leading_axes", value, 0)


def state(value: object) -> tuple[dict[str, str], bool]:
    """The pairs that are named, and whether to find the usual ones."""
    if isinstance(value, str):
        if value != "auto":
            raise Error(f'state must be "auto" or a mapping from inputs to outputs, not {value!r}')
        return {}, True
    pairs = by_name("state", value)
    return {name: text(f"the output for state {name}", pairs[name]) for name in pairs}, False


def axis_slice(what: str, value: object) -> _native.Slice:
    if value is Ellipsis:
        return _native.Slice.ellipsis()
    if not isinstance(value, slice):
        if not isinstance(value, SupportsIndex):
            wrong_type(what, "made of slices, integers and an ellipsis", value)
        return _native.Slice.index(position(what, value))
    start, stop, step = (
        None if end is None else position(what, end)
        for end in (value.start, value.stop, value.step)
    )
    return _native.Slice(start, stop, 1 if step is None else step)


def outputs(value: object) -> dict[str, list[_native.Slice]]:
    parts = by_name("outputs", value) if isinstance(value, Mapping) else None
    if parts is None:
        parts = dict.fromkeys(names("outputs", value))
    if value is not None and not parts:
        raise Error("outputs must name at least one output")
    slices = {}
    for name, part in parts.items():
        items = () if part is None else part if isinstance(part, tuple) else (part,)
        slices[name] = [axis_slice(f"the part of output {name}", item) for item in items]
    return slices


def model(proto: Any, kernel: str | None) -> _native.Program:
    if kernel is not None:
        raise Error("a model is compiled whole, so no kernel of it can be chosen")
    if isinstance(proto, _native.Program):
        return proto
    try:
        serialized = proto.SerializeToString()
    except Exception as error:  # Its class is protobuf's, which is not imported here.
        raise Error(
            f"the model cannot be serialized ({error}); "
            "if it is over 2 GB, save it with external data and give its path"
        ) from None
    return _native.Program.parse_onnx(serialized)


def is_path(value: str) -> bool:
    """Kernel text has a body in braces, and a path is one line."""
    if "\n" in value:
        return False
    has_folder = "/" in value and not any(sign in value for sign in "{(#")
    exists = os.path.exists(value)  # noqa: PTH110 (pathlib raises for a long text)
    return value.lower().endswith((".tw", ".onnx")) or has_folder or exists


def program(value: Any, kernel: object) -> _native.Program:
    name = None if kernel is None else text("kernel", kernel)
    if isinstance(value, str) and not is_path(value):
        return _native.Program.parse(value, name)
    if type(value).__name__ == "ONNXProgram":
        value = value.model_proto
    if isinstance(value, _native.Program) or type(value).__name__ == "ModelProto":
        return model(value, name)
    if any(base.__module__ == "torch.nn.modules.module" for base in type(value).__mro__):
        raise Error(
            "a module needs example inputs: give torch.export.export(module, args), "
            'or call torch.compile(module, backend="tilewright")'
        )
    if not isinstance(value, str | os.PathLike):
        wrong_type("the program", "a path, kernel text or an ONNX model", value)
    return _native.Program.load(path("the program", value), name)
