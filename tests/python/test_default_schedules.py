"""Programs whose default schedule is easy to get wrong. In tests, any fallback is an error."""

import numpy as np
from model_builder import Builder

import tilewright as tw


def test_a_long_formula_over_a_small_transposed_concatenation():
    b = Builder()
    x, shift, bias = b.random(33, 8, 3, 5), b.random(33, 1, 1), b.random(3)
    turned = b("Transpose", b.input("x", x.shape), perm=[1, 0, 3, 2])
    joined = b("Concat", turned, turned, turned, axis=2)
    model = b.model(b("Elu", b("Relu", b("Sub", b("Add", shift, joined), bias))))
    expected = np.maximum(shift + np.tile(x.transpose(1, 0, 3, 2), (3, 1)) - bias, 0)
    np.testing.assert_allclose(tw.compile(model)(x), expected, atol=1e-6)
