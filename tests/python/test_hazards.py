"""Schedules whose steps are each harmless, but which together could change a result."""

import numpy as np
import pytest
from samples import check_schedule, whole

import tilewright as tw

ROW_SUMS = """kernel f(x: f32[4, 2]) -> (v: f32[4]) {
  u[i < 4] = sum(x[i, k] for k < 2);
  v[i] = u[i];
}"""


def merged_pieces(second_by_columns):
    """Cuts the sum in two, and runs both pieces in one loop over halves of the rows."""
    s = tw.Schedule(ROW_SUMS)
    u = s.block("u")
    i, k = s.loops(u)
    s.reorder(k, i)
    s.decompose_reduction(u, k)
    outermost = []
    for piece, position in zip(s.loop_partition(k, [1, None]), [0, second_by_columns], strict=True):
        half = s.split(s.loops(s.children(piece)[0])[1], [2, 2])[position]
        s.reorder(half, piece)
        outermost.append(half)
    return s, s.merge(*outermost), s.split(s.loops(s.block("v"))[0], [2, 2])[0]


def test_a_reader_waits_for_every_piece_of_a_partitioned_sum():
    x = whole(4, 2)
    s, pieces, reader = merged_pieces(second_by_columns=1)
    with pytest.raises(tw.ScheduleError, match="still being reduced"):
        s.merge(pieces, reader)
    check_schedule(s, [x], [x.sum(1)])

    s, pieces, reader = merged_pieces(second_by_columns=0)
    s.merge(pieces, reader)
    check_schedule(s, [x], [x.sum(1)])


def test_padding_does_not_widen_a_condition_that_guards_a_read():
    s = tw.Schedule("kernel f(x: f32[3]) -> (y: f32[3, 64]) { y[i, j] = x[j] if j < i else 0; }")
    with pytest.raises(tw.ScheduleError, match="in bounds only by a condition"):
        s.pad_einsum(s.block("y"), [64, 1])


def test_nested_unrolling_is_refused_before_it_explodes():
    s = tw.Schedule("kernel f(x: f32[100, 100]) -> (y: f32[100, 100]) { y[i, j] = x[j, i]; }")
    i, j = s.loops(s.block("y"))
    s.unroll(j)
    with pytest.raises(tw.ScheduleError, match=r"(?s)copies of 'y'.*for i < 100:\n *\^"):
        s.unroll(i)


def test_a_tile_stands_for_its_one_stage():
    s = tw.Schedule(ROW_SUMS)
    i, k = s.loops(s.block("u"))
    tile = s.blockize(k)
    s.compute_at(s.cache_read(tile, "x", "local"), i)
    s.decompose_reduction(tile, i)
    x = whole(4, 2)
    check_schedule(s, [x], [x.sum(1)])


def test_a_softmax_that_spells_its_exponential_twice_computes_it_once():
    kernel = tw.compile("""kernel f(x: f32[37, 45]) -> (y: f32[37, 45]) {
      y[i, j] = exp(x[i, j]) / sum(exp(x[i, k]) for k < 45);
    }""")
    x = whole(37, 45)
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert kernel.source("scheduled").count("exp(") == 1


def test_the_limit_of_an_open_size_never_becomes_an_extent():
    s = tw.Schedule("kernel f(x: f32[N]) -> (y: f32[N // 3]) { y[i] = x[3 * i] + x[i]; }")
    y = s.block("y")
    s.compute_at(s.cache_read(y, "x", "global"), s.loops(y)[0])
    x = whole(7)
    check_schedule(s, [x], [x[:6:3] + x[:2]])


def test_a_loop_inside_a_tile_does_not_merge_with_one_outside():
    s = tw.Schedule("""kernel f(x: f32[4]) -> (y: f32[4]) {
      a[i < 4] = x[i] + 1;
      b[i < 4] = a[i] * 2;
      y[i] = b[i] * b[i];
    }""")
    s.blockize(s.loops(s.block("y"))[0])
    with pytest.raises(tw.Error, match="a tile holds only one of the nests"):
        s.merge(s.loops(s.block("a"))[0], s.loops(s.block("y"))[0])


def test_a_rolling_copy_of_a_constant_is_not_made_ahead_when_unrolled():
    text = """kernel f(x: f32[2, 12], w: f32[14]) -> (y: f32[2]) {
      y[i] = sum(x[i, k] * w[i * 2 + k] for k < 12);
    }"""
    x, w = whole(2, 12), np.arange(14, dtype=np.float32)
    s = tw.Schedule(text, constants={"w": w})
    copy, rows = s.cache_read(s.block("y"), "w", "local"), s.loops(s.block("y"))[0]
    s.compute_at(copy, rows)
    s.rolling_buffer(copy, 0)
    s.unroll(rows)
    result = tw.compile(s, constants={"w": w})(x)
    np.testing.assert_array_equal(result, [x[0] @ w[:12], x[1] @ w[2:]])


def test_a_long_sum_is_cut_into_blocks_inside_a_vector_loop():
    s = tw.Schedule("""kernel f(x: f32[3, 300, 4]) -> (y: f32) {
      y = sum(x[i, j, k] for i < 3, k < 4, j < 300);
    }""")
    s.vectorize(s.loops(s.block("y"))[1])
    x = whole(3, 300, 4)
    assert tw.compile(s)(x) == x.sum()
