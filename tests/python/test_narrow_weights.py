"""Weights of a few bits are right, stay narrow, and reach the dot-product instructions."""

import ml_dtypes
import numpy as np
import pytest
from model_builder import assert_agrees
from ort_reference import Fed, assert_close, ort_outputs

import tilewright as tw

MS = "com.microsoft."
AVX2 = "cpu:x86-64-v3"


@pytest.fixture
def b():
    return Fed()


def matmul_of_bits(b, x, terms, columns, bits=4, block=32, zeros=None, level=0):
    blocks = -(-terms // block)
    given = {
        None: "",
        "packed": b.bytes(columns, -(-blocks * bits // 8)),
        "floats": b.random(columns, blocks) + 2 ** (bits - 1),
    }[zeros]
    weights = b.bytes(columns, blocks, block * bits // 8), b.random(columns, blocks), given
    sizes = {"K": terms, "N": columns, "bits": bits, "block_size": block}
    return b(MS + "MatMulNBits", x, *weights, "", b.random(columns), accuracy_level=level, **sizes)


@pytest.mark.parametrize(
    ("rows", "terms", "columns", "bits", "block", "zeros"),
    [
        (1, 256, 40, 4, 32, None),
        (7, 256, 19, 4, 32, "packed"),
        (5, 640, 16, 4, 128, "packed"),
        (3, 208, 24, 4, 16, None),
        (2, 100, 9, 4, 32, None),
        (2, 32, 1, 4, 32, None),
        (4, 256, 24, 4, 32, "floats"),
        (9, 320, 24, 8, 32, None),
        (1, 320, 17, 8, 64, "packed"),
        (6, 320, 24, 2, 32, None),
        (1, 320, 24, 2, 64, "packed"),
    ],
)
def test_matmul_of_bits(rows, terms, columns, bits, block, zeros):
    results = {}
    for level in (0, 4):
        b = Fed()
        y = matmul_of_bits(b, b.floats_in(rows, terms), terms, columns, bits, block, zeros, level)
        model = b.untyped_model(y)
        if level == 0:
            (exact,) = ort_outputs(model, b.values)
        results[level] = tw.compile(model)(*b.values.values())
    assert_close(results[0], exact, 1e-5)
    assert_close(tw.compile(model, strict=True)(*b.values.values()), exact, 1e-5)
    assert_close(results[4], exact, 0.02)
    assert_close(results[4], tw.compile(model, target="interp")(*b.values.values()), 1e-5)


def test_level_4_rounds_as_onnx_runtime_does(b):
    b.check(matmul_of_bits(b, b.floats_in(3, 256), 256, 24, level=4))


def test_a_row_that_is_not_finite_spoils_no_other(b):
    x = b.random(4, 256)
    x[0], x[1, 3], x[2, 200] = 0, np.nan, np.inf
    y = tw.compile(b.untyped_model(matmul_of_bits(b, b.given(x), 256, 16, level=4)))(x)
    assert np.isfinite(y).all(1).tolist() == [True, False, False, True]


@pytest.mark.parametrize("level", [0, 4])
def test_one_narrow_copy_serves_every_number_of_rows(b, level, tmp_path):
    model = b.untyped_model(
        matmul_of_bits(b, b.input("x", ["rows", 1024]), 1024, 1024, level=level)
    )
    compiled = tw.compile(model, sizes={"rows": (1, 300)})
    for rows in (1, 3, 6, 70):
        x = b.random(rows, 1024)
        assert_close(compiled(x), ort_outputs(model, {"x": x})[0], 0.02 if level else 1e-5)
    compiled.export(tmp_path / "libdense.so")
    assert (tmp_path / "libdense.so").stat().st_size < 1.4 * model.ByteSize()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, np.int8])
@pytest.mark.parametrize(("terms", "columns"), [(128, 24), (96, 7), (40, 8)])
def test_onnx_integers_with_block_scales(b, dtype, terms, columns):
    limits, blocks = ml_dtypes.iinfo(dtype), -(-terms // 32)
    codes, zeros = (
        b.rng.integers(limits.min, limits.max + 1, (rows, columns)).astype(dtype)
        for rows in (terms, blocks)
    )
    weights = b("DequantizeLinear", codes, b.random(blocks, columns), zeros, axis=0, block_size=32)
    table = b("DequantizeLinear", codes.T.copy(), b.random(columns, blocks), axis=1, block_size=32)
    rows = b("Gather", table, b.given(np.array([3, -1])))
    model = b.model(b("MatMul", b.floats_in(3, terms), weights), rows, opset=25)
    compiled, rounded = tw.compile(model), tw.compile(model, approximate=True)
    assert_agrees(compiled.run(b.values), model, b.values, 1e-5)
    assert_agrees(rounded.run(b.values), model, b.values, 0.02)
    if terms % 32 == 0:
        for wide in (f"f32[{terms}, {columns}]", f"f32[{columns}, {terms}]"):
            assert wide not in compiled.source("fused")
        assert "i8(round(" in rounded.source("fused")


def test_quantizing_to_4_bits_saturates_at_4_bits(b):
    x = np.float32([-9, 0.26, 0.7, 9])
    y = b("QuantizeLinear", b.given(x), 0.1, np.array(0, ml_dtypes.int4))
    assert tw.compile(b.untyped_model(y))(x).tolist() == [-8, 3, 7, 7]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_of_blocks_in_bytes(b, bits, has_zeros):
    table, scales = b.bytes(11, 96 * bits // 8), b.random(11, 3)
    zeros = b.bytes(11, -(-3 * bits // 8)) if has_zeros else ""
    ids = b.given(np.array([[3, 10], [-2, 0]]))
    b.check(b(MS + "GatherBlockQuantized", table, ids, scales, zeros, bits=bits, block_size=32))


def test_gather_of_blocks_of_int4(b):
    table, ids = b.rng.integers(-8, 8, (48, 5)).astype(ml_dtypes.int4), b.given(np.array([4, 1]))
    axes = {"gather_axis": 1, "quantize_axis": 0, "block_size": 16}
    b.check(b(MS + "GatherBlockQuantized", table, ids, b.random(3, 5), **axes))


# As GPTQ and AWQ pack them: along the terms in words, and along the columns.
OWN_KERNEL = """
kernel dense(x: i8[M, G, 32], a: f32[M, G], w: {}, s: f32[G, N]) -> (y: f32[M, N]) {{
  dot[i < M, j < N, g < G] = sum(i32(x[i, g, k]) * (i32({}) - 8) for k < 32);
  y[i, j] = relu(sum(f32(dot[i, j, g]) * a[i, g] * s[g, j] for g < G));
}}"""
PACKINGS = [
    ("u32[G * 4, N]", "w[g * 4 + k // 8, j] >> k % 8 * 4 & 15", (40, 22), np.uint32),
    ("u8[G, 32, N // 2]", "w[g, k, j // 2] >> j % 2 * 4 & 15", (10, 32, 11), np.uint8),
]


@pytest.mark.parametrize(("declared", "weight", "shape", "dtype"), PACKINGS)
def test_a_kernel_of_blocks_is_tensorized_and_exact(b, declared, weight, shape, dtype):
    text = OWN_KERNEL.format(declared, weight)
    weights = b.rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    weights[..., :2] = np.iinfo(dtype).max  # With -128, these come nearest to saturating.
    x = b.bytes(13, 10, 32, dtype=np.int8)
    x[0] = -128
    options = {"sizes": {"M": (1, 40)}, "constants": {"w": weights, "s": -np.ones((10, 22), "f4")}}
    compiled, reference = (tw.compile(text, target=on, **options) for on in ("cpu", "interp"))
    for rows in (1, 13):
        inputs = x[:rows], np.ones((rows, 10), "f4")
        np.testing.assert_array_equal(compiled(*inputs), reference(*inputs))
    for target, instruction in (
        (AVX2, "avx2_vpmaddubsw_u4"),
        ("cpu:cascadelake", "avx512_vpdpbusd"),
        ("cpu:neoverse-n1", "neon_"),
    ):
        schedule = tw.compile(text, target=target, **options).source("schedule")
        assert instruction in schedule
        assert "s.cache_fields(" in schedule


def test_unsigned_bytes_of_7_bits_cannot_saturate():
    text = """kernel dense(x: u8[M, K], w: i8[K, N]) -> (y: i32[M, N]) {
      y[i, j] = sum(i32(x[i, k] >> 1) * i32(w[k, j]) for k < K);
    }"""
    options = {"sizes": {"M": 12}, "constants": {"w": np.full((256, 32), -128, np.int8)}}
    assert "avx2_vpmaddubsw_u7" in tw.compile(text, target=AVX2, **options).source("schedule")
    assert (
        tw.compile(text, **options)(np.full((12, 256), 255, np.uint8)) == -128 * 127 * 256
    ).all()


@pytest.mark.parametrize(("bits", "level"), [(4, 0), (8, 0), (4, 4), (8, 4)])
def test_every_part_of_a_range_has_its_own_code_for_a_long_layer(b, bits, level):
    """A part that could not share the packed weights would warn."""
    y = matmul_of_bits(b, b.input("x", ["rows", 576]), 576, 8200, bits=bits, level=level)
    model = b.untyped_model(y)
    compiled = tw.compile(model, sizes={"rows": (1, 512)})
    for rows in (1, 3, 37, 130):
        x = b.random(rows, 576)
        assert_close(compiled(x), ort_outputs(model, {"x": x})[0], 0.02 if level else 1e-5)
    assert ('s.rewrite("separate_decoding"' in compiled.source("schedule")) == (level == 0)


@pytest.mark.parametrize("before", ["Transpose", "Softmax"])
def test_what_comes_before_a_product_leaves_it_in_integers(b, before):
    y = matmul_of_bits(b, b(before, b.floats_in(64, 64)), 64, 256, level=4)
    model = b.untyped_model(y)
    compiled = tw.compile(model)
    assert "i8(round(" in compiled.source("fused")
    assert_close(compiled(*b.values.values()), ort_outputs(model, b.values)[0], 0.02)
