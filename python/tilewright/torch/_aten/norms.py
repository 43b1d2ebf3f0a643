"""Normalizations."""

from collections.abc import Sequence
from typing import Any

from ..._native import Tensor
from .._values import traced
from .call import Call, Operand, converts
from .reductions import count_over


def _standardized(c: Call, x: Tensor, axes: Sequence[int], eps: Operand) -> list[Tensor]:
    """The result, the mean, the inverse of the deviation, and the variance."""
    center, centered, variance = c.b.moments(x, axes)
    scale = c.map("rsqrt({} + {})", variance, eps)
    return [c.map("{} * {}", centered, scale), center, scale, variance]


def _affine(c: Call, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else c.map("{} * {}", x, weight)
    return x if bias is None else c.map("{} + {}", x, bias)


def _by_channel(c: Call, *vectors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else c.along(each, 1) for each in vectors]


def _as_traced(c: Call, results: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(results, traced(c.node), strict=True)
    return [c.b.reshape(result, c.shape_of(like)) for result, like in pairs]


@converts("native_layer_norm")
def layer_norm(
    c: Call,
    x: Tensor,
    normalized_shape: Sequence[Any],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Operand,
) -> list[Tensor]:
    y, center, scale, _ = _standardized(c, x, range(x.rank - len(normalized_shape), x.rank), eps)
    return [_affine(c, y, weight, bias), center, scale]


@converts("native_group_norm")
def group_norm(
    c: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    group: int,
    eps: Operand,
    **rest: Any,
) -> list[Tensor]:
    batch, channels, *places = c.shape
    grouped = c.b.reshape(x, [batch, group, channels // group, *places])
    y, center, scale, _ = _standardized(c, grouped, range(2, x.rank + 1), eps)
    return _as_traced(c, [_affine(c, c.shaped(y), *_by_channel(c, weight, bias)), center, scale])


@converts(
    "native_batch_norm _native_batch_norm_legit.no_stats _native_batch_norm_legit_functional "
    "_native_batch_norm_legit_no_training"
)
def batch_norm(
    c: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: Operand,
    eps: Operand,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> list[Tensor | None]:
    running = [running_mean, running_var]
    if training or running_mean is None or running_var is None:
        axes = [0, *range(2, x.rank)]
        y, center, scale, variance = _standardized(c, x, axes, eps)
        y = _affine(c, y, *_by_channel(c, weight, bias))
        center, scale, variance = (
            c.b.reshape(each, [c.shape[1]]) for each in (center, scale, variance)
        )
        unbiased = c.map("{0} * {1} / ({1} - 1)", variance, count_over(c, x, axes))
        running = [
            None if old is None else c.map("(1 - {0}) * {1} + {0} * {2}", momentum, old, new)
            for old, new in zip(running, (center, unbiased), strict=True)
        ]
    else:
        gain = _affine(c, c.map("rsqrt({} + {})", running_var, eps), weight, None)
        y = _affine(c, c.map("{} - {}", x, c.along(running_mean, 1)), *_by_channel(c, gain, bias))
        center = scale = c.b.define(c.dtype, c.shape_of(traced(c.node)[1]), "0.0")
    return [y, center, scale, *running][: len(traced(c.node))]
