"""`tw.einsum`."""

import functools
from typing import Any

import numpy as np

from . import _options
from ._compile import compile
from ._native import Error, Kernel, plan_einsum

# What a sum of each narrow type is taken in. The result is then narrowed again, as NumPy's is.
_WIDENED = {"bool": "i32", "i8": "i32", "i16": "i32", "u8": "u32", "u16": "u32"}

Axes = tuple[str, ...]
Shape = tuple[int, ...]


def einsum(subscripts: str, *operands: Any, out: Any = None, **options: Any) -> Any:
    """Einstein summation, as in NumPy, by a kernel that is compiled for these shapes and kept.

    Args:
        subscripts: Such as "bij,jk->bik". With no "->", the result has the letters that appear
            once, in alphabetical order. "..." stands for further axes, and an extent of 1 is
            broadcast.
        operands: Tensors of one type, as a `Kernel` takes them.
        out: Where to put the result.
        options: Those of `compile`, such as `target`, `threads` and `tune`.

    Raises:
        Error: If the subscripts do not suit the operands, or an option is wrong.
    """
    if not isinstance(subscripts, str):
        raise Error(f"einsum takes its subscripts as a str, not {type(subscripts).__name__}")
    known = {"target", "threads", "tune", "trials", "seed", "strict", "approximate", "db"}
    for name in options.keys() - known:
        raise Error(f"einsum has no option '{name}'")
    tensors = [
        x if hasattr(x, "shape") and hasattr(x, "dtype") else np.asarray(x) for x in operands
    ]
    types = {_type_of(tensor) for tensor in tensors}
    if len(types) > 1:
        raise Error(f"einsum takes operands of one type, not {' and '.join(sorted(types))}")
    shapes = tuple(tuple(map(int, tensor.shape)) for tensor in tensors)
    if isinstance(options.get("target"), list):
        options["target"] = tuple(options["target"])
    settings = tuple(sorted(options.items()))
    try:
        hash(settings)
    except TypeError as error:
        raise Error(f"an option of einsum has the wrong type: {error}") from None
    return _kernel(subscripts, shapes, min(types, default=""), settings)(*tensors, out=out)


def _type_of(tensor: Any) -> str:
    name = _options.dtype_name(tensor.dtype)
    if name not in _options.TYPES.values():
        raise Error(f"einsum cannot take a tensor of {name}")
    return name


@functools.lru_cache(maxsize=256)
def _kernel(
    subscripts: str, shapes: tuple[Shape, ...], dtype: str, options: tuple[tuple[str, Any], ...]
) -> Kernel:
    return compile(kernel_text(subscripts, shapes, dtype), **dict(options))


def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Axes], list[list[int]]]:
    """The axes of the operands and then of each product, and the tensors that each multiplies."""
    try:
        labels, contractions = plan_einsum(subscripts, shapes)
    except Error as error:
        raise Error(f"einsum: {error}") from None
    # The axes that "..." stands for are numbered from the last, so that they line up.
    axes = [tuple(chr(label) if label > 0 else f"_{-label - 1}" for label in own) for own in labels]
    if "_0" not in axes[-1] and any("_0" in own for own in axes):
        result = "".join(axes[-1])
        raise Error(f"einsum: the result '{result}' needs '...' for the operands' further axes")
    return axes, contractions


def _extents(inputs: list[Axes], shapes: tuple[Shape, ...]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for axes, shape in zip(inputs, shapes, strict=True):
        own = dict(zip(axes, shape, strict=True))
        for axis, extent in zip(axes, shape, strict=True):
            known = extents.get(axis, 1)
            if extent != own[axis] or (1 not in (known, extent) and known != extent):
                other = own[axis] if extent != own[axis] else known
                letter = "..." if axis[0] == "_" else axis
                raise Error(f"einsum: '{letter}' has the extents {other} and {extent}")
            extents[axis] = known if extent == 1 else extent
    return extents


def _brackets(items: list[str]) -> str:
    return f"[{', '.join(items)}]" if items else ""


def kernel_text(subscripts: str, shapes: tuple[Shape, ...], dtype: str) -> str:
    labels, contractions = _plan(subscripts, shapes)
    inputs, result = labels[: len(shapes)], labels[-1]
    extents = _extents(inputs, shapes)
    wide = _WIDENED.get(dtype)

    reads: list[str] = []
    for number, (axes, shape) in enumerate(zip(inputs, shapes, strict=True)):
        moves = [extent == extents[axis] for axis, extent in zip(axes, shape, strict=True)]
        read = f"x{number}" + _brackets([a if m else "0" for a, m in zip(axes, moves, strict=True)])
        reads.append(f"{wide}({read})" if wide else read)

    def product(factors: list[int], kept: Axes) -> str:
        summed = dict.fromkeys(axis for n in factors for axis in labels[n] if axis not in kept)
        term = " * ".join(reads[n] for n in factors)
        ranges = ", ".join(f"{axis} < {extents[axis]}" for axis in summed)
        return f"sum({term} for {ranges})" if summed else term

    lines: list[str] = []
    for pair in contractions[:-1]:
        name, kept = f"t{len(lines)}", labels[len(reads)]
        lines.append(
            f"{name}{_brackets([f'{a} < {extents[a]}' for a in kept])} = {product(pair, kept)};"
        )
        reads.append(name + _brackets(list(kept)))
    value = product(contractions[-1], result)
    lines.append(f"result{_brackets(list(result))} = {f'{dtype}({value})' if wide else value};")

    declared = (
        f"x{n}: {dtype}{_brackets(list(map(str, shape)))}" for n, shape in enumerate(shapes)
    )
    output = f"result: {dtype}{_brackets([str(extents[axis]) for axis in result])}"
    return f"kernel einsum({', '.join(declared)}) -> ({output}) {{ {' '.join(lines)} }}"
