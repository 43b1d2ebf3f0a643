"""Points, pixels, small sums and phases: their results, and that lanes take a long axis."""

import re

import numpy as np
import pytest
from samples import guarded, whole

import tilewright as tw

AVX2 = "cpu:x86-64-v3"
POINTS = {
    "p[i, c] * m[0, c] + m[1, c]": lambda p, m: p * m[0] + m[1],
    "sum(m[c, k] * p[i, k] for k < C)": lambda p, m: p @ m.T,
    "p[i, c] * sum(p[i, k] ** 2 for k < C)": lambda p, m: p * (p * p).sum(1, keepdims=True),
    "p[i, (c + 1) % C] - max(p[i, k] for k < C)": lambda p, m: (
        np.roll(p, -1, 1) - p.max(1)[:, None]
    ),
    "sum(p[clamp(i + t - 2, 0, N - 1), c] for t < 40)": lambda p, m: sum(
        p[np.clip(np.arange(len(p)) + t - 2, 0, len(p) - 1)] for t in range(40)
    ),
}


def over_points(value: str, dtype: str = "f32") -> str:
    return f"""kernel f(p: {dtype}[N, C], m: {dtype}[C, C]) -> (y: {dtype}[N, C]) {{
      y[i, c] = {value};
    }}"""


def lanes_of(kernel: tw.Kernel) -> set[int]:
    return {int(n) for n in re.findall(r"vectorized for \S+ < (\d+)", kernel.source("scheduled"))}


@pytest.mark.parametrize("value", POINTS)
@pytest.mark.parametrize(("count", "dtype"), [(2, "f32"), (3, "f32"), (3, "f64"), (5, "i32")])
def test_formulas_over_points(value, count, dtype):
    kind = dtype[0] + str(int(dtype[1:]) // 8)
    p, m = whole(203, count).astype(kind), whole(count, count).astype(kind)
    np.testing.assert_array_equal(tw.compile(over_points(value, dtype))(p, m), POINTS[value](p, m))


@pytest.mark.parametrize("value", POINTS)
def test_points_over_a_range(value):
    kernel = tw.compile(over_points(value), sizes={"N": (1, 300), "C": 3})
    for count in (1, 8, 13, 300):
        p, m = whole(count, 3), whole(3, 3)
        np.testing.assert_array_equal(kernel(p, m), POINTS[value](p, m))


@pytest.mark.parametrize("value", POINTS)
def test_three_components_fill_the_lanes(value):
    assert min(lanes_of(tw.compile(over_points(value), sizes={"N": 999, "C": 3}, target=AVX2))) >= 8


def test_forces_between_pairs_need_no_tensor_of_pairs():
    text = """kernel f(p: f32[N, 3]) -> (y: f32[N, 3]) {
      d[i < N, j < N, c < 3] = abs(p[i, c] - p[j, c]);
      s[i < N, j < N] = sum(d[i, j, c] ** 2 for c < 3) if i != j else 1;
      y[i, c] = sum(s[i, j] * d[i, j, c] for j < N);
    }"""
    p = whole(77, 3)
    kernel = tw.compile(text, sizes={"N": 77})
    d = abs(p[:, None] - p)
    np.testing.assert_array_equal(kernel(p), ((d * d).sum(2, keepdims=True) * d).sum(1))
    assert "[77, 77" not in kernel.source("scheduled")


def test_vectors_beyond_a_cutoff_skip_its_work_and_still_meet_its_zeros():
    text = """kernel f(r: f32[N, M], d: f32[M]) -> (y: f32[N]) {
      y[i] = sum((exp(r[i, j]) / r[i, j] if r[i, j] < 2 else 0) * d[j] for j < M);
    }"""
    r, d = np.full((5, 300), 9, np.float32), np.ones(300, np.float32)
    r[0, 3] = r[1, 299] = r[2, 100:140] = 1
    kernel = tw.compile(text, inputs={"r": r, "d": d})
    assert "max_lanes(" in kernel.source("lowered")
    np.testing.assert_allclose(kernel(r, d), np.e * np.array([1, 1, 40, 0, 0]), rtol=1e-6)
    d[200] = np.inf
    assert np.isnan(kernel(r, d)).all()


def test_weights_for_each_place_of_a_window_are_computed_along_rows():
    text = """kernel f(x: f32[H, W]) -> (y: f32[H - 4, W - 4]) {
      w[i < H - 4, j < W - 4, r < 5, s < 5] = exp(-(x[i + r, j + s] - x[i + 2, j + 2]) ** 2);
      y[i, j] = sum(w[i, j, r, s] * x[i + r, j + s] for r < 5, s < 5)
                / sum(w[i, j, r, s] for r < 5, s < 5);
    }"""
    x = whole(9, 75)
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5))
    w = np.exp(-((windows - x[2:-2, 2:-2, None, None]) ** 2))
    kernel = tw.compile(text, inputs={"x": x})
    np.testing.assert_allclose(kernel(x), (w * windows).sum((2, 3)) / w.sum((2, 3)), atol=1e-5)
    assert not re.search(r"vectorized for s_", kernel.source("scheduled"))


def test_a_sum_that_is_written_out_rounds_as_its_loop_does():
    text = """kernel f(x: f32[N], w: f32[5]) -> (y: f32[N]) {
      y[i] = sum(w[t] * x[i - t] if t <= i else 0 for t < 5);
    }"""
    random = np.random.default_rng(0)
    x, w = random.standard_normal(100, np.float32), random.standard_normal(5, np.float32)
    plain, expanded = tw.Schedule(text, sizes={"N": 100}), tw.Schedule(text, sizes={"N": 100})
    expanded.expand_reduction(expanded.block("y"))
    np.testing.assert_array_equal(tw.compile(expanded)(x, w), tw.compile(plain)(x, w))


PHASES = [
    "T if (i - r + 1) % S == 0 and 0 <= i - r + 1 < S * N else 0",
    "0 if (i + 1) % S != r % S or r > i + 1 or i + 1 - r >= S * N else T",
    "(T if (i - r + 1) // S * S == i - r + 1 else 0) if 0 <= (i - r + 1) // S < N else 0",
]


@pytest.mark.parametrize("term", PHASES)
@pytest.mark.parametrize(("stride", "taps", "extra"), [(2, 2, 0), (2, 5, 1), (3, 7, 2), (4, 40, 0)])
def test_a_transposed_convolution_takes_only_the_terms_of_each_phase(term, stride, taps, extra):
    text = f"""kernel f[S](x: f32[C, N], w: f32[C, F, R]) -> (y: f32[F, S * N + {extra}]) {{
      y[f, i] = sum({term.replace("T", "x[c, (i - r + 1) // S] * w[c, f, r]")} for c < C, r < R);
    }}"""
    x, w = whole(3, 21), whole(3, 5, taps)
    kernel = tw.compile(text, sizes={"S": stride}, inputs={"x": x, "w": w})
    assert "split_phases" in kernel.source("schedule")
    expected = np.zeros((5, stride * 21 + taps + extra + 1), np.float32)
    for r in range(taps):
        expected[:, r : r + stride * 21 : stride] += w[:, :, r].T @ x
    np.testing.assert_array_equal(kernel(x, w), expected[:, 1 : 1 + stride * 21 + extra])


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("value", ["x[i // S]", "x[i // S] if i % S == 0 else -x[i // S]"])
def test_upsampling_gathers_nothing(factor, value):
    text = f"kernel f[S](x: f32[N]) -> (y: f32[S * N]) {{ y[i] = {value}; }}"
    x = whole(128)
    kernel = tw.compile(text, sizes={"S": factor, "N": 128}, target=AVX2)
    assert not re.search(r"x\[(?!ramp\([^()]*\)\])", kernel.source("lowered"))
    signs = np.where(np.arange(128 * factor) % factor == 0, 1, -1 if "if" in value else 1)
    np.testing.assert_array_equal(
        tw.compile(text, sizes={"S": factor})(x[:-3]), (np.repeat(x, factor) * signs)[: -3 * factor]
    )


@pytest.mark.parametrize("dtype", ["f32", "f64", "i16"])
@pytest.mark.parametrize("fields", [4, 6, 9, 16])
def test_the_fields_of_records_are_moved_together_and_stay_inside_their_tensors(fields, dtype):
    text = f"""kernel f(p: {dtype}[N, C]) -> (y: {dtype}[N, C]) {{
      y[i, c] = p[i, C - 1 - c] * max(p[i, k] for k < C) + (p[i, 0] if c == 1 else 0);
    }}"""
    p = whole(1024, fields).astype(dtype[0] + str(int(dtype[1:]) // 8))
    expected = p[:, ::-1] * p.max(1, keepdims=True)
    expected[:, 1] += p[:, 0]
    kernel = tw.compile(text)
    for side in ("start", "end"):
        y = kernel(guarded(p, side), out=guarded(np.empty_like(p), side))
        np.testing.assert_array_equal(y, expected)
