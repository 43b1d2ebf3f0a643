"""A softmax taken in blocks gives what the plain one does, NaN included."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

HEAD = "kernel f(x: f32[M, N], v: f32[N, D], n: i32[M], c: f32) -> (y: f32[M, D])"
SPELLINGS = {
    "late division": """top[i < M] = max(x[i, j] for j < N);
      e[i < M, j < N] = exp(x[i, j] - top[i]);
      y[i, d] = sum(e[i, j] * v[j, d] for j < N) / sum(e[i, j] for j < N);""",
    "early division": """top[i < M] = max(x[i, j] for j < N);
      less[i < M, j < N] = x[i, j] - top[i];
      e[i < M, j < N] = exp(less[i, j]);
      p[i < M, j < N] = e[i, j] / sum(e[i, t] for t < N);
      y[i, d] = sum(p[i, j] * v[j, d] for j < N);""",
    "reciprocal": """top[i < M] = max(x[i, j] for j < min(3 * i, N));
      r[i < M] = 1 / sum(exp(x[i, j] - top[i]) for j < min(3 * i, N));
      y[i, d] = sum(r[i] * exp(x[i, j] - top[i]) * v[j, d] for j < min(3 * i, N));""",
    "temperature": """top[i < M] = max(x[i, j] for j < N);
      y[i, d] = sum(exp((x[i, j] - top[i]) / c) * v[j, d] for j < N);""",
    "minimum": """top[i < M] = min(-x[i, j] for j < N);
      y[i, d] = sum(exp(top[i] - -x[i, j]) * v[j, d] for j < N);""",
    "ragged": """top[i < M] = max(x[i, j] for j < n[i]);
      e[i < M, j < N] = exp(x[i, j] - top[i]);
      total[i < M] = sum(e[i, j] for j < n[i]);
      y[i, d] = sum(e[i, j] / total[i] * v[j, d] for j < n[i]);""",
    "masked weights": """top[i < M] = max(x[i, j] if j % 5 < n[i] else -inf for j < N);
      e[i < M, j < N] = exp(x[i, j] - top[i]) if j % 5 < n[i] else 0;
      y[i, d] = sum(e[i, j] * v[j, d] for j < N);""",
    "log-sum-exp": """top[i < M] = max(x[i, j] for j < N);
      y[i, d] = top[i] + log(sum(exp(x[i, j] - top[i]) for j < N));""",
}


def hostile_inputs(columns):
    """Rows with blocks of -inf, with nothing else, with inf or NaN, and with the lowest float."""
    rng = np.random.default_rng(columns)
    x = rng.normal(0, 30, (12, columns)).astype(np.float32)
    x[1, : columns // 2] = x[2, columns // 2 :] = x[3] = x[0] = -np.inf
    x[4, 1], x[5, 2], x[6], x[7, :9] = np.inf, np.nan, np.finfo(np.float32).min, -1e9
    v = rng.normal(size=(columns, 3)).astype(np.float32)
    v[1, 2] = np.nan
    n = rng.integers(1, columns + 1, 12).astype(np.int32)
    n[0] = n[8] = 0
    return x, v, n, np.float32(0.7)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("columns", "size"), [(32, 8), (29, 4), (13, 64), ((0, 40), 7)])
def test_blocks_give_the_plain_result(spelling, columns, size):
    text = f"{HEAD} {{ {SPELLINGS[spelling]} }}"
    s = tw.Schedule(text, sizes={"M": 12, "D": 3, "N": columns})
    s.online_softmax(s.block("top"), size)
    assert "x[vi, vj] - top[" not in str(s)
    inputs = hostile_inputs(columns if isinstance(columns, int) else 37)
    expected = tw.compile(text, target="interp")(*inputs)
    assert_allclose(tw.compile(s)(*inputs), expected, rtol=1e-4, atol=1e-5)


def test_a_bound_is_still_checked():
    s = tw.Schedule(f"{HEAD} {{ {SPELLINGS['ragged']} }}", sizes={"M": 12, "D": 3, "N": 29})
    s.online_softmax(s.block("top"), 8)
    x, v, n, c = hostile_inputs(29)
    n[9] = 30
    with pytest.raises(tw.Error, match="out of range"):
        tw.compile(s)(x, v, n, c)


@pytest.mark.parametrize(
    "term",
    [
        "exp(x[i, j] - top[i]) * (x[i, j] - top[i])",
        "exp(2 * x[i, j] - top[i])",
        "exp(x[i, N - 1 - j] - top[i])",
        "exp(x[i, j] - top[i]) + 1",
        "(x[i, j] / top[i]) ** 2",
        "f16(exp(x[i, j] - top[i]))",
        "exp(x[i, j] - top[i]) if x[i, j] < top[i] else 0",
    ],
)
def test_a_term_that_does_not_separate_is_refused(term):
    body = f"top[i < M] = max(x[i, j] for j < N); y[i, d] = sum({term} for j < N);"
    s = tw.Schedule(f"{HEAD} {{ {body} }}", sizes={"M": 4, "D": 3, "N": 9})
    with pytest.raises(tw.ScheduleError, match="online_softmax refused"):
        s.online_softmax(s.block("top"), 4)


def test_a_maximum_over_fewer_terms_is_refused():
    body = (
        """top[i < M] = max(x[i, j] for j < i); y[i, d] = sum(exp(x[i, j] - top[i]) for j < N);"""
    )
    s = tw.Schedule(f"{HEAD} {{ {body} }}", sizes={"M": 9, "D": 3, "N": 8})
    with pytest.raises(tw.ScheduleError, match="online_softmax refused"):
        s.online_softmax(s.block("top"), 4)


def test_it_is_the_default_only_for_long_rows_and_never_under_strict():
    text = f"{HEAD} {{ {SPELLINGS['log-sum-exp']} }}"

    def is_online(columns, **options):
        kernel = tw.compile(text, sizes={"M": 4, "D": 1, "N": columns}, **options)
        return "online_softmax" in kernel.source("schedule")

    assert is_online(1 << 21)
    assert not is_online(1 << 21, strict=True)
    assert not is_online(1000)
    s = tw.Schedule(text, sizes={"M": 4, "D": 1, "N": 64})
    s.online_softmax(s.block("top"), 8)
    with pytest.raises(tw.ScheduleError, match="strict"):
        tw.compile(s, strict=True)


def test_equal_scores_give_an_exact_mean():
    text = f"{HEAD} {{ {SPELLINGS['early division']} }}"
    s = tw.Schedule(text, sizes={"M": 2, "D": 3, "N": 64})
    s.online_softmax(s.block("top"), 24)
    v = np.arange(192, dtype=np.float32).reshape(64, 3)
    got = tw.compile(s)(np.full((2, 64), 3, np.float32), v, np.zeros(2, np.int32), np.float32(1))
    assert_array_equal(got, [v.mean(0)] * 2)


ATTENTION = """kernel f(q: f32[H, M, D], k: f32[H, L, D], v: f32[H, L, D], bias: f32[L], live: i32)
    -> (y: f32[H, M, D]) {{
  raw[h < H, i < M, j < L] = sum(q[h, i, d] * k[h, j, d] for d < D) * rsqrt(f32(D));
  s[h < H, i < M, j < L] = {score};
  top[h < H, i < M] = max(s[h, i, j] if {mask} else -inf for j < L);
  e[h < H, i < M, j < L] = exp(s[h, i, j] - top[h, i]);
  total[h < H, i < M] = sum(e[h, i, j] if {mask} else 0 for j < L);
  p[h < H, i < M, j < L] = e[h, i, j] / total[h, i];
  y[h, i, d] = sum(p[h, i, j] * v[h, j, d] if {mask} else 0 for j < L);
}}"""
VARIANTS = {
    "soft cap": (
        "5 * tanh(raw[h, i, j] / 5)",
        "j <= 200 * i",
        lambda s, i, j, b: 5 * np.tanh(s / 5),
    ),
    "alibi": (
        "raw[h, i, j] - 0.01 * f32(abs(i - j))",
        "j < live",
        lambda s, i, j, b: s - 0.01 * abs(i - j),
    ),
    "bias": ("raw[h, i, j] + bias[j]", "bias[j] > -1", lambda s, i, j, b: s + b),
    "window": ("raw[h, i, j]", "i - 100 < j <= i", lambda s, i, j, b: s),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_long_attention(variant):
    score, mask, scored = VARIANTS[variant]
    rng = np.random.default_rng(0)
    rows, length, live = 150, 17_001, 9_000
    q, k, v = (rng.standard_normal((1, n, 8), np.float32) for n in (rows, length, length))
    bias = rng.standard_normal(length, np.float32)
    i, j = np.ogrid[:rows, :length]
    taken = {"soft cap": j <= 200 * i, "alibi": j < live, "bias": bias > -1}.get(
        variant, (i - 100 < j) & (j <= i)
    )
    e = np.exp(scored(q[0].astype(float) @ k[0].T / np.sqrt(8), i, j, bias)) * taken
    kernel = tw.compile(ATTENTION.format(score=score, mask=mask))
    got = kernel(q, k, v, bias, np.int32(live))
    assert_allclose(got[0], e @ v[0] / e.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("length", "strict"), [(1 << 18, False), (1 << 18, True), ((300, 1 << 15), False)]
)
def test_attention_takes_memory_in_proportion_to_its_length(variant, length, strict):
    score, mask, _ = VARIANTS[variant]
    text = ATTENTION.format(score=score, mask=mask).replace("M", "L")
    kernel = tw.compile(text, sizes={"H": 1, "L": length, "D": 32}, threads=2, strict=strict)
    longest = length if isinstance(length, int) else length[1]
    rows = np.empty((1, longest, 32), np.float32)
    bias = np.empty(longest, np.float32)
    assert kernel.scratch_bytes(rows, rows, rows, bias, np.int32(0)) < 4000 * longest


MASKED = """kernel f(s: f32[M, L], v: f32[L, D]) -> (y: f32[M, D], total: f32[M]) {{
  t[i < M, j < L] = s[i, j] if {mask} else -inf;
  top[i < M] = max(t[i, j] for j < L);
  e[i < M, j < L] = exp(t[i, j] - top[i]);
  total[i] = sum(e[i, j] for j < L);
  y[i, d] = sum(e[i, j] / total[i] * v[j, d] for j < L);
}}"""


@pytest.mark.parametrize("spoilt", [None, np.inf, np.nan])
@pytest.mark.parametrize("length", [150, (0, 300)])
@pytest.mark.parametrize("mask", ["j <= i + 80", "i - 20 <= j < i - 3", "abs(i - j) < 9"])
def test_scores_of_minus_infinity_are_skipped_but_keep_their_nans(mask, length, spoilt):
    rng = np.random.default_rng(0)
    s, v = rng.standard_normal((90, 150), np.float32), rng.standard_normal((150, 5), np.float32)
    s[30, 25], s[40], s[50, 45] = np.nan, -np.inf, np.inf
    if spoilt:
        v[60, 2] = v[149, 3] = spoilt
    text = MASKED.format(mask=mask)
    kernel = tw.compile(text, sizes={"M": 90, "L": length, "D": 5})
    assert 'rewrite("skip_masked_scores"' in kernel.source("schedule")
    for got, right in zip(kernel(s, v), tw.compile(text, target="interp")(s, v), strict=True):
        assert_allclose(got, right, atol=1e-5)


@pytest.mark.parametrize("scale", [2, np.inf])
def test_a_masked_weight_may_have_a_factor_of_no_index(scale):
    body = "y[i] = sum(c * exp(s[i, j] if j <= i + 130 else -inf) for j < L);"
    text = f"kernel f(s: f32[M, L], c: f32) -> (y: f32[M]) {{ {body} }}"
    inputs = np.random.default_rng(0).standard_normal((40, 150), np.float32), np.float32(scale)
    assert_allclose(tw.compile(text)(*inputs), tw.compile(text, target="interp")(*inputs), 1e-5)
