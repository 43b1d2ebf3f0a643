"""Results that read the same large tensors are computed in one pass over them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import decisions

import tilewright as tw


def norm_gradients(x, g):
    scale = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1)
    return scale * (g - x * (g * x).mean(1, keepdims=True)), (g * x * scale).sum(0), g.sum(0)


# The results, their definitions, and a reference. Each kernel takes x[M, N] and g[M, N].
CASES = {
    "rows and columns": (
        "r: T[M], c: T[N]",
        "r[i] = sum(x[i, j] for j < N); c[j] = sum(x[i, j] for i < M) / M;",
        lambda x, g: (x.sum(1), x.mean(0)),
    ),
    "statistics": (
        "m: T[M], v: T[M], lo: T[M], at: i64[M]",
        """m[i] = sum(x[i, j] for j < N) / N; v[i] = sum((x[i, j] - m[i]) ** 2 for j < N) / N;
        lo[i] = min(x[i, j] for j < N); at[i] = argmax(x[i, j] for j < N);""",
        lambda x, g: (x.mean(1), x.var(1), x.min(1), x.argmax(1)),
    ),
    "totals": (
        "s: T, hi: T, c: T[N]",
        """s = sum(x[i, j] ** 2 for i < M, j < N); hi = max(x[i, j] for j < N, i < M);
        c[j] = min(x[i, j] for i < M);""",
        lambda x, g: ((x * x).sum(), x.max(), x.min(0)),
    ),
    "elementwise": (
        "a: T[M, N], b: T[M, N]",
        """t[i < M, j < N] = tanh(x[i, j]);
           a[i, j] = t[i, j] * g[i, j]; b[i, j] = a[i, j] - t[i, j];""",
        lambda x, g: (np.tanh(x) * g, np.tanh(x) * (g - 1)),
    ),
    "gradients of a norm": (
        "dx: T[M, N], dw: T[N], db: T[N]",
        """s[i < M] = rsqrt(sum(x[i, j] ** 2 for j < N) / N + 1);
        dw[j] = sum(g[i, j] * x[i, j] * s[i] for i < M);
        dx[i, j] = s[i] * (g[i, j] - x[i, j] * sum(g[i, k] * x[i, k] for k < N) / N);
        db[j] = sum(g[i, j] for i < M);""",
        norm_gradients,
    ),
    "there and back": (
        "y: T[N]",
        "t[i < M] = sum(x[i, j] * g[0, j] for j < N); y[j] = sum(x[i, j] * t[i] for i < M);",
        lambda x, g: [x.T @ (x @ g[0])],
    ),
    "triangle": (
        "r: T[M], c: T[N]",
        """r[i] = sum(x[i, j] if j <= i else 0 for j < N);
        c[j] = sum(x[i, j] if j <= i else 0 for i < M);""",
        lambda x, g: (np.tril(x).sum(1), np.tril(x).sum(0)),
    ),
}


def text_of(case, dtype="f32"):
    results, body, _ = CASES[case]
    return f"kernel f(x: T[M, N], g: T[M, N]) -> ({results}) {{ {body} }}".replace("T", dtype)


def assert_results(got, expected):
    for own, wanted in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        assert_allclose(own, wanted, atol=2e-5 * np.abs(wanted).max(initial=0))


def is_shared(kernel):
    return any(decisions(kernel, "share"))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("shape", "dtype", "threads"),
    [((1031, 1013), "f32", 3), ((9, 120_001), "f32", 2), ((70_001, 7), "f64", 1)],
)
def test_results(case, shape, dtype, threads):
    x, g = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype.replace("f", "float"))
    kernel = tw.compile(text_of(case, dtype), inputs={"x": x, "g": g}, threads=threads)
    assert is_shared(kernel) or shape[0] < 100
    assert_results(kernel(x, g), CASES[case][2](x.astype(float), g.astype(float)))


@pytest.mark.parametrize("case", ["rows and columns", "gradients of a norm"])
def test_open_sizes(case):
    kernel = tw.compile(text_of(case), sizes={"M": (1, 5000), "N": 4100}, threads=2)
    assert is_shared(kernel)
    for rows in (1, 2, 37, 515):
        x, g = np.random.default_rng(rows).standard_normal((2, rows, 4100), np.float32)
        assert_results(kernel(x, g), CASES[case][2](x.astype(float), g.astype(float)))


def test_small_tensors_are_left_alone():
    assert not is_shared(tw.compile(text_of("rows and columns"), sizes={"M": 64, "N": 64}))


def test_long_sums_stay_accurate_and_repeat_their_bits():
    x = np.full((400_000, 16), 0.1, np.float32)
    kernel = tw.compile(text_of("rows and columns"), inputs={"x": x, "g": x}, threads=2)
    assert is_shared(kernel)
    assert_allclose(kernel(x, x)[1], x[0], rtol=1e-6)
    x = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    assert_array_equal(kernel(x, x)[1], kernel(x, x)[1])


def test_an_inout_is_read_before_it_is_overwritten():
    text = """kernel f(inout x: f32[M, N]) -> (before: f32[N], after: f32[M]) {
      before[j] = sum(x[i, j] for i < M);
      x[i, j] = 2 * x[i, j] + 1;
      after[i] = sum(x[i, j] for j < N);
    }"""
    x = np.random.default_rng(0).integers(0, 9, (1100, 1000)).astype(np.float32)
    expected = x.sum(0), (2 * x + 1).sum(1)
    assert_results(tw.compile(text)(x), expected)


BACKWARD = """kernel f(g: f32[H, L, D], q: f32[H, L, D], k: f32[H, L, D], v: f32[H, L, D],
    lse: f32[H, L], delta: f32[H, L]) -> (dq: f32[H, L, D], dk: f32[H, L, D], dv: f32[H, L, D]) {{
  s[h < H, i < L, j < L] = sum(q[h, i, d] * k[h, j, d] for d < D);
  p[h < H, i < L, j < L] = exp({score} - lse[h, i]);
  dv[h, j, d] = sum(p[h, i, j] * g[h, i, d] if {mask} else 0 for i < L);
  ds[h < H, i < L, j < L] = p[h, i, j] * (sum(g[h, i, d] * v[h, j, d] for d < D) - delta[h, i]);
  dq[h, i, d] = 0.5 * sum(ds[h, i, j] * k[h, j, d] if {mask} else 0 for j < L);
  dk[h, j, d] = 0.5 * sum(ds[h, i, j] * q[h, i, d] if {mask} else 0 for i < L);
}}"""
FORMS = {
    "full": ("s[h, i, j]", "0 <= j", lambda s: s, lambda i, j: j >= 0),
    "causal": ("tanh(s[h, i, j])", "j <= i", np.tanh, lambda i, j: j <= i),
    "window": ("s[h, i, j]", "i - 70 < j <= i", lambda s: s, lambda i, j: (i - 70 < j) & (j <= i)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("heads", "length"), [(1, 1301), (5, 333), (2, (200, 9000))])
def test_the_gradients_of_attention(form, heads, length):
    score, mask, scored, taken = FORMS[form]
    sizes = {"H": heads, "L": length, "D": 12}
    kernel = tw.compile(BACKWARD.format(score=score, mask=mask), sizes=sizes, threads=2)
    length = length if isinstance(length, int) else 301
    rng = np.random.default_rng(0)
    g, q, k, v = 0.4 * rng.standard_normal((4, heads, length, 12), np.float32)
    lse, delta = rng.standard_normal((2, heads, length), np.float32)
    p = np.exp(scored(q.astype(float) @ k.swapaxes(1, 2)) - lse[..., None])
    p *= taken(*np.ogrid[:length, :length])
    ds = p * (g @ v.swapaxes(1, 2) - delta[..., None])
    expected = ds @ k / 2, ds.swapaxes(1, 2) @ q / 2, p.swapaxes(1, 2) @ g
    assert_results(kernel(g, q, k, v, lse, delta), expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("heads", "length", "depth"), [(8, 8192, 64), (1, 8192, 3), (8, (100, 8192), 64)]
)
def test_they_never_store_the_scores(form, heads, length, depth):
    score, mask, *_ = FORMS[form]
    sizes = {"H": heads, "L": length, "D": depth}
    kernel = tw.compile(BACKWARD.format(score=score, mask=mask), sizes=sizes, threads=2)
    rows = np.empty((heads, 8192, depth), np.float32)
    sums = np.empty((heads, 8192), np.float32)
    assert kernel.scratch_bytes(rows, rows, rows, rows, sums, sums) < 100e6
