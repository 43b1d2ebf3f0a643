"""Operators that only move elements, by subscripts that need no data."""

from collections.abc import Sequence
from typing import Any

from ..._native import Error, Tensor
from .._sizes import Dim, example
from .._values import axis_order, inverse, is_dense, traced, type_name
from .call import Call, Operand, converts, extent, indices, literal, product, read, replaced
from .pointwise import converted


@converts("alias clone detach lift_fresh lift_fresh_copy")
def alias(c: Call, x: Tensor) -> Tensor:
    return x


@converts("view _unsafe_view view_copy squeeze squeeze.dim squeeze.dims unsqueeze")
def reshape(c: Call, x: Tensor, size: Any = None, dim: Any = None) -> Tensor:
    return c.shaped(x)


def stretched_to(c: Call, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    here = indices(len(shape))
    own = zip(c.b.shape(x), shape[len(shape) - x.rank :], here[len(shape) - x.rank :], strict=True)
    return c.b.view(x, shape, [0 if has == 1 and wants != 1 else i for has, wants, i in own])


@converts("expand")
def expand(c: Call, x: Tensor, size: Any, implicit: bool) -> Tensor:
    return stretched_to(c, x, c.shape)


@converts("copy copy_")
def copy(c: Call, x: Tensor, src: Tensor) -> Tensor:
    src = c.b.reshape(src, c.b.shape(src)[max(src.rank - x.rank, 0) :])
    return stretched_to(c, converted(c, src, x.dtype), c.shape)


@converts("permute")
def permute(c: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return c.b.transpose(x, [dim % x.rank for dim in dims])


@converts("transpose.int t")
def transpose(c: Call, x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return c.b.transpose(x, order)


def _position(c: Call, value: Any, length: Dim) -> Dim | str:
    """Counted from the start, where a negative one counts from the end."""
    if isinstance(value, Tensor):
        return str(c.b.wrapped(value, length))
    if isinstance(value, int):
        return value + length if value < 0 else value
    is_negative = c.b.least(c.b.most(0 - value, 0), 1)
    return c.b.simplified(value + is_negative * length)


def _start(c: Call, value: Any, length: Dim) -> Dim | str:
    """That of a slice, which may lie outside the axis."""
    if isinstance(value, int):
        value = min(max(value, -(2**48)), 2**48)
    at = _position(c, 0 if value is None else value, length)
    if isinstance(at, str):
        return f"clamp({at}, 0, {length})"
    return c.b.least(c.b.most(at, 0), length)


def _offset(subscript: str, start: Dim | str, step: Dim = 1) -> str:
    scaled = subscript if step == 1 else f"{subscript} * {step}"
    return scaled if start == 0 else f"{scaled} + {start}"


@converts("slice.Tensor")
def slice_axis(c: Call, x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    axis = dim % x.rank
    at = _offset(f"i{axis}", _start(c, start, c.b.shape(x)[axis]), extent(step, "a step"))
    return c.b.view(x, c.shape, replaced(indices(x.rank), axis, at))


@converts("select.int")
def select(c: Call, x: Tensor, dim: int, index: Any) -> Tensor:
    axis, here = dim % x.rank, indices(x.rank - 1)
    at = _position(c, index, c.b.shape(x)[axis])
    return c.b.view(x, c.shape, [*here[:axis], at, *here[axis:]])


@converts("split.Tensor split_with_sizes")
def split(c: Call, x: Tensor, dim: int, **rest: Any) -> list[Tensor]:
    axis, parts = dim % x.rank, []
    start: Dim = 0
    for shape in map(c.shape_of, traced(c.node)):
        at = _offset(f"i{axis}", c.b.simplified(start))
        parts.append(c.b.view(x, shape, replaced(indices(x.rank), axis, at)))
        start = start + shape[axis]
    return parts


@converts("unbind.int")
def unbind(c: Call, x: Tensor, dim: int) -> list[Tensor]:
    return [select(c, x, dim, i) for i in range(len(traced(c.node)))]


def stored_as(c: Call, value: Tensor, x: Tensor) -> Tensor:
    """What is written into a narrow float is rounded, so that `x` can stay as narrow."""
    return c.b.map(x.dtype, f"{x.dtype}({{}})", value) if x.dtype != c.dtype else c.cast(value)


def _with_slice(c: Call, x: Tensor, src: Tensor, axis: int, start: Dim | str, step: Dim) -> Tensor:
    count = c.b.shape(src)[axis]
    if step == 1 and c.b.is_same(count, c.shape[axis]):
        return src
    if c.is_in_place:
        points = indices(x.rank, "k")
        target = replaced(points, axis, _offset(points[axis], start, step))
        value = read(stored_as(c, src, x), points)
        return c.b.update(x, c.b.shape(src), target, "=", value)
    here = indices(x.rank)
    at = f"(i{axis} - {start})"
    inside = f"0 <= {at} < {count * step}" + ("" if step == 1 else f" and {at} % {step} == 0")
    own = read(c.cast(src), replaced(here, axis, at if step == 1 else f"{at} // {step}"))
    return c.b.define(x.dtype, c.shape, f"{own} if {inside} else {read(x, here)}")


@converts("slice_scatter")
def slice_scatter(
    c: Call, x: Tensor, src: Tensor, dim: int, start: Any, end: Any, step: Any
) -> Tensor:
    axis = dim % x.rank
    first = _start(c, start, c.shape[axis])
    return _with_slice(c, x, src, axis, first, extent(step, "a step"))


@converts("select_scatter")
def select_scatter(c: Call, x: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    axis = dim % x.rank
    src = c.b.reshape(src, replaced(c.shape, axis, 1))
    return _with_slice(c, x, src, axis, _position(c, index, c.shape[axis]), 1)


@converts("cat")
def concatenate(c: Call, tensors: Sequence[Tensor], dim: int) -> Tensor:
    rank, dtype = len(c.shape), type_name(traced(c.node).dtype)
    # An empty vector may stand among tensors of any rank.
    parts = [c.b.cast(dtype, each) for each in tensors if each.rank == rank]
    return c.b.concatenate(parts, dim % rank)


def _pairs(amounts: Sequence[Any]) -> list[tuple[Dim, Dim]]:
    """PyTorch lists them from the last axis."""
    ends = [extent(amount, "a padding") for amount in amounts]
    return list(zip(ends[::2], ends[1::2], strict=True))[::-1]


@converts("constant_pad_nd")
def constant_pad(c: Call, x: Tensor, pad: Sequence[Any], value: Operand) -> Tensor:
    return c.b.pad(x, _pairs(pad), literal(value, x.dtype))


@converts(" ".join(f"{way}_pad{n}d" for way in ("reflection", "replication") for n in (1, 2, 3)))
def edge_pad(c: Call, x: Tensor, padding: Sequence[Any]) -> Tensor:
    reflects = "reflection" in c.node.target.__name__
    pattern = "min(max({0}, -{0}), 2 * {1} - {0})" if reflects else "min(max({0}, 0), {1})"
    here, shape = indices(x.rank), c.b.shape(x)
    pairs = _pairs(padding)
    for axis, (before, _) in enumerate(pairs, x.rank - len(pairs)):
        here[axis] = pattern.format(f"(i{axis} - ({before}))", f"({shape[axis] - 1})")
    return c.b.view(x, c.shape, here)


@converts("flip")
def flip(c: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = {dim % max(x.rank, 1) for dim in dims}
    here = [f"{n - 1} - i{a}" if a in axes else f"i{a}" for a, n in enumerate(c.shape)]
    return c.b.view(x, c.shape, here)


@converts("roll")
def roll(c: Call, x: Tensor, shifts: Sequence[Any], dims: Sequence[int]) -> Tensor:
    if not dims:
        x, dims = c.flat(x), [0]
    shape, here = c.b.shape(x), indices(x.rank)
    for shift, dim in zip(shifts, dims, strict=True):
        if shape[dim] != 0:
            here[dim] = f"({here[dim]} - ({shift})) % {shape[dim]}"
    return c.shaped(c.b.view(x, shape, here))


@converts("repeat")
def repeat(c: Call, x: Tensor, repeats: Sequence[Any]) -> Tensor:
    first = len(repeats) - x.rank
    here = [
        f"i{axis}" if repeats[axis] == 1 or length == 0 else f"i{axis} % {length}"
        for axis, length in enumerate(c.b.shape(x), first)
    ]
    return c.b.view(x, c.shape, here)


def _diagonal(x: Tensor, here: Sequence[str], offset: int, dim1: int, dim2: int) -> list[str]:
    others = iter(here)
    ends = {dim1 % x.rank: max(-offset, 0), dim2 % x.rank: max(offset, 0)}
    return [_offset(here[-1], ends[a]) if a in ends else next(others) for a in range(x.rank)]


@converts("diagonal")
def diagonal(c: Call, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return c.b.view(x, c.shape, _diagonal(x, indices(x.rank - 1), offset, dim1, dim2))


@converts("diagonal_scatter")
def diagonal_scatter(c: Call, x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    points = indices(src.rank, "k")
    target = _diagonal(x, points, offset, dim1, dim2)
    return c.b.update(x, c.b.shape(src), target, "=", read(stored_as(c, src, x), points))


@converts("unfold")
def unfold(c: Call, x: Tensor, dimension: int, size: Any, step: Any) -> Tensor:
    if x.rank == 0:
        return stretched_to(c, x, c.shape)
    axis = dimension % x.rank
    at = _offset(f"i{axis}", f"i{x.rank}", extent(step, "a step"))
    return c.b.view(x, c.shape, replaced(indices(x.rank), axis, at))


def _memory_order(c: Call) -> list[int]:
    """That of the node's first argument, whose elements must fill their memory."""
    source = traced(c.node.args[0])
    shape, strides = [example(n) for n in source.shape], [example(n) for n in source.stride()]
    if not is_dense(shape, strides):
        raise Error("it is supported only on a tensor whose elements have no gaps")
    return axis_order(shape, strides)


def _address(
    c: Call, here: Sequence[str], size: Sequence[Any], stride: Sequence[Any], offset: Any
) -> str:
    source = traced(c.node.args[0])
    own = c.symbols.extent(source.storage_offset())
    if c.node.args[0].op == "placeholder" and offset is not None and own != 0:
        raise Error("it is not supported on an input that starts within its memory")
    first = 0 if offset is None else extent(offset, "an offset") - own
    steps = [extent(step, "a stride") for step in stride]
    if 0 not in size:
        last = first + sum((n - 1) * step for n, step in zip(size, steps, strict=True))
        c.b.require_order(0, first)
        c.b.require_order(last + 1, product(c.shape_of(source)))
    return " + ".join([str(first), *(f"{i} * {step}" for i, step in zip(here, steps, strict=True))])


@converts("as_strided")
def as_strided(c: Call, x: Tensor, size: Any, stride: Any, storage_offset: Any) -> Tensor:
    address = _address(c, indices(len(size)), size, stride, storage_offset)
    return c.b.view(c.flat(c.b.transpose(x, _memory_order(c))), c.shape, [address])


@converts("as_strided_scatter")
def as_strided_scatter(
    c: Call, x: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: Any
) -> Tensor:
    order, points = _memory_order(c), indices(src.rank, "k")
    address = _address(c, points, size, stride, storage_offset)
    value = read(stored_as(c, src, x), points)
    flat = c.b.update(c.flat(c.b.transpose(x, order)), c.b.shape(src), [address], "=", value)
    return c.b.transpose(c.b.reshape(flat, [c.shape[axis] for axis in order]), inverse(order))
