"""ONNX Runtime's own operators agree with its kernels."""

import numpy as np
import pytest
from ort_reference import Fed

import tilewright as tw

MS = "com.microsoft."
U8, I32 = np.uint8, np.int32


@pytest.fixture
def b():
    return Fed()


def test_gelus(b):
    x, bias = b.floats_in(3, 20), b.random(20)
    plain = [b(MS + name, x) for name in ("Gelu", "FastGelu", "QuickGelu")]
    biased = [b(MS + name, x, bias) for name in ("BiasGelu", "FastGelu")]
    b.check([*plain, *biased, b(MS + "QuickGelu", x, alpha=0.5)])


def test_norms(b):
    x, skip = b.floats_in(2, 5, 24), b.floats_in(1, 5, 24)
    gamma, beta, bias = b.random(3, 24)
    y, _, _, total = b(MS + "SkipLayerNormalization", x, skip, gamma, beta, bias, results=4)
    z, _, _, both = b(MS + "SkipSimplifiedLayerNormalization", x, skip, gamma, bias, results=4)
    alone = b("SimplifiedLayerNormalization", x, b.random(5, 24), axis=1, epsilon=0.1)
    b.check([y, total, z, both, alone, b(MS + "SkipLayerNormalization", x, x, gamma)])


@pytest.mark.parametrize("has_all", [False, True])
def test_embedding_norm(b, has_all):
    ids, segments, positions = (b.given(b.rng.integers(0, n, (2, 5), I32)) for n in (30, 2, 9))
    mask = b.given(np.array([[1, 1, 1, 0, 0], [1] * 5], I32))
    tables = b.random(30, 16), b.random(9, 16), b.random(2, 16) if has_all else ""
    rest = (mask, positions) if has_all else ()
    operands = ids, segments if has_all else "", *tables, *b.random(2, 16), *rest
    b.check(b(MS + "EmbedLayerNormalization", *operands, results=3))


def test_fused_matmul(b):
    x, y = b.floats_in(2, 4, 3), b.floats_in(2, 5, 4)
    swapped = b(MS + "FusedMatMul", x, y, transA=1, transB=1, alpha=0.5)
    b.check([swapped, b(MS + "FusedMatMul", b.floats_in(3, 2, 5), y, transBatchA=1)])


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(b, interleaved):
    tables = b.random(2, 12, 4)
    each = b.given(b.rng.integers(0, 12, (2, 3)))
    first = b.given(np.array([5]))

    def turn(x, positions, **more):
        return b(MS + "RotaryEmbedding", x, positions, *tables, interleaved=interleaved, **more)

    part = turn(b.floats_in(2, 3, 32), each, num_heads=2, rotary_embedding_dim=8)
    b.check([turn(b.floats_in(2, 3, 24), each), turn(b.floats_in(2, 5, 3, 8), first), part])


def group_query(b, lengths, new, room, more=(), packed=False, **attributes):
    """`room` is the extent of the past, which holds no numbers after what is valid."""
    batch, total = len(lengths), max(lengths)
    widths = [128] if packed else [64, 32, 32]
    projections = [b.floats_in(batch, new, width) for width in widths] + [""] * (3 - len(widths))
    pasts = [b.random(batch, 2, room, 16) for _ in range(2)]
    for past in pasts:
        past[:, :, max(total - new, 0) :] = np.nan
    caches = [b.given(past) if room else "" for past in pasts]
    counts = b.given(np.array(lengths, I32) - 1), np.array(total, I32)
    operands = *projections, *caches, *counts, *more
    return b(
        MS + "GroupQueryAttention", *operands, results=3, num_heads=4, kv_num_heads=2, **attributes
    )


@pytest.mark.parametrize(
    ("lengths", "new", "room"), [([5, 5], 5, 0), ([9], 3, 6), ([7, 7], 1, 6), ([4], 1, 12)]
)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"packed": True, "scale": 2.0, "softcap": 1.5},
        {"local_window_size": 3, "smooth_softmax": 1},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
    ids=str,
)
def test_group_query_attention(b, lengths, new, room, attributes):
    tables = b.random(2, 16, 8) if "do_rotary" in attributes else ()
    results = group_query(b, lengths, new, room, tables, **attributes)
    b.check(results[:1] if room >= max(lengths) else results)


def test_group_query_attention_over_unequal_lengths(b):
    b.check(group_query(b, [3, 7], 1, 6, b.random(2, 16, 8), do_rotary=1)[:1])


def test_group_query_attention_with_positions_a_bias_and_sinks(b):
    positions = b.given(np.array([[9, 2, 4]]))
    more = *b.random(2, 16, 8), positions, b.floats_in(1, 4, 3, 9), b.random(4)
    b.check(group_query(b, [9], 3, 6, more, do_rotary=1))


MASKS = {
    "none": None,
    "ends": np.array([3, 7], I32),
    "keys": np.array([[0] * 7, [1, 0, 1, 1, 0, 1, 1]], I32),
    "pairs": (np.arange(56).reshape(2, 4, 7) % 3 > 0).astype(I32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(b, mask):
    q, k, v = (b.floats_in(2, 4, 24) for _ in range(3))
    pasts = b.floats_in(2, 3, 3, 8), b.floats_in(2, 3, 3, 8)
    given = "" if MASKS[mask] is None else b.given(MASKS[mask])
    operands = q, k, v, b.random(72), given, b.floats_in(1, 3, 4, 7), *pasts
    # A score keeps few digits beside the -10000 of a row that is masked whole.
    b.check(
        b(MS + "MultiHeadAttention", *operands, results=3, num_heads=3),
        1e-3 if mask == "keys" else 2e-5,
    )


def test_multi_head_attention_that_is_causal_or_has_keys_by_heads(b):
    q = b.floats_in(2, 4, 24)
    causal = b(MS + "MultiHeadAttention", q, q, q, num_heads=3, unidirectional=1, scale=0.1)
    by_heads = b.floats_in(2, 3, 6, 8), b.floats_in(2, 3, 6, 8)
    b.check([causal, b(MS + "MultiHeadAttention", q, *by_heads, b.random(72), num_heads=3)])


def test_attention(b):
    x, weights, bias = b.floats_in(2, 4, 10), b.random(10, 36, scale=0.3), b.random(36)
    past, mask = b.floats_in(2, 2, 3, 3, 4), b.given(np.array([6, 7, 1, 0], I32))
    cached = b(
        MS + "Attention", x, weights, bias, mask, past, results=2, num_heads=3, unidirectional=1
    )
    uneven = b(MS + "Attention", x, weights, bias, num_heads=3, qkv_hidden_sizes=[9, 9, 18])
    b.check([*cached, uneven])


def test_quantized_attention(b):
    x, weights = b.given(b.bytes(2, 4, 10)), b.bytes(10, 36)
    scales, mask = (0.01, b.random(36) ** 2 / 300), b.given(np.array([3, 4], I32))
    operands = x, weights, b.random(36), *scales, mask, U8(128), np.full(36, 120, U8)
    b.check(b(MS + "QAttention", *operands, num_heads=3))


@pytest.mark.parametrize("dtype", [U8, np.int8])
def test_elementwise_operators_on_bytes(b, dtype):
    x, y = ((b.given(b.bytes(4, 50, dtype=dtype)), scale, dtype(9)) for scale in (0.0213, 0.0371))
    out, choice = (0.0517, dtype(3)), b.given(b.random(4, 50) > 0)
    results = [b(MS + name, *x, *y, *out) for name in ("QLinearAdd", "QLinearMul")]
    results += [b(MS + name, *x, *out) for name in ("QLinearSigmoid", "QLinearLeakyRelu")]
    results.append(b(MS + "QLinearSoftmax", *x, 1 / 256, dtype(np.iinfo(dtype).min), opset=13))
    results.append(b(MS + "QLinearConcat", *out, *x, *y, axis=1))
    results.append(b(MS + "QLinearWhere", choice, *x, *y, *out))
    real = b(MS + "DequantizeLinear", *x)
    b.check([*results, real, b(MS + "QuantizeLinear", real, *out)])


@pytest.mark.parametrize("channels_last", [0, 1])
def test_pools_of_bytes(b, channels_last):
    operands = b.given(b.bytes(2, 7, 7, 7)), 0.0213, U8(9), 0.0171, U8(3)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
    windows = b(MS + "QLinearAveragePool", *operands, channels_last=channels_last, **window)
    b.check([windows, b(MS + "QLinearGlobalAveragePool", *operands, channels_last=channels_last)])


def test_products_of_bytes(b):
    x, weights, zeros = b.given(b.bytes(9, 20)), b.bytes(20, 12), b.bytes(12)
    scales, bias = b.random(12) ** 2 / 100 + 0.001, b.random(12)
    gemm = x, 0.02, U8(128), weights.T.copy(), scales, zeros, (100 * bias).astype(I32)
    b.check(
        [
            b(MS + "MatMulIntegerToFloat", x, weights, 0.02, scales, U8(7), zeros, bias),
            b(MS + "DynamicQuantizeMatMul", b.floats_in(2, 3, 20), weights, scales, zeros, bias),
            b(MS + "QGemm", *gemm, transB=1, alpha=0.5),
            b(MS + "QGemm", *gemm, 0.37, U8(100), transB=1),
        ]
    )


def test_quantized_lstm(b):
    weights = b.bytes(2, 6, 32), b.bytes(2, 8, 32)
    each = np.full((2, 32), 0.003, "f4"), np.full((2, 32), 128, U8)
    scales = *each, np.array([0.002, 0.004], "f4"), np.array([120, 130], U8)
    operands = b.floats_in(5, 3, 6), *weights, b.random(2, 64), "", "", "", "", *scales
    layer = b(
        MS + "DynamicQuantizeLSTM", *operands, results=3, hidden_size=8, direction="bidirectional"
    )
    b.check(layer, tolerance=0.01)  # ONNX Runtime also rounds the activations to bytes.


def test_what_is_not_supported_is_named(b):
    model = b.untyped_model(group_query(b, [5], 5, 0, qk_output=1))
    with pytest.raises(tw.Error, match=r"GroupQueryAttention 'n0': 'qk_output' is not supported"):
        tw.compile(model)
