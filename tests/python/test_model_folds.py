"""The passes move no factor and round no divisor where that would change a result."""

import numpy as np
import pytest
from model_builder import Builder, assert_agrees
from onnx import TensorProto

import tilewright as tw

NO_DATA = np.finfo(np.float32).min


def run(model, **inputs):
    (output,) = tw.compile(model).run(inputs).values()
    return output


def test_the_mean_of_a_flat_grey_is_that_grey():
    greys = np.arange(256, dtype=np.float32).repeat(9).reshape(256, 1, 3, 3)
    b = Builder()
    sums = b("Conv", b.input("x", greys.shape), np.ones((1, 1, 3, 3), np.float32))
    model = b.model(b("Cast", b("Div", sums, 9.0), to=2), dtype=np.uint8)
    np.testing.assert_array_equal(run(model, x=greys).ravel(), np.arange(256))


@pytest.mark.parametrize("operator", ["Div", "Mul"])
def test_a_scale_applies_to_the_finished_sum(operator):
    b = Builder()
    scales = np.float32([1, 0, np.inf, 1e-38, 1e38, 0.1, 41])
    x, w = np.float32([[1, 1], [1, 3], [41, 0], [7, 11]]), np.float32([[3] * 7, [-1] * 7])
    model = b.model(b(operator, b("MatMul", b.input("x", x.shape), w), scales))
    with np.errstate(all="ignore"):
        expected = x @ w / scales if operator == "Div" else x @ w * scales
    np.testing.assert_array_equal(run(model, x=x), expected)


def test_shifts_are_added_one_after_another():
    b = Builder()
    product = b("MatMul", b.input("x", [1, 2]), np.float32([[0.25, 1.75], [1, 1]]))
    rounding = np.float32([2**23] * 2)
    model = b.model(b("Sub", b("Add", product, rounding), rounding))
    np.testing.assert_array_equal(run(model, x=np.float32([[1, 1]])), [[1, 3]])


@pytest.mark.parametrize(
    ("weight", "x", "scale", "variance"),
    [(1, 41, 1, 41**2), (1e30, 1e-30, 1e10, 1), (1e-30, 1e30, 1e-20, 1), (0.3, 1, 1, 0)],
)
def test_a_batch_norm_stays_out_of_weights_that_it_would_spoil(weight, x, scale, variance):
    b = Builder()
    w, x = np.float32([[3, 3], [-1, -1]]) * np.float32(weight), np.full((4, 2), x, np.float32)
    scale, zero, variance = (np.full(2, each, np.float32) for each in (scale, 0, variance))
    product = b("MatMul", b.input("x", x.shape), w)
    model = b.model(b("BatchNormalization", product, scale, zero, zero, variance, epsilon=0.0))
    with np.errstate(divide="ignore"):
        expected = x @ w / np.sqrt(variance) * scale
    np.testing.assert_allclose(run(model, x=x), expected, rtol=0 if weight == 1 else 1e-6)


def test_a_masked_row_is_zero_whatever_it_held():
    b = Builder()
    x, keep = b.random(16, 64), np.ones((16, 1), np.float32)
    x[3], keep[3] = NO_DATA, 0
    masked = b("Mul", b.input("x", x.shape), b.input("keep", keep.shape))
    y = run(b.model(b("MatMul", masked, b.random(64, 32))), x=x, keep=keep)
    np.testing.assert_array_equal(y[3], 0)


@pytest.mark.parametrize("size", [1e-24, 1e24])
def test_a_normalisation_comes_before_the_product(size):
    b = Builder()
    x = b.input("x", [16, 64])
    unit = b("Div", x, b("ReduceMax", b("Abs", x)))
    model = b.model(b("MatMul", unit, b("Transpose", unit)))
    inputs = {"x": b.random(16, 64, scale=size)}
    assert_agrees(tw.compile(model).run(inputs), model, inputs)


@pytest.mark.parametrize("shift", [None, "ReduceMin", "ReduceMax"])
def test_only_a_bounded_softmax_divides_after_the_product(shift):
    b = Builder()
    x = b.input("x", [4, 8])
    powers = b("Exp", b("Sub", x, b(shift, x, [1])) if shift else x)
    weights = b("Div", powers, b("ReduceSum", powers, [1]))
    model = b.model(b("MatMul", weights, b.input("v", [8, 8])))
    inputs = {"x": np.float32(80) * np.eye(4, 8, dtype=np.float32), "v": b.random(8, 8, scale=1e9)}
    compiled = tw.compile(model)
    assert_agrees(compiled.run(inputs), model, inputs)
    last = [line for line in compiled.source("fused").splitlines() if " y[" in line][-1]
    assert (" / " in last) == (shift == "ReduceMax")


def test_attention_scales_a_query_before_its_scores_overflow():
    b = Builder()
    q = b.input("q", [1, 1, 2, 64])
    model = b.model(b("Attention", q, q, b.input("v", [1, 1, 2, 4])), opset=23)
    v = b.random(1, 1, 2, 4)
    q = np.float32([4e18, -4e18]).repeat(64).reshape(1, 1, 2, 64)
    np.testing.assert_array_equal(run(model, q=q, v=v), v)


@pytest.mark.parametrize("scale", [1e25, 3e-23])
@pytest.mark.parametrize("is_input", [False, True])
def test_two_scales_of_integers_are_not_multiplied_out_of_range(scale, is_input):
    b = Builder()
    x = np.int8([[0] * 4096, [127] * 4096])
    factor = b.input("scale", []) if is_input else scale
    left = b("DequantizeLinear", b.input("x", x.shape, np.int8), factor)
    right = b("DequantizeLinear", np.full((4096, 2), 127, np.int8), scale)
    inputs = {"scale": np.array(scale, np.float32)} if is_input else {}
    y = run(b.model(b("MatMul", left, right)), x=x, **inputs)
    np.testing.assert_array_equal(y[0], 0)
    np.testing.assert_allclose(y[1], np.inf if scale > 1 else 4096 * (127 * scale) ** 2, rtol=1e-6)


@pytest.mark.parametrize("norm", ["Layer", "RMS", "Instance", "Group", "Batch"])
def test_a_norm_keeps_a_whole_quotient(norm):
    b = Builder()
    sizes = np.arange(1, 129, dtype=np.float32)
    x = sizes.reshape(1, -1, 1) * np.float32([1, -1])
    ones = np.ones(2 if norm in ("Layer", "RMS") else len(sizes), np.float32)
    operands = {"RMS": [ones], "Batch": [ones, 0 * ones, 0 * ones, sizes**2]}
    groups = {"num_groups": len(sizes)} if norm == "Group" else {}
    operands = operands.get(norm, [ones, 0 * ones])
    y = b(f"{norm}Normalization", b.input("x", x.shape), *operands, epsilon=0.0, **groups)
    np.testing.assert_array_equal(run(b.model(y, opset=23), x=x), np.sign(x))


@pytest.mark.parametrize("size", [2.0**-140, 1, 2.0**100])
def test_a_unit_vector_is_rounded_once(size):
    b = Builder()
    x = b.rng.integers(1, 30, (64, 3)).astype(np.float32)
    model = b.model(b("LpNormalization", b.input("x", x.shape), p=1))
    np.testing.assert_array_equal(run(model, x=x * np.float32(size)), x / x.sum(1, keepdims=True))


@pytest.mark.parametrize("spelling", ["scale first", "in floats", "in integers", "wrapping"])
def test_dequantizing_is_known_by_what_it_means(spelling):
    b = Builder()

    def dequantized(bytes_, zero):
        wide = {"in integers": TensorProto.INT32, "wrapping": TensorProto.UINT8}
        cast = [b("Cast", x, to=wide.get(spelling, TensorProto.FLOAT)) for x in (bytes_, zero)]
        whole = b("Cast", b("Sub", *cast), to=TensorProto.FLOAT)
        return b("Mul", 0.03, whole) if spelling == "scale first" else b("Mul", whole, 0.03)

    x, w = (b.rng.integers(0, 256, shape, np.uint8) for shape in [(8, 64), (64, 16)])
    left = dequantized(b.input("x", x.shape, np.uint8), np.uint8(101))
    model = b.model(b("MatMul", left, dequantized(w, np.uint8(130))))
    compiled = tw.compile(model)
    assert_agrees(compiled.run({"x": x}), model, {"x": x})
    assert ("sum((i32(" in compiled.source("fused")) == (spelling != "wrapping")


def test_a_mask_of_bytes_is_not_taken_for_quantized_numbers():
    b = Builder()
    masks = np.uint8([[1, 0]]), np.uint8([[1], [1]])
    left, right = (
        b("Cast", b.input(n, m.shape, np.uint8), to=TensorProto.FLOAT)
        for n, m in zip("ab", masks, strict=True)
    )
    product = b("MatMul", b("Mul", left, b.input("s", [])), b("Mul", right, 0.5))
    assert np.isnan(run(b.model(product), a=masks[0], b=masks[1], s=np.array(np.inf, np.float32)))


def test_a_softmax_and_a_batch_norm_are_known_by_their_reciprocals_too():
    b = Builder()
    x = b.input("x", [4, 8])
    powers = b("Exp", b("Sub", x, b("ReduceMax", x, [1])))
    weights = b("Mul", b("Reciprocal", b("ReduceSum", powers, [1])), powers)
    attended = b("MatMul", weights, b.input("v", [8, 8]))
    inverse = b("Reciprocal", b("Sqrt", b.random(16) ** 2 + 1))
    normal = b("Mul", b("MatMul", attended, b.random(8, 16)), b("Mul", inverse, b.random(16)))
    model = b.model(normal)
    inputs = {"x": b.random(4, 8), "v": b.random(8, 8)}
    compiled = tw.compile(model)
    assert_agrees(compiled.run(inputs), model, inputs)
    text = compiled.source("fused")
    assert "1.0 / " not in text
    assert [line for line in text.splitlines() if " y[" in line][-1].endswith("for k0 < 8);")
