"""Convolutions and pools, and their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._native import Tensor, Window
from .._sizes import Dim
from .call import Call, converts, extent, fixed, indices, lowest, product, ranges, read


class _Axis(NamedTuple):
    """How a window slides along one axis."""

    taps: Dim
    stride: int
    dilation: int
    padding: Dim
    places: Dim


def _axes(
    places: Sequence[Dim],
    taps: Sequence[Any],
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any] = (1,),
) -> list[_Axis]:
    """A list of one number holds for every axis. With no stride, the windows lie side by side."""

    def at(values: Sequence[Any], axis: int) -> Any:
        return values[axis % len(values)]

    return [
        _Axis(
            extent(at(taps, i), "a window"),
            fixed(at(stride or taps, i), "a stride"),
            fixed(at(dilation, i), "a dilation"),
            extent(at(padding, i), "a padding"),
            count,
        )
        for i, count in enumerate(places)
    ]


def _windows(axes: Sequence[_Axis]) -> list[Window]:
    return [Window(*axis) for axis in axes]


def _rank(c: Call) -> int:
    """That of the window, which is in the operator's name."""
    return 3 if "3d" in c.node.target.__name__ else 2


def _spread(c: Call, x: Tensor, weight: Tensor, axes: Sequence[_Axis], groups: Dim) -> Tensor:
    """A transposed convolution. With no stride it is a plain one, whose weights are turned."""
    if any(axis.stride != 1 for axis in axes):
        return c.b.transposed_convolution(x, weight, _windows(axes), groups)
    channels, filters, *taps = c.b.shape(weight)
    each = channels // groups
    own = ["i1", "i0"] if groups == 1 else [f"i0 // {filters} * {each} + i1", f"i0 % {filters}"]
    own += [f"{count - 1} - i{axis}" for axis, count in enumerate(taps, 2)]
    turned = c.b.view(weight, [filters * groups, each, *taps], own)
    axes = [axis._replace(padding=(axis.taps - 1) * axis.dilation - axis.padding) for axis in axes]
    lengths = zip(axes, c.b.shape(x)[2:], strict=True)
    ends = [(a.padding, a.places + (a.taps - 1) * a.dilation - a.padding - n) for a, n in lengths]
    unpadded = _windows([axis._replace(padding=0) for axis in axes])
    return c.b.convolution(c.b.pad(x, ends, "0"), turned, unpadded, groups)


@converts("convolution")
def convolution(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any],
    transposed: bool,
    output_padding: Sequence[Any],
    groups: Any,
) -> Tensor:
    axes = _axes(c.shape[2:], c.b.shape(weight)[2:], stride, padding, dilation)
    if transposed:
        y = _spread(c, x, weight, axes, groups)
    else:
        y = c.b.convolution(x, weight, _windows(axes), groups)
    return y if bias is None else c.map("{} + {}", y, c.along(bias, 1))


def _weight_gradient(
    c: Call, small: Tensor, large: Tensor, shape: Sequence[Dim], axes: Sequence[_Axis], groups: Dim
) -> Tensor:
    """`small` has an element for each place of the window on `large`."""
    channel = "i1" if groups == 1 else f"i0 // {shape[0] // groups} * {shape[1]} + i1"
    places = indices(len(axes), "k", 1)
    taps = [f"k{i + 1} * {a.stride} + i{i + 2} * {a.dilation}" for i, a in enumerate(axes)]
    padded = c.b.padded_for(large, _windows(axes))
    term = f"{read(small, ['k0', 'i0', *places])} * {read(padded, ['k0', channel, *taps])}"
    over = ranges([c.b.shape(small)[0], *(axis.places for axis in axes)])
    return c.b.define(c.dtype, shape, f"sum({term} {over})")


@converts("convolution_backward")
def convolution_gradients(
    c: Call,
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any],
    transposed: bool,
    groups: Any,
    **rest: Any,
) -> list[Tensor]:
    shape = c.b.shape(weight)
    small, large = (x, grad_output) if transposed else (grad_output, x)
    axes = _axes(c.b.shape(small)[2:], shape[2:], stride, padding, dilation)
    if transposed:
        d_x = c.b.convolution(grad_output, weight, _windows(axes), groups)
    else:
        back = _axes(c.b.shape(x)[2:], shape[2:], stride, padding, dilation)
        d_x = _spread(c, grad_output, weight, back, groups)
    d_bias = c.b.reduce(c.dtype, grad_output, "sum", [0, *range(2, x.rank)], False)
    return [d_x, _weight_gradient(c, small, large, shape, axes, groups), d_bias]


@converts("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(
    c: Call, x: Tensor, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Tensor]:
    windows = _windows(_axes(c.shape[-_rank(c) :], kernel_size, stride, padding, dilation))
    peaks = c.b.pool(x, windows, "max", lowest(x.dtype))
    return [peaks, c.b.peak_positions(x, windows, peaks)]


def _gathered(c: Call, grad: Tensor, axes: Sequence[_Axis], chosen: Tensor | None = None) -> Tensor:
    """For each element, the sum of `grad` over the windows that have it, or that chose it."""
    first = len(c.shape) - len(axes)
    at, counts, conditions, position = indices(first), [], [], "0"
    for k, (axis, length) in enumerate(zip(axes, c.shape[first:], strict=True)):
        padded = f"(i{first + k} + {axis.padding})"
        span = (axis.taps - 1) * axis.dilation + 1
        counts.append((span + axis.stride - 1) // axis.stride)
        at.append(f"{padded} // {axis.stride} - k{k}")
        conditions.append(f"0 <= {at[-1]} < {axis.places}")
        if chosen is None and span % axis.stride != 0:
            conditions.append(f"{padded} % {axis.stride} + k{k} * {axis.stride} < {span}")
        position = f"({position}) * {length} + i{first + k}"
    if chosen is not None:
        conditions.append(f"{read(chosen, at)} == {position}")
    term = f"{read(grad, at)} if {' and '.join(conditions)} else 0"
    return c.b.define(c.dtype, c.shape, f"sum({term} {ranges(counts)})")


@converts("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_gradient(
    c: Call,
    grad_output: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    **rest: Any,
) -> Tensor:
    axes = _axes(c.b.shape(grad_output)[-_rank(c) :], kernel_size, stride, padding, dilation)
    return _gathered(c, grad_output, axes, rest["indices"])


@converts("avg_pool2d avg_pool3d")
def mean_pool(
    c: Call,
    x: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    windows = _windows(_axes(c.shape[-_rank(c) :], kernel_size, stride, padding))
    if divisor_override is None:
        return c.b.mean_pool(x, windows, count_include_pad)
    return c.map("{} / {}", c.b.pool(x, windows, "sum", "0"), divisor_override)


@converts("avg_pool2d_backward avg_pool3d_backward")
def mean_pool_gradient(
    c: Call,
    grad_output: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    count_include_pad: bool,
    divisor_override: int | None,
    **rest: Any,
) -> Tensor:
    first = len(c.shape) - _rank(c)
    axes = _axes(c.b.shape(grad_output)[first:], kernel_size, stride, padding)
    counts = []
    for i, (axis, length) in enumerate(zip(axes, c.shape[first:], strict=True), first):
        start, edge = (
            f"(i{i} * {axis.stride} - {axis.padding})",
            axis.padding if count_include_pad else 0,
        )
        counts.append(f"(min({start} + {axis.taps}, {length + edge}) - max({start}, {0 - edge}))")
    divisor = divisor_override or " * ".join(counts)
    return _gathered(c, c.b.map(c.dtype, f"{{}} / {c.dtype}({divisor})", grad_output), axes)


def _adaptive(c: Call, x: Tensor) -> tuple[list[str], str, str, str]:
    """Where a tap lies in `x`, its element, whether it is in its window, and the taps' ranges."""
    first = x.rank - _rank(c)
    taps, inside, counts = [], [], []
    for k, (length, count) in enumerate(zip(c.b.shape(x)[first:], c.shape[first:], strict=True)):
        taps.append(f"i{first + k} * {length} // {count} + k{k}")
        inside.append(f"{taps[-1]} < ((i{first + k} + 1) * {length} + {count - 1}) // {count}")
        counts.append(length // count + c.b.least(length % count, 1) * 2)
    return taps, read(x, [*indices(first), *taps]), " and ".join(inside), ranges(counts)


def _adaptive_sum(c: Call, x: Tensor) -> Tensor:
    _, element, inside, over = _adaptive(c, x)
    return c.b.define(c.dtype, c.shape, f"sum({element} if {inside} else 0 {over})")


def _even_windows(c: Call, x: Tensor) -> list[Window] | None:
    """Those of an adaptive pool, if all are alike."""
    places = c.shape[-_rank(c) :]
    pairs = list(zip(c.b.shape(x)[-len(places) :], places, strict=True))
    if not all(
        isinstance(n, int) and isinstance(m, int) and m > 0 and n % m == 0 for n, m in pairs
    ):
        return None
    return _windows(_axes(places, [n // m for n, m in pairs], (), (0,)))


@converts("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_mean_pool(c: Call, x: Tensor, output_size: Any) -> Tensor:
    if (windows := _even_windows(c, x)) is not None:
        return c.b.mean_pool(x, windows, True)
    count = _adaptive_count(c, x, c.shape[-_rank(c) :])
    return c.b.map(c.dtype, f"{{}} / {c.dtype}({count})", _adaptive_sum(c, x))


def _adaptive_count(c: Call, x: Tensor, places: Sequence[Dim]) -> str:
    """How many elements a window has."""
    first = x.rank - len(places)
    pairs = enumerate(zip(c.b.shape(x)[first:], places, strict=True), first)
    return " * ".join(
        f"(((i{a} + 1) * {length} + {count - 1}) // {count} - i{a} * {length} // {count})"
        for a, (length, count) in pairs
    )


@converts("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_mean_pool_gradient(c: Call, grad_output: Tensor, x: Tensor) -> Tensor:
    count = _adaptive_count(c, x, c.b.shape(grad_output)[-_rank(c) :])
    shares = c.b.map(c.dtype, f"{{}} / {c.dtype}({count})", grad_output)
    # The windows that hold an element are those of the opposite pool.
    return _adaptive_sum(c, shares)


@converts("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(c: Call, x: Tensor, output_size: Any) -> list[Tensor]:
    taps, element, inside, over = _adaptive(c, x)
    peaks = c.b.define(x.dtype, c.shape, f"max({element} if {inside} else -inf {over})")
    lengths, position = c.b.shape(x)[-len(taps) :], "0"
    for tap, length in zip(taps, lengths, strict=True):
        position = f"({position}) * {length} + {tap}"
    is_peak = f"({element} == {read(peaks, indices(x.rank))} or {element} != {element})"
    term = f"i64({position}) if {inside} and {is_peak} else {product(lengths)}"
    return [peaks, c.b.define("i64", c.shape, f"min({term} {over})")]
