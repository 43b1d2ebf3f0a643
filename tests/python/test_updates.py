"""Updates, scatters, ragged loops, scans and sorts, against NumPy on every kind of target."""

from dataclasses import replace

import numpy as np
import pytest
from samples import ROOT, guarded, whole

import tilewright as tw
from bench.rows import load_rows
from bench.updates import inputs_of, results_of

SMALL = {"H": 3, "T": 150, "D": 37, "L": 45, "M": 21, "N": 333, "P": 400, "V": 50, "K": 7}
EXAMPLES = {row.operator: row for row in load_rows() if row.group == "updates"}


def example(name, **options):
    return tw.compile(ROOT / f"workloads/updates/{name}.tw", **options)


def check_example(kernel, row):
    inputs = inputs_of(row)
    expected = results_of(row, inputs)
    inputs = {name: guarded(array) for name, array in inputs.items()}
    returned = kernel(*inputs.values())
    results = [inputs[name] for name in row.inouts()] or [returned]
    for result, right in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, right, rtol=1e-4, atol=1e-5 * np.abs(right).max())


def small(name, **sizes):
    row = EXAMPLES[name]
    return replace(row, sizes={size: (SMALL | sizes)[size] for size in row.sizes})


def test_every_example_is_in_the_benchmark():
    assert {path.stem for path in (ROOT / "workloads/updates").glob("*.tw")} == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, anywhere):
    row = small(name)
    check_example(example(name, sizes=row.sizes, target=anywhere), row)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_on_several_threads(name):
    row = small(name, N=5000 if name == "embedding_gradient" else 70001, D=200, P=30000, T=300)
    kernel = example(name, sizes=row.sizes, threads=3)
    assert name == "append" or "parallel" in kernel.source("schedule")
    check_example(kernel, row)


def test_the_last_write_wins(anywhere):
    text = """kernel f[B](k: i32[N], x: f32[N, D]) -> (y: f32[B, D]) {
      y[k[i], d] = x[i, d] for i < N, d < D;
    }"""
    k, x = np.arange(3000, dtype=np.int32) * 7 % 11, whole(3000, 130)
    expected = np.zeros((13, 130), np.float32)
    for i, row in enumerate(k):
        expected[row] = x[i]
    np.testing.assert_array_equal(
        tw.compile(text, sizes={"B": 13}, target=anywhere)(k, x), expected
    )


@pytest.mark.parametrize(
    ("assignment", "ufunc", "start"),
    [
        ("+=", np.add, 0),
        ("*=", np.multiply, 1),
        ("max=", np.maximum, -np.inf),
        ("min=", np.minimum, np.inf),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_an_output_starts_from_the_identity(assignment, ufunc, start, dtype, target):
    text = f"""kernel f(k: i64[N], x: f32[N]) -> (y: {dtype}[9]) {{
      y[k[i]] {assignment} x[i] for i < N;
    }}"""
    k, x = np.arange(20) % 7, whole(20)
    x[3] = np.nan
    expected = np.full(9, start, np.float32)
    with np.errstate(invalid="ignore"):
        ufunc.at(expected, k, x)
    np.testing.assert_array_equal(tw.compile(text, target=target)(k, x), expected)


def test_a_narrow_float_is_summed_in_single_precision(target):
    text = "kernel f(inout y: f16[2], k: u8[N]) -> () { y[k[i]] += 1 for i < N; }"
    y = np.array([8, 0.1], np.float16)
    tw.compile(text, target=target)(y, np.zeros(4088, np.uint8))
    assert y.tobytes() == np.array([4096, 0.1], np.float16).tobytes()


def test_earlier_definitions_see_old_values_and_later_ones_new(anywhere):
    text = """kernel f(inout x: f32[N, N], inout n: i32) -> (y: f32[N, N]) {
      turned[i < N, j < N] = x[j, i] + f32(n);
      x[i, j] = x[i, j] - turned[i, j];
      n = n + 1;
      y[i, j] = turned[i, j] + 10 * x[j, i] + f32(n);
    }"""
    old, n = whole(40, 40), np.array(3, np.int32)
    x = old.copy()
    y = tw.compile(text, target=anywhere)(x, n)
    assert n == 4
    np.testing.assert_array_equal(x, old - old.T - 3)
    np.testing.assert_array_equal(y, old.T + 3 + 10 * x.T + 4)


def test_a_cache_keeps_its_own_length(anywhere):
    text = """
    kernel push(inout cache: f32[T, D], inout n: i64, rows: f32[S, D]) -> (total: f32[D]) {
      cache[n + s, d] = rows[s, d] for s < S, d < D;
      n = n + S;
      total[d] = sum(cache[t, d] for t < n);
    }"""
    kernel = tw.compile(text, target=anywhere)
    cache, n, rows = np.full((7, 20), np.nan, np.float32), np.array(0), whole(3, 20)
    for calls in (1, 2):
        np.testing.assert_array_equal(kernel(cache, n, rows), calls * rows.sum(0))
    with pytest.raises(tw.Error, match=r"out of range for (dimension 0 of )?'cache'"):
        kernel(cache, n, rows)


@pytest.mark.parametrize("bad", [-1, 5, 2**31 - 1, -(2**31)])
def test_an_index_out_of_range_fails_the_call(bad, anywhere):
    caches = [guarded(whole(2, 5, 8)), guarded(whole(2, 5, 8), "start")]
    with pytest.raises(tw.Error, match=r"append.tw:(3:11|4:13): the index 'at' is out of range"):
        example("append", target=anywhere)(*caches, whole(2, 8), whole(2, 8), bad)
    with pytest.raises(tw.Error, match="'token\\[i\\]' is out of range"):
        example("embedding_gradient", target=anywhere)(
            guarded(whole(5, 8)), np.array([0, bad, 1]), whole(3, 8)
        )


@pytest.mark.parametrize("room", [0, 1])
def test_the_index_into_a_tiny_target_is_still_checked(room, target):
    with pytest.raises(tw.Error, match="out of range"):
        example("embedding_gradient", target=target)(whole(room, 8), np.array([room]), whole(1, 8))


@pytest.mark.parametrize("start", [[0, 2, 5], [-1, 2, 4], [0, 2**31 - 1, 4]])
def test_a_bound_out_of_range_fails_the_call(start, anywhere):
    kernel = example("sparse_matvec", sizes={"M": 2}, target=anywhere)
    arrays = np.array(start, np.int32), np.zeros(4, np.int32), whole(4), whole(3)
    with pytest.raises(tw.Error, match="the bounds of 'p' are out of range for 'v'"):
        kernel(*map(guarded, arrays))


def test_an_empty_range_reads_nothing(target):
    kernel = example("sparse_matvec", sizes={"M": 3}, target=target)
    start = np.array([9, 9, 1, 3], np.int32)
    y = kernel(
        start, np.array([7, 0, 1], np.int32), np.float32([np.nan, 2, 3]), np.float32([1, 10])
    )
    np.testing.assert_array_equal(y, [0, 0, 32])


def test_what_lies_past_the_live_part_does_not_matter(target):
    row = small("decode_attention")
    inputs = inputs_of(row)
    [expected] = results_of(row, inputs)
    inputs["keys"][:, inputs["live"] :] = np.nan
    inputs["values"][:, inputs["live"] :] = np.inf
    np.testing.assert_allclose(
        example("decode_attention", target=target)(*inputs.values()), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("sum(k * k for a[i] <= k < b[i])", lambda x, a, b: sum(k * k for k in range(a, b))),
        ("sum(x[a[i] + k] for k < b[i] - a[i])", lambda x, a, b: x[a:b].sum()),
        ("sum(x[k // 4] for k < b[i])", lambda x, a, b: x[np.arange(b) // 4].sum()),
        ("sum(x[k % 3] for k < b[i])", lambda x, a, b: x[np.arange(b) % 3].sum()),
        (
            "sum(x[l] for k < b[i], a[i] <= l < k)",
            lambda x, a, b: sum(x[a:k].sum() for k in range(b)),
        ),
        ("argmin(x[k] for b[i] <= k < N)", lambda x, a, b: b + x[b:].argmin()),
        ("max(x[k] for i <= k < i + 3)", None),
    ],
)
def test_ragged_bounds(term, expected, anywhere):
    text = f"kernel f(x: i64[N], a: i32[M], b: i32[M]) -> (y: i64[M]) {{ y[i] = {term}; }}"
    x, a, b = whole(40, dtype=np.int64), np.int32([0, 3, 9, 20, 5]), np.int32([39, 3, 30, 2, 6])
    right = [expected(x, a[i], b[i]) if expected else x[i : i + 3].max() for i in range(5)]
    np.testing.assert_array_equal(tw.compile(text, target=anywhere)(x, a, b), right)


def test_an_empty_ragged_argmax_fails_the_call(target):
    text = "kernel f(x: f32[N], n: i32) -> (y: i64) { y = argmax(x[k] for k < n); }"
    with pytest.raises(tw.Error, match="has no answer"):
        tw.compile(text, target=target)(whole(5), 0)


def test_a_scan_may_read_itself_inside_a_reduction(anywhere):
    text = """kernel rnn(x: f32[B, T, D], w: f32[D, D]) -> (h: f32[B, T, D]) {
      h[b, t, d] = tanh(x[b, t, d] + (sum(h[b, t - 1, k] * w[k, d] for k < D) if t > 0 else 0));
    }"""
    x, w = whole(3, 9, 33) / 4, whole(33, 33) / 32
    h = np.tanh(x.astype(np.float64))
    for t in range(1, 9):
        h[:, t] = np.tanh(x[:, t] + h[:, t - 1] @ w)
    np.testing.assert_allclose(tw.compile(text, target=anywhere)(x, w), h, atol=1e-5)


def test_forward_substitution(anywhere):
    text = """kernel solve(a: f32[N, N], b: f32[N]) -> (x: f32[N]) {
      x[i] = (b[i] - sum(a[i, j] * x[j] for j < i)) / a[i, i];
    }"""
    a, b = whole(50, 50) / 16 + 4 * np.eye(50, dtype=np.float32), whole(50)
    np.testing.assert_allclose(
        tw.compile(text, target=anywhere)(a, b), np.linalg.solve(np.tril(a), b), atol=1e-5
    )


def test_a_scan_gives_the_places_of_a_scatter(anywhere):
    text = """kernel compact(x: i32[N]) -> (y: i32[N + 1]) {
      kept[i < N] = i32(x[i] > 0) + (kept[i - 1] if i > 0 else 0);
      y[kept[i] if x[i] > 0 else 0] max= x[i] for i < N;
    }"""
    x = whole(300, dtype=np.int32)
    y = tw.compile(text, target=anywhere)(x)
    np.testing.assert_array_equal(y[1 : 1 + (x > 0).sum()], x[x > 0])


@pytest.mark.parametrize("dtype", ["f32", "f16", "i8", "u64", "bool"])
@pytest.mark.parametrize(("count", "places"), [(1, 1), (200, 200), (1000, 3), (1000, 77)])
def test_a_sort_is_stable_and_nan_is_largest(dtype, count, places, target):
    text = f"""kernel f[K](x: {dtype}[N]) -> (up: i64[K], down: i64[K]) {{
      up[r] = argsort(x[j] for j < N)[r];
      down[r] = argsort_descending(x[j] for j < N)[r];
    }}"""
    kind = {"f32": "f4", "f16": "f2", "i8": "i1", "u64": "u8", "bool": "?"}[dtype]
    x = (whole(count, dtype=np.int64) * whole(count, seed=1, dtype=np.int64)).astype(kind)
    if x.dtype.kind == "f":
        x[5::90], x[7::110], x[9::50] = np.nan, np.inf, -0.0
    up, down = tw.compile(text, sizes={"K": places}, target=target)(x)
    np.testing.assert_array_equal(up, np.argsort(x, kind="stable")[:places])
    np.testing.assert_array_equal(
        down, (count - 1 - np.argsort(x[::-1], kind="stable"))[::-1][:places]
    )


@pytest.mark.parametrize("step", [1, -1])
def test_terms_that_are_in_order_already(step):
    x = np.arange(5000, dtype=np.float32)[None, ::step].copy()
    np.testing.assert_array_equal(example("top_k", sizes={"K": 40})(x), np.argsort(-x)[:, :40])
