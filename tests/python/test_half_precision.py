"""Models in f16 and bf16 compute in f32 between their inputs, weights, casts and outputs."""

import re

import ml_dtypes
import numpy as np
import pytest
from model_builder import Builder
from onnx import TensorProto, helper

import tilewright as tw

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT


@pytest.mark.parametrize("strict", [False, True])
def test_the_squares_of_a_norm_do_not_overflow(anywhere, strict):
    b = Builder()
    h = b("Cast", b.input("x", [1, 8]), to=HALF)
    squares = b("Pow", h, b("Cast", 2.0, to=HALF))
    normal = b("Div", h, b("Sqrt", b("ReduceMean", squares, [-1])))
    x = np.float32([[300, 1, 2, 3, 4, 5, 6, 7]])
    y = tw.compile(b.model(b("Cast", normal, to=SINGLE)), target=anywhere, strict=strict)(x)
    np.testing.assert_allclose(y, x / np.sqrt((x * x).mean()), rtol=1e-6)


MOVES = {
    "nothing": lambda b, t: t,
    "reshape": lambda b, t: b("Reshape", b("Reshape", t, [3, 2]), [2, 3]),
    "transpose": lambda b, t: b("Transpose", b("Transpose", t)),
    "concat": lambda b, t: b("Slice", b("Concat", "x", t, axis=0), [2], [4]),
    "gather": lambda b, t: b("Gather", t, [0, 1]),
    "where": lambda b, t: b("Where", b("Less", "x", t), t, "x"),
    "scatter": lambda b, t: b("ScatterND", "x", [[0], [1]], t),
    "scattered sum": lambda b, t: b(
        "ScatterND", "x", [[0], [1]], b("Sub", t, "x"), reduction="add"
    ),
    "product": lambda b, t: b("MatMul", t, np.eye(3, dtype=np.float32)),
    "gemm": lambda b, t: b("Gemm", t, np.eye(3, dtype=np.float32), np.zeros(3, np.float32)),
    "cast to itself": lambda b, t: b("CastLike", t, "x"),
}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("move", MOVES)
def test_an_intermediate_keeps_the_range_and_digits_of_f32(move, dtype, target):
    b = Builder()
    b.floats = dtype
    x = b.input("x", [2, 3], dtype)
    square = b("Mul", x, x)
    rest = b("Sub", MOVES[move](b, square), b("Mul", x, b("Sub", x, 1.0)))
    values = np.array([[255, 302, 1004], [2, 99, 7]], dtype)
    results = tw.compile(b.model(rest, square, dtype=dtype), target=target).run({"x": values})
    np.testing.assert_array_equal(results[rest], values, strict=True)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(results[square], values * values, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_rounds(dtype, target):
    b = Builder()
    narrow = b("Cast", b.input("x", [3]), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    x = np.float32([0.1, 2049, 1e-9])
    y = tw.compile(b.model(b("Cast", b("Neg", narrow), to=SINGLE)), target=target)(x)
    np.testing.assert_array_equal(y, -x.astype(dtype).astype(np.float32))


def test_a_bound_that_is_worked_out_early_is_not_rounded_either():
    b = Builder()
    b.floats = np.float16
    most = b("Mul", 300.0, 300.0)
    x = b.input("x", [2], np.float16)
    model = b.model(b("Sqrt", b("Clip", b("Mul", x, x), "", most)), dtype=np.float16)
    np.testing.assert_array_equal(tw.compile(model)(np.float16([500, 280])), [300, 280])


def test_weights_stay_narrow():
    b = Builder()
    b.floats = np.float16
    x = b("Gather", b.random(50, 32), b.input("ids", [4], np.int64))
    x = b("Gemm", b("Relu", b.dense(x, 32, 48)), b.random(24, 48), b.random(24), transB=1)
    x = b("MatMul", x, b("Concat", b("Transpose", b.random(8, 24)), b.random(24, 8), axis=1))
    text = tw.compile(b.model(x, dtype=np.float16)).source("fused")
    types = {shape: dtype for dtype, shape in re.findall(r"x\d: (\w+)\[(.*?)\]", text)}
    assert {types[shape] for shape in ("50, 32", "32, 48", "24, 48", "24, 16")} == {"f16"}
    assert types["4, 48"] == "f32"
