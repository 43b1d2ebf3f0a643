"""Programs whose default schedule is easy to get wrong. In tests, any fallback is an error."""

import numpy as np
import pytest
from model_builder import Builder, assert_agrees

import tilewright as tw


def test_a_long_formula_over_a_small_transposed_concatenation():
    b = Builder()
    x, shift, bias = b.random(33, 8, 3, 5), b.random(33, 1, 1), b.random(3)
    turned = b("Transpose", b.input("x", x.shape), perm=[1, 0, 3, 2])
    joined = b("Concat", turned, turned, turned, axis=2)
    model = b.model(b("Elu", b("Relu", b("Sub", b("Add", shift, joined), bias))))
    expected = np.maximum(shift + np.tile(x.transpose(1, 0, 3, 2), (3, 1)) - bias, 0)
    np.testing.assert_allclose(tw.compile(model)(x), expected, atol=1e-6)


@pytest.mark.parametrize("table", ["sum(sin(f32(i * k)) for k < 9)", "sum(c[i] ** k for k < 9)"])
def test_one_row_of_a_range_has_code_of_its_own(table):
    """There, a table along the open size could be computed ahead. In no other variant can it."""
    text = f"""kernel f(x: f32[M, 64], c: f32[200]) -> (y: f32[M, 64]) {{
      t[i < M] = {table};
      y[i, j] = x[i, j] * t[i];
    }}"""
    c = np.full(200, 0.5, np.float32)
    ranged = tw.compile(text, sizes={"M": (1, 200)}, constants={"c": c})
    assert "If M = 1\n" in ranged.source("schedule")
    for rows in (1, 7):
        x = np.ones((rows, 64), np.float32)
        np.testing.assert_allclose(ranged(x), tw.compile(text, target="interp")(x, c), atol=1e-5)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(1, 2, 1), (3, 2, 2), (3, 3, 3)])
def test_a_transposed_convolution_whose_first_phase_has_no_tap(taps, stride, dilation):
    b = Builder()
    x, w = b.random(1, 2, 7), b.random(2, 2, taps)
    shape = {"strides": [stride], "dilations": [dilation], "pads": [1, 0]}
    model = b.model(b("ConvTranspose", b("Relu", b.input("x", x.shape)), w, **shape))
    assert_agrees(tw.compile(model).run({"x": x}), model, {"x": x})


def test_weights_that_are_scaled_by_an_open_size():
    text = """kernel f(x: f32[M, 32], w: f32[32, 48]) -> (y: f32[M, 48]) {
      t[k < 32, j < 48] = w[k, j] / M;
      u[k < 32, j < 48] = tanh(t[k, j]);
      y[i, j] = sum(x[i, k] * u[k, j] for k < 32);
    }"""
    ranged = tw.compile(text, sizes={"M": (1, 64)}, constants={"w": np.ones((32, 48), np.float32)})
    for rows in (1, 5):
        got = ranged(np.ones((rows, 32), np.float32))
        np.testing.assert_allclose(got, 32 * np.tanh(1 / rows), rtol=1e-5)


def test_an_empty_axis_of_rows():
    text = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
      y[i, j] = x[i, j] / sum(x[i, k] for k < N);
    }"""
    assert tw.compile(text)(np.ones((0, 5), np.float32)).shape == (0, 5)
