"""Convolutions under the built-in rules, Winograd's forms included, on seeded odd shapes."""

import numpy as np
import pytest
from samples import ROOT, whole

import tilewright as tw


def draw(seed):
    rng = np.random.default_rng(seed)
    n, c, f, h, w = (int(rng.integers(*span)) for span in [(1, 4), *[(9, 50)] * 2, *[(3, 30)] * 2])
    x, weights, bias = (
        rng.standard_normal(shape, np.float32) for shape in [(n, c, h, w), (f, c, 3, 3), f]
    )
    pad = seed % 3
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return x, weights, bias, pad, np.einsum("ncijrs,fcrs->nfij", windows, weights)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 * np.abs(expected).max())


@pytest.mark.parametrize("spelling", ["conv2d", "unseen/conv2d_inline"])
@pytest.mark.parametrize("seed", range(8))
def test_channels_first(spelling, seed):
    x, w, bias, pad, sums = draw(seed)
    path = ROOT / f"workloads/{spelling}.tw"
    kernel = tw.compile(path, sizes={"PAD": pad}, constants={"w": w, "bias": bias})
    assert_close(kernel(x), np.maximum(sums + bias[:, None, None], 0))


@pytest.mark.parametrize("seed", range(8, 12))
def test_channels_last(seed):
    x, w, _, pad, sums = draw(seed)
    sizes = {"PAD": pad, "STRIDE": 1}
    constants = {"w": w.transpose(2, 3, 1, 0)}
    kernel = tw.compile(ROOT / "workloads/tvm/conv2d_nhwc.tw", sizes=sizes, constants=constants)
    assert_close(kernel(x[0].transpose(1, 2, 0)), sums[0].transpose(1, 2, 0))


@pytest.mark.parametrize("spelling", ["conv2d", "unseen/conv2d_inline"])
def test_either_spelling_gets_winograd_and_no_candidate_is_wrong(spelling):
    rng = np.random.default_rng(0)
    shapes = {"x": (1, 32, 18, 21), "w": (40, 32, 3, 3), "bias": 40}
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in shapes.values())
    path = ROOT / f"workloads/{spelling}.tw"
    options = {"sizes": {"PAD": 1}, "constants": {"w": w, "bias": bias}, "inputs": {"x": x}}
    assert "s.winograd(" in tw.compile(path, **options).source("schedule")
    tuning = tw.compile(path, trials=10, seed=1, **options).tuning
    assert not {"wrong result", "crashed"} & set(tuning.rejected)


def test_weights_that_come_with_each_call_get_winograd_where_it_pays():
    path = ROOT / "workloads/conv2d.tw"
    for images, side, pays in [(4, 18, True), (1, 2, False)]:
        inputs = {"x": whole(images, 32, side, side), "w": whole(40, 32, 3, 3), "bias": whole(40)}
        kernel = tw.compile(path, sizes={"PAD": 1}, inputs=inputs)
        assert ("s.winograd(" in kernel.source("schedule")) == pays
        direct = tw.compile(path, sizes={"PAD": 1}, strict=True)
        for sign in (1, -1):
            inputs["w"] *= sign
            np.testing.assert_array_equal(kernel(*inputs.values()), direct(*inputs.values()))


TRANSPOSED = """kernel up[T, P](x: f32[C, H, W], w: f32[C, F, R, R], bias: f32[F])
    -> (y: f32[F, (H - 1) * T + R - 2 * P, (W - 1) * T + R - 2 * P]) {
  y[f, i, j] = relu(bias[f] + sum(
      x[c, (i + P - r) // T, (j + P - s) // T] * w[c, f, r, s]
      if (i + P - r) % T == 0 and (j + P - s) % T == 0
      and 0 <= (i + P - r) // T < H and 0 <= (j + P - s) // T < W else 0
      for c < C, r < R, s < R));
}"""


@pytest.mark.parametrize(("stride", "taps", "pad"), [(2, 4, 1), (2, 3, 0), (3, 5, 2)])
def test_transposed_is_tiled_by_phases(stride, taps, pad):
    rng = np.random.default_rng(stride)
    shapes = [(19, 7, 13), (19, 21, taps, taps), 21]
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
    full = np.zeros((21, 6 * stride + taps, 12 * stride + taps))
    for r, s in np.ndindex(taps, taps):
        full[:, r::stride, s::stride][:, :7, :13] += np.einsum("cij,cf->fij", x, w[:, :, r, s])
    expected = full[:, pad : full.shape[1] - pad, pad : full.shape[2] - pad] + bias[:, None, None]
    kernel = tw.compile(TRANSPOSED, sizes={"T": stride, "P": pad}, constants={"w": w, "bias": bias})
    assert_close(kernel(x), np.maximum(expected, 0))
    assert f", {stride}])" in kernel.source("schedule")
    assert "s.reverse_compute_at(" in kernel.source("schedule")


BYTES = """kernel bytes(x: {0}[C, H, W], zero: {0}, w: {1}[F, C, 3, 3], zeros: {1}[F])
    -> (y: i32[F, H - 2, W - 2]) {{
  y[f, i, j] = sum((i32(x[c, i + r, j + s]) - i32(zero)) * (i32(w[f, c, r, s]) - i32(zeros[f]))
                   for c < C, r < 3, s < 3);
}}"""


@pytest.mark.parametrize(("pixels", "weights"), [("u8", "i8"), ("i8", "u8")])
@pytest.mark.parametrize(("channels", "is_extreme"), [(37, False), (917, True)])
def test_winograd_is_exact_in_bytes(pixels, weights, channels, is_extreme):
    rng = np.random.default_rng(0)

    def tensor_and_zero(name, shape, zero_shape):
        kind = np.iinfo({"u8": np.uint8, "i8": np.int8}[name])
        if is_extreme:
            return np.full(shape, kind.max, kind.dtype), np.full(zero_shape, kind.min, kind.dtype)
        return (rng.integers(kind.min, kind.max + 1, s, kind.dtype) for s in (shape, zero_shape))

    x, zero = tensor_and_zero(pixels, (channels, 9, 12), ())
    w, zeros = tensor_and_zero(weights, (19, channels, 3, 3), 19)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int) - zero, (3, 3), (1, 2))
    expected = np.einsum("cijrs,fcrs->fij", windows, w.astype(int) - zeros[:, None, None, None])
    text, sizes = BYTES.format(pixels, weights), {"C": channels, "H": 9, "W": 12, "F": 19}
    constants = {"w": w, "zeros": zeros}
    s = tw.Schedule(text, sizes=sizes, constants=list(constants))
    s.winograd(s.block("y"))
    for program in (s, text):
        compiled = tw.compile(program, sizes=sizes, constants=constants)
        np.testing.assert_array_equal(compiled(x, np.asarray(zero)), expected)


def test_winograd_in_bytes_is_refused_where_it_could_be_wrong():
    sizes = {"H": 9, "W": 12, "F": 19}
    for types, channels, tile in [("u8", 918, 2), ("i16", 4, 2), ("u8", 4, 4)]:
        s = tw.Schedule(BYTES.format(types, "i8"), sizes=sizes | {"C": channels})
        with pytest.raises(tw.Error, match="winograd refused"):
            s.winograd(s.block("y"), tile)


@pytest.mark.parametrize(("cpu", "pays"), [("haswell", True), ("cascadelake", False)])
def test_bytes_get_winograd_only_where_words_multiply_as_fast(cpu, pays):
    constants = {"w": np.ones((64, 64, 3, 3), np.int8), "zeros": np.zeros(64, np.int8)}
    options = {"sizes": {"H": 30, "W": 30}, "constants": constants, "target": f"cpu:{cpu}"}
    schedule = tw.compile(BYTES.format("u8", "i8"), **options).source("schedule")
    assert ("s.winograd(" in schedule) == pays


def test_a_range_of_batches_gets_winograd():
    rng = np.random.default_rng(0)
    shapes = [(5, 32, 14, 15), (40, 32, 3, 3), 40]
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
    options = {"sizes": {"N": (1, 8), "H": 14, "W": 15, "PAD": 1}}
    options["constants"] = {"w": w, "bias": bias}
    kernel = tw.compile(ROOT / "workloads/conv2d.tw", **options)
    assert "s.winograd(" in kernel.source("schedule")
    direct = tw.compile(ROOT / "workloads/conv2d.tw", strict=True, **options)
    for batch in (1, 2, 5):
        assert_close(kernel(x[:batch]), direct(x[:batch]))
