"""Convolutions under the built-in rules, Winograd's forms included, on seeded odd shapes."""

import numpy as np
import pytest
from samples import ROOT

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
