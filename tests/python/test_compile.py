"""`tw.compile`: where sizes come from, constants, stages, and bad options."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, ROOT, whole

import tilewright as tw

PAIRS = "kernel pairs[P](x: f32[2 * P]) -> (y: f32[P]) { y[i] = x[2 * i] + x[2 * i + 1]; }"


def test_open_sizes_are_read_from_each_call(target):
    kernel = tw.compile(DOUBLE, target=target)
    for n in [3, 0, 17, 3]:
        assert_array_equal(kernel(whole(n)), 2 * whole(n))


def test_more_sizes_than_the_cache_holds():
    kernel = tw.compile(DOUBLE, target="interp")
    for n in [*range(70), 0, 69]:
        assert_array_equal(kernel(whole(n)), 2 * whole(n))


def test_a_default_yields_to_the_call_only_where_the_call_shows_the_size():
    text = "kernel f[N = 4, K = 3](x: f32[N]) -> (y: f32[N]) { y[i] = K * x[i]; }"
    assert_array_equal(tw.compile(text)(whole(7)), 3 * whole(7))
    assert_array_equal(tw.compile(text, sizes={"K": np.int64(5)})(whole(7)), 5 * whole(7))


def test_a_size_that_no_input_shows_must_be_given():
    with pytest.raises(tw.Error, match="size P of 'pairs' is missing"):
        tw.compile(PAIRS)
    kernel = tw.compile(PAIRS, sizes={"P": 2})
    assert_array_equal(kernel(np.float32([1, 2, 3, 4])), [3, 7])
    with pytest.raises(tw.Error, match=r"f32\[5\], but axis 0 must be .* = 4 \(P = 2 as given\)"):
        kernel(whole(5))


def test_constants_are_copied_and_leave_the_call(target):
    a, b = whole(5, 7), whole(7, 9)
    expected = a @ b
    kernel = tw.compile(MATMUL, constants={"b": b}, target=target)
    b[...] = 0
    assert kernel.inputs == ("a",)
    assert_array_equal(kernel(a), expected)
    assert_array_equal(kernel(a[:2]), expected[:2])
    with pytest.raises(tw.Error, match="must be K = 7 from axis 0 of constant 'b'"):
        kernel(whole(5, 6))


def test_constants_may_be_views_or_numbers():
    text = "kernel f(s: f32, x: f32[N], w: f32[N]) -> (y: f32[N]) { y[i] = s * x[i] + w[i]; }"
    kernel = tw.compile(text, constants={"s": 3, "w": whole(10)[::-2]})
    assert_array_equal(kernel(whole(5)), 3 * whole(5) + whole(10)[::-2])


def test_samples_fix_sizes():
    kernel = tw.compile(DOUBLE, inputs={"x": whole(4)})
    assert_array_equal(kernel(whole(4, seed=1)), 2 * whole(4, seed=1))
    with pytest.raises(tw.Error, match="N = 4 from axis 0 of input 'x'"):
        kernel(whole(5))


def test_a_negative_extent_is_an_error():
    stencil = ROOT / "workloads/stencil.tw"
    with pytest.raises(tw.Error, match=r"output 'y' would have the negative extent .*H = 1"):
        tw.compile(stencil)(whole(1, 5))
    with pytest.raises(tw.Error, match="negative extent"):
        tw.compile(stencil, sizes={"W": 0})


def test_one_kernel_of_several():
    text = DOUBLE + DOUBLE.replace("double", "triple").replace("2 *", "3 *")
    kernel = tw.compile(text, kernel="triple")
    assert repr(kernel) == "<Kernel triple(x) -> (y)>"
    assert_array_equal(kernel(whole(3)), 3 * whole(3))
    with pytest.raises(tw.Error, match="triple"):
        tw.compile(text)


def test_stages():
    kernel = tw.compile(MATMUL, sizes={"M": 64, "K": 48, "N": 32})
    assert kernel.tuning is None
    assert "48" in kernel.source("ir")
    assert "tw_run" in kernel.source("llvm")
    assert "tw_run" in kernel.source("asm")
    assert kernel.source("lowered") != kernel.source("scheduled")
    s = tw.Schedule(MATMUL, sizes={"M": 64, "K": 48, "N": 32})
    assert str(s) == kernel.source("ir")
    exec(kernel.source("schedule"), {"s": s})
    assert str(s) == kernel.source("scheduled")
    with pytest.raises(tw.Error, match=r"no stage named 'ast'.* ir, "):
        kernel.source("ast")


def test_stages_follow_the_latest_call():
    kernel = tw.compile(DOUBLE)
    assert "N" in kernel.source("ir")
    with pytest.raises(tw.Error, match="N is missing"):
        kernel.source("asm")
    for n in [37, 41, 37]:
        kernel(whole(n))
        assert str(n) in kernel.source("ir")


def test_an_error_in_the_text_does_not_wait_for_a_call(tmp_path):
    path = tmp_path / "bad.tw"
    path.write_bytes(b"kernel f(x: f32[N], n: i32) -> (y: f32[N]) {\n  y[i] = x[i] + n; # \xe9\n}")
    with pytest.raises(tw.Error, match=r"bad\.tw:2:\d+: "):
        tw.compile(str(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"Q": 1}}, "no size named 'Q'; it has M, K, N"),
        ({"sizes": {"M": -1}}, "size M is -1"),
        ({"sizes": {"M": 2**70}}, "size M is out of range"),
        ({"sizes": {"M": 2.0}}, "size M must be an integer, not float"),
        ({"sizes": {"M": (8, 1)}}, "range of size M, from 8 to 1, is empty"),
        ({"sizes": [1]}, "sizes must be a mapping"),
        ({"sizes": {"K": 3}, "constants": {"b": whole(4, 4)}}, "K is 4 from .*'b', but 3 as given"),
        ({"constants": {"c": whole(2, 2)}}, "no input named 'c'; it has a, b"),
        ({"constants": {"b": np.zeros((2, 2))}}, "dtype f32, but has f64"),
        ({"constants": {"b": whole(2)}}, "must have rank 2"),
        ({"constants": {"b": "b.npy"}}, "must be a NumPy array"),
        ({"constants": {"b": whole(2, 2)}, "inputs": {"b": whole(2, 2)}}, "both"),
        ({"target": "tpu"}, "no target named 'tpu'"),
        ({"threads": 0}, "threads is out of range"),
        ({"tune": -1}, "budget"),
        ({"tune": float("nan")}, "budget"),
        ({"tune": "20s"}, "tune must be a number of seconds"),
        ({"tune": 1, "sizes": {"K": 2}}, "tuning needs every size of 'matmul', but M, N are"),
        ({"tune": 1, "target": "interp"}, "cannot be tuned"),
        ({"trials": 1.5}, "trials must be an integer"),
        ({"strict": "yes"}, "strict must be True or False"),
        ({"db": 3}, "db must be a path"),
        ({"space": 3}, "space must be a function"),
        ({"space": print}, "needs a tuning budget"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(MATMUL, **options)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (None, "must be a path, kernel text or an ONNX model, not NoneType"),
        ("absent.tw", "absent.tw"),
        ("a\0.tw", "null character"),
        ("model.onnx", "No such file"),
        ("kernel \ud800", "<kernel>:1:"),
    ],
)
def test_bad_programs(program, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(program)
