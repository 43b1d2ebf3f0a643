"""Integers that are computed in narrower types than were written keep every bit of each result."""

import os
import random
import re

import numpy as np
import pytest
from samples import guarded

import tilewright as tw

TYPES = ["u8", "i8", "u16", "i16", "i32", "u32", "i64", "u64"]
SIGNATURE = "kernel f(a: u8[N + 200], b: i8[N + 200], c: i16[N + 200])"


def extremes(rng, dtype, count):
    """Long runs of each end of the type, so that sums reach their bounds, and then any values."""
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    ends = np.repeat(rng.choice([limits.min, limits.max], count // 256 + 1), 256)
    values[: count * 3 // 4] = ends[: count * 3 // 4]
    return values


def random_integer(rng, dtype, at, depth):
    def part():
        return random_integer(rng, dtype, at, depth - 1)

    def reduction():
        reducer = rng.choice(["max", "min"] + ["sum"] * 3 * (dtype[1:] in ("32", "64")))
        term = random_integer(rng, dtype, "i + r", depth - 1)
        return f"{reducer}({term} for r < {rng.choice([1, 3, 9, 70, 200])})"

    if depth <= 0:
        return f"{dtype}({rng.choice('aabc')}[{at}])"
    number = rng.choice([1, 2, 3, 7, 8, 15, 100, 127])
    return rng.choice(
        [
            lambda: f"({part()} {rng.choice('++--*&|^')} {part()})",
            lambda: f"({part()} {rng.choice(['+', '-', '*', '&', '//', '%'])} {number})",
            lambda: f"({part()} {rng.choice(['<<', '>>'])} {number % 18})",
            lambda: f"({part()} {rng.choice(['<<', '>>', '//', '%'])} {part()})",
            lambda: f"{rng.choice(['min', 'max'])}({part()}, {part()})",
            lambda: f"{rng.choice(['abs', '-', '~', 'popcount'])}({part()})",
            lambda: f"({part()} ** 2)",
            lambda: f"({part()} if {part()} {rng.choice(['<', '==', '>='])} {part()} else 1)",
            lambda: f"{dtype}({part()} < {part()})",
            lambda: f"{dtype}({random_integer(rng, rng.choice(TYPES), at, depth - 1)})",
            lambda: f"{dtype}(f32({part()}))",
            lambda: random_integer(rng, dtype, at, 0),
            *[reduction] * 2 * (at == "i"),
        ]
    )()


def test_random_formulas_keep_their_results():
    narrowed = 0
    count = int(os.environ.get("TILEWRIGHT_SPELLINGS", "150"))
    for seed in range(count):
        rng = random.Random(seed)
        wide, result = rng.choice(TYPES[2:] + ["i32"] * 4), rng.choice(TYPES)
        first, second = (random_integer(rng, wide, "i", rng.randint(1, 3)) for _ in range(2))
        last = rng.choice(["t[i]", "t[i] // 9", f"t[i] + {second}", f"max(t[i], {second})"])
        body = f"t[i < N] = {first}; y[i] = {result}({last});"
        text = f"{SIGNATURE.replace('f(', 'f[N](')} -> (y: {result}[N]) {{ {body} }}"
        s = tw.Schedule(text, sizes={"N": 1100})
        plain = s.copy()
        try:
            s.rewrite("narrow_integers")
        except tw.ScheduleError:
            continue
        narrowed += 1
        data = np.random.default_rng(seed)
        inputs = [extremes(data, dtype, 1300) for dtype in (np.uint8, np.int8, np.int16)]
        expected = tw.compile(plain)(*inputs)
        for compiled in (tw.compile(s), tw.compile(text, sizes={"N": 1100})):
            np.testing.assert_array_equal(compiled(*inputs), expected, f"seed {seed}: {text}")
    assert narrowed > count / 4


def test_a_box_filter_of_bytes_has_sixteen_lanes():
    text = """kernel f(x: u8[N]) -> (y: u8[N - 8]) {
      y[i] = u8(sum(i32(x[i + r]) for r < 9) // 9);
    }"""
    scheduled = tw.compile(text, sizes={"N": 5000}, target="cpu:x86-64-v3").source("scheduled")
    assert min(map(int, re.findall(r"vectorized for \S+ < (\d+)", scheduled))) >= 16
    x = extremes(np.random.default_rng(0), np.uint8, 5000)
    expected = np.convolve(x, np.ones(9, int), "valid") // 9
    np.testing.assert_array_equal(tw.compile(text)(guarded(x)), expected)


@pytest.mark.parametrize(("length", "step"), [(100, 1), (300, 100), (400, 100)])
def test_a_scan_is_narrow_only_while_its_steps_cannot_add_up_to_too_much(length, step):
    text = f"""kernel f(a: u8[B, N]) -> (y: i32[B]) {{
      t[b < B, i < N] = ({step} if a[b, i] > 0 else i32(-1)) + (t[b, i - 1] if i > 0 else 0);
      y[b] = max(t[b, i] for i < N);
    }}"""
    a = np.ones((40, length), np.uint8)
    a[1] = 0
    expected = np.where(a > 0, step, -1).cumsum(1).max(1)
    np.testing.assert_array_equal(tw.compile(text)(a), expected)


@pytest.mark.parametrize("length", [1, 63, 100, 130, 1000])
def test_a_range_that_is_empty_at_some_sizes_says_nothing_of_the_others(length):
    text = """kernel f(x: u8[M, N], w: u8[64]) -> (y: i32[M], z: i32[M]) {
      y[i] = sum(i32(x[i, j]) for j < N) + sum(i32(w[k]) for k < 64 - N);
      z[i] = sum(i32(x[i, k + 224] > 0) for k < N - 224);
    }"""
    kernel = tw.compile(text, sizes={"M": 256, "N": (1, 20000)})
    y, z = kernel(np.full((256, length), 255, np.uint8), np.ones(64, np.uint8))
    np.testing.assert_array_equal(y, 255 * length + max(64 - length, 0))
    np.testing.assert_array_equal(z, max(length - 224, 0))


def test_a_dot_product_that_shares_its_pass_with_column_sums():
    text = """kernel f(x: i16[M, N], y: i16[M, N]) -> (dot: i32[M], column: i32[N]) {
      dot[i] = sum(i32(x[i, j]) * i32(y[i, j]) for j < N);
      column[j] = sum((i32(x[i, j]) - i32(y[i, j])) ** 2 for i < M);
    }"""
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 3, 140001), np.int16)
    dot, column = tw.compile(text, sizes={"M": 3, "N": 140001}, threads=2)(x, y)
    np.testing.assert_array_equal(dot, (x.astype(int) * y).sum(1))
    np.testing.assert_array_equal(column, ((x.astype(int) - y) ** 2).sum(0))


@pytest.mark.parametrize("rows", [1003, (0, 2000)])
def test_the_median_of_bytes_takes_no_branch_for_each_lane(rows):
    text = "kernel f(x: u8[N, 7]) -> (y: u8[N]) { y[i] = x[i, argsort(x[i, j] for j < 7)[3]]; }"
    kernel = tw.compile(text, sizes={"N": rows})
    x = np.random.default_rng(0).integers(0, 256, (1003, 7), np.uint8)
    np.testing.assert_array_equal(kernel(guarded(x)), np.sort(x)[:, 3])
    assert "masked.gather" not in kernel.source("llvm")
