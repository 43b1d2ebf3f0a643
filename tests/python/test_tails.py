"""Schedules that lose the guard of a partial tile in other compilers, run between guard pages."""

from contextlib import suppress

import numpy as np
import pytest
from samples import check_schedule, whole

import tilewright as tw

ROW_SUM = "kernel f(x: f32[5, 10]) -> (y: f32[5]) { y[i] = sum(x[i, k] for k < 10); }"


def test_reverse_inline_into_a_split_producer():
    s = tw.Schedule("kernel f(a: f32[7]) -> (c: f32[7]) { b[i < 7] = 2 * a[i]; c[i] = b[i] + 1; }")
    s.split(s.loops(s.block("b"))[0], [None, 4])
    s.reverse_compute_inline(s.block("c"))
    check_schedule(s, [whole(7)], [2 * whole(7) + 1])


def test_cache_write_after_a_split():
    s = tw.Schedule("kernel f() -> (y: f32[10]) { y[i] = 1; }")
    y = s.block("y")
    outer, _ = s.split(s.loops(y)[0], [None, 4])
    write_back = s.cache_write(y, 0, "local")
    check_schedule(s, [], [np.ones(10, np.float32)])
    s.reverse_compute_at(write_back, outer)
    check_schedule(s, [], [np.ones(10, np.float32)])


def test_the_initialiser_of_a_split_row_is_guarded():
    s = tw.Schedule("kernel f(x: f32[6]) -> (y: f32[1]) { y[i] = sum(x[k] for k < 6); }")
    y = s.block("y")
    outer, _ = s.split(s.loops(y)[0], [4, None])
    check_schedule(s, [whole(6)], [whole(6).sum(keepdims=True)])
    s.decompose_reduction(y, outer)
    check_schedule(s, [whole(6)], [whole(6).sum(keepdims=True)])


@pytest.mark.parametrize("part", [0, 1])
def test_rfactor_of_a_split_sum(part):
    s = tw.Schedule("kernel f(x: f32[10]) -> (y: f32) { y = sum(x[k] for k < 10); }")
    s.rfactor(s.split(s.loops(s.block("y"))[0], [None, 4])[part], 0)
    check_schedule(s, [whole(10)], [whole(10).sum()])


def test_compute_at_between_different_tiles():
    s = tw.Schedule("kernel f(a: f32[12]) -> (c: f32[12]) { b[i < 12] = a[i]; c[i] = b[i]; }")
    s.split(s.loops(s.block("b"))[0], [None, 3])
    outer, _ = s.split(s.loops(s.block("c"))[0], [None, 8])
    s.compute_at(s.block("b"), outer)
    check_schedule(s, [whole(12)], [whole(12)])


def test_reverse_inline_keeps_both_outputs():
    s = tw.Schedule(
        "kernel f(a: f32[7]) -> (b: f32[7], c: f32[7]) { b[i] = 2 * a[i]; c[i] = b[i] + 1; }"
    )
    with suppress(tw.ScheduleError):
        s.reverse_compute_inline(s.block("c"))
    check_schedule(s, [whole(7)], [2 * whole(7), 2 * whole(7) + 1])


def test_the_initialiser_follows_a_transposed_cache():
    s = tw.Schedule(
        "kernel f(x: f32[3, 5, 4]) -> (y: f32[3, 5]) { y[i, j] = sum(x[i, j, k] for k < 4); }"
    )
    y = s.block("y")
    s.cache_write(y, 0, "local")
    s.transform_layout(y, ("write", 0), lambda i, j: (j, i))
    check_schedule(s, [whole(3, 5, 4)], [whole(3, 5, 4).sum(2)])


@pytest.mark.parametrize("primitive", [tw.Schedule.parallel, tw.Schedule.vectorize])
def test_a_reduction_loop_is_refused_or_right(primitive):
    s = tw.Schedule(ROW_SUM)
    with suppress(tw.ScheduleError):
        primitive(s, s.loops(s.block("y"))[1])
    check_schedule(s, [whole(5, 10)], [whole(5, 10).sum(1)])
