"""A literal loses no precision in a kernel or a model that computes in f64."""

import math

import numpy as np
import pytest
from model_builder import Builder

import tilewright as tw

X = np.array([1.0, 0.1, 3.0, 0.3, 0.7])
INDEX = np.arange(5)
CASES = {
    "c = sqrt(0.5); y[i] = f64(c) * x[i];": 0.5**0.5 * X,
    "c = 0.1; d = c / 3 + N; y[i] = d * x[i];": (0.1 / 3 + 5) * X,
    "c = 1e300; tiny = 1e-200; y[i] = c * tiny * x[i];": 1e100 * X,
    "c[j < N] = exp(-j * 0.1); y[i] = c[i];": np.exp(-INDEX * 0.1),
    "c = sum(1.0 / (k + 1) for k < N); y[i] = c + x[i];": 137 / 60 + X,
    "c[j < N] = 0.1 if x[j] > 0.5 else 0.2; y[i] = c[i];": np.where(X > 0.5, 0.1, 0.2),
    "c[j < N] = 0.9 * c[j - 1] if j > 0 else 0.1; y[i] = c[i];": 0.1 * 0.9**INDEX,
    "c = 0.1; y[i] = 1 if x[i] == c else 0;": X == 0.1,
    "y[i] = 1 if i * 0.1 > 0.3 else 0;": INDEX * 0.1 > 0.3,
    "y[i] = x[i] if 1 + 1e-9 > 1 else 0;": X,
    "y[i] = f64(i64(1e15 + 1 + i));": 1e15 + 1 + INDEX,
    "y[i] = f64(argmax(1 + 1e-9 * k for k < N));": 4 + 0 * X,
    "y[i] = f64(argsort(1 - 1e-9 * k for k < N)[i]);": 4 - INDEX,
    "c = 16777217; y[i] = f64(c) + 4503599627370497 * x[0];": 4503599644147714 + 0 * X,
    "y[i] = f64(18446744073709549568) * x[i];": 18446744073709549568.0 * X,
    "y[i] = x[i] * 10**20 + x[i] / -2**64;": X * 1e20,
    "y[i] = f64(10**20) if x[i] * 1e19 < 10**20 else 0;": 1e20 + 0 * X,
    "y[i] = x[i] / (1 << 64);": X / 2.0**64,
    "c = 0.1; y[i] += c for i < N, k < 2;": 0.2 + 0 * X,
    "y[i] = 0.12345678901234568 * x[i] + 1e-320;": 0.12345678901234568 * X,
}


@pytest.mark.parametrize("body", CASES)
def test_a_literal_keeps_its_precision(anywhere, body):
    kernel = tw.compile(f"kernel f(x: f64[N]) -> (y: f64[N]) {{ {body} }}", target=anywhere)
    np.testing.assert_allclose(kernel(X), CASES[body], rtol=1e-15)


def test_a_constant_that_would_wrap_beside_a_size_is_refused():
    with pytest.raises(tw.Error, match="does not fit in i64; write it as a float"):
        tw.compile("kernel f(x: f64[N]) -> (y: f64[N]) { y[i] = x[i] / (N * 10**20); }")(X)


def test_one_constant_serves_both_widths(target):
    text = """kernel f(x: f32[N]) -> (narrow: f32[N], wide: f64[N]) {
      c = sqrt(0.5);
      narrow[i] = c * x[i];
      wide[i] = c * f64(x[i]);
    }"""
    narrow, wide = tw.compile(text, target=target)(np.ones(1, np.float32))
    assert (narrow[0], wide[0]) == (np.float32(0.5**0.5), 0.5**0.5)


def test_a_kernel_that_names_no_f64_has_none():
    text = """kernel f(x: f32[N]) -> (y: f32[N]) {
      c[j < N] = exp(-j * 0.1);
      y[i] = c[i] * x[i64(i * 0.5)] if i * 0.1 < 3 else 0;
    }"""
    assert "f64" not in str(tw.Schedule(text, sizes={"N": 64}))


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


OPERATORS = {
    "Gelu": (lambda b, x: b("Gelu", x), X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
    "Gelu by tanh": (lambda b, x: b("Gelu", x, approximate="tanh"), tanh_gelu(X)),
    "HardSwish": (lambda b, x: b("HardSwish", x), X * np.clip(X / 6 + 0.5, 0, 1)),
    "Atan": (lambda b, x: b("Atan", x), np.arctan(X)),
    "ReduceMean": (lambda b, x: b("Add", x, b("ReduceMean", x)), X + X.mean()),
    "Mean": (lambda b, x: b("Mean", x, x, b("Neg", x)), X / 3),
    "a scalar": (lambda b, x: b("Mul", x, np.array(0.1)), X * 0.1),
    "folded": (lambda b, x: b("Mul", x, b("Sqrt", np.array(0.5))), X * 0.5**0.5),
    "Pow": (lambda b, x: b("Pow", x, np.array(1 / 3)), X ** (1 / 3)),
    "Clip": (lambda b, x: b("Clip", x, np.array(0.2), np.array(0.9)), np.clip(X, 0.2, 0.9)),
    "Pad": (lambda b, x: b("Pad", x, [0, 1], np.array(0.1)), np.append(X, 0.1)),
    "Range": (
        lambda b, x: b("Add", x, b("Range", np.array(0.1), np.array(0.55), np.array(0.1))),
        X + 0.1 + 0.1 * INDEX,
    ),
    "HannWindow": (
        lambda b, x: b("Add", x, b("HannWindow", np.array(5), output_datatype=11)),
        X + np.sin(np.pi * INDEX / 5) ** 2,
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_model_in_f64_keeps_the_precision_of_its_constants(name):
    make, expected = OPERATORS[name]
    b = Builder()
    model = b.model(make(b, b.input("x", [5], np.float64)), dtype=np.float64)
    np.testing.assert_allclose(tw.compile(model)(X), expected, rtol=1e-14)


@pytest.mark.parametrize("value", ["1e50", "x[i] * (10**20 + i)"])
def test_a_literal_with_no_value_is_refused_only_at_sizes_that_reach_it(value):
    text = f"kernel k(x: f32[N]) -> (y: f32[N]) {{ y[i] = {value} if N > 4 else x[i]; }}"
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(tw.compile(text, sizes={"N": 4})(x), x)
    with pytest.raises(tw.Error, match="does not fit"):
        tw.compile(text, sizes={"N": 5})
