"""Scatters by data: their operands come in vectors, and their choices take no branch."""

import re

import numpy as np
import pytest
from samples import decisions, guarded, whole

import tilewright as tw

CODES = "sum(i32(s[i + j]) << 2 * j for j < 5)"
COUNTS = [
    f"count[{CODES}] += 1 for i < N - 4;",
    f"code[i < N - 4] = {CODES}; count[code[i]] += 1 for i < N - 4;",
]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("length", [100_003, (4, 200_000)])
@pytest.mark.parametrize("body", COUNTS)
def test_a_costly_subscript_is_computed_in_vectors_a_chunk_at_a_time(body, length, threads):
    text = f"kernel f(s: u8[N]) -> (count: i32[1024]) {{ {body} }}"
    kernel = tw.compile(text, sizes={"N": length}, threads=threads)
    s = np.random.default_rng(0).integers(0, 4, 100_003, np.uint8)
    codes = np.lib.stride_tricks.sliding_window_view(s, 5) @ 4 ** np.arange(5)
    np.testing.assert_array_equal(kernel(guarded(s)), np.bincount(codes, minlength=1024))
    assert "s[ramp(" in kernel.source("lowered")
    assert kernel.scratch_bytes(s) < s.size
    s[77] = 255
    with pytest.raises(tw.Error, match="dimension 0 of 'count'"):
        kernel(s)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("bins", [3, 500])
def test_a_weighted_count_does_not_drift(bins, dtype):
    text = f"""kernel f(at: i32[N], w: {dtype}[N], inout y: {dtype}[B]) -> () {{
      y[at[i]] += w[i] * w[i] for i < N;
    }}"""
    at = (np.arange(3_000_000) % bins).astype(np.int32)
    w = np.full(at.size, 0.1, dtype.replace("f", "float"))
    y = np.ones(bins, w.dtype)
    tw.compile(text)(at, w, y)
    right = 1 + np.longdouble(w[0]) ** 2 * (at.size // bins)
    assert np.abs(y - right).max() < 40 * np.finfo(w.dtype).eps * right


COMPACT = """kernel f(x: f32[M], keep: bool[N]) -> (y: f32[N + 1]) {
  at[i < N] = sum(i32(keep[j]) for j < i);
  y[at[i] if keep[i] else N] = x[i] if keep[i] else 0 for i < N;
}"""


def test_a_read_that_data_may_not_want_is_made_ahead_only_inside_its_tensor():
    x = whole(1000)
    keep = x > 0
    kernel = tw.compile(COMPACT, sizes={"M": 1000, "N": 1000})
    assert re.search(r"let side\S* = x\[", kernel.source("lowered"))
    np.testing.assert_array_equal(kernel(x, keep)[: keep.sum()], x[keep])

    kernel = tw.compile(COMPACT, sizes={"M": 1000, "N": (1, 5000)})
    got = kernel(guarded(x), np.pad(keep, (0, 4000)))
    np.testing.assert_array_equal(got[: keep.sum()], x[keep])


def test_bytes_that_data_picks_among_are_loaded_as_whole_vectors():
    text = "kernel f(a: u8[N], b: u8[N]) -> (y: u8[N]) { y[i] = b[i] if a[i] > 9 else 1; }"
    assert "mask" not in tw.compile(text, sizes={"N": 4096}).source("lowered")
    a, b = np.random.default_rng(0).integers(0, 20, (2, 4099), np.uint8)
    np.testing.assert_array_equal(tw.compile(text)(guarded(a), guarded(b)), np.where(a > 9, b, 1))


def test_tuning_ends_where_one_element_would_take_the_checker_days(tmp_path):
    inputs = {"x": whole(1_000_000)}
    inputs["keep"] = inputs["x"] > 0
    kernel = tw.compile(COMPACT, inputs=inputs, tune=0.5, db=tmp_path / "tuning.db")
    assert kernel.tuning.trials > 0
    kept = inputs["x"][inputs["keep"]]
    np.testing.assert_array_equal(kernel(*inputs.values())[: kept.size], kept)


@pytest.mark.parametrize("value", ["x[i]", "sqrt(x[i] * x[i])"])
def test_a_long_scatter_may_go_into_halves(value):
    text = f"kernel f(x: f32[N], at: i32[N]) -> (y: f16[50]) {{ y[at[i]] = {value} for i < N; }}"
    x, at = np.abs(whole(9000)), np.arange(9000, dtype=np.int32) % 50
    np.testing.assert_array_equal(tw.compile(text)(x, at), x[-50:])


@pytest.mark.parametrize("sign", ["=", "+="])
def test_a_scatter_of_all_pairs_stores_nothing_for_each(sign):
    body = f"y[min(i32(sqrt(abs(x[i] - x[j]) + r) * 10), 63)] {sign} 1 for r < 8, i < N, j < N;"
    kernel = tw.compile(f"kernel f(x: f32[N]) -> (y: i32[64]) {{ {body} }}", threads=3)
    assert kernel.scratch_bytes(whole(20_000)) < 10**5


TOTALS = """kernel f(g: u8[N], day: i32[N], v: f32[N]) -> (total: f32[G], top: f32[G], n: i32[G]) {
  total[g[i]] += v[i] * v[i] if day[i] < 2 else 0 for i < N;
  top[g[i]] max= v[i] + f32(day[i]) for i < N;
  n[g[i]] += 1 if day[i] < 2 else 0 for i < N;
}""".replace("f(", "f[G](")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("length", [50_021, (0, 60_000)])
@pytest.mark.parametrize("groups", [5, 200])
def test_totals_by_group_share_one_pass(groups, length, threads):
    kernel = tw.compile(TOTALS, sizes={"N": length, "G": groups}, threads=threads)
    assert set(decisions(kernel, "share")) == {1}
    g = np.random.default_rng(0).integers(0, groups, 50_021, np.uint8)
    day, v = whole(g.size, dtype=np.int32), whole(g.size, seed=1)
    total, top, n = kernel(guarded(g), guarded(day), guarded(v))
    np.testing.assert_array_equal(total, np.bincount(g, v * v * (day < 2)))
    np.testing.assert_array_equal(top, [(v + day)[g == each].max() for each in range(groups)])
    np.testing.assert_array_equal(n, np.bincount(g, day < 2))
    g[-1] = groups
    with pytest.raises(tw.Error, match=r"'g\[i\]' is out of range"):
        kernel(g, day, v)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("bins", [3, 100, 5000])
@pytest.mark.parametrize("columns", [1, 3, 40])
def test_terms_that_are_taken_several_at_a_time_all_count(columns, bins, is_sorted):
    text = """kernel f(at: i32[N], v: f32[N, C], inout y: f32[B, C]) -> () {
      y[at[i], c] += v[i, c] for i < N, c < C;
    }"""
    at = np.random.default_rng(0).integers(0, bins, 30_011, np.int32)
    at, v, y = np.sort(at) if is_sorted else at, whole(at.size, columns), whole(bins, columns)
    expected = y.copy()
    np.add.at(expected, at, v)
    kernel = tw.compile(text)
    kernel(guarded(at), guarded(v), y)
    np.testing.assert_array_equal(y, expected)
    at[12_345] = -1
    with pytest.raises(tw.Error, match="dimension 0 of 'y'"):
        kernel(at, v, y)
