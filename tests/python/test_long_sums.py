"""A sum of any length is about as accurate as a pairwise one, under any schedule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

# In roundings. Added in a row, these terms are off by thousands.
TOLERANCE = 16


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def place(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue(request.param)


def assert_accurate(got, expected, roundings=TOLERANCE):
    error = np.abs(got - expected) / np.maximum(np.abs(expected), 1e-300)
    assert error.max() <= roundings * np.finfo(got.dtype).eps / 2


def tenths(*shape, dtype=np.float32):
    """Equal terms are all rounded the same way, which is the worst case."""
    return np.full(shape, 0.1, dtype)


TENTH = np.float64(np.float32(0.1))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_moments_of_many_values(threads):
    text = """kernel moments(x: f32[N]) -> (mean: f32, variance: f32) {
      mean = sum(x[i] for i < N) / f32(N);
      variance = sum((x[i] - mean) ** 2 for i < N) / f32(N);
    }"""
    x = np.random.default_rng(0).random(30_000_000, np.float32) + 1000
    mean, variance = tw.compile(text, threads=threads)(x)
    assert_accurate(mean, x.mean(dtype=np.float64), 2)
    assert_allclose(variance, 1 / 12, rtol=1e-3)


FORMS = {
    "total": ("f32", "y = sum(x[i, j] for i < N, j < M);", lambda n, m: n * m * TENTH),
    "dot": ("f32", "y = sum(x[i, j] * x[i, j] for i < N, j < M);", lambda n, m: n * m * TENTH**2),
    "columns": ("f32[M]", "y[j] = sum(x[i, j] for i < N);", lambda n, m: n * TENTH),
    "ragged": (
        "f32[M]",
        "y[j] = sum(x[i, j] for i < N - i64(x[0, j]) - 1);",
        lambda n, m: (n - 1) * TENTH,
    ),
    "scatter": (
        "f32[3]",
        "y[(i + i64(x[i, j])) % 3] += x[i, j] for i < N, j < M;",
        lambda n, m: n * m * TENTH / 3,
    ),
    "rows": (
        "f32[3, M]",
        "y[(i + i64(x[i, 0])) % 3, j] += x[i, j] for i < N, j < M;",
        lambda n, m: n * TENTH / 3,
    ),
}


def kernel_of(form):
    return "kernel f(x: f32[N, M]) -> (y: {}) {{ {} }}".format(*FORMS[form])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "columns"), [(600_000, 1), (60_000, 19)])
def test_every_kind_of_sum(place, form, rows, columns):
    got = tw.compile(kernel_of(form), target=place)(tenths(rows, columns))
    assert_accurate(got, FORMS[form][2](rows, columns), 2 * TOLERANCE)


@pytest.mark.parametrize("form", FORMS)
def test_one_piece_of_code_for_short_and_long(form):
    kernel = tw.compile(kernel_of(form), sizes={"N": (3, 1_000_000), "M": 9})
    for rows in [3, 126, 129, 4098, 999_999]:
        assert_accurate(kernel(tenths(rows, 9)), FORMS[form][2](rows, 9), 2 * TOLERANCE)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_plain_loops(form, target):
    s = tw.Schedule(kernel_of(form), sizes={"N": 30_000, "M": 2})
    assert_accurate(tw.compile(s, target=target)(tenths(30_000, 2)), FORMS[form][2](30_000, 2))


def test_a_schedule_that_sums_in_memory():
    s = tw.Schedule(kernel_of("columns"), sizes={"N": 100_000, "M": 5})
    s.reorder(*reversed(s.loops(s.block("y"))))
    assert_accurate(tw.compile(s)(tenths(100_000, 5)), 100_000 * TENTH, 2 * TOLERANCE)


def test_double_precision():
    got = tw.compile(kernel_of("total").replace("f32", "f64"))(tenths(3_000_000, 1, dtype=float))
    assert_accurate(got, 300_000)


@pytest.mark.parametrize("side", [3, 40])
def test_a_product_with_a_long_inner_axis(place, side):
    text = """kernel f(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {
      c[i, j] = sum(a[i, k] * b[k, j] for k < K);
    }"""
    rng = np.random.default_rng(0)
    a, b = (1 + rng.random(shape, np.float32) for shape in [(side, 200_000), (200_000, side)])
    assert_accurate(tw.compile(text, target=place)(a, b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("columns", [1, 24])
def test_one_busy_row_of_a_large_table(place, columns):
    text = """kernel f(inout table: f32[V, D], at: i32[N], g: f32[N, D]) -> () {
      table[at[i], d] += g[i, d] for i < N, d < D;
    }"""
    rng = np.random.default_rng(0)
    at = np.where(rng.random(20_000) < 0.5, 77, rng.integers(0, 50_000, 20_000)).astype(np.int32)
    table = np.ones((50_000, columns), np.float32)
    kernel = tw.compile(text, target=place)
    for calls in (1, 2):
        kernel(table, at, tenths(20_000, columns))
        assert_accurate(table, 1 + calls * TENTH * np.bincount(at, minlength=50_000)[:, None])


@pytest.mark.parametrize("form", ["total", "columns", "rows"])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_what_is_not_finite_is_kept(form, value):
    x = tenths(9000, 9)
    x[3000:6000] = value
    got = tw.compile(kernel_of(form).replace("i64(x[i, 0])", "i64(x[0, 0])"))(x)
    assert_array_equal(got, np.inf if value == 3e38 else value)


def test_a_thread_goes_straight_to_the_element_that_its_term_is_for(gpu):
    text = """kernel f(x: f32[N], w: f32[R]) -> (y: f32[N + R - 1]) {
      y[i + r] += x[i] * w[r] for i < N, r < R;
    }"""
    kernel = tw.compile(text, sizes={"N": 600, "R": 300}, target=gpu)
    assert "at0 ==" not in kernel.source("lowered")
    expected = np.convolve(np.full(600, TENTH), np.full(300, TENTH))
    assert_accurate(kernel(tenths(600), tenths(300)), expected, 2 * TOLERANCE)


def test_few_totals_in_wide_vectors_on_many_threads():
    kernel = tw.compile(kernel_of("scatter"), threads=32)
    assert_accurate(kernel(tenths(480_000, 1)), 160_000 * TENTH)
