"""Floats of 8 bits or fewer and integers of fewer, against ml_dtypes; and the forms of opset 6."""

import ml_dtypes
import numpy as np
import pytest
from dynamic_models import floats, parsed
from onnx import helper, numpy_helper

import tilewright as tw

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def cast(source, target, **attributes):
    codes = [helper.np_dtype_to_tensor_dtype(np.dtype(own)) for own in (source, target)]
    x, y = (
        helper.make_tensor_value_info(name, code, ["n"])
        for name, code in zip("xy", codes, strict=True)
    )
    node = helper.make_node("Cast", ["x"], ["y"], to=codes[1], **attributes)
    return helper.make_model(helper.make_graph([node], "net", [x], [y]))


def every_value(name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("name", [*FLOATS, "int4", "uint4", "int2", "uint2"])
def test_every_code_is_read_as_an_input_and_as_a_weight(name):
    x = every_value(name)
    model = cast(x.dtype, np.float32)
    np.testing.assert_array_equal(tw.compile(model)(x), x.astype(np.float32), strict=True)
    del model.graph.input[:]
    model.graph.initializer.append(numpy_helper.from_array(x, "x"))
    np.testing.assert_array_equal(tw.compile(model)(), x.astype(np.float32), strict=True)


@pytest.mark.parametrize("name", FLOATS)
def test_a_cast_rounds_to_the_nearest_even(name):
    small = every_value(name)
    exact = np.unique(small.astype(np.float32))
    exact = exact[np.isfinite(exact)]
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, *(np.nextafter(ties, side) for side in (-np.inf, np.inf))])
    x = np.concatenate(
        [x, np.float32([1e-40, -1e-40, 1e30, -np.inf]), exact[-1] * np.float32([1.01, 1.3])]
    )
    for saturate, inside in (0, x), (1, np.clip(x, exact[0], exact[-1])):
        y = tw.compile(cast(np.float32, small.dtype, saturate=saturate))(x)
        assert y.dtype == small.dtype
        np.testing.assert_array_equal(
            y.astype(np.float32), inside.astype(small.dtype).astype(np.float32)
        )


def test_an_array_of_another_small_type_is_refused():
    with pytest.raises(tw.Error, match="must have dtype float8_e5m2, but has float8_e4m3fn"):
        tw.compile(cast(ml_dtypes.float8_e5m2, np.float32))(every_value("float8_e4m3fn"))


def test_opset_6_aligns_an_operand_at_an_axis():
    model = parsed(
        """(float[2, 3, 3] x, float[3] w) => (float[] added, float[] last, float[] bent) {
            added = Add<broadcast = 1, axis = 1>(x, w)
            last = Mul<broadcast = 1>(x, w)
            kept = Dropout<is_test = 1>(x)
            bent = PRelu(kept, w)
        }""",
        opset=6,
    )
    x, w = floats(2, 3, 3), floats(3)
    expected = [x + w[:, None], x * w, np.where(x < 0, x * w[:, None], x)]
    np.testing.assert_array_equal(tw.compile(model)(x, w), expected)
