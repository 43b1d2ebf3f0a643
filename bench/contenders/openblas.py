"""NumPy on OpenBLAS, with outputs and temporaries allocated ahead."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr

from bench.job import Array, Form, Forms, Job, aligned_copy

VERSION = f"NumPy {np.__version__}"

Ways = dict[str, Callable[[], Any]]


def scratch(*shape: int) -> Array:
    return aligned_copy(np.zeros(shape, np.float32))


def matmul(job: Job, a: Array, b: Array) -> Ways:
    ways: Ways = {"matmul": lambda: np.matmul(a, b, out=job.out)}
    if job.row.const:
        by_columns = aligned_copy(b.T).T
        ways["transposed ahead"] = lambda: np.matmul(a, by_columns, out=job.out)
    return ways


def dense_gelu(job: Job, x: Array, w: Array, bias: Array) -> Ways:
    h = scratch(*job.out.shape)

    def run() -> Any:
        np.add(np.matmul(x, w, out=h), bias, out=h)
        return np.multiply(h, ndtr(h, out=job.out), out=job.out)

    return {"matmul, ndtr": run}


def convolution(job: Job, x: Array, w: Array, bias: Array) -> Ways:
    """Gathers the windows into columns, so that a product does the rest."""
    pad, stride, out = job.size("PAD"), job.size("STRIDE"), job.out
    batch, channels, height, width = x.shape
    padded = scratch(batch, channels, height + 2 * pad, width + 2 * pad) if pad else x
    windows = sliding_window_view(padded, w.shape[-2:], (2, 3))[:, :, ::stride, ::stride]
    windows = windows.transpose(0, 1, 4, 5, 2, 3)
    columns = windows if windows.flags.c_contiguous else scratch(*windows.shape)
    groups, pixels = channels if w.ndim == 3 else 1, math.prod(out.shape[2:])
    left = w.reshape(groups, len(w) // groups, -1)
    right = columns.reshape(batch, groups, -1, pixels)
    product = out.reshape(batch, groups, -1, pixels)

    def run() -> Any:
        if pad:
            padded[:, :, pad:-pad, pad:-pad] = x
        if columns is not windows:
            columns[...] = windows
        np.matmul(left, right, out=product)
        return np.maximum(np.add(out, bias[:, None, None], out=out), 0, out=out)

    return {"im2col": run}


def softmax_into(out: Array, x: Array) -> Any:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    return np.multiply(out, 1 / out.sum(-1, keepdims=True), out=out)


def softmax(job: Job, x: Array) -> Ways:
    return {"in place": lambda: softmax_into(job.out, x)}


def inverse_rms(x: Array, epsilon: float) -> Any:
    return 1 / np.sqrt(np.vecdot(x, x) / x.shape[1] + epsilon)[:, None]


def add_layernorm(job: Job, x: Array, skip: Array, gamma: Array, beta: Array) -> Ways:
    def run() -> Any:
        h = np.add(x, skip, out=job.out)
        h -= h.mean(1, keepdims=True)
        h *= inverse_rms(h, 1e-5)
        h *= gamma
        return np.add(h, beta, out=h)

    return {"in place": run}


def attention(job: Job, q: Array, k: Array, v: Array) -> Ways:
    scores = scratch(job.size("L"), job.size("L"))

    def run() -> Array:
        for head, scaled in enumerate(q * job.size("D") ** -0.5):
            np.matmul(scaled, k[head].T, out=scores)
            np.matmul(softmax_into(scores, scores), v[head], out=job.out[head])
        return job.out

    return {"by heads": run}


def total(job: Job, x: Array) -> Ways:
    return {"sum": lambda: x.sum(out=job.out), "einsum": lambda: np.einsum("i->", x, out=job.out)}


def transpose(job: Job, x: Array) -> Ways:
    def run(band: int) -> Array:
        for i in range(0, len(x), band):
            job.out[:, i : i + band] = x[i : i + band].T
        return job.out

    return {"copy": lambda: run(len(x)), "in bands": lambda: run(32)}


def pairwise_distance(job: Job, x: Array, y: Array) -> Ways:
    difference = scratch(*y.shape)

    def run() -> Array:
        for point, distances in zip(x, job.out, strict=True):
            np.einsum("jk,jk->j", np.subtract(y, point, out=difference), difference, out=distances)
        return job.out

    return {"by rows": run}


def min_plus(job: Job, a: Array, b: Array) -> Ways:
    sums = scratch(*b.shape)

    def run() -> Array:
        for line, least in zip(a, job.out, strict=True):
            np.add(b, line[:, None], out=sums).min(0, out=least)
        return job.out

    return {"by rows": run}


def stencil(job: Job, x: Array) -> Ways:
    def run() -> Any:
        y = np.add(x[1:-1, 1:-1], x[:-2, 1:-1], out=job.out)
        for neighbour in (x[2:, 1:-1], x[1:-1, :-2], x[1:-1, 2:]):
            y += neighbour
        return np.multiply(y, 0.2, out=y)

    return {"in place": run}


def rmsnorm(job: Job, x: Array, gain: Array) -> Ways:
    out = job.out
    return {"in place": lambda: np.multiply(np.multiply(x, gain, out), inverse_rms(x, 1e-6), out)}


def swiglu(job: Job, x: Array, gate: Array, up: Array) -> Ways:
    g, e = scratch(*job.out.shape), scratch(*job.out.shape)

    def run() -> Any:
        np.matmul(x, gate.T, out=g)
        with np.errstate(over="ignore"):
            np.exp(np.negative(g, out=e), out=e)
        np.divide(g, np.add(e, 1, out=e), out=g)
        return np.multiply(np.matmul(x, up.T, out=job.out), g, out=job.out)

    return {"in place": run}


def max_pool(job: Job, x: Array) -> Ways:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    rows, out = scratch(*job.out.shape[:3], padded.shape[3]), job.out

    def run() -> Any:
        padded[:, :, 1:-1, 1:-1] = x
        np.maximum(padded[:, :, :-2:2], padded[:, :, 1:-1:2], out=rows)
        np.maximum(rows, padded[:, :, 2::2], out=rows)
        np.maximum(rows[..., :-2:2], rows[..., 1:-1:2], out=out)
        return np.maximum(out, rows[..., 2::2], out=out)

    return {"two passes": run}


def blur(job: Job, x: Array) -> Ways:
    across, out = scratch(len(x), job.out.shape[1]), job.out

    def run() -> Any:
        np.add(np.add(x[:, :-2], x[:, 1:-1], out=across), x[:, 2:], out=across)
        np.add(np.add(across[:-2], across[1:-1], out=out), across[2:], out=out)
        return np.multiply(out, 1 / 9, out=out)

    return {"two passes": run}


def column_sums(job: Job, x: Array) -> Ways:
    ones = np.ones(len(x), np.float32)
    return {"sum": lambda: x.sum(0, out=job.out), "gemv": lambda: np.matmul(ones, x, out=job.out)}


SHARED: dict[str, Any] = {"batch_matmul": matmul, "conv2d": convolution, "depthwise": convolution}


def forms(job: Job) -> Forms:
    build = (globals() | SHARED)[job.row.operator]
    for name, call in build(job, *job.arrays).items():
        yield Form("NumPy", name, call)
