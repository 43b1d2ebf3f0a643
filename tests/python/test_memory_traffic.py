"""Kernels that are bound by memory, and the scratch memory that a call takes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import decisions

import tilewright as tw

TYPES = {"f32": np.float32, "f64": np.float64, "u8": np.uint8, "i16": np.int16}
AVX2 = {"target": "cpu:x86-64-v3", "threads": 2}


def permutation(name, shape, order):
    moved = [shape[axis] for axis in order]
    written = ", ".join(f"i{axis}" for axis in order)
    read = ", ".join(f"i{axis}" for axis in range(len(shape)))
    return f"kernel f(x: {name}{list(shape)}) -> (y: {name}{moved}) {{ y[{written}] = x[{read}]; }}"


def whole_numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "shape", "order"),
    [
        ("f32", (2003, 1501), (1, 0)),
        ("f64", (1001, 1203), (1, 0)),
        ("u8", (203, 301), (1, 0)),
        ("u8", (37, 19), (1, 0)),
        ("u8", (2, 21, 23, 70), (0, 3, 1, 2)),
        ("i16", (35, 3, 37), (2, 1, 0)),
    ],
)
def test_permuting_axes(name, shape, order):
    x = np.arange(np.prod(shape)).astype(TYPES[name]).reshape(shape)
    assert_array_equal(tw.compile(permutation(name, shape, order))(x), x.transpose(order))


def test_bytes_are_transposed_by_shuffles():
    assert "shuffle(" in tw.compile(permutation("u8", (203, 301), (1, 0)), **AVX2).source("lowered")


@pytest.mark.parametrize(("columns", "has_long_runs"), [(3001, True), (3072, False)])
def test_a_large_transpose_writes_long_runs_unless_its_reads_collide(columns, has_long_runs):
    kernel = tw.compile(permutation("f32", (2003, columns), (1, 0)), **AVX2)
    assert ("y.long_runs" in kernel.source("schedule")) == has_long_runs


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("sum(a[i] for i < N)", lambda a, b: a.sum()),
        ("sum(a[i] * b[i] for i < N)", np.dot),
        ("max(a[i] + f32(i) for i < N)", lambda a, b: (a + np.arange(len(a))).max()),
    ],
)
def test_a_long_reduction_reads_several_streams(formula, expected, threads):
    a = whole_numbers(3_000_017, np.float32)
    b = a[::-1].copy()
    text = f"kernel f(a: f32[N], b: f32[N]) -> (y: f32) {{ y = {formula}; }}"
    kernel = tw.compile(text, threads=threads)
    assert kernel(a, b) == expected(a, b)
    described = tw.compile(text, sizes={"N": len(a)}, target=AVX2["target"], threads=threads)
    assert max(decisions(described, "term_streams")) > 1


def test_sparse_rows_of_any_parity_in_two_chains():
    lengths = np.append(np.arange(44), 301)
    start = np.append(0, np.cumsum(lengths)).astype(np.int32)
    column = np.random.default_rng(1).integers(0, 50, start[-1], np.int32)
    v, x = whole_numbers(start[-1], np.float32), whole_numbers(50, np.float32)
    kernel = tw.compile("workloads/updates/sparse_matvec.tw", sizes={"M": len(lengths)})
    expected = [terms.sum() for terms in np.split(v * x[column], start[1:-1])]
    assert_array_equal(kernel(start, column, v, x), expected)
    assert "y.acc: f32[2]" in kernel.source("lowered")


REVERSED_TOTALS = """kernel f(x: f32[N]) -> (y: f32[N]) {
  running[i < N] = x[i] + (running[i - 1] if i > 0 else 0);
  y[i] = running[N - 1 - i];
}"""


@pytest.mark.parametrize("sizes", [{}, {"N": (1, 10**6)}])
def test_scratch_bytes_follow_the_sizes_of_the_call(sizes):
    kernel = tw.compile(REVERSED_TOTALS, sizes=sizes)
    for count in (50_000, 700_000):
        assert 0 <= kernel.scratch_bytes(np.empty(count, np.float32)) - 4 * count < 4096


def test_a_map_needs_no_scratch_memory():
    kernel = tw.compile(
        "kernel f(x: f32[N]) -> (y: f32[N]) { t[i < N] = x[i] + 1; y[i] = 2 * t[i]; }"
    )
    assert kernel.scratch_bytes(np.empty(10**5, np.float32)) == 0
    with pytest.raises(tw.Error, match="takes 1 input"):
        kernel.scratch_bytes()
