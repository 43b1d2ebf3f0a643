"""Times kernels on strided arguments: `./dev python -m bench.strides`.

Each row gives the time in place, and that over the time on dense arguments and over that of a call
on copies. Where an argument is only transposed, the dense kernel has its subscripts swapped.
"""

import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw

ROUNDS = 7
ROUND_SECONDS = 0.02
AXPY = (
    "kernel axpy(x: f32[M, N], z: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = 2 * x[i, j] + z[i, j]; }"
)
SOFTMAX = """kernel softmax(x: f32[M, N]) -> (y: f32[M, N]) {
  y[i, j] = exp(x[i, j] - m) / sum(exp(x[i, k] - m) for k < N) where m = max(x[i, k] for k < N);
}"""

# A name, a kernel, its inputs and then its output, and the kernel for the dense tensors beneath.
Row = tuple[str, str, list[Any], str | None]


def product(a: str = "ik", b: str = "kj", c: str = "ij") -> str:
    def shape(axes: str) -> str:
        return ", ".join({"i": "M", "j": "N", "k": "K"}[axis] for axis in axes)

    return f"""kernel matmul(a: f32[{shape(a)}], b: f32[{shape(b)}]) -> (c: f32[{shape(c)}]) {{
      c[{", ".join(c)}] = sum(a[{", ".join(a)}] * b[{", ".join(b)}] for k < K);
    }}"""


def random(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def rows() -> Iterator[Row]:
    for m, k, n in [(512, 512, 512), (128, 768, 3072), (1, 2048, 2048)]:
        a, b, c = random(m, k), random(k, n), random(m, n)
        name = f"product {m}x{k}x{n}"
        yield f"{name}, b.T", product(), [a, random(n, k).T, c], product(b="jk")
        if m > 1:
            yield f"{name}, a.T", product(), [random(k, m).T, b, c], product(a="ki")
            yield f"{name}, out.T", product(), [a, b, random(n, m).T], product(c="ji")
        wide = [
            random(rows, columns + 48)[:, 16:-32] for rows, columns in (a.shape, b.shape, c.shape)
        ]
        yield f"{name}, columns of each", product(), wide, None
    z, y = random(1000, 200), random(1000, 200)
    yield "axpy, x[:, :200]", AXPY, [random(1000, 600)[:, :200], z, y], None
    yield "axpy, x[:, ::2]", AXPY, [random(1000, 400)[:, ::2], z, y], None
    yield "axpy, x[::-1, ::-1]", AXPY, [random(1000, 200)[::-1, ::-1], z, y], None
    yield "axpy, x broadcast", AXPY, [np.broadcast_to(random(200), z.shape), z, y], None
    yield "axpy, out[:, ::2]", AXPY, [z, z, random(1000, 400)[:, ::2]], None
    yield "softmax, x[:, :200]", SOFTMAX, [random(1000, 600)[:, :200], y], None


def on_copies(kernel: tw.Kernel, inputs: list[Any], out: Any) -> None:
    dense = [np.ascontiguousarray(x) for x in inputs]
    if out.flags.c_contiguous:
        kernel(*dense, out=out)
    else:
        out[...] = kernel(*dense)


def race(calls: list[Callable[[], object]]) -> list[float]:
    """The median seconds of each. They take turns, after a call that compiles."""
    for call in calls:
        call()
    number = max(int(ROUND_SECONDS / timeit.timeit(calls[0], number=1)), 1)
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(times) / number for times in zip(*rounds, strict=True)]


def main() -> None:
    print(f"{'':42} {'in place':>11} {'/ dense':>8} {'/ copies':>9}")
    for name, text, tensors, swapped in rows():
        kernel = tw.compile(text)
        *inputs, out = tensors
        *dense, dense_out = (
            x.T if swapped and not x.flags.c_contiguous else x.copy() for x in tensors
        )
        own, ideal, copied = race(
            [
                partial(kernel, *inputs, out=out),
                partial(tw.compile(swapped or text), *dense, out=dense_out),
                partial(on_copies, kernel, inputs, out),
            ]
        )
        expected = kernel(*map(np.ascontiguousarray, inputs))
        np.testing.assert_allclose(kernel(*inputs, out=out), expected, atol=1e-3)
        print(f"{name:42} {own * 1e6:8.0f} us {own / ideal:8.2f} {own / copied:9.2f}")


if __name__ == "__main__":
    main()
