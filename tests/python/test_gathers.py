"""Operands whose subscripts are data: full vectors, and no copy of a whole table for a tile."""

import re

import numpy as np
import pytest
from samples import whole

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
