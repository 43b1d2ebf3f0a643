"""Ranges of sizes, as `tw.compile`, `tw.Schedule` and the command take them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, whole

import tilewright as tw

B = whole(12, 20)


def test_no_call_compiles(target, cache):
    kernel = tw.compile(MATMUL, sizes={"M": (1, 9)}, constants={"b": B}, target=target)
    compiled = sorted(cache.rglob("*"))
    for rows in range(1, 10):
        assert_array_equal(kernel(whole(rows, 12)), whole(rows, 12) @ B)
    assert sorted(cache.rglob("*")) == compiled
    for rows in 0, 10:
        with pytest.raises(tw.Error, match=f"size M of 'matmul' is {rows} .* from 1 to 9"):
            kernel(whole(rows, 12))


DENSE = """kernel dense(x: f32[B, L, K], w: f32[K, N], skip: f32[B, L, N]) -> (y: f32[B, L, N]) {
  y[b, l, n] = relu(sum(x[b, l, k] * w[k, n] for k < K)) + skip[b, l, n];
}"""


@pytest.mark.parametrize("sizes", [{"B": (0, 9), "L": (1, 7)}, {"B": (0, 9), "L": 3}, {}])
def test_tiles_run_across_axes_that_are_only_rows(sizes):
    kernel = tw.compile(DENSE, sizes=sizes or {"B": 9, "L": 3}, constants={"w": B})
    assert 'rewrite("merge_rows"' in kernel.source("schedule")
    for batch in range(10) if sizes else [9]:
        length = batch % 7 + 1 if sizes.get("L") == (1, 7) else 3
        x, skip = whole(batch, length, 12), whole(batch, length, 20)
        assert_array_equal(kernel(x, skip), np.maximum(x @ B, 0) + skip)


def test_merged_rows_are_tuned_and_interpreted_under_the_shapes_of_the_call():
    x, skip = whole(5, 3, 12), whole(5, 3, 20)
    tuned = tw.compile(DENSE, sizes={"B": 5, "L": 3}, constants={"w": B}, trials=3, seed=0)
    assert "wrong result" not in tuned.tuning.rejected
    assert_array_equal(tuned(x, skip), np.maximum(x @ B, 0) + skip)
    s = tw.Schedule(DENSE, sizes={"B": 5, "L": 3, "K": 12, "N": 20})
    s.rewrite("merge_rows")
    assert_array_equal(tw.compile(s, target="interp")(x, B, skip), tuned(x, skip))


def test_rows_are_merged_in_every_result_and_in_what_is_updated():
    text = """kernel f(x: f32[B, L, K], w: f32[K, N], inout y: f32[B, L, N])
        -> (top: f32[B, L], sums: f32[N]) {
      y[b, l, n] = y[b, l, n] + sum(x[b, l, k] * w[k, n] for k < K);
      top[b, l] = max(y[b, l, n] for n < N);
      sums[n] = sum(w[k, n] for k < K);
    }"""
    x, y = whole(4, 5, 12), whole(4, 5, 20)
    kernel = tw.compile(text, sizes={"B": 4, "L": 5, "K": 12, "N": 20})
    assert 'rewrite("merge_rows"' in kernel.source("schedule")
    expected = y + x @ B
    for got, right in zip(kernel(x, B, y), (expected.max(2), B.sum(0)), strict=True):
        assert_array_equal(got, right)
    assert_array_equal(y, expected)


def test_rows_that_are_told_apart_are_not_merged():
    s = tw.Schedule(
        DENSE.replace("+ skip[b, l, n]", "+ skip[0, l, n]"), sizes={"B": 2, "L": 3, "K": 4, "N": 5}
    )
    with pytest.raises(tw.ScheduleError, match="no definition of this kernel suits 'merge_rows'"):
        s.rewrite("merge_rows")


def test_one_row_has_variants_among_three_open_sizes():
    kernel = tw.compile(MATMUL, sizes={"M": (1, 64), "K": (2, 64), "N": (2, 64)})
    assert kernel.source("schedule").count("f M = 1, ") == 2
    for m, k, n in (1, 2, 2), (1, 64, 37), (2, 64, 37):
        assert_array_equal(kernel(whole(m, k), whole(k, n)), whole(m, k) @ whole(k, n))


def test_a_range_beside_an_open_size():
    kernel = tw.compile(MATMUL, sizes={"K": (0, 5), "N": 3})
    for rows, depth in (2, 5), (2, 0), (7, 3):
        a, b = whole(rows, depth), whole(depth, 3)
        assert_array_equal(kernel(a, b), a @ b)


def test_a_sample_or_a_default_does_not_fix_a_range():
    text = DOUBLE.replace("double", "double[N = 4]")
    kernel = tw.compile(text, sizes={"N": (1, 8)}, inputs={"x": whole(3)})
    assert_array_equal(kernel(whole(8)), 2 * whole(8))


def test_a_schedule_may_be_given_a_range_before_or_after():
    for before, after in ({"N": (2, 9)}, None), (None, {"N": (2, 9)}):
        s = tw.Schedule(DOUBLE, sizes=before)
        s.split(s.loops(s.block("y"))[0], [None, 4])
        kernel = tw.compile(s, sizes=after)
        assert_array_equal(kernel(whole(7)), 2 * whole(7))
        with pytest.raises(tw.Error, match="from 2 to 9"):
            kernel(whole(10))


def test_an_intermediates_extent_is_checked_at_each_call(target):
    text = """kernel cycle(x: f32[N]) -> (y: f32) {
      t[i < N * N] = x[i % N];
      y = sum(t[i] for i < N);
    }"""
    kernel = tw.compile(tw.Schedule(text), target=target)
    assert kernel(whole(6)) == whole(6).sum()
    with pytest.raises(tw.Error, match=r"extent N \* N of axis 0 of 't' is 4000000000000 in"):
        kernel(np.zeros(2_000_000, np.float32))


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (MATMUL, {"sizes": {"M": (1, 2, 3)}}, "must be a pair"),
        (MATMUL, {"sizes": {"M": range(1, 9)}}, "must be a pair"),
        (MATMUL, {"sizes": {"M": (1, 2.5)}}, "an end of size M must be an integer"),
        (MATMUL, {"sizes": {"M": (-1, 4)}}, "ranges from -1 to 4 as given, but must be from 0"),
        (MATMUL, {"sizes": {"Q": (1, 4)}}, "no size named 'Q'"),
        (MATMUL, {"sizes": {"K": (1, 99)}, "constants": {"b": B}}, "constant 'b' depends on it"),
        (MATMUL, {"sizes": {"K": (1, 9)}, "inputs": {"b": B}}, "is 12 .* from 1 to 9"),
        (DOUBLE.replace("[N]", "[2 * N]"), {"sizes": {"N": (1, 4)}}, "no call's input shows it"),
    ],
)
def test_bad_ranges(program, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(program, **options)


def test_the_command_runs_and_times_within_a_range(command):
    np.save("a.npy", whole(5, 12))
    np.save("b.npy", B)
    flags = [MATMUL, "--size", "M=1..8", "--const", "b=b.npy"]
    command("run", *flags, "--in", "a=a.npy", "--out", "c=c.npy")
    assert_array_equal(np.load("c.npy"), whole(5, 12) @ B)
    for sample, rows in ([], 8), (["--in", "a=a.npy"], 5):
        report = json.loads(command("bench", *flags, *sample, "--time", "1ms", "--json").stdout)
        assert (report["sizes"]["M"], report["timed_at"]) == ([1, 8], {"M": rows})
    command("show", MATMUL, "--size", "M=1..", status=2)
