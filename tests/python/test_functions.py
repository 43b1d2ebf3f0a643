"""The functions of the kernel language, as a user writes them."""

import math
import re

import numpy as np
import pytest

import tilewright as tw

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


@pytest.mark.parametrize("name", INTEGERS)
def test_popcount(name, target):
    x = random_bits(name, 131)
    np.testing.assert_array_equal(run("popcount(x[i])", x, name, target), set_bits(x))


def test_popcount_of_indices_adapts(target):
    x = np.ones(70, np.float32)
    y = run("x[i] * (popcount(i) + popcount(-1 - i) * 100 + popcount(7))", x, "f32", target)
    counts = set_bits(np.arange(70))
    np.testing.assert_array_equal(y, counts + (64 - counts) * 100 + 3)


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


@pytest.mark.parametrize("name", ["f32", "f64", "i8", "u16", "i32", "u32"])
def test_division_of_vectors_is_numpys(name):
    a = random_bits(name, 4001)
    if name[0] == "f":
        rng = np.random.default_rng(1)
        b = rng.normal(size=a.size).astype(a.dtype)
        # Near multiples, whose quotients round to the wrong side.
        a[::2] = b[::2] * rng.integers(-(2**20), 2**20, a[::2].size)
    else:
        b = np.roll(a, 1) >> (np.arange(a.size) % (8 * a.itemsize)).astype(a.dtype)
    text = f"""kernel f(a: {name}[N], b: {name}[N]) -> (q: {name}[N], r: {name}[N]) {{
      q[i] = a[i] // b[i];
      r[i] = a[i] % b[i];
    }}"""
    q, r = tw.compile(text)(a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(q, a // b)
        np.testing.assert_array_equal(r, a % b)


@pytest.mark.parametrize(
    ("index", "is_narrow"),
    [("(i - 50) // 7", True), ("i * i % 1001", True), ("i * 30000000 % 1001", False)],
)
def test_indices_that_become_data_take_narrow_lanes_if_they_fit(index, is_narrow):
    text = f"kernel f(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] * ({index}); }}"
    kernel = tw.compile(text, sizes={"N": 203})
    expected = eval(index, {"i": np.arange(203)})
    np.testing.assert_array_equal(kernel(np.ones(203, np.float32)), expected)
    assert (re.search(r"(div|rem) <\d+ x i64>", kernel.source("llvm")) is None) == is_narrow


def test_functions_of_doubles_call_no_library():
    formula = "exp(x[i]) + log(x[i]) + tanh(x[i]) + erf(x[i]) + gelu(x[i]) + atan2(x[i], 2)"
    text = f"kernel f(x: f64[64]) -> (y: f64[64]) {{ y[i] = {formula}; }}"
    code = tw.compile(text, target="cpu:x86-64-v3", threads=1).source("llvm")
    assert "declare double @" not in code.replace("declare double @llvm", "")


@pytest.mark.parametrize("words", [1, 4, 37])
def test_a_sum_of_narrowed_integers_wraps(words):
    text = """kernel f(a: u64[M, W], b: u64[N, W]) -> (distance: i32[M, N], low: i32[M]) {
      distance[i, j] = sum(i32(popcount(a[i, w] ^ b[j, w])) for w < W);
      low[i] = sum(i32(a[i, w]) for w < W);
    }"""
    a, b = np.split(random_bits("u64", 60 * words).reshape(60, words), [13])
    distance, low = tw.compile(text)(a, b)
    np.testing.assert_array_equal(distance, set_bits(a[:, None] ^ b).sum(-1))
    np.testing.assert_array_equal(low, a.sum(-1).astype(np.int32))
