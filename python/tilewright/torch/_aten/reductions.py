"""Reductions, scans and sorts."""

from collections.abc import Sequence
from typing import Any

from ..._native import Error, Tensor
from .._sizes import Dim
from .call import Call, Operand, converts, extent, indices, is_float, product, read, replaced, wide

_REDUCERS = {
    "sum sum.dim_IntList": "sum",
    "prod prod.dim_int": "prod",
    "amax max": "max",
    "amin min": "min",
    "any any.dim any.dims": "any",
}


def axes_of(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """None, or an empty list, means all."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(each % x.rank for each in dims) if x.rank else []


def count_over(c: Call, x: Tensor, axes: Sequence[int]) -> Dim:
    return product(c.b.shape(x)[axis] for axis in axes)


def _declare(names: str, reducer: str) -> None:
    @converts(names)
    def reduce(c: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        if reducer == "any":
            axes = (
                [] if dim is not None and not isinstance(dim, int) and not dim else axes_of(x, dim)
            )
            return c.b.reduce("bool", c.cast(x, "bool"), "max", axes, keepdim)
        x = c.cast(x)
        if reducer in ("sum", "prod") and not is_float(c.dtype):
            x = c.cast(x, "i64")
        return c.b.reduce(wide(x.dtype), x, reducer, axes_of(x, dim), keepdim)


for _names, _reducer in _REDUCERS.items():
    _declare(_names, _reducer)


@converts("mean mean.dim")
def mean(c: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    axes = axes_of(x, dim)
    total = c.b.reduce(c.dtype, c.cast(x), "sum", axes, keepdim)
    return c.map("{} / {}", total, count_over(c, x, axes))


@converts("var_mean.correction")
def variance_and_mean(
    c: Call, x: Tensor, dim: Any, correction: Operand | None, keepdim: bool
) -> list[Tensor]:
    axes = axes_of(x, dim)
    center, _, variance = c.b.moments(x, axes)
    if correction != 0:
        lost = 1 if correction is None else correction
        variance = c.map("{0} * {1} / max({1} - {2}, 0.0)", variance, count_over(c, x, axes), lost)
    return [c.shaped(variance), c.shaped(center)]


@converts("var.correction")
def variance(c: Call, x: Tensor, dim: Any, correction: Operand | None, keepdim: bool) -> Tensor:
    return variance_and_mean(c, x, dim, correction, keepdim)[0]


def _position(c: Call, x: Tensor, dim: int | None, reducer: str) -> Tensor:
    if dim is None:
        x, dim = c.flat(x), 0
    x, axis = c.with_axis(x, dim)
    return c.shaped(c.b.reduce("i64", x, reducer, [axis], False))


@converts("argmax argmin")
def position(c: Call, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return _position(c, x, dim, c.node.target.overloadpacket.__name__)


@converts("max.dim min.dim")
def extreme(c: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    reducer = c.node.target.overloadpacket.__name__
    value = c.b.reduce(x.dtype, x, reducer, axes_of(x, dim), keepdim)
    return [value, _position(c, x, dim, f"arg{reducer}")]


@converts("_softmax _log_softmax")
def softmax(c: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    form = c.b.log_softmax if "log" in c.node.target.__name__ else c.b.softmax
    return form(c.b.cast(c.dtype, x), axes_of(x, dim))


@converts("cumsum cumprod")
def running_total(c: Call, x: Tensor, dim: int) -> Tensor:
    x, axis = c.with_axis(c.cast(x), dim)
    x = c.b.cast("f64" if is_float(c.dtype) else "i64", x)  # As PyTorch carries it.
    sign = "+" if "sum" in c.node.target.__name__ else "*"
    return c.shaped(c.b.scan(x, axis, f"{{0}} {sign} {{1}}"))


@converts("logcumsumexp _logcumsumexp")
def running_log_sum(c: Call, x: Tensor, dim: int) -> Tensor:
    x, axis = c.with_axis(c.b.cast("f64", x), dim)
    combine = "max({0}, {1}) + (log1p(exp(-abs({0} - {1}))) if {0} != {1} else log(2.0))"
    return c.shaped(c.b.scan(x, axis, combine))


@converts("cummax cummin")
def running_extreme(c: Call, x: Tensor, dim: int) -> list[Tensor]:
    x, axis = c.with_axis(x, dim)
    values = c.b.scan(x, axis, c.node.target.overloadpacket.__name__[3:] + "({0}, {1})")
    reached = c.b.map("i64", f"i{axis} if {{0}} == {{1}} or {{0}} != {{0}} else 0", x, values)
    return [c.shaped(values), c.shaped(c.b.scan(reached, axis, "max({0}, {1})"))]


def _sorted(
    c: Call, x: Tensor, axis: int, descending: bool, count: Dim, first: Dim = 0
) -> list[Tensor]:
    """`count` of the values in order and their places, from the `first`."""
    here, own = indices(x.rank), c.b.shape(x)
    sort = "argsort_descending" if descending else "argsort"
    keys = f"{read(x, replaced(here, axis, 'k0'))} for k0 < {own[axis]}"
    shape = replaced(own, axis, count)
    at = f"i{axis}" if first == 0 else f"i{axis} + {first}"
    order = c.b.define("i64", shape, f"{sort}({keys})[{at}]")
    return [c.b.view(x, shape, replaced(here, axis, read(order, here))), order]


@converts("sort sort.stable")
def sort(
    c: Call, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    x, axis = c.with_axis(x, dim)
    return [c.shaped(each) for each in _sorted(c, x, axis, descending, c.b.shape(x)[axis])]


@converts("topk")
def top_k(c: Call, x: Tensor, k: Any, dim: int, largest: bool, sorted: bool) -> list[Tensor]:
    x, axis = c.with_axis(x, dim)
    count = extent(k, "'k'") if c.shape else 1
    return [c.shaped(each) for each in _sorted(c, x, axis, largest, count)]


@converts("kthvalue")
def kth_value(c: Call, x: Tensor, k: Any, dim: int, keepdim: bool) -> list[Tensor]:
    x, axis = c.with_axis(x, dim)
    return [c.shaped(each) for each in _sorted(c, x, axis, False, 1, extent(k, "'k'") - 1)]


@converts("median median.dim nanmedian nanmedian.dim")
def median(c: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    x, axis = c.with_axis(c.flat(x) if dim is None else x, dim or 0)
    length = c.b.shape(x)[axis]
    if length == 0:
        raise Error("the median of no elements is not supported")
    numbers = c.b.reduce("i64", c.b.map("i64", "i64({0} == {0})", x), "sum", [axis], True)
    # NaNs are sorted last. The first of them is the result, unless they are to be left out.
    pattern = (
        "max({0} - 1, 0) // 2"
        if "nan" in c.node.target.__name__
        else "({1} - 1) // 2 if {0} == {1} else {0}"
    )
    middle, here = c.b.map("i64", pattern, numbers, length), indices(x.rank)
    picked = [
        c.shaped(c.b.view(each, c.b.shape(middle), replaced(here, axis, read(middle, here))))
        for each in _sorted(c, x, axis, False, length)
    ]
    return picked[0] if dim is None else picked
