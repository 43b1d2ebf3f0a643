"""The users' kernels as loops for Numba, written so that it vectorizes them where it can."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import prange
from numba.extending import intrinsic

from bench.job import Array, Form, Forms, Job
from bench.users.formulas import BOX, CUTOFF, RATE, VOLATILITY, gaussian_taps

VERSION = f"Numba {numba.__version__}"

F = TypeVar("F", bound=Callable[..., Any])
f32 = np.float32
signed: Any = np.int64  # The index of a `prange` is unsigned, and a sum with a signed one a float.


def jit(function: F) -> F:
    options = {"parallel": True, "fastmath": True, "cache": True, "error_model": "numpy"}
    return cast(F, numba.njit(**options)(function))


# Each takes the kernel's arguments, and then its outputs.


@jit
def mamba(u: Array, dt: Array, a: Array, b: Array, c: Array, skip: Array, y: Array) -> None:
    (steps, channels), states = u.shape, a.shape[1]
    for block in prange(channels // 64):
        h = np.zeros((64, states), f32)
        for t in range(steps):
            for e in range(64):
                d = block * 64 + e
                total = skip[d] * u[t, d]
                for n in range(states):
                    h[e, n] = np.exp(dt[t, d] * a[d, n]) * h[e, n] + dt[t, d] * u[t, d] * b[t, n]
                    total += h[e, n] * c[t, n]
                y[t, d] = total


@jit
def embedding_bag(table: Array, ids: Array, y: Array) -> None:
    for b in prange(len(ids)):
        out = y[b]
        for d in range(len(out)):
            out[d] = 0
        for token in ids[b]:
            if token >= 0:
                row = table[token]
                for d in range(len(out)):
                    out[d] += row[d]


@jit
def paged_attention(
    q: Array, keys: Array, values: Array, table: Array, length: Array, y: Array
) -> None:
    (batch, heads, group, width), page = q.shape, keys.shape[2]
    for task in prange(batch * heads):
        h, b = task // batch, task % batch
        scores = np.empty((group, length[b]), f32)
        for t in range(length[b]):
            row = keys[table[b, t // page], h, t % page]
            for g in range(group):
                total = f32(0)
                for d in range(width):
                    total += q[b, h, g, d] * row[d]
                scores[g, t] = total / f32(math.sqrt(width))
        for g in range(group):
            e = np.exp(scores[g] - scores[g].max())
            scores[g] = e / e.sum()
            y[b, h, g] = 0
        for t in range(length[b]):
            row = values[table[b, t // page], h, t % page]
            for g in range(group):
                weight, out = scores[g, t], y[b, h, g]
                for d in range(width):
                    out[d] += weight * row[d]


@jit
def image(img: Array, taps: Array, mean: Array, std: Array, y: Array) -> None:
    (height, width, _), (rows, columns, _) = img.shape, y.shape
    at = np.maximum((np.arange(columns) + 0.5) * width / columns - 0.5, 0)
    left = at.astype(np.uint32)
    right, fx = np.minimum(left + 1, width - 1).astype(np.uint32), (at - left).astype(f32)
    source, out = img.reshape(height, -1), y.reshape(rows, -1)
    across = np.empty_like(out)
    t0, t1, t2, t3, t4 = taps[0], taps[1], taps[2], taps[3], taps[4]
    for i in prange(rows):
        sy = max((i + 0.5) * height / rows - 0.5, 0.0)
        a, b, fy = source[int(sy)], source[min(int(sy) + 1, height - 1)], f32(sy - int(sy))
        mixed, line = np.empty((width, 3), f32), np.empty((columns + 4, 3), f32)
        m, s = mixed.reshape(-1), line.reshape(-1)
        for j in range(width * 3):
            m[j] = f32(a[j]) + fy * (f32(b[j]) - f32(a[j]))
        for j in range(columns):
            for c in range(3):
                first = mixed[left[j], c]
                line[j + 2, c] = first + fx[j] * (mixed[right[j], c] - first)
        for c in range(3):
            line[0, c] = line[1, c] = line[2, c]
            line[columns + 3, c] = line[columns + 2, c] = line[columns + 1, c]
        for j in range(columns * 3):
            across[i, j] = (
                t0 * s[j] + t1 * s[j + 3] + t2 * s[j + 6] + t3 * s[j + 9] + t4 * s[j + 12]
            )
    scale, shift = np.empty(columns * 3, f32), np.empty(columns * 3, f32)
    for j in range(columns * 3):
        scale[j], shift[j] = 1 / (255 * std[j % 3]), mean[j % 3] / std[j % 3]
    for task in prange(rows):
        n = signed(task)
        r0, r1, r2 = across[max(n - 2, 0)], across[max(n - 1, 0)], across[n]
        r3, r4 = across[min(n + 1, rows - 1)], across[min(n + 2, rows - 1)]
        for j in range(columns * 3):
            total = t0 * r0[j] + t1 * r1[j] + t2 * r2[j] + t3 * r3[j] + t4 * r4[j]
            out[n, j] = total * scale[j] - shift[j]


@jit
def blur_of_seven_taps(x: Array, taps: Array, y: Array) -> None:
    height, width = x.shape
    w0, w1, w2, w3 = taps[0], taps[1], taps[2], taps[3]
    for task in prange(height):
        i, line = signed(task), np.empty(width + 6, f32)
        a, b, c, d = x[max(i - 3, 0)], x[max(i - 2, 0)], x[max(i - 1, 0)], x[i]
        e, f, g = x[min(i + 1, height - 1)], x[min(i + 2, height - 1)], x[min(i + 3, height - 1)]
        for j in range(width):
            line[j + 3] = w0 * (a[j] + g[j]) + w1 * (b[j] + f[j]) + w2 * (c[j] + e[j]) + w3 * d[j]
        for j in range(3):
            line[j], line[width + 3 + j] = line[3], line[width + 2]
        for j in range(width):
            outer = w0 * (line[j] + line[j + 6]) + w1 * (line[j + 1] + line[j + 5])
            y[i, j] = outer + w2 * (line[j + 2] + line[j + 4]) + w3 * line[j + 3]


def gaussian_blur(x: Array, sigma: Array, y: Array) -> None:
    blur_of_seven_taps(x, gaussian_taps(sigma, 3), y)


@jit
def fir(x: Array, taps: Array, y: Array) -> None:
    for block in prange((len(x) + 2047) // 2048):
        first = signed(block) * 2048
        end = min(first + 2048, len(x))
        for i in range(first, end):
            y[i] = 0
        for k in range(len(taps)):
            start = max(first, k)
            out, source, tap = y[start:end], x[start - k : end - k], taps[k]
            for i in range(len(out)):
                out[i] += tap * source[i]


@jit
def heat(u: Array, y: Array) -> None:
    depth, height, width = u.shape
    for task in prange(depth):
        i = signed(task)
        for j in range(height):
            out, own = y[i, j], u[i, j]
            if i == 0 or i == depth - 1 or j == 0 or j == height - 1:
                for k in range(width):
                    out[k] = own[k]
                continue
            a, b, c, d = u[i - 1, j], u[i + 1, j], u[i, j - 1], u[i, j + 1]
            out[0], out[width - 1] = own[0], own[width - 1]
            for k in range(width - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + own[k] + own[k + 2]
                out[k + 1] = 0.4 * own[k + 1] + 0.1 * around


@jit
def black_scholes(s: Array, k: Array, t: Array, call: Array, put: Array) -> None:
    for i in prange(len(s)):
        spread, discounted = VOLATILITY * math.sqrt(t[i]), k[i] * math.exp(-RATE * t[i])
        d1 = (math.log(s[i] / k[i]) + (RATE + 0.5 * VOLATILITY**2) * t[i]) / spread
        gain, cost = 1 + math.erf(d1 * 0.5**0.5), 1 + math.erf((d1 - spread) * 0.5**0.5)
        call[i] = 0.5 * (s[i] * gain - discounted * cost)
        put[i] = call[i] - s[i] + discounted


@jit
def lennard_jones(pos: Array, force: Array) -> None:
    xs, ys, zs = pos[:, 0].copy(), pos[:, 1].copy(), pos[:, 2].copy()
    box, per_box = f32(BOX), f32(1 / BOX)
    for i in prange(len(pos)):
        fx = fy = fz = f32(0)
        for j in range(len(pos)):
            dx, dy, dz = xs[i] - xs[j], ys[i] - ys[j], zs[i] - zs[j]
            dx -= box * np.rint(dx * per_box)
            dy -= box * np.rint(dy * per_box)
            dz -= box * np.rint(dz * per_box)
            r2 = dx * dx + dy * dy + dz * dz
            inverse = f32(1) / max(r2, f32(1e-3))
            cube = inverse * inverse * inverse
            pull = f32(24) * inverse * cube * (f32(2) * cube - f32(1))
            pull = pull if r2 < f32(CUTOFF**2) else f32(0)
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


def small_products(n: int) -> Callable[[Array, Array, Array], None]:
    """With their side compiled in. Unsigned subscripts need no test for a negative one."""

    @jit
    def products(left: Array, right: Array, out: Array) -> None:
        a, b, c = left.reshape(-1), right.reshape(-1), out.reshape(-1)
        for p in prange(len(out)):
            at = np.uint64(p * n * n)
            for i in range(n):
                for j in range(n):
                    total = f32(0)
                    for k in range(n):
                        total += a[at + np.uint64(i * n + k)] * b[at + np.uint64(k * n + j)]
                    c[at + np.uint64(i * n + j)] = total

    return products


@jit
def dtw(a: Array, b: Array, y: Array) -> None:
    far = f32(1e30)  # Fast math assumes that nothing is infinite.
    for p in prange(len(a)):
        row = np.full(b.shape[1], far)
        for i in range(a.shape[1]):
            corner, left = f32(0) if i == 0 else far, far
            for j in range(b.shape[1]):
                above = row[j]
                left = abs(a[p, i] - b[p, j]) + min(min(corner, above), left)
                row[j], corner = left, above
        y[p] = row[-1]


def type_popcount(_: Any, x: Any) -> Any:
    return x(x), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


popcount = intrinsic(type_popcount)


@jit
def hamming(a: Array, b: Array, y: Array) -> None:
    """Of codes of four words."""
    for i in prange(len(a)):
        a0, a1, a2, a3 = a[i, 0], a[i, 1], a[i, 2], a[i, 3]
        for j in range(len(b)):
            low = popcount(a0 ^ b[j, 0]) + popcount(a1 ^ b[j, 1])
            y[i, j] = low + popcount(a2 ^ b[j, 2]) + popcount(a3 ^ b[j, 3])


LOOPS: list[Callable[..., None]] = [
    black_scholes,
    dtw,
    embedding_bag,
    fir,
    gaussian_blur,
    hamming,
    heat,
    image,
    lennard_jones,
    mamba,
    paged_attention,
]


def forms(job: Job) -> Forms:
    """A kernel that is mostly large products has none: there, Numba would call a library."""
    loops = {each.__name__: each for each in LOOPS}.get(job.row.operator)
    if job.row.operator == "small_products":
        loops = small_products(job.size("N"))
    if loops:
        call = functools.partial(loops, *job.arrays, *job.outs)
        yield Form("Numba", "loops", call, lambda: job.outs if len(job.outs) > 1 else job.out)
