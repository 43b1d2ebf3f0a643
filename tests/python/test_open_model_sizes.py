"""A model whose calls differ in an open size compiles for a range of it."""

import numpy as np
import onnx.parser
import pytest

import tilewright as tw


def compiled(text):
    header = '<ir_version: 10, opset_import: ["" : 21]> net '
    return tw.compile(onnx.parser.parse_model(header + text))


def ones(*shape):
    return np.ones(shape, np.float32)


def test_one_build_serves_the_sizes_that_vary():
    model = compiled("""(float[rows, width] x) => (float[rows] y) <int64[1] axes = {1}> {
        y = ReduceSum<keepdims = 0>(x, axes)
    }""")
    model(ones(5, 3))
    assert "f32[5, 3]" in model.source("fused")
    texts = set()
    for rows in (9, 5, 1, 70, 72):
        assert model(ones(rows, 3)).tolist() == [3] * rows
        texts.add(model.source("scheduled"))
    assert len(texts) == 1
    assert "f32[S0, 3]" in model.source("fused")
    for rows, width in ((0, 3), (5000, 3), (4, 7), (5, 3)):
        assert model(ones(rows, width)).tolist() == [width] * rows


def test_calls_that_no_range_serves_are_right_or_refused():
    model = compiled("(float[a] x, float[b] z) => (float[c] y) { y = Add(x, z) }")
    for a, b in ((3, 3), (4, 4), (1, 6), (6, 1), (7, 7), (1, 1), (1, 9), (2, 2)):
        assert model(ones(a), ones(b)).tolist() == [2] * max(a, b)
    with pytest.raises(tw.Error, match="Add"):
        model(ones(2), ones(3))


def test_a_model_that_changes_its_form_at_one():
    model = compiled("(float[a, 2] x) => (float[] y) { y = Squeeze(x) }")
    for rows in (3, 1, 4, 9, 1, 3):
        assert model(ones(rows, 2)).shape == ones(rows, 2).squeeze().shape


def test_ranges_of_many_sizes_take_bounded_memory():
    model = compiled("""(float[b, c, h, w] x) => (float[b, c, h, w] y) {
        p = Softmax<axis = 1>(x)
        q = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(p)
        y = Softmax<axis = 2>(q)
    }""")
    for shape in ((1, 8, 200, 200), (2, 16, 256, 256), (1, 8, 200, 200)):
        np.testing.assert_allclose(model(ones(*shape)), 1 / shape[2], rtol=1e-5)
        assert model.scratch_bytes(ones(*shape)) < 600 << 20
