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
