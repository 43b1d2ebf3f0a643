"""The rules of docs/numbers.md, on every target and at every level."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tilewright as tw

LEVELS = [{"strict": True}, {}, {"approximate": True}]


STRETCH = """kernel stretch(x: f32[M, N], c: f32) -> (y: f32[M, N]) {
  t[i < M, j < N] = x[i, j] * c;
  low[i < M] = min(%s for j < N);
  y[i, j] = %s - low[i];
}"""


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("product", ["t[i, j]", "x[i, j] * c"])
def test_a_product_has_one_value_for_all_its_readers(anywhere, level, product):
    x = np.random.default_rng(0).integers(1, 256, (64, 40)).astype(np.float32)
    c = np.float32(1 / 255)
    got = tw.compile(STRETCH % (product, product), target=anywhere, **level)(x, c)
    assert_array_equal(got, x * c - (x * c).min(1, keepdims=True))


@pytest.mark.parametrize("length", [40, 50257])
def test_a_scaled_softmax_of_a_masked_row_is_uniform(anywhere, length):
    text = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
      s[i < M, j < N] = x[i, j] * 0.3;
      top[i < M] = max(s[i, j] for j < N);
      total[i < M] = sum(exp(s[i, j] - top[i]) for j < N);
      y[i, j] = exp(s[i, j] - top[i]) / total[i];
    }"""
    x = np.float32([[-1e10], [-1e20], [np.finfo(np.float32).min]]).repeat(length, 1)
    assert_array_equal(tw.compile(text, target=anywhere)(x), np.float32(1) / np.float32(length))


def test_a_sum_sees_a_shared_product_rounded(anywhere):
    text = """kernel f(x: f32[M, 2]) -> (total: f32[M], top: f32[M]) {
      t[i < M, j < 2] = x[i, j] * 0.1;
      total[i] = sum(t[i, j] for j < 2);
      top[i] = max(t[i, j] for j < 2);
    }"""
    x = np.random.default_rng(0).random((100, 1), np.float32) * np.float32([1, -1])
    assert_array_equal(tw.compile(text, target=anywhere)(x)[0], 0)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_an_expression_is_rounded_as_written(anywhere, dtype):
    text = """kernel f(a: T[N], b: T[N], c: T[N]) -> (y: T[N], z: T[N]) {
      y[i] = (a[i] * b[i] + c[i]) * a[i] - b[i] ** 2;
      z[i] = a[i] * b[i] - b[i] * a[i];
    }""".replace("T", dtype)
    a, b, c = np.random.default_rng(0).standard_normal((3, 1001), dtype.replace("f", "float"))
    y, z = tw.compile(text, target=anywhere)(a, b, c)
    assert_array_equal(y, (a * b + c) * a - b * b)
    assert_array_equal(z, 0)


def test_cuda_fuses_the_products_of_a_sum_and_no_others(nvrtc):
    text = "kernel f(a: f32[64, 64]) -> (y: f32[64, 64]) { y[i, j] = %s; }"
    for value, fuses in [
        ("sum(a[i, k] * a[k, j] for k < 64)", True),
        ("a[i, j] * a[j, i] + a[0, j]", False),
    ]:
        assert (
            "fma.rn.f32" in tw.compile(text % value, target="cuda:sm_90").source("asm")
        ) == fuses


CONVOLUTION = """kernel f(x: f32[C, H, W], w: f32[F, C, 3, 3]) -> (y: f32[F, H - 2, W - 2]) {
  y[f, i, j] = sum(x[c, i + r, j + s] * w[f, c, r, s] for c < C, r < 3, s < 3);
}"""


def convolved(x, w, **options):
    kernel = tw.compile(CONVOLUTION, constants={"w": w}, inputs={"x": x}, **options)
    assert "s.winograd(" in kernel.source("schedule")
    return kernel(x)


@pytest.fixture
def whole_numbers():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (32, 45, 47)).astype(np.float32)
    w = rng.integers(-2, 3, (32, 32, 3, 3)).astype(np.float32)
    return x, w, np.einsum("chwrs,fcrs->fhw", sliding_window_view(x, (3, 3), (1, 2)), w)


def test_a_convolution_of_whole_numbers_is_exact(whole_numbers):
    x, w, expected = whole_numbers
    assert_array_equal(convolved(x, w), expected)


def test_larger_tiles_need_approximate(whole_numbers):
    x, w, expected = whole_numbers
    error = np.abs(convolved(x, w, approximate=True) - expected).max()
    assert 0 < error < 1e-5 * np.abs(expected).max()


def test_a_window_of_zeros_gives_zero():
    x, w = (np.random.default_rng(0).random(s, np.float32) for s in [(32, 64, 64), (32, 32, 3, 3)])
    x[:, 13:43, 18:47] = 0
    assert_array_equal(convolved(x, w)[:, 13:41, 18:45], 0)


@pytest.mark.parametrize("fill", [np.nan, np.inf, 1e20])
@pytest.mark.parametrize("at", [20, 21])
def test_a_pixel_changes_only_the_windows_that_hold_it(fill, at):
    x, w = (np.random.default_rng(0).random(s, np.float32) for s in [(32, 40, 40), (32, 32, 3, 3)])
    clean = convolved(x, w)
    x[:, at, at] = fill
    changed = np.argwhere((convolved(x, w) != clean).any(0))
    assert (len(changed), changed.min(), changed.max()) == (9, at - 2, at)


def test_a_hand_schedule_grants_the_approximation_that_it_names(whole_numbers):
    x, w, expected = whole_numbers
    s = tw.Schedule(CONVOLUTION, sizes={"C": 32, "F": 32, "H": 45, "W": 47}, constants=["w"])
    s.winograd(s.block("y"), 4)
    got = tw.compile(s, constants={"w": w})(x)
    assert 0 < np.abs(got - expected).max() < 1e-5 * np.abs(expected).max()


def test_strict_and_approximate_exclude_each_other():
    with pytest.raises(tw.Error, match="strict and approximate exclude each other"):
        tw.compile(CONVOLUTION, strict=True, approximate=True)
