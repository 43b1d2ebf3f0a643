"""A reduction inside a ragged one is computed only as far as each row goes."""

import itertools
import re

import numpy as np
import pytest
from samples import guarded

import tilewright as tw

ROW = "start[i] <= p < start[i + 1]"
KERNELS = {
    "search": (
        f"i32(max(min(x[p + k] == w[k] for k < 3) for {ROW} - 2))",
        lambda row, w: any((row[p : p + 3] == w).all() for p in range(len(row) - 2)),
    ),
    "pairs": (
        f"sum(max(x[p] * x[q] for start[i] <= q < start[i + 1]) for {ROW})",
        lambda row, w: sum(max(value * row) for value in row),
    ),
    "divisors": (
        f"sum(60 // (1 + sum(abs(x[p + k]) for k < 3)) for {ROW} - 2)",
        lambda row, w: sum(60 // (1 + abs(row[p : p + 3]).sum()) for p in range(len(row) - 2)),
    ),
}


def compiled(name, rows, room):
    text = f"""kernel f[M](start: i32[M + 1], x: i32[P], w: i32[3]) -> (y: i32[M]) {{
      y[i] = {KERNELS[name][0]};
    }}"""
    return tw.compile(text, sizes={"M": rows, "P": room}, threads=2)


@pytest.mark.parametrize("name", KERNELS)
def test_each_row_gets_its_own_result(name):
    rng = np.random.default_rng(0)
    start = np.cumsum([0, *rng.choice([0, 1, 2, 3, 17, 90], 300)]).astype(np.int32)
    x, w = rng.integers(-1, 2, start[-1], np.int32), np.int32([1, 0, -1])
    right = [KERNELS[name][1](x[a:b], w) for a, b in itertools.pairwise(start)]
    np.testing.assert_array_equal(compiled(name, 300, len(x))(start, guarded(x), w), right)


@pytest.mark.parametrize("name", KERNELS)
def test_no_row_runs_through_the_room_of_all(name):
    loops = re.findall(r"for \S+ < (\d+):", compiled(name, 90, 7777777).source("lowered"))
    assert all(int(extent) < 100 for extent in loops)


@pytest.mark.parametrize("room", [0, (0, 10)])
def test_a_guard_spares_an_argmax_over_no_elements(room, target):
    text = f"""kernel f[M](start: i32[M + 1], x: f32[P]) -> (y: i64[M]) {{
      y[i] = argmax(x[p] for {ROW}) if start[i] < start[i + 1] else -1;
    }}"""
    kernel = tw.compile(text, sizes={"M": 2, "P": room}, target=target)
    assert kernel(np.zeros(3, np.int32), np.zeros(0, np.float32)).tolist() == [-1, -1]
