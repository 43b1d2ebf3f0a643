"""Random inputs, and what each kernel must give for them, in plain NumPy at double precision."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import updates
from bench.job import Array
from bench.rows import TOLERANCE, Row
from bench.users import problems


def random_inputs(row: Row) -> dict[str, Array]:
    if row.group == "updates":
        return updates.inputs_of(row)
    if row.group == "users":
        return problems.inputs_of(row)
    rng = np.random.default_rng(0)

    def draw(dtype: str, shape: tuple[int, ...]) -> Array:
        if dtype in ("u8", "i8"):
            return rng.integers(0, 256, shape, np.uint8).view(f"{dtype[0]}1")
        # With no mean, a long sum would be tiny beside its terms, and so beside its rounding error.
        values = rng.standard_normal(shape, np.float32) + np.float32(0.1)
        return values.astype(np.float16) if dtype == "f16" else values

    return {name: draw(*kind) for name, kind in row.input_types().items()}


def mismatch(
    actual: Array, expected: Array, least_cosine: float | None = None, tolerance: float = TOLERANCE
) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {actual.shape}, not {expected.shape}"
    if least_cosine:
        cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
        return None if cosine >= least_cosine else f"its cosine similarity is {cosine:.5f}"
    error = np.max(np.abs(actual.astype(np.float64) - expected)) / np.max(np.abs(expected))
    # Integers are exact. A half-precision output may be rounded the other way.
    allowed = 0 if actual.dtype.kind == "i" else 2**-10 if expected.dtype == "f2" else tolerance
    return None if error <= allowed else f"it errs by {error:.2g} of the largest output"


def taps(
    x: Array, window: tuple[int, ...], sizes: dict[str, int], fill: float = 0
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each position in a window over the leading axes of `x`, with the inputs that it meets."""
    stride, pad, gap = sizes.get("STRIDE", 1), sizes.get("PAD", 0), sizes.get("DILATION", 1)
    borders = [(pad, pad) if axis < len(window) else (0, 0) for axis in range(x.ndim)]
    padded = np.pad(x, borders, constant_values=fill)
    for tap in itertools.product(*map(range, window)):
        cuts = [
            slice(at * gap, padded.shape[axis] - (window[axis] - 1 - at) * gap, stride)
            for axis, at in enumerate(tap)
        ]
        yield tap, padded[tuple(cuts)]


def convolve(x: Array, w: Array, rank: int, each_tap: str, sizes: dict[str, int]) -> Array:
    """Sums the einsum `each_tap` over a window. The first `rank` axes of both are spatial."""
    window = taps(x, w.shape[:rank], sizes)
    return np.asarray(sum(np.einsum(each_tap, met, w[tap], optimize=True) for tap, met in window))


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(e / e.sum(-1, keepdims=True))


def transposed_convolution(x: Array, w: Array, stride: int, pad: int) -> Array:
    height, width = ((x.shape[axis] - 1) * stride + w.shape[axis] for axis in (0, 1))
    y = np.zeros((height, width, w.shape[-1]))
    for r, s in np.ndindex(w.shape[:2]):
        y[r::stride, s::stride][: x.shape[0], : x.shape[1]] += x @ w[r, s]
    return y[pad : height - pad, pad : width - pad]


def expected_output(row: Row, inputs: dict[str, Array]) -> Array:
    if row.group == "updates":
        return updates.results_of(row, inputs)[0]
    sizes = row.sizes
    spatial_first = (2, 3, 0, 1)  # It is its own inverse.
    y: Array
    call: list[Any] = [row.operator, *(array.astype(np.float64) for array in inputs.values())]
    match call:
        case "matmul" | "batch_matmul", a, b:
            y = a @ b
        case "matmul_int8" | "matmul_f16", a, b:
            return np.asarray(a @ b, np.int32 if row.operator == "matmul_int8" else np.float16)
        case "conv2d_int8", x, w:
            x, w = x.transpose(spatial_first), w.transpose(spatial_first)
            y = convolve(x, w, 2, "ijnc,fc->ijnf", sizes).transpose(spatial_first)
            return np.asarray(y, np.int32, order="C")
        case "gemv_int4", x, w, scale:
            weights = np.stack([w % 16, w // 16], -1).reshape(*scale.shape, 32) - 8
            y = np.einsum("gk,ngk,ng->n", x.reshape(-1, 32), weights, scale, optimize=True)
        case "dense_gelu", x, w, bias:
            h = x @ w + bias
            y = h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2
        case "conv2d", x, w, bias:
            x, w = x.transpose(spatial_first), w.transpose(spatial_first)
            y = np.maximum(convolve(x, w, 2, "ijnc,fc->ijnf", sizes) + bias, 0)
            y = y.transpose(spatial_first)
        case "depthwise", x, w, bias:
            x, w = x.transpose(spatial_first), w.transpose(1, 2, 0)
            y = np.maximum(convolve(x, w, 2, "ijnc,c->ijnc", sizes) + bias, 0)
            y = y.transpose(spatial_first)
        case "softmax", x:
            y = softmax(x)
        case "add_layernorm", x, skip, gamma, beta:
            h = x + skip
            y = (h - h.mean(1)[:, None]) / np.sqrt(h.var(1) + 1e-5)[:, None] * gamma + beta
        case "attention", q, k, v:
            y = softmax(q @ k.swapaxes(1, 2) / math.sqrt(sizes["D"])) @ v
        case "total", x:
            y = x.sum()
        case "transpose", x:
            y = x.T
        case "pairwise_distance", a, b:
            y = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
        case "min_plus", a, b:
            y = np.stack([(line[:, None] + b).min(0) for line in a])
        case "stencil", x:
            y = 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])
        case "rmsnorm", x, gain:
            y = x * gain / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
        case "swiglu", x, gate, up:
            g = x @ gate.T
            y = g / (1 + np.exp(-g)) * (x @ up.T)
        case "max_pool", x:
            window = taps(x.transpose(spatial_first), (3, 3), {"STRIDE": 2, "PAD": 1}, -np.inf)
            y = np.max([met for _, met in window], axis=0).transpose(spatial_first)
        case "blur", x:
            y = np.mean([met for _, met in taps(x, (3, 3), {})], axis=0)
        case "column_sums", x:
            y = x.sum(0)
        case "conv1d_nwc" | "conv2d_nhwc" | "conv3d_ndhwc", x, w:
            y = convolve(x, w, x.ndim - 1, "...c,cf->...f", sizes)
        case "grouped_nhwc", x, w:
            groups = sizes["C"] // sizes["G"]
            x, w = x.reshape(*x.shape[:2], groups, -1), w.reshape(*w.shape[:3], groups, -1)
            y = convolve(x, w, 2, "ijgc,cgf->ijgf", sizes)
            y = y.reshape(*y.shape[:2], -1)
        case "depthwise_nhwc", x, w:
            y = convolve(x, w, 2, "ijc,c->ijc", sizes)
        case "transposed_nhwc", x, w:
            y = transposed_convolution(x, w, sizes["STRIDE"], sizes["PAD"])
        case "capsule_nhwc", x, w:
            y = convolve(x, w, 2, "ijakc,kbcf->ijabf", sizes)
        case "frobenius_norm", x:
            y = np.array([np.linalg.norm(x)])
        case "conv_bn_relu_nhwc", x, w, bias, offset, scale:
            y = np.maximum((convolve(x, w, 2, "ijc,cf->ijf", sizes) + bias) * scale + offset, 0)
        case "head_scores", q, k:
            y = np.einsum("ihd,jhd->hij", q, k)
        case _:
            raise ValueError(f"there is no reference for {row.operator}")
    return np.asarray(y, np.float32, order="C")


def expected_outputs(row: Row, inputs: dict[str, Array]) -> list[Array]:
    """Only the users' kernels may have several."""
    if row.group == "users":
        return problems.results_of(row, inputs)
    return [expected_output(row, inputs)]
