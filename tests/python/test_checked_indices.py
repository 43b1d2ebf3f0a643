"""An index that is out of range fails a call exactly when a result depends on it."""

import numpy as np
import pytest
from model_builder import Builder

import tilewright as tw

PAGED = """kernel f(q: f32[B, D], keys: f32[P, D], table: i32[B, T], length: i32[B])
    -> (y: f32[B]) {
  s[b < B, t < T] = sum(q[b, d] * keys[table[b, t], d] for d < D);
  top[b < B] = max(s[b, t] for t < length[b]);
  y[b] = sum(exp(s[b, t] - top[b]) for t < length[b]);
}"""
GATHERED = """kernel f(x: f32[P], k: i32[N], n: i32) -> (y: f32[N]) {{
  g[i < N] = x[k[i]];
  y[i] = {};
}}"""
X = np.arange(1, 6, dtype=np.float32)


def wrong_at(position, count=20):
    k = np.ones(count, np.int32)
    k[position] = -1
    return k


@pytest.mark.parametrize("sizes", [{}, {"B": (1, 4), "T": (0, 64), "D": 32, "P": (0, 9)}])
def test_a_table_may_be_padded_past_its_length(anywhere, sizes):
    kernel = tw.compile(PAGED, target=anywhere, sizes=sizes)
    q, keys = np.ones((3, 32), np.float32), np.ones((9, 32), np.float32)
    length = np.int32([3, 37, 20])
    table = np.where(np.arange(64) < length[:, None], 5, -1).astype(np.int32)
    np.testing.assert_array_equal(kernel(q, keys, table, length), length)
    table[1, 36] = 9
    with pytest.raises(tw.Error, match=r"(?s):3:\d+: the index 'table\[b, t\]' is out of range"):
        kernel(q, keys, table, length)


@pytest.mark.parametrize(
    ("value", "used", "unused"),
    [
        ("g[i] if i32(i) < n else 0", 9, 10),
        ("g[i // 2]", 9, 10),
        ("1 if i32(i) < n and g[i] > 0 else 0", 9, 10),
        ("g[n] + 0 * g[0]", 0, 9),
        ("sum(g[j] for j < n)", 9, 10),
        ("f32(argsort(g[j] if j < 5 else 0 for j < N)[0])", 4, 5),
        ("(y[i - 1] if i > 0 else 0) + (g[i] if i % 2 == 0 else 0)", 18, 19),
        ("1 if g[i // 2] > 0 and i < 3 else 0", 9, 10),
    ],
)
def test_only_the_elements_that_a_result_reads_are_checked(anywhere, value, used, unused):
    kernel = tw.compile(GATHERED.format(value), target=anywhere)
    expected = kernel(X, np.ones(20, np.int32), np.int32(10))
    np.testing.assert_array_equal(kernel(X, wrong_at(unused), np.int32(10)), expected)
    with pytest.raises(tw.Error, match=r"'k\[i\]' is out of range"):
        kernel(X, wrong_at(used), np.int32(10))


def test_an_intermediate_that_nothing_reads_is_not_checked(target):
    text = GATHERED.format("1").replace("x[k[i]]", "sum(x[k[i]] for j < 3)")
    assert tw.compile(text, target=target)(X, wrong_at(0), np.int32(0)).sum() == 20


def test_an_empty_table_fails_only_if_it_is_read(anywhere):
    kernel = tw.compile(GATHERED.format("g[i] if i32(i) < n else 7"), target=anywhere)
    assert (kernel(X[:0], wrong_at(0), np.int32(0)) == 7).all()
    with pytest.raises(tw.Error, match="out of range"):
        kernel(X[:0], np.zeros(20, np.int32), np.int32(1))


def test_a_range_over_an_empty_tensor_is_checked(anywhere):
    text = "kernel f(x: f32[P], n: i32[N]) -> (y: f32[N]) { y[i] = sum(x[p] for p < n[i]); }"
    kernel = tw.compile(text, target=anywhere)
    assert not kernel(X[:0], np.int32([0, 0])).any()
    with pytest.raises(tw.Error, match="the bounds of 'p' are out of range"):
        kernel(X[:0], np.int32([0, 1]))


def test_a_constant_table_may_be_padded(anywhere):
    text = GATHERED.format("g[i] if i32(i) < n else 0")
    kernel = tw.compile(text, target=anywhere, constants={"x": X, "k": wrong_at(10)})
    assert kernel(np.int32(10)).sum() == 20
    with pytest.raises(tw.Error, match="out of range"):
        kernel(np.int32(11))


def test_an_empty_argmax_fails_only_if_it_is_read(target):
    text = """kernel f(x: f32[P], n: i32[N]) -> (y: i64[N]) {
      best[i < N] = argmax(x[p] for p < n[i]);
      y[i] = best[i] if n[i] > 0 or i == 2 else -1;
    }"""
    kernel = tw.compile(text, target=target)
    assert kernel(X, np.int32([0, 3, 1])).tolist() == [-1, 2, 0]
    with pytest.raises(tw.Error, match="'argmax' has no answer"):
        kernel(X, np.int32([0, 3, 0]))


def test_a_gather_that_is_used_whole_gets_no_further_stage():
    sizes = {"P": 5, "N": 20}
    assert "fault" not in str(tw.Schedule(GATHERED.format("g[i] + 1"), sizes=sizes))
    assert "g.fault" in str(tw.Schedule(GATHERED.format("g[i // 2]"), sizes=sizes))


BETWEEN = {
    "nothing": lambda b, rows: rows,
    "a product": lambda b, rows: b("MatMul", rows, b.random(8, 8)),
    "a norm": lambda b, rows: b.layer_norm(rows, 8),
    "reshapes": lambda b, rows: b(
        "Reshape", b.dense(b("Reshape", rows, [-1, 8]), 8, 8), [2, -1, 8]
    ),
}


@pytest.mark.parametrize("length", [6, "T"])
@pytest.mark.parametrize("between", BETWEEN)
def test_a_gather_under_where_is_checked_where_it_is_chosen(target, between, length):
    b = Builder()
    rows = b("Gather", b.random(5, 8), b.input("ids", [2, length], np.int64))
    chosen = b("Where", b.input("mask", [2, length, 1], bool), BETWEEN[between](b, rows), 0.0)
    sizes = {"T": (1, 6)} if length == "T" else {}
    model = tw.compile(b.model(chosen), target=target, sizes=sizes)
    ids, mask = np.full((2, 6), -2), np.ones((2, 6, 1), bool)
    mask[1, 4] = False
    expected = model(ids, mask)
    ids[1, 4] = 99
    np.testing.assert_array_equal(model(ids, mask), expected)
    ids[1, 3] = 5
    with pytest.raises(tw.Error, match=r"(?s)Gather.*out of range"):
        model(ids, mask)


def test_a_model_checks_the_rows_that_its_slice_depends_on(anywhere):
    b = Builder()
    rows = b.dense(b("Gather", b.random(5, 8), b.input("ids", [6], np.int64)), 8, 8)
    model = tw.compile(b.model(b("Slice", rows, [0], [2])), target=anywhere)
    np.testing.assert_array_equal(model(np.array([0, 1, 9, 9, 9, 9])), model(np.arange(6) % 5))
    with pytest.raises(tw.Error, match=r"(?s)Gather.*out of range"):
        model(np.array([0, -6, 0, 0, 0, 0]))
