"""`tw.Schedule`: handles, operands, traces, symbolic sizes, and compiling one."""

import copy
import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, ROOT, whole

import tilewright as tw

SIZES = {"M": 13, "K": 7, "N": 10}
A, B = whole(13, 7), whole(7, 10)


@pytest.fixture
def s():
    return tw.Schedule(MATMUL, sizes=SIZES)


def pack_and_tile(s):
    c = s.block("c")
    _, j, k = s.loops(c)
    width = s.sample_categorical([4, 8], [0.5, 0.5])
    _, inner = s.split(j, [None, width])
    s.reorder(k, inner)
    s.vectorize(inner)
    packed = s.cache_read(c, 1, "global")
    s.transform_layout(packed, ("write", 0), lambda k, j: (j // width, k, j % width))


def test_handles_describe_themselves(s):
    c = s.block("c")
    i = s.loops(c)[0]
    sample = s.sample_categorical([3, 5], [0.5, 0.5], decision=1)
    assert (c.name, i.name, i.extent, sample.value) == ("c", "i", 13, 5)
    assert repr([c, i, sample]) == "[<Block c>, <Loop i < 13>, <Sample 5>]"
    with pytest.raises(AttributeError):
        i.extent = 3


def test_methods_have_signatures_and_docstrings():
    assert list(inspect.signature(tw.Schedule.block).parameters) == ["self", "name", "func"]
    assert "*loops: Loop" in str(inspect.signature(tw.Schedule.reorder))
    assert "loop" in tw.Schedule.split.__doc__


def test_operands_may_be_keywords_tuples_or_numpy(s):
    i, j, _ = s.loops(block=s.block("c"))
    assert [loop.extent for loop in s.split(factors=(None, np.int32(4)), loop=i)] == [4, 4]
    assert [loop.extent for loop in s.split(j, np.array([2, 5]))] == [2, 5]


def test_a_refusal_underlines_the_place_and_changes_nothing(s):
    k = s.loops(s.block("c"))[2]
    before = str(s), s.trace.to_json()
    with pytest.raises(tw.ScheduleError, match=r"(?s)rfactor.*for k < 7.*\^\^\^") as caught:
        s.parallel(k)
    assert isinstance(caught.value, tw.Error)
    assert (str(s), s.trace.to_json()) == before


def endless_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "step",
    [
        lambda s, i: s.split(i),
        lambda s, i: s.split(i, [None, 2], 1, 2, 3),
        lambda s, i: s.split(i, parts=[None, 2]),
        lambda s, i: s.split("i", [None, 2]),
        lambda s, i: s.split(i, 2),
        lambda s, i: s.split(i, [None, 2.5]),
        lambda s, i: s.split(i, [None, 2**64]),
        lambda s, i: s.split(i, {None, 2}),
        lambda s, i: s.split(i, endless_list()),
        lambda s, i: s.loops(i),
        lambda s, i: s.block("\ud800"),
        lambda s, i: s.reorder(i, None),
    ],
)
def test_wrong_operands_are_refused(s, step):
    i = s.loops(s.block("c"))[0]
    with pytest.raises(tw.ScheduleError):
        step(s, i)


@pytest.mark.parametrize(
    "index_map",
    [
        lambda k, j: (k / 2, j),
        lambda k, j: (k, j) if k else (j, k),
        lambda k, j: (k, j) if k == 0 else (j, k),
        lambda k, j: (k, j + 0.5),
        lambda k, j: (k, "j"),
        lambda k, j: None,
        lambda *axes: axes,
        lambda k: k,
    ],
)
def test_wrong_index_maps_are_refused(s, index_map):
    packed = s.cache_read(s.block("c"), 1, "global")
    with pytest.raises(tw.ScheduleError):
        s.transform_layout(packed, ("write", 0), index_map)


def test_a_stale_handle_names_the_step_that_consumed_it(s):
    i = s.loops(s.block("c"))[0]
    s.split(i, [None, 2])
    with pytest.raises(tw.ScheduleError, match="split"):
        s.unroll(i)
    assert repr(i) == "<Loop (not in the schedule)>"


def test_a_handle_from_another_schedule_is_refused(s):
    other = tw.Schedule(MATMUL, sizes=SIZES)
    s.loops(s.block("c"))
    with pytest.raises(tw.ScheduleError, match="another schedule"):
        s.unroll(other.loops(other.block("c"))[0])


@pytest.mark.parametrize("clone", [tw.Schedule.copy, copy.copy, copy.deepcopy])
def test_copies_are_independent_and_share_earlier_handles(s, clone):
    i, j, _ = s.loops(s.block("c"))
    before = str(s)
    other = clone(s)
    theirs, _ = other.split(i, [None, 2])
    assert str(s) == before
    s.split(j, [None, 2])
    with pytest.raises(tw.ScheduleError):
        s.unroll(theirs)


def test_a_trace_repeats_as_json_and_as_python(s):
    by_json, by_python = s.copy(), s.copy()
    earlier = s.trace
    pack_and_tile(s)
    by_json.replay(s.trace.to_json())
    exec(str(s.trace), {"s": by_python})
    for again in (by_json, by_python):
        assert (str(again), again.trace.to_json()) == (str(s), s.trace.to_json())
    assert "split" not in str(earlier)
    assert_array_equal(tw.compile(by_json)(A, B), A @ B)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace("vectorize", "vaporize"),
        lambda text: text.replace('"c"', '"d"'),
        lambda text: json.dumps({**json.loads(text), "version": 99}),
        lambda text: "[" * 100_000,
        lambda text: "",
        lambda text: json.loads(text),
    ],
)
def test_a_damaged_trace_is_an_error_and_changes_nothing(s, damage):
    fresh = s.copy()
    before = str(fresh), fresh.trace.to_json()
    pack_and_tile(s)
    with pytest.raises(tw.Error):
        fresh.replay(damage(s.trace.to_json()))
    assert (str(fresh), fresh.trace.to_json()) == before


def test_open_sizes_stay_symbolic(target):
    s = tw.Schedule(MATMUL, sizes={"K": 7}, target=target)
    pack_and_tile(s)
    kernel = tw.compile(s)
    code = kernel.source("lowered")
    for m, n in [(13, 10), (0, 3), (1, 1), (2, 33)]:
        assert_array_equal(kernel(whole(m, 7), whole(7, n)), whole(m, 7) @ whole(7, n))
    assert kernel.source("lowered") == code
    with pytest.raises(tw.Error, match="K = 7 in the schedule"):
        kernel(whole(2, 3), whole(3, 2))


def test_symbolic_code_checks_its_extents():
    kernel = tw.compile(tw.Schedule(ROOT / "workloads/stencil.tw"))
    assert kernel(whole(2, 5)).shape == (0, 3)
    with pytest.raises(tw.Error, match="negative extent"):
        kernel(whole(1, 5))


@pytest.mark.parametrize("options", [{}, {"sizes": SIZES, "constants": ["b"]}])
def test_constants_are_given_when_it_is_compiled(options):
    s = tw.Schedule(MATMUL, **options)
    pack_and_tile(s)
    kernel = tw.compile(s, constants={"b": B})
    assert_array_equal(kernel(A), A @ B)
    assert kernel.source("schedule") == str(s.trace)


def test_a_kernel_does_not_follow_later_steps(s):
    kernel = tw.compile(s)
    before = str(s)
    pack_and_tile(s)
    assert kernel.source("scheduled") == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tw.Schedule(DOUBLE, sizes={"M": 1}), "no size named 'M'"),
        (lambda: tw.Schedule(DOUBLE, constants="x"), "list of names"),
        (lambda: tw.Schedule(DOUBLE, constants=["x"]), "size N of 'double' is missing"),
        (lambda: tw.Schedule(DOUBLE, target="metal"), "no target named"),
        (lambda: tw.compile(tw.Schedule(DOUBLE, sizes={"N": 1}, constants=["x"])), "needs a value"),
        (
            lambda: tw.compile(tw.Schedule(DOUBLE, sizes={"N": 1}), sizes={"N": 2}),
            "in the schedule",
        ),
        (lambda: tw.compile(tw.Schedule(DOUBLE), trials=2), "N is missing"),
        (lambda: tw.compile(tw.Schedule(DOUBLE), kernel="double"), "without kernel="),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(tw.Error, match=message):
        make()
