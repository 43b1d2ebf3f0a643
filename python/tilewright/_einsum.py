"""`tw.einsum`."""

import functools
import itertools
import math
import string
from collections import Counter
from typing import Any

import numpy as np

from ._compile import compile
from ._native import Error, Kernel

_TYPES = {"bool": "bool", "bfloat16": "bf16"} | {
    f"{name}{bits}": f"{name[0]}{bits}"
    for name in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (name, bits) != ("float", 8)
}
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
    settings = tuple(sorted(options.items()))
    try:
        hash(settings)
    except TypeError as error:
        raise Error(f"an option of einsum has the wrong type: {error}") from None
    return _kernel(subscripts, shapes, min(types, default=""), settings)(*tensors, out=out)


def _type_of(tensor: Any) -> str:
    name = str(getattr(tensor.dtype, "name", tensor.dtype)).rpartition(".")[2]
    if name not in _TYPES and name not in _TYPES.values():
        raise Error(f"einsum cannot take a tensor of {name}")
    return _TYPES.get(name, name)


@functools.lru_cache(maxsize=256)
def _kernel(
    subscripts: str, shapes: tuple[Shape, ...], dtype: str, options: tuple[tuple[str, Any], ...]
) -> Kernel:
    return compile(kernel_text(subscripts, shapes, dtype), **dict(options))


def _axes_of(term: str, rank: int | None, spread: int = 0) -> Axes:
    """The axes that "..." stands for are numbered from the last, so that they line up."""
    before, dots, after = term.partition("...")
    for letter in before + after:
        if letter not in string.ascii_letters:
            raise Error(f"einsum: {letter!r} in '{term}' is not a letter or part of one '...'")
    named = len(before + after)
    if rank is not None:
        if rank < named or (rank > named and not dots):
            raise Error(f"einsum: '{term}' names {named} axes, but its operand has {rank}")
        spread = rank - named
    return (*before, *(f"_{n}" for n in reversed(range(spread if dots else 0))), *after)


def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Axes], Axes]:
    left, arrow, right = "".join(subscripts.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise Error(
            f"einsum: '{subscripts}' has {len(terms)} operands, but {len(shapes)} are given"
        )
    inputs = [_axes_of(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
    counts = Counter(axis for axes in inputs for axis in axes)
    spread = sum(axis[0] == "_" for axis in counts)
    if not arrow:
        right = "..." + "".join(sorted(a for a, n in counts.items() if n == 1 and a[0] != "_"))
    if spread and "..." not in right:
        raise Error(f"einsum: the result '{right}' needs '...' for the operands' further axes")
    result = _axes_of(right, None, spread)
    for axis, count in Counter(result).items():
        if count > 1 or axis not in counts:
            fault = "is repeated" if count > 1 else "is in no operand"
            raise Error(f"einsum: '{axis}' in the result {fault}")
    return inputs, result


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
    """Of three or more operands, the pair with the fewest terms is multiplied first."""
    inputs, result = _parse(subscripts, shapes)
    extents = _extents(inputs, shapes)
    wide = _WIDENED.get(dtype)

    factors: list[tuple[str, Axes]] = []
    for number, (axes, shape) in enumerate(zip(inputs, shapes, strict=True)):
        moves = [extent == extents[axis] for axis, extent in zip(axes, shape, strict=True)]
        read = f"x{number}" + _brackets([a if m else "0" for a, m in zip(axes, moves, strict=True)])
        factors.append((f"{wide}({read})" if wide else read, axes))

    def product(chosen: list[tuple[str, Axes]], kept: Axes) -> str:
        summed = dict.fromkeys(axis for _, axes in chosen for axis in axes if axis not in kept)
        term = " * ".join(text for text, _ in chosen)
        ranges = ", ".join(f"{axis} < {extents[axis]}" for axis in summed)
        return f"sum({term} for {ranges})" if summed else term

    def terms_of(pair: tuple[int, int]) -> int:
        return math.prod(extents[axis] for axis in {*factors[pair[0]][1], *factors[pair[1]][1]})

    lines: list[str] = []
    while len(factors) > 2:
        first, second = min(itertools.combinations(range(len(factors)), 2), key=terms_of)
        pair = [factors.pop(second), factors.pop(first)][::-1]
        needed = {*result, *(axis for _, axes in factors for axis in axes)}
        kept = tuple(dict.fromkeys(axis for _, axes in pair for axis in axes if axis in needed))
        name = f"t{len(lines)}"
        lines.append(
            f"{name}{_brackets([f'{a} < {extents[a]}' for a in kept])} = {product(pair, kept)};"
        )
        factors.append((name + _brackets(list(kept)), kept))
    value = product(factors, result)
    lines.append(f"result{_brackets(list(result))} = {f'{dtype}({value})' if wide else value};")

    declared = (
        f"x{n}: {dtype}{_brackets(list(map(str, shape)))}" for n, shape in enumerate(shapes)
    )
    output = f"result: {dtype}{_brackets([str(extents[axis]) for axis in result])}"
    return f"kernel einsum({', '.join(declared)}) -> ({output}) {{ {' '.join(lines)} }}"
