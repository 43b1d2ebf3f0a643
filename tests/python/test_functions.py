"""The functions of the kernel language, as a user writes them."""

import math

import numpy as np
import pytest

import tilewright as tw

TARGETS = ["cpu", "interp"]
INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]


def dtype_of(name):
    return np.dtype(f"{name[0]}{int(name[1:]) // 8}")


def random_bits(name, count):
    dtype = dtype_of(name)
    values = np.random.default_rng(0).integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    values[:2] = np.array([0, -1], f"i{dtype.itemsize}").view(dtype)
    return values


def set_bits(values):
    return np.unpackbits(values[..., None].view(np.uint8), axis=-1).sum(-1)


def run(formula, x, result, target="cpu"):
    source = f"{x.dtype.kind}{8 * x.itemsize}"
    text = f"kernel f(x: {source}[N]) -> (y: {result}[N]) {{ y[i] = {formula}; }}"
    return tw.compile(text, target=target)(x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", INTEGERS)
def test_popcount(name, target):
    x = random_bits(name, 131)
    np.testing.assert_array_equal(run("popcount(x[i])", x, name, target), set_bits(x))


@pytest.mark.parametrize("target", TARGETS)
def test_popcount_of_indices_adapts(target):
    x = np.ones(70, np.float32)
    y = run("x[i] * (popcount(i) + popcount(-1 - i) * 100 + popcount(7))", x, "f32", target)
    counts = set_bits(np.arange(70))
    np.testing.assert_array_equal(y, counts + (64 - counts) * 100 + 3)


@pytest.mark.parametrize("target", TARGETS)
def test_a_subscript_does_not_widen_the_bits(target):
    text = """kernel f(x: i8[N], v: f32[N], t: i32[512]) -> (y: i32[N], z: i32[N]) {
      y[i] = t[popcount(x[i])];
      z[i] = t[bitcast(v[i], u32) >> 23];
    }"""
    x = random_bits("i8", 50)
    v = np.linspace(-9, 9, 50, dtype=np.float32)
    y, z = tw.compile(text, target=target)(x, v, np.arange(512, dtype=np.int32))
    np.testing.assert_array_equal(y, set_bits(x))
    np.testing.assert_array_equal(z, v.view(np.uint32) >> 23)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("source", "result"),
    [
        *[("f32", "u32"), ("f32", "i32"), ("i32", "f32"), ("u64", "f64"), ("f64", "i64")],
        *[("f16", "u16"), ("i16", "f16"), ("u8", "i8"), ("f32", "f32")],
    ],
)
def test_bitcast(source, result, target):
    x = random_bits(source, 67)
    x = x[~np.isnan(x)]
    np.testing.assert_array_equal(
        run(f"bitcast(x[i], {result})", x, result, target), x.view(dtype_of(result))
    )


@pytest.mark.parametrize("target", TARGETS)
def test_bitcast_of_narrow_floats_and_literals(target):
    x = np.linspace(-3, 3, 25, dtype=np.float32)
    upper = (x.view(np.uint32) >> 16).astype(np.uint16)
    np.testing.assert_array_equal(run("bitcast(bf16(x[i]), u16)", x, "u16", target), upper)
    np.testing.assert_array_equal(run("bitcast(x[i], bf16)", upper, "f32", target), x)
    halves = x.astype(np.float16)
    np.testing.assert_array_equal(run("bitcast(x[i], u32)", halves, "u32", target), x.view("u4"))
    np.testing.assert_array_equal(run("x[i] * bitcast(0x40000000, f32)", x, "f32", target), 2 * x)
    assert run("bitcast(0.1, u64)", x, "u64", target)[0] == np.float64(0.1).view(np.uint64)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("bitcast(x[i], u64)", "f32 has 32 bits and u64 has 64"),
        ("bitcast(x[i], u16)", "f32 has 32 bits and u16 has 16"),
        ("bitcast(x[i])", r"as in bitcast\(x, u32\)"),
        ("bitcast(x[i], 3)", r"as in bitcast\(x, u32\)"),
        ("bitcast(u8(x[i]), bool)", "a type of numbers"),
        ("popcount(x[i])", "takes integers"),
        ("popcount(x[i] > 0)", "not a bool"),
        ("atan2(x[i])", "takes 2 arguments"),
        ("atan2(x[i], f64(x[i]))", "mixes f32 and f64"),
        ("atan2(i32(x[i]), 1)", "takes a float"),
    ],
)
def test_a_misused_function_is_refused(formula, message):
    with pytest.raises(tw.Error, match=message):
        run(formula, np.ones(3, np.float32), "f32")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["f32", "f64"])
@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("expm1(x[i])", np.expm1),
        ("log1p(x[i] * x[i])", lambda x: np.log1p(x * x)),
        ("erfc(x[i])", np.vectorize(math.erfc)),
        ("atan2(x[i], -2)", lambda x: np.arctan2(x, -2)),
        ("atan2(i, x[i])", lambda x: np.arctan2(np.arange(len(x)), x)),
        ("x[i] * pi", lambda x: x * math.pi),
    ],
)
def test_float_function(formula, exact, name, target):
    x = np.append(np.linspace(-8, 8, 65), [2.0**-40, -(2.0**-20)]).astype(dtype_of(name))
    np.testing.assert_allclose(
        run(formula, x, name, target), exact(x.astype(float)), rtol=5 * np.finfo(x.dtype).eps
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kernel f(pi: f32[N]) -> (y: f32[N]) { y[i] = pi[i]; }", [1, 1]),
        ("kernel f(x: f32[pi]) -> (y: f32[pi]) { y[i] = x[i] * pi; }", [2, 2]),
        ("kernel f(x: f32[N]) -> (y: f32[N]) { y[pi] = x[pi] * pi; }", [0, 1]),
        ("kernel f(x: f32[N]) -> (y: f32[N]) { pi = 3.0; y[i] = x[i] * pi; }", [3, 3]),
        ("kernel f(erfc: f32[atan2]) -> (bitcast: f32[atan2]) { bitcast[i] = erfc[i]; }", [1, 1]),
    ],
)
def test_a_kernel_may_use_the_names_of_functions_and_pi(text, expected):
    np.testing.assert_array_equal(tw.compile(text)(np.ones(2, np.float32)), expected)
