"""The users' kernels in NumPy. In double precision they are the reference, and as given a peer."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import Array
from bench.rows import Row

BOX, CUTOFF = 14.3, 2.5
RATE, VOLATILITY = 0.02, 0.3
# Queries that attention takes at once, so that their scores stay in a cache.
QUERIES = 128


def softmax(scores: Array) -> Any:
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attend(q: Array, k: Array, v: Array, is_seen: Any = True) -> Any:
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    return softmax(scores if is_seen is True else np.where(is_seen, scores, -np.inf)) @ v


def mamba(u: Array, dt: Array, a: Array, b: Array, c: Array, skip: Array) -> Any:
    h, y = np.zeros_like(a), u * skip
    for t in range(len(u)):
        h = np.exp(dt[t, :, None] * a) * h + (dt[t] * u[t])[:, None] * b[t]
        y[t] += h @ c[t]
    return y


def moe(x: Array, expert: Array, gate: Array, up: Array, down: Array) -> Array:
    y = np.zeros_like(x)
    for e in range(len(up)):
        token, slot = np.nonzero(expert == e)
        h = x[token] @ up[e].T
        y[token] += gate[token, slot, None] * ((h / (1 + np.exp(-h))) @ down[e].T)
    return y


def embedding_bag(table: Array, ids: Array) -> Any:
    return np.einsum("bld,bl->bd", table[ids], (ids >= 0).astype(table.dtype))


def window_attention(q: Array, k: Array, v: Array, width: int) -> Array:
    y, length = np.empty_like(q), q.shape[1]
    for first in range(0, length, QUERIES):
        start, end = max(0, first - width), min(first + QUERIES, length)
        back = np.arange(first, end)[:, None] - np.arange(start, end)
        is_seen = (back >= 0) & (back < width)
        y[:, first:end] = attend(q[:, first:end], k[:, start:end], v[:, start:end], is_seen)
    return y


def paged_attention(q: Array, keys: Array, values: Array, table: Array, length: Array) -> Array:
    y = np.empty_like(q)
    _, heads, page, width = keys.shape
    for b, n in enumerate(length):
        pages = table[b, : math.ceil(n / page)]
        k, v = (x[pages].swapaxes(0, 1).reshape(heads, -1, width)[:, :n] for x in (keys, values))
        y[b] = attend(q[b], k, v)
    return y


def long_attention(q: Array, k: Array, v: Array) -> Array:
    return np.concatenate([attend(q[i : i + QUERIES], k, v) for i in range(0, len(q), QUERIES)])


def attention_bwd(do: Array, q: Array, k: Array, v: Array, o: Array, lse: Array) -> Any:
    scale = q.shape[2] ** -0.5
    p = np.exp(q @ k.swapaxes(1, 2) * scale - lse[..., None])
    ds = p * (do @ v.swapaxes(1, 2) - (do * o).sum(-1, keepdims=True)) * scale
    return ds @ k, ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ do


def layernorm_bwd(dy: Any, x: Any, gamma: Any, mean: Any, rstd: Any) -> Any:
    """It takes tensors too."""
    unit, g = (x - mean[:, None]) * rstd[:, None], dy * gamma
    dx = rstd[:, None] * (g - g.mean(1)[:, None] - unit * (g * unit).mean(1)[:, None])
    return dx, (dy * unit).sum(0), dy.sum(0)


def conv_dw(x: Array, dy: Array) -> Array:
    height, width = x.shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    taps = [
        np.tensordot(dy, padded[:, :, r : r + height, s : s + width], ([0, 2, 3], [0, 2, 3]))
        for r, s in np.ndindex(3, 3)
    ]
    return np.stack(taps, -1).reshape(*taps[0].shape, 3, 3)


def conv_dx(dy: Array, w: Array, stride: int = 1) -> Array:
    height, width = (extent * stride for extent in dy.shape[2:])
    padded = np.zeros((len(dy), w.shape[1], height + 2, width + 2), dy.dtype)
    for r, s in np.ndindex(3, 3):
        tap = np.einsum("nfhw,fc->nchw", dy, w[:, :, r, s], optimize=True)
        padded[:, :, r : r + height : stride, s : s + width : stride] += tap
    return padded[:, :, 1:-1, 1:-1]


def blurred_down(x: Array, taps: Array) -> Any:
    """Along the first axis, with clamped edges."""
    radius = len(taps) // 2
    padded = np.pad(x, [(radius, radius)] + [(0, 0)] * (x.ndim - 1), "edge")
    return sum(tap * padded[r : r + len(x)] for r, tap in enumerate(taps))


def image(img: Array, taps: Array, mean: Array, std: Array, size: tuple[int, int]) -> Any:
    x = img.astype(taps.dtype)
    for axis, n in enumerate(size):
        x = x.swapaxes(0, axis)
        at = np.maximum((np.arange(n) + 0.5) * len(x) / n - 0.5, 0)
        before, part = at.astype(int), (at % 1).astype(x.dtype)[:, None, None]
        x = x[before] * (1 - part) + x[np.minimum(before + 1, len(x) - 1)] * part
        x = blurred_down(x, taps).swapaxes(0, axis)
    return (x / 255 - mean) / std


def gaussian_taps(sigma: Array, radius: int) -> Any:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1, dtype=sigma.dtype) / sigma) ** 2)
    return taps / taps.sum()


def gaussian_blur(x: Array, sigma: Array, radius: int) -> Any:
    taps = gaussian_taps(sigma, radius)
    return blurred_down(blurred_down(x.T, taps).T, taps)


def heat(u: Any) -> Any:
    """It takes a tensor too."""
    y, inner = u * 1, slice(1, -1)
    neighbours = sum(
        u[tuple(shifted if axis == moved else inner for axis in range(3))]
        for moved in range(3)
        for shifted in (slice(None, -2), slice(2, None))
    )
    y[inner, inner, inner] = 0.4 * u[inner, inner, inner] + 0.1 * neighbours
    return y


def black_scholes(s: Any, k: Any, t: Any, library: Any, erf: Callable[[Any], Any]) -> Any:
    spread, discounted = VOLATILITY * library.sqrt(t), k * library.exp(-RATE * t)
    d1 = (library.log(s / k) + (RATE + 0.5 * VOLATILITY**2) * t) / spread
    call = 0.5 * (s * (1 + erf(d1 * 0.5**0.5)) - discounted * (1 + erf((d1 - spread) * 0.5**0.5)))
    return call, call - s + discounted


def lennard_jones(pos: Any, library: Any = np) -> Any:
    gaps = [pos[:, None, c] - pos[:, c] for c in range(3)]
    gaps = [gap - BOX * library.round(gap / BOX) for gap in gaps]
    r2 = sum(gap * gap for gap in gaps)
    inverse = 1 / library.where((r2 > 0) & (r2 < CUTOFF**2), r2, math.inf)
    cube = inverse * inverse * inverse
    pull = 24 * inverse * cube * (2 * cube - 1)
    return library.stack([(pull * gap).sum(1) for gap in gaps], 1)


def dtw(a: Array, b: Array) -> Any:
    """One antidiagonal at a time. Each is indexed by `i + 1`."""
    n, m = a.shape[1], b.shape[1]
    a, b = a.T, b.T[::-1]
    older, last = np.full((2, n + 1, a.shape[1]), np.inf, a.dtype)
    older[0] = 0
    for diagonal in range(n + m - 1):
        start, end = max(0, diagonal - m + 1), min(diagonal + 1, n)
        cost = np.abs(a[start:end] - b[m - 1 - diagonal + start :][: end - start])
        best = np.minimum(np.minimum(last[start:end], last[start + 1 : end + 1]), older[start:end])
        older, last = last, np.full_like(last, np.inf)
        last[start + 1 : end + 1] = cost + best
    return last[n]


def hamming(a: Array, b: Array) -> Any:
    words = range(a.shape[1])
    return sum(np.bitwise_count(a[:, None, w] ^ b[:, w]).astype(np.int32) for w in words)


def formula_of(row: Row, erf: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
    """It takes the kernel's arguments. NumPy has no `erf` of its own."""
    sizes, partial = row.sizes, functools.partial
    formulas: dict[str, Callable[..., Any]] = {
        "attention_bwd": attention_bwd,
        "black_scholes": partial(black_scholes, library=np, erf=erf or np.vectorize(math.erf)),
        "conv_dw": conv_dw,
        "conv_dx": conv_dx,
        "conv_dx_stride2": partial(conv_dx, stride=2),
        "dtw": dtw,
        "embedding_bag": embedding_bag,
        "fir": lambda x, taps: np.convolve(x, taps)[: len(x)],
        "gaussian_blur": lambda x, sigma: gaussian_blur(x, sigma, sizes["R"]),
        "gram": lambda a: a.T @ a,
        "hamming": hamming,
        "heat": heat,
        "image": lambda x, taps, mean, std: image(x, taps, mean, std, (sizes["OH"], sizes["OW"])),
        "layernorm_bwd": layernorm_bwd,
        "lennard_jones": lennard_jones,
        "long_attention": long_attention,
        "lora": lambda x, a, b: x @ a @ b,
        "mamba": mamba,
        "moe": moe,
        "paged_attention": paged_attention,
        "small_products": np.matmul,
        "window_attention": lambda q, k, v: window_attention(q, k, v, sizes["W"]),
    }
    return formulas[row.operator]
