"""Autograd, eager and under `torch.compile`, on each spelling of a kernel that might be fastest."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.contenders.pytorch import enable_vector_code
from bench.gradients.step import form_of
from bench.job import Forms, Job
from bench.rows import Row

VERSION = f"PyTorch {torch.__version__}"
# Compiling a loop unrolls it, so a scan is compiled this many steps at a time.
CHUNK = 16

Function = Callable[..., Any]


def scan_steps(h: Any, u: Any, dt: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    decays, inputs = (dt[..., None] * a).exp(), (dt * u)[..., None] * b[:, :, None]
    states = []
    for decay, term in zip(decays.unbind(1), inputs.unbind(1), strict=True):
        h = torch.addcmul(term, decay, h)
        states.append(h)
    return h, (torch.stack(states, 1) * c[:, :, None]).sum(3)


def single_steps(h: Any, u: Any, dt: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    results = []
    for u_t, dt_t, b_t, c_t in zip(*(x.unbind(1) for x in (u, dt, b, c)), strict=True):
        h = (dt_t[..., None] * a).exp() * h + (dt_t * u_t)[..., None] * b_t[:, None]
        results.append((h * c_t[:, None]).sum(2))
    return h, torch.stack(results, 1)


def in_chunks(steps: Function) -> Function:
    def scan(u: Any, dt: Any, a: Any, b: Any, c: Any, skip: Any) -> Any:
        h, results = u.new_zeros(len(u), *a.shape).requires_grad_(), []
        for chunk in zip(*(x.split(CHUNK, 1) for x in (u, dt, b, c)), strict=True):
            h, y = steps(h, *chunk[:2], a, *chunk[2:])
            results.append(y)
        return torch.cat(results, 1) + skip * u

    return scan


def window_attention(width: int, is_fused: bool) -> Function:
    """Each block of `width` queries looks at its own keys and at those of the block before."""
    back = torch.arange(width)[:, None] + width - torch.arange(2 * width)
    band = torch.where((back >= 0) & (back < width), 0.0, -math.inf)

    def attend(q: Any, k: Any, v: Any) -> Any:
        q, k, v = (x.unflatten(1, (-1, width)) for x in (q, k, v))
        k, v = (torch.cat([x.roll(1, 1), x], 2) for x in (k, v))
        mask = band.to(q.dtype).repeat(1, q.shape[1], 1, 1)
        mask[0, 0, :, :width] = -math.inf
        if is_fused:
            return functional.scaled_dot_product_attention(q, k, v, mask).flatten(1, 2)
        return ((q @ k.mT * q.shape[3] ** -0.5 + mask).softmax(3) @ v).flatten(1, 2)

    return attend


def four_corners(image: Any, grid: Any) -> Any:
    _, channels, height, width = image.shape
    x, y = (grid[..., 0] + 1) * 0.5 * (width - 1), (grid[..., 1] + 1) * 0.5 * (height - 1)
    total = 0
    for row, across in (y.floor(), 1 - y + y.floor()), (y.floor() + 1, y - y.floor()):
        for column, along in (x.floor(), 1 - x + x.floor()), (x.floor() + 1, x - x.floor()):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            at = torch.where(inside, row * width + column, 0).long().flatten(1)
            pixels = image.flatten(2).gather(2, at[:, None].expand(-1, channels, -1))
            total += pixels.unflatten(2, x.shape[1:]) * (across * along * inside)[:, None]
    return total


def grouped_conv(x: Any, w: Any, bias: Any) -> Any:
    padded = functional.pad(x, (w.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, w[:, None], bias, groups=len(w)))


def shifted_sums(x: Any, w: Any, bias: Any) -> Any:
    padded = functional.pad(x, (w.shape[1] - 1, 0))
    taps = (padded[..., r : r + x.shape[2]] * w[:, r, None] for r in range(w.shape[1]))
    return functional.silu(sum(taps, bias[:, None]))


def by_differences(x: Any, center: Any, weight: Any) -> Any:
    squares = sum((x[:, d, None] - center[:, d]) ** 2 for d in range(x.shape[1]))
    return (torch.exp(-0.5 * squares) * weight).sum(1)


def by_products(x: Any, center: Any, weight: Any) -> Any:
    halves = 0.5 * (x * x).sum(1)[:, None] + 0.5 * (center * center).sum(1)
    return torch.addmm(-halves, x, center.T).exp() @ weight


def spellings(row: Row, prepare: Callable[[Function], Function]) -> list[Function]:
    """`prepare` may compile a function."""
    if row.operator == "selective_scan":
        return [in_chunks(prepare(steps)) for steps in (scan_steps, single_steps)]
    width = row.sizes.get("W", 1)
    whole: dict[str, list[Function]] = {
        "window_attention": [window_attention(width, is_fused) for is_fused in (True, False)],
        "layer_norm": [lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta)],
        "bilinear_sampler": [
            lambda image, grid: functional.grid_sample(image, grid, align_corners=True),
            four_corners,
        ],
        "causal_conv": [grouped_conv, shifted_sums],
        "gaussian_sum": [by_differences, by_products],
    }
    return [prepare(function) for function in whole[row.operator]]


def forms(job: Job) -> Forms:
    for number, function in enumerate(spellings(job.row, lambda function: function), 1):
        yield form_of(job, "PyTorch", f"spelling {number}", function)
    enable_vector_code()
    torch.compiler.reset()
    build = functools.partial(torch.compile, dynamic=False, fullgraph=True)
    for number, function in enumerate(spellings(job.row, build), 1):
        yield form_of(job, "torch.compile", f"spelling {number}", function)
