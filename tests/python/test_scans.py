"""Scans along several axes, backwards and of several tensors, against plain loops in Python."""

import re

import numpy as np
import pytest
from samples import check_schedule, guarded, whole

import tilewright as tw

DTW = """kernel dtw(a: f32[B, N], b: f32[B, M]) -> (y: f32[B]) {
  d[p < B, i < N, j < M] = abs(a[p, i] - b[p, j]) + (0 if i == 0 and j == 0 else min(
      d[p, i - 1, j] if i > 0 else inf, d[p, i, j - 1] if j > 0 else inf,
      d[p, i - 1, j - 1] if i > 0 and j > 0 else inf));
  y[p] = d[p, N - 1, M - 1];
}"""
FLAT_DTW = """kernel dtw(a: f32[B, N], b: f32[B, M]) -> (y: f32[B]) {
  d[p < B, t < N * M] = abs(a[p, t // M] - b[p, t % M]) + (0 if t == 0 else min(
      d[p, t - M] if t >= M else inf, d[p, t - 1] if t % M > 0 else inf,
      d[p, t - M - 1] if t >= M and t % M > 0 else inf));
  y[p] = d[p, N * M - 1];
}"""
GOTOH = """kernel gotoh(a: u8[B, N], b: u8[B, M]) -> (best: i32[B]) {
  e[p < B, i < N + 1, j < M + 1] = max(e[p, i, j - 1] - 1, h[p, i, j - 1] - 3) if j > 0 else 0;
  f[p < B, i < N + 1, j < M + 1] = max(f[p, i - 1, j] - 1, h[p, i - 1, j] - 3) if i > 0 else 0;
  h[p < B, i < N + 1, j < M + 1] = 0 if i == 0 or j == 0 else max(0, e[p, i, j], f[p, i, j],
      h[p, i - 1, j - 1] + i32(2 if a[p, i - 1] == b[p, j - 1] else -1));
  best[p] = max(h[p, i, j] for i < N + 1, j < M + 1);
}"""
SUMMED_AREA = """kernel area(x: i32[B, N, M]) -> (s: i32[B, N, M]) {
  s[p, i, j] = x[p, i, j] + (s[p, i - 1, j] if i > 0 else 0) + (s[p, i, j - 1] if j > 0 else 0)
      - (s[p, i - 1, j - 1] if i > 0 and j > 0 else 0);
}"""
MAMBA = """kernel mamba(u: f32[T, D], a: f32[D, N], b: f32[T, N], c: f32[T, N]) -> (y: f32[T, D]) {
  h[t < T, d < D, n < N] = u[t, d] * b[t, n] + (a[d, n] * h[t - 1, d, n] if t > 0 else 0);
  y[t, d] = u[t, d] + sum(h[t, d, n] * c[t, n] for n < N);
}"""
RETURNS = """kernel returns(reward: f32[B, T], keep: f32[B, T]) -> (g: f32[B, T]) {
  g[b, t] = reward[b, t] + (keep[b, t] * g[b, t + 1] if t + 1 < T else 0);
}"""
LSTM = """kernel lstm(x: f32[B, T, 4 * H], r: f32[H, 4 * H]) -> (h: f32[B, T, H]) {
  g[b < B, t < T, j < 4 * H] =
      x[b, t, j] + (sum(h[b, t - 1, k] * r[k, j] for k < H) if t > 0 else 0);
  c[b < B, t < T, j < H] = sigmoid(g[b, t, j]) * tanh(g[b, t, H + j])
      + (sigmoid(g[b, t, 2 * H + j]) * c[b, t - 1, j] if t > 0 else 0);
  h[b, t, j] = sigmoid(g[b, t, 3 * H + j]) * tanh(c[b, t, j]);
}"""


def run(text, target, *inputs, **options):
    return tw.compile(text, target=target, **options)(*(guarded(array) for array in inputs))


def dtw(a, b):
    d = np.full((a.shape[1] + 1, b.shape[1] + 1, len(a)), np.inf)
    d[0, 0] = 0
    for i, j in np.ndindex(a.shape[1], b.shape[1]):
        d[i + 1, j + 1] = abs(a[:, i] - b[:, j]) + np.min([d[i, j], d[i, j + 1], d[i + 1, j]], 0)
    return d[-1, -1]


def gotoh(a, b):
    e, f, h = np.zeros((3, a.shape[1] + 1, b.shape[1] + 1, len(a)), np.int32)
    for i, j in np.ndindex(h.shape[:2]):
        e[i, j] = np.maximum(e[i, j - 1] - 1, h[i, j - 1] - 3) if j else 0
        f[i, j] = np.maximum(f[i - 1, j] - 1, h[i - 1, j] - 3) if i else 0
        if i and j:
            match = h[i - 1, j - 1] + np.where(a[:, i - 1] == b[:, j - 1], 2, -1)
            h[i, j] = np.max([e[i, j], f[i, j], match], 0).clip(0)
    return h.max((0, 1))


def returns(reward, keep):
    g = reward.copy()
    for t in reversed(range(g.shape[1] - 1)):
        g[:, t] += keep[:, t] * g[:, t + 1]
    return g


def scratch_elements(text, **sizes):
    lowered = tw.compile(text, sizes=sizes, threads=2).source("lowered")
    return sum(map(int, re.findall(r"allocate [^:]+: \w+\[(\d+)\]", lowered)))


# With few long rows it goes by diagonals, with many in lanes, and else in scalar chains.
SHAPES = [(1, 1, 1), (3, 1, 7), (2, 9, 1), (1, 13, 11), (37, 6, 9), (2, 67, 53)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("text", [DTW, FLAT_DTW], ids=["two axes", "flattened"])
def test_time_warping(text, shape, target):
    a, b = whole(shape[0], shape[1]), whole(shape[0], shape[2], seed=1)
    sizes = dict(zip("BNM", shape, strict=True))
    np.testing.assert_array_equal(run(text, target, a, b, sizes=sizes), dtw(a, b))


@pytest.mark.parametrize("shape", SHAPES)
def test_three_tables_that_read_one_another(shape, target):
    a, b = (abs(whole(shape[0], n, seed=n)).astype(np.uint8) for n in shape[1:])
    np.testing.assert_array_equal(run(GOTOH, target, a, b), gotoh(a, b))


def test_scans_along_two_axes_run_anywhere(anywhere):
    a, b = abs(whole(5, 12)), abs(whole(5, 9))
    np.testing.assert_array_equal(run(DTW, anywhere, a, b), dtw(a, b))
    a, b = a.astype(np.uint8), b.astype(np.uint8)
    np.testing.assert_array_equal(run(GOTOH, anywhere, a, b), gotoh(a, b))


@pytest.mark.parametrize("text", [DTW, FLAT_DTW], ids=["two axes", "flattened"])
@pytest.mark.parametrize("rows", [2, 20])
def test_one_kernel_serves_a_range_of_lengths(text, rows):
    kernel = tw.compile(text, sizes={"B": (1, rows), "N": (1, 90), "M": (1, 90)})
    for count, n, m in [(1, 1, 1), (rows, 3, 70), (2, 60, 17)]:
        a, b = whole(count, n), whole(count, m, seed=1)
        np.testing.assert_array_equal(kernel(guarded(a), guarded(b)), dtw(a, b))


@pytest.mark.parametrize("shape", [(1, 23, 18), (19, 5, 150), (2, 0, 3)])
def test_a_summed_area_table(shape, anywhere):
    x = whole(*shape, dtype=np.int32)
    np.testing.assert_array_equal(run(SUMMED_AREA, anywhere, x), x.cumsum(1).cumsum(2))


def test_sweeps_of_gauss_seidel(anywhere):
    text = """kernel relax[K = 3](x: f64[N, M]) -> (y: f64[N, M]) {
      u[k < K + 1, i < N, j < M] = x[i, j] if k == 0 or i == 0 or j == 0 or i == N - 1 or j == M - 1
          else (u[k, i - 1, j] + u[k, i, j - 1] + u[k - 1, i + 1, j] + u[k - 1, i, j + 1]) / 4;
      y[i, j] = u[K, i, j];
    }"""
    x = whole(11, 14, dtype=np.float64)
    u = x.copy()
    for _, i, j in np.ndindex(3, 9, 12):
        u[i + 1, j + 1] = (u[i, j + 1] + u[i + 1, j] + u[i + 2, j + 1] + u[i + 1, j + 2]) / 4
    np.testing.assert_array_equal(run(text, anywhere, x), u)


@pytest.mark.parametrize("shape", [(1, 1), (1, 333), (3, 70), (21, 5), (43, 333)])
def test_discounted_returns(shape, anywhere):
    reward, keep = whole(*shape), np.sign(whole(*shape, seed=1))
    np.testing.assert_array_equal(run(RETURNS, anywhere, reward, keep), returns(reward, keep))


def test_back_substitution(anywhere):
    text = """kernel solve(a: f32[N, N], b: f32[N]) -> (x: f32[N]) {
      x[i] = (b[i] - sum(a[i, j] * x[j] for i + 1 <= j < N)) / a[i, i];
    }"""
    a, b = whole(50, 50) / 16 + 4 * np.eye(50, dtype=np.float32), whole(50)
    np.testing.assert_allclose(run(text, anywhere, a, b), np.linalg.solve(np.triu(a), b), atol=1e-5)


def test_a_cholesky_factor(anywhere):
    text = """kernel factor(a: f64[N, N]) -> (l: f64[N, N]) {
      rest[i < N, j < N] = a[i, j] - sum(l[i, k] * l[j, k] for k < j) if j <= i else 0;
      l[i, j] = rest[i, j] / l[j, j] if j < i else sqrt(rest[i, j]);
    }"""
    root = whole(13, 13, dtype=np.float64)
    a = root @ root.T + np.eye(13)
    np.testing.assert_allclose(run(text, anywhere, a), np.linalg.cholesky(a), atol=1e-9)


def test_one_axis_may_go_backwards_and_another_forwards(anywhere):
    text = """kernel chain[N = 6](size: i64[N + 1]) -> (y: i64) {
      cost[i < N, j < N] = min(cost[i, k] + cost[k + 1, j] + size[i] * size[k + 1] * size[j + 1]
                               for i <= k < j) if i < j else 0;
      y = cost[0, N - 1];
    }"""
    assert run(text, anywhere, np.int64([30, 35, 15, 5, 10, 20, 25])) == 15125


@pytest.mark.parametrize("shape", [(1, 6, 5), (5, 9, 24)])
def test_long_short_term_memory(shape, anywhere):
    rows, steps, hidden = shape
    x, r = whole(rows, steps, 4 * hidden) / 4, whole(hidden, 4 * hidden) / 16
    h, c = np.zeros((rows, steps + 1, hidden)), 0
    for t in range(steps):
        admit, fresh, keep, show = np.split(x[:, t] + h[:, t] @ r, 4, 1)
        c = np.tanh(fresh) / (1 + np.exp(-admit)) + c / (1 + np.exp(-keep))
        h[:, t + 1] = np.tanh(c) / (1 + np.exp(-show))
    np.testing.assert_allclose(run(LSTM, anywhere, x, r, sizes={"H": hidden}), h[:, 1:], atol=1e-5)


@pytest.mark.parametrize("rows", [1, 19])
def test_tensors_of_a_scan_may_differ_in_type_rank_and_length(rows, anywhere):
    text = """kernel track(z: f64[B, T]) -> (x: f64[B, T + 1], alarms: i32[B]) {
      high[b < B, t < T] = x[b, t] > 1 or (t > 0 and high[b, t - 1] and x[b, t] > 0);
      twice[b < B, t < T] = 2 * z[b, t];
      alarms[b] = sum(i32(high[b, t]) for t < T);
      gain[t < T, b < B, k < 2] = 0.25 * k if high[b, t] else 0.25;
      x[b, t] = x[b, t - 1] + sum(gain[t - 1, b, k] for k < 2) * (twice[b, t - 1] - x[b, t - 1])
          if t > 0 else 0;
    }"""
    z = whole(rows, 12, dtype=np.float64)
    x, high = np.zeros((rows, 13)), np.zeros((rows, 13), bool)
    for t in range(12):
        high[:, t] = (x[:, t] > 1) | (high[:, t - 1] & (x[:, t] > 0))
        x[:, t + 1] = x[:, t] + np.where(high[:, t], 0.25, 0.5) * (2 * z[:, t] - x[:, t])
    tracked, alarms = run(text, anywhere, z)
    np.testing.assert_array_equal(tracked, x)
    np.testing.assert_array_equal(alarms, high.sum(1))


def test_a_tensor_may_read_the_same_step_of_a_later_one(anywhere):
    text = """kernel swing(push: i32[T]) -> (x: i32[T], v: i32[T]) {
      x[t] = v[t] + (x[t - 1] if t > 0 else 0);
      v[t] = push[t] + (v[t - 1] - x[t - 1] if t > 0 else 0);
    }"""
    push = whole(20, dtype=np.int32)
    x, v = np.zeros((2, 21), np.int32)
    for t in range(20):
        v[t + 1] = push[t] + v[t] - x[t]
        x[t + 1] = x[t] + v[t + 1]
    np.testing.assert_array_equal(run(text, anywhere, push), [x[1:], v[1:]])


def test_each_step_may_hold_scans_of_its_own(anywhere):
    text = """kernel sweeps[T = 4](x: i64[B, N]) -> (y: i64[B, N]) {
      up[b < B, t < T, i < N] =
          (down[b, t - 1, i] if t > 0 else x[b, i]) + (up[b, t, i - 1] if i > 0 else 0);
      down[b < B, t < T, i < N] = up[b, t, i] - (down[b, t, i + 1] if i + 1 < N else 0);
      y[b, i] = down[b, T - 1, i];
    }"""
    x = whole(9, 7, dtype=np.int64)
    y = x.copy()
    for _ in range(4):
        y = y.cumsum(1)
        for i in reversed(range(6)):
            y[:, i] -= y[:, i + 1]
    np.testing.assert_array_equal(run(text, anywhere, x), y)


@pytest.mark.parametrize("shape", [(9, 5, 3), (150, 141, 16)])
def test_a_reader_takes_each_step_as_it_comes(shape, target):
    steps, width, states = shape
    u, a = whole(steps, width), np.sign(whole(width, states))
    b, c = whole(steps, states, seed=1), whole(steps, states, seed=2)
    h, y = 0, u.copy()
    for t in range(steps):
        h = a * h + np.outer(u[t], b[t])
        y[t] += h @ c[t]
    np.testing.assert_array_equal(run(MAMBA, target, u, a, b, c), y)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (MAMBA, {"T": 8192, "D": 5120, "N": 16}),
        (DTW, {"B": 1, "N": 20000, "M": 20000}),
        (DTW, {"B": 64, "N": 3000, "M": 3000}),
        (FLAT_DTW, {"B": 1, "N": 20000, "M": 20000}),
        (GOTOH, {"B": 1, "N": 20000, "M": 20000}),
        (GOTOH, {"B": 1000, "N": 1000, "M": 1000}),
        (LSTM, {"B": 4, "T": 100000, "H": 64}),
    ],
)
def test_only_the_steps_that_are_still_needed_are_kept(text, sizes):
    assert 0 < scratch_elements(text, **sizes) < 1 << 20


def test_a_check_in_one_tensor_fails_only_the_results_that_reach_it(anywhere):
    text = """kernel f(x: f32[N], k: i64[T], last: i64) -> (y: f32) {
      a[t < T] = b[t - 1] + 1 if t > 0 else 0;
      b[t < T] = a[t] + x[k[t]];
      y = a[last];
    }"""
    kernel = tw.compile(text, target=anywhere)
    x, k = np.float32([1, 10]), np.int64([0, 1, 7, 0, 1])
    assert kernel(x, k, 2) == 13
    with pytest.raises(tw.Error, match=r"'k\[t\]' is out of range"):
        kernel(x, k, 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[t < N] = y[t] + 1; y[t] = a[t];", r"'y\[t\]' reads a tensor that depends on it"),
        (
            "a[t < N] = y[t - 1] if t > 0 else x[t]; y[t] = a[t + 1] if t + 1 < N else 0;",
            "no axis has all the reads of this scan going the same way",
        ),
        ("a = y[0]; y[t] = a;", "'a' has no axis along which to take steps"),
        ("a[t < N] = y[t]; y[t] += a[t] for t < N;", "'y' is a scatter"),
        ("a[t < N] = b[t]; b[t < N] = x[t]; y[t] = a[t];", "'b' is read before it is defined"),
    ],
)
def test_what_cannot_be_run_is_refused(body, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(f"kernel f(x: f32[N]) -> (y: f32[N]) {{ {body} }}", sizes={"N": 8})


def test_two_axes_may_be_tiled_if_no_read_goes_forward_along_either():
    s = tw.Schedule(SUMMED_AREA, sizes={"B": 2, "N": 10, "M": 11})
    p, i, j = s.loops(s.block("s"))
    (rows, row), (columns, column) = s.split(i, [None, 4]), s.split(j, [None, 3])
    s.reorder(columns, rows, column, row)
    for loop in (rows, columns):
        with pytest.raises(tw.ScheduleError, match="must run in order"):
            s.parallel(loop)
    s.parallel(p)
    x = whole(2, 10, 11, dtype=np.int32)
    check_schedule(s, [x], [x.cumsum(1).cumsum(2).astype(np.int32)])

    slanted = SUMMED_AREA.replace("j - 1] if i > 0 and j > 0", "j + 1] if i > 0 and j + 1 < M")
    s = tw.Schedule(slanted, sizes={"B": 2, "N": 10, "M": 11})
    _, i, j = s.loops(s.block("s"))
    with pytest.raises(tw.ScheduleError, match="must run in order"):
        s.reorder(j, i)


def test_an_output_may_be_copied_from_a_ring_of_steps():
    s = tw.Schedule(RETURNS, sizes={"B": 3, "T": 50})
    copy = s.cache_steps(s.block("g"))
    chunks, _ = s.split(s.loops(s.block("g"))[1], [None, 8])
    s.reverse_compute_at(copy, chunks)
    assert "g_steps: f32[24]" in tw.compile(s).source("lowered")
    reward, keep = whole(3, 50), np.sign(whole(3, 50, seed=1))
    check_schedule(s, [reward, keep], [returns(reward, keep)])


@pytest.mark.parametrize("shape", [(3000, 60), (60, 3000), (1, 70), (70, 1), (90, 90)])
def test_diagonals_take_the_memory_of_the_table_whichever_side_is_longer(shape):
    text = DTW.replace("y: f32[B]", "y: f32[B, M]").replace(
        "y[p] = d[p, N - 1, M - 1];", "y[p, j] = d[p, N - 1, j] + d[p, N // 2, j];"
    )
    kernel = tw.compile(text, sizes={"B": 1, "N": (1, 5000), "M": (1, 5000)})
    assert "wavefronts" in kernel.source("schedule")
    a, b = whole(1, shape[0]), whole(1, shape[1], seed=1)
    plain = tw.compile(tw.Schedule(text, sizes={"B": 1, "N": shape[0], "M": shape[1]}))
    np.testing.assert_array_equal(kernel(a, b), plain(a, b))
    assert kernel.scratch_bytes(a, b) < 10 * a.size * b.size + 10**5


def test_a_first_step_that_is_written_apart_copies_no_more():
    text = """kernel f(x: f32[B, T], a: f32[B, T]) -> (h: f32[B, T]) {
      h[b, t] = tanh(a[b, t]) * x[b, t] if t == 0 else tanh(a[b, t]) * x[b, t] + h[b, t - 1] / 2;
    }"""
    x = whole(64, 20_000)
    assert tw.compile(text, threads=2).scratch_bytes(x, x) < x.nbytes / 20


def test_threads_inside_the_steps_find_what_the_last_step_left():
    text = """kernel f(x: f32[9, 40]) -> (y: f32[9, 40]) {
      h[t < 9, d < 40] = x[t, d] + (h[t - 1, (d + 1) % 40] if t > 0 else 0);
      y[t, d] = 2 * h[t, d];
    }"""
    s = tw.Schedule(text, threads=3)
    _, d = s.loops(s.block("h"))
    s.reverse_compute_at(s.block("y"), d)
    s.parallel(d)
    x = whole(9, 40)
    h = x.copy()
    for t in range(1, 9):
        h[t] += np.roll(h[t - 1], -1)
    check_schedule(s, [x], [2 * h])


def test_a_reader_takes_a_window_across_the_lanes(target):
    text = """kernel f(x: f32[T, N]) -> (total: f32[T, N], y: f32[T, N]) {
      total[t, j] = x[t, j] + (total[t - 1, j] if t > 0 else 0);
      y[t, j] = max(total[t, k] for max(j - 2, 0) <= k < j + 1);
    }"""
    x = whole(36, 20)
    total = x.cumsum(0)
    y = np.stack([total[:, max(j - 2, 0) : j + 1].max(1) for j in range(20)], 1)
    np.testing.assert_array_equal(run(text, target, x, sizes={"T": 36, "N": 20}), [total, y])
