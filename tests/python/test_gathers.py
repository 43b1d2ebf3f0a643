"""Operands whose subscripts are data: full vectors, and no copy of a whole table for a tile."""

import re

import numpy as np
import pytest
from samples import guarded, whole

import tilewright as tw

BAGS = {
    "y[b, d] = sum(table[ids[b, l], d] if ids[b, l] >= 0 else 0 for l < L);": 1,
    "y[b, d] = sum(2 * table[max(ids[b, l], 0), d] * f32(ids[b, l] >= 0) for l < L);": 2,
    """e[b < B, l < L, d < D] = table[ids[b, l], d] if ids[b, l] >= 0 else 0;
       y[b, d] = sum(e[b, l, d] for l < L);""": 1,
}


def bag(body: str) -> str:
    return f"kernel f(table: f32[V, D], ids: i64[B, L]) -> (y: f32[B, D]) {{ {body} }}"


@pytest.mark.parametrize("body", BAGS)
def test_rows_that_are_fetched_ahead_may_be_padding_or_past_the_last(body):
    table = whole(9000, 70)
    ids = np.random.default_rng(0).integers(-2000, 9000, (13, 45))
    ids[-1, -1] = -(2**63)
    expected = np.where(ids[..., None] >= 0, table[np.maximum(ids, 0)], 0).sum(1)
    np.testing.assert_array_equal(tw.compile(bag(body))(table, ids), BAGS[body] * expected)


@pytest.mark.parametrize("body", BAGS)
def test_a_table_is_read_where_it_lies_in_whole_vectors(body):
    sizes = {"V": 10**6, "D": 64, "B": 2048, "L": 40}
    kernel = tw.compile(bag(body), sizes=sizes, target="cpu:x86-64-v3")
    table, ids = np.empty((10**6, 64), np.float32), np.empty((2048, 40), np.int64)
    assert kernel.scratch_bytes(table, ids) < 10**5
    assert set(re.findall(r"vectorized for \S+ < (\d+)", kernel.source("scheduled"))) == {"8"}
    assert "prefetch table[" in kernel.source("lowered")


@pytest.mark.parametrize("read", ["w[e[b], k, j]", "w[e[i], k, j]", "w[(b + i) % E, k, j]"])
def test_weights_that_an_index_picks_are_not_all_copied_for_each_task(read):
    text = f"""kernel f(x: f32[B, M, K], w: f32[E, K, N], e: i64[M]) -> (y: f32[B, M, N]) {{
      y[b, i, j] = sum(x[b, i, k] * {read} for k < K);
    }}"""
    x, w = np.empty((8, 64, 256), np.float32), np.empty((1000, 256, 256), np.float32)
    assert (
        tw.compile(text, threads=2).scratch_bytes(x, w, np.empty(64, np.int64)) <= 8 * w[0].nbytes
    )


def test_a_tile_has_one_branch_for_a_row_of_padding():
    sizes = {"V": 10**6, "D": 64, "B": 2048, "L": 40}
    text = bag("y[b, d] = sum(table[ids[b, l], d] if ids[b, l] >= 0 else 0 for l < L);")
    lowered = tw.compile(text, sizes=sizes, target="cpu:x86-64-v3").source("lowered")
    assert re.search(r"^ *if 0 <= ids\[", lowered, re.MULTILINE)
    assert "else x8(0.0)" not in lowered


@pytest.mark.parametrize("dtype", ["f32", "f16", "i16", "i8"])
@pytest.mark.parametrize(("rows", "fields"), [(50, 2), (50, 3), (1, 3), (50, 4), (50, 5), (50, 9)])
def test_gathered_points_are_loaded_whole_and_inside_their_table(rows, fields, dtype):
    value = " + ".join(f"f32(p[at[i], {c}]) * {c + 1}" for c in range(fields))
    text = f"kernel f(p: {dtype}[V, C], at: i32[N]) -> (y: f32[N]) {{ y[i] = {value}; }}"
    p = whole(rows, fields).astype(dtype[0] + str(int(dtype[1:]) // 8))
    at = np.arange(1000, dtype=np.int32) * 7 % rows
    for side in ("start", "end"):
        y = tw.compile(text)(guarded(p, side), at)
        np.testing.assert_array_equal(y, p[at] @ np.arange(1, fields + 1))


COUNTED = """kernel f(x: f32[P], start: i32[M], count: i32[M]) -> (y: f32[M]) {
  y[i] = sum(x[start[i] + q] * (q + 1) for q < count[i]);
}"""


def test_a_row_that_is_given_by_its_start_and_its_count_is_checked_at_its_ends(target):
    x = whole(100)
    start, count = np.int32([0, 60, -5, 1000, 99]), np.int32([37, 40, 0, -3, 1])
    kernel = tw.compile(COUNTED, target=target)
    expected = [x[:37] @ np.arange(1, 38), x[60:] @ np.arange(1, 41), 0, 0, x[99]]
    np.testing.assert_array_equal(kernel(guarded(x), start, count), expected)
    for row, wrong in ((1, 41), (2, 1), (4, 2)):
        with pytest.raises(tw.Error, match="'x'"):
            kernel(x, start, np.where(np.arange(5) == row, wrong, count))


@pytest.mark.parametrize("guard", ["", " and i > 3"])
def test_a_long_chain_of_choices_by_data_makes_code_in_proportion(guard):
    def chain(length):
        value = "".join(f"x[at[i] + {n}] if k[i + {n}] == 1{guard} else " for n in range(length))
        return f"""kernel f(x: f32[V], at: i32[N], k: i32[N + 40]) -> (y: f32[N]) {{
          y[i] = {value}-1;
        }}"""

    short, long = (tw.compile(chain(n), sizes={"V": 50, "N": 203}) for n in (10, 40))
    assert len(long.source("lowered")) < 20 * len(short.source("lowered"))
    k = np.int32(np.arange(243) % 61 == 60)
    first = (60 - np.arange(203)) % 61
    is_chosen = (first < 40) & (np.arange(203) > (3 if guard else -1))
    x, at = whole(50), np.where(is_chosen, 49 - first, 1000).astype(np.int32)
    np.testing.assert_array_equal(long(guarded(x), at, k), np.where(is_chosen, x[49], -1))


@pytest.mark.parametrize("length", [5, 300, 1000])
def test_rows_that_data_shifts_are_checked_to_their_last_element(length):
    text = """kernel f[T](x: f32[C, S], delay: i32[B, C]) -> (y: f32[B, T]) {
      y[b, t] = sum(x[c, t + delay[b, c]] for c < C);
    }"""
    x = whole(4, length + 9)
    kernel = tw.compile(text, sizes={"T": length})
    delay = np.int32([[0, 9, 3, 5], [9, 0, 1, 8]])
    right = [sum(x[c, d : d + length] for c, d in enumerate(row)) for row in delay]
    np.testing.assert_array_equal(kernel(x, delay), right)
    for bad in (-1, 10):
        delay[1, 2] = bad
        with pytest.raises(tw.Error, match="out of range"):
            kernel(x, delay)
