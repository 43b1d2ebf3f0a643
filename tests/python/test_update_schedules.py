"""What schedules may do with updates, scatters, scans and sorts, and how they are lowered."""

import re

import numpy as np
import pytest
from samples import ROOT, check_schedule, whole

import tilewright as tw

LAST_WINS = """kernel f(k: i32[N], x: f32[N, D]) -> (y: f32[5, D]) {
  y[k[i], d] = x[i, d] for i < N, d < D;
}"""
SHIFT = """kernel f(inout x: f32[N]) -> () {
  next[i < N] = x[(i + 1) % N];
  x[i] = next[i];
}"""
ENDLESS = "kernel f(n: i64[M]) -> (y: i64[M]) { y[i] = sum(k for k < n[i]); }"


def schedule(program, **sizes):
    is_text = program.startswith("kernel")
    return tw.Schedule(
        program if is_text else ROOT / f"workloads/updates/{program}.tw", sizes=sizes
    )


def refused(reason):
    return pytest.raises(tw.ScheduleError, match=reason)


def test_the_steps_of_a_scan_stay_in_order():
    s = schedule("recurrence", T=10, D=19)
    t, d = s.loops(s.block("h"))
    outer, inner = s.split(t, [None, 4])
    for step in (
        lambda: s.parallel(outer),
        lambda: s.vectorize(inner),
        lambda: s.reorder(inner, outer),
        lambda: s.fuse(inner, d),
    ):
        with refused("the steps of a scan must run in order"):
            step()
    columns, lanes = s.split(d, [None, 8])
    s.reorder(columns, outer, inner)
    s.parallel(columns)
    s.unroll(inner)
    s.vectorize(lanes)
    a, h = np.sign(whole(10, 19)), whole(10, 19, seed=1)
    inputs = [a, h.copy()]
    for step in range(1, 10):
        h[step] += a[step] * h[step - 1]
    check_schedule(s, inputs, [h])


def test_the_terms_of_an_assigning_scatter_stay_in_order():
    s = schedule(LAST_WINS, N=12, D=9)
    i, d, _ = s.loops(s.block("y"))
    outer, inner = s.split(i, [None, 5])
    for step in (lambda: s.vectorize(inner), lambda: s.reorder(inner, outer)):
        with refused("the last write to an element of 'y' wins"):
            step()
    with refused("reduction loop"):
        s.parallel(outer)
    s.vectorize(d)
    k, x = np.arange(12, dtype=np.int32) % 4, whole(12, 9)
    check_schedule(s, [k, x], [np.concatenate([x[8:], np.zeros((1, 9), np.float32)])])


def test_rfactor_gives_each_part_of_a_scatter_a_target_of_its_own():
    s = schedule("histogram", N=1000)
    parts, _ = s.split(s.loops(s.block("count"))[0], [None, 300])
    s.parallel(s.loops(s.rfactor(parts, 0))[0])
    x = whole(1000, dtype=np.uint8)
    check_schedule(s, [x], [np.bincount(x, minlength=256).astype(np.int32)])


def test_an_old_value_is_read_before_it_is_overwritten():
    s = schedule(SHIFT, N=20)
    [i] = s.loops(s.block("x"))
    for step in (
        lambda: s.compute_inline(s.block("next")),
        lambda: s.compute_at(s.block("next"), i),
    ):
        with refused("an old value of 'x' that is already overwritten"):
            step()
    x = whole(20)
    expected = np.roll(x, -1)
    tw.compile(SHIFT)(x)
    np.testing.assert_array_equal(x, expected)


def test_a_sort_and_an_endless_range_keep_their_loops():
    s = schedule("top_k", M=4, N=30, K=5)
    rows, places, terms = s.loops(s.block("where.0"))
    for loop in (places, terms):
        with refused("must stay as they are"):
            s.split(loop, [None, 2])
    s.parallel(rows)
    s = schedule(ENDLESS, M=4)
    with refused("only its bound ends the loop 'k'"):
        s.reorder(*reversed(s.loops(s.block("y"))))


def lowered(name, **sizes):
    return tw.compile(ROOT / f"workloads/updates/{name}.tw", sizes=sizes, threads=2).source(
        "lowered"
    )


@pytest.mark.parametrize(
    ("name", "sizes", "room"),
    [
        ("append", {"H": 8, "D": 64}, "T"),
        ("embedding_gradient", {"N": 3, "D": 64}, "V"),
        ("sparse_matvec", {"M": 100, "N": 100}, "P"),
    ],
)
def test_no_loop_runs_through_all_that_there_is_room_for(name, sizes, room):
    text = lowered(name, **sizes, **{room: 77777})
    assert all(int(extent) < 1000 for extent in re.findall(r"for \S+ < (\d+):", text))


@pytest.mark.parametrize(
    "definition",
    [
        "y[i] = sum(k for k < n[i]);",
        "y[i] = sum(x[k] for n[i] <= k < n[i] + 9);",
        "y[i] = sum(x[k] if i32(k) < n[i] else 0 for k < T);",
        "y[i] = sum(0 if i32(k) >= n[i] else x[k] for k < T);",
    ],
)
def test_a_bound_from_a_tensor_ends_its_loop(definition):
    text = f"kernel f(x: i64[T], n: i32[M]) -> (y: i64[M]) {{ {definition} }}"
    code = tw.compile(text, sizes={"T": 77777, "M": 100}).source("lowered")
    assert re.search(r"for \S+ < .*limit", code)


def test_the_tuner_restores_an_inout_between_runs_and_leaves_the_callers_alone():
    """A second call on what the first has left would fail its check."""
    text = """kernel push(inout cache: f32[T, D], inout n: i32, row: f32[D]) -> () {
      cache[n, d] += row[d] for d < D;
      n = n + 1;
    }"""
    inputs = {"cache": whole(6, 300), "n": np.array(5, np.int32), "row": whole(300)}
    kernel = tw.compile(text, inputs=inputs, trials=3)
    assert kernel.tuning.trials > 0 and not kernel.tuning.rejected
    assert inputs["n"] == 5
    np.testing.assert_array_equal(inputs["cache"], whole(6, 300))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("adamw", {"N": 5000}),
        ("embedding_gradient", {"V": 90, "D": 200, "N": 300}),
        ("sparse_matvec", {"M": 300, "N": 200, "P": 4000}),
        ("recurrence", {"T": 700, "D": 40}),
        ("top_k", {"M": 4, "N": 3000, "K": 9}),
    ],
)
def test_tuning_finds_inputs_and_rejects_nothing(name, sizes):
    tuning = tw.compile(
        ROOT / f"workloads/updates/{name}.tw", sizes=sizes, trials=3, threads=2
    ).tuning
    assert tuning.trials > 0 and not tuning.rejected


def test_a_long_scatter_whose_tile_hangs_over_its_target():
    text = """kernel f(x: f32[N, B], n: i32[N], inout y: f32[A, B]) -> () {
      y[n[k], b] += x[k, b] for b < B, k < N;
    }"""
    s = schedule(text, A=2, B=1, N=1025)
    columns, terms, places = s.loops(s.block("y"))
    places, columns = s.split(places, [None, 60]), s.split(columns, [None, 6])
    terms = s.split(terms, [None, 2])
    s.reorder(columns[0], terms[0], places[0], terms[1], columns[1], places[1])
    s.fuse(columns[1], places[1])
    x, n, y = whole(1025, 1), np.arange(1025, dtype=np.int32) % 2, np.zeros((2, 1), np.float32)
    tw.compile(s)(x, n, y)
    np.testing.assert_array_equal(y, [x[::2].sum(0), x[1::2].sum(0)])
