"""Resizing with antialiasing. PyTorch spells the other kinds as gathers."""

import math
from typing import Any

from ..._native import Error, Tensor
from .call import Call, converts, fixed, indices, is_float, read, replaced

# How far each filter reaches, and its value at a distance.
_FILTERS = {
    "bilinear": (1, "max(1 - {0}, 0.0)"),
    "bicubic": (
        2,
        "(1.5 * {0} - 2.5) * {0} * {0} + 1 if {0} < 1 else "
        "((({0} - 5) * {0} + 8) * {0} - 4) * -0.5 if {0} < 2 else 0.0",
    ),
}


def _resampled(c: Call, x: Tensor, axis: int, step: float, kind: str) -> Tensor:
    """Neighbouring results lie `step` elements of `x` apart."""
    length, count = c.b.shape(x)[axis], c.shape[axis]
    reach, formula = _FILTERS[kind]
    stretch = max(step, 1.0)
    taps = 2 * math.ceil(reach * stretch) + 1
    centers = c.b.define("f64", [count, 1], f"(f64(i0) + 0.5) * {step!r}")
    starts = c.b.map("i64", f"max(i64({{}} + {0.5 - reach * stretch!r}), 0)", centers)
    places = c.b.define("i64", [count, taps], f"{starts}[i0, 0] + i1")
    gaps = c.b.map("f64", f"abs(f64({{}}) + 0.5 - {{}}) / {stretch!r}", places, centers)
    weights = c.b.map("f64", f"({formula}) if {{1}} < {length} else 0.0", gaps, places)
    totals = c.b.reduce("f64", weights, "sum", [1], True)
    weights = c.b.cast(c.dtype, c.b.map("f64", "{0} / {1} if {1} != 0 else 0.0", weights, totals))
    here, weight = indices(x.rank), f"{weights}[i{axis}, k0]"
    element = read(x, replaced(here, axis, f"min({places}[i{axis}, k0], {length - 1})"))
    total = f"sum({weight} * {element} if {weight} != 0 else 0 for k0 < {taps})"
    return c.b.define(c.dtype, replaced(c.b.shape(x), axis, count), total)


@converts("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def antialiased(
    c: Call, x: Tensor, output_size: Any, align_corners: bool, scales_h: Any, scales_w: Any
) -> Tensor:
    if not is_float(c.dtype):
        raise Error("it is supported only for floats")
    kind = "bicubic" if "bicubic" in c.node.target.__name__ else "bilinear"
    for axis, scale in ((2, scales_h), (3, scales_w)):
        length, count = (fixed(shape[axis], "an image's side") for shape in (c.b.shape(x), c.shape))
        if align_corners:
            step = (length - 1) / (count - 1) if count > 1 else 0.0
        else:
            step = 1 / scale if scale else length / count
        x = x if length == count else _resampled(c, x, axis, step, kind)
    return x
