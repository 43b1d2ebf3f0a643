"""Tunes a dense layer, and prints its speed beside NumPy's."""

import functools
import time
import timeit
from collections.abc import Callable

import numpy as np

import tilewright as tw

KERNEL = """
kernel dense(x: f32[M, K], w: f32[K, N], bias: f32[N]) -> (y: f32[M, N]) {
  y[i, j] = relu(bias[j] + sum(x[i, k] * w[k, j] for k < K));
}
"""
M, N, K = 128, 3072, 768
BUDGET_SECONDS = 10


def report(name: str, call: Callable[[], object]) -> float:
    time.sleep(0.3)  # Lets the last library's threads stop spinning.
    seconds = min(timeit.repeat(call, number=10, repeat=10)) / 10
    print(f"{name:<12}{seconds * 1e3:8.2f} ms{2 * M * N * K / seconds / 1e9:8.0f} GFLOP/s")
    return seconds


def main() -> None:
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(M, K), (K, N), (N,)])
    y = np.empty((M, N), np.float32)

    print(
        f"{KERNEL}\nTuning for M = {M}, N = {N}, K = {K}, for up to {BUDGET_SECONDS} s.", flush=True
    )
    kernel = tw.compile(
        KERNEL, sizes={"M": M}, constants={"w": w, "bias": bias}, tune=BUDGET_SECONDS
    )

    def with_numpy() -> object:
        return np.maximum(np.add(np.matmul(x, w, out=y), bias, out=y), 0, out=y)

    with_numpy()
    np.testing.assert_allclose(kernel(x), y, atol=1e-3)
    print("The result matches NumPy's.\n")
    theirs = report("NumPy", with_numpy)
    ours = report("Tilewright", functools.partial(kernel, x, out=y))
    print(f"\nTilewright runs at {theirs / ours:.2f} times NumPy's speed.")


if __name__ == "__main__":
    main()
