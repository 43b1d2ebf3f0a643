"""Every kernel in workloads/ against NumPy."""

import math

import numpy as np
import pytest
from samples import ROOT

import tilewright as tw

erf = np.vectorize(math.erf, otypes=[float])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def layernorm(x, skip, gamma, beta):
    h = x + skip
    count = max(h.shape[1], 1)
    centred = h - h.sum(1, keepdims=True) / count
    return centred / np.sqrt((centred**2).sum(1, keepdims=True) / count + 1e-5) * gamma + beta


def dense_gelu(x, w, bias):
    h = x @ w + bias
    return h * (1 + erf(h / math.sqrt(2))) / 2


def windows(x, w):
    """For a stride of 2 and a padding of 1."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.lib.stride_tricks.sliding_window_view(padded, w.shape[-2:], (2, 3))[:, :, ::2, ::2]


def conv2d(x, w, bias):
    return np.maximum(np.einsum("ncijrs,fcrs->nfij", windows(x, w), w) + bias[:, None, None], 0)


def depthwise(x, w, bias):
    return np.maximum(np.einsum("ncijrs,crs->ncij", windows(x, w), w) + bias[:, None, None], 0)


def gemv_int4(x, w, scale):
    weight = np.stack([w & 15, w >> 4], -1).reshape(*scale.shape, 32) - 8.0
    return np.einsum("gk,ngk,ng->n", x.reshape(-1, 32), weight, scale)


def attention(q, k, v):
    return softmax(q @ k.transpose(0, 2, 1) / math.sqrt(max(q.shape[2], 1))) @ v


def stencil(x):
    return 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def product_shapes(a, b, c):
    return [(a, b), (b, c)]


# Each has the shapes of its inputs, from three extents, and its reference.
WORKLOADS = {
    "add_layernorm": (lambda a, b, c: [(a, c), (a, c), (c,), (c,)], layernorm),
    "attention": (lambda a, b, c: [(a % 4, b, c)] * 3, attention),
    "batch_matmul": (lambda a, b, c: [(2, a, b), (2, b, c)], np.matmul),
    "conv2d": (lambda a, b, c: [(2, b % 4, 5, c + 1), (a, b % 4, 3, 3), (a,)], conv2d),
    "conv2d_int8": (
        lambda a, b, c: [(2, b % 8, 5, c + 1), (a, b % 8, 3, 3)],
        lambda x, w: np.einsum("ncijrs,fcrs->nfij", windows(x, w), w),
    ),
    "dense_gelu": (lambda a, b, c: [(a, b), (b, c), (c,)], dense_gelu),
    "depthwise": (lambda a, b, c: [(1, a, b + 1, c + 1), (a, 3, 3), (a,)], depthwise),
    "gemv_int4": (lambda a, b, c: [(b * 32,), (a, b, 16), (a, b)], gemv_int4),
    "matmul": (product_shapes, np.matmul),
    "matmul_f16": (product_shapes, np.matmul),
    "matmul_int8": (product_shapes, np.matmul),
    "min_plus": (product_shapes, lambda a, b: (a[:, :, None] + b).min(1, initial=np.inf)),
    "pairwise_distance": (
        lambda a, b, c: [(a, b), (c, b)],
        lambda x, y: ((x[:, None] - y) ** 2).sum(2),
    ),
    "softmax": (lambda a, b, c: [(a, b)], softmax),
    "stencil": (lambda a, b, c: [(a + 2, c + 2)], stencil),
    "total": (lambda a, b, c: [(a * b,)], np.sum),
    "transpose": (lambda a, b, c: [(a, c)], np.transpose),
}
DTYPES = {
    "conv2d_int8": [np.uint8, np.int8],
    "gemv_int4": [np.float32, np.uint8, np.float32],
    "matmul_f16": [np.float16, np.float16],
    "matmul_int8": [np.uint8, np.int8],
}
SIZES = {name: {"STRIDE": 2, "PAD": 1} for name in ("conv2d", "conv2d_int8", "depthwise")}


def make_inputs(name, extents):
    rng = np.random.default_rng(extents)
    shapes = WORKLOADS[name][0](*extents)
    return [
        rng.integers(0, 256, shape).astype(dtype)
        if np.issubdtype(dtype, np.integer)
        else rng.uniform(-1, 1, shape).astype(dtype)
        for shape, dtype in zip(shapes, DTYPES.get(name, [np.float32] * len(shapes)), strict=True)
    ]


def check(name, result, inputs):
    wide = [x.astype(np.float64 if x.dtype.kind == "f" else np.int64) for x in inputs]
    expected = WORKLOADS[name][1](*wide)
    assert result.shape == expected.shape
    if result.dtype.kind == "i":
        np.testing.assert_array_equal(result, expected)
    else:
        finite = np.abs(expected[np.isfinite(expected)])
        rtol = 1e-3 if result.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=1e-5 * finite.max(initial=1))


def compile_workload(name, **options):
    return tw.compile(ROOT / f"workloads/{name}.tw", sizes=SIZES.get(name), **options)


def test_every_workload_has_a_reference():
    assert {path.stem for path in (ROOT / "workloads").glob("*.tw")} == set(WORKLOADS)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(
    "extents", [(0, 3, 5), (3, 0, 5), (3, 5, 0), (1, 1, 1), (7, 13, 17), (67, 131, 53)], ids=str
)
def test_compiled(name, extents):
    inputs = make_inputs(name, extents)
    check(name, compile_workload(name)(*inputs), inputs)


@pytest.mark.parametrize("name", WORKLOADS)
def test_interpreted(name):
    inputs = make_inputs(name, (3, 5, 7))
    check(name, compile_workload(name, target="interp")(*inputs), inputs)


@pytest.mark.parametrize("name", ["dense_gelu", "conv2d", "depthwise", "gemv_int4", "matmul_int8"])
def test_with_constant_weights(name):
    inputs = make_inputs(name, (50, 35, 33))
    names = compile_workload(name).inputs
    kernel = compile_workload(name, constants=dict(zip(names[1:], inputs[1:], strict=True)))
    check(name, kernel(inputs[0]), inputs)
