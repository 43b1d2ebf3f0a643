"""Shapes from data, branches and loops, against ONNX Runtime."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from dynamic_models import CASES, floats, ints, parsed
from ort_reference import ort_outputs

import tilewright as tw


def check(compiled, case):
    for inputs in case.inputs():
        right = ort_outputs(case.model(), inputs)
        for actual, expected in zip(compiled.run(inputs).values(), right, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, strict=True)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results(case, target, cache):
    compiled = tw.compile(case.model(), target=target)
    files = sorted(cache.rglob("*"))
    check(compiled, case)
    assert sorted(cache.rglob("*")) == files, "a call compiled"


@pytest.mark.parametrize("name", ["suppression", "nested loops with values that grow and shrink"])
def test_an_export(name, tmp_path):
    case = CASES[name]
    tw.compile(case.model()).export(tmp_path / "libnet.so")
    check(tw.load(tmp_path / "libnet.so"), case)


@pytest.mark.parametrize(
    "name",
    ["a masked assignment", "branches of different shapes", "a loop that its condition ends"],
)
def test_on_a_gpu(name, device):
    check(tw.compile(CASES[name].model(), target=device), CASES[name])


COUNTING = parsed(
    "(int64 n) => (int64[] y) <int64 zero = {0}, int64 one = {1}> { y = Range(zero, n, one) }"
)
ENDLESS = parsed("""(float x) => (float y) <bool yes = {1}> {
    y = Loop(, yes, x) <body = b (int64 i, bool go, float a) => (bool more, float b) {
        more = Identity(go)
        b = Cos(a)
    }>
}""")


def test_a_loop_of_no_trips_gives_empty_results(target):
    case = CASES["a loop that its condition ends"]
    x, w, _ = case.calls[0]
    last, all, other = tw.compile(case.model(), target=target)(x, w, 0)
    np.testing.assert_array_equal([last, other], [x, abs(x)])
    assert all.shape == (0, 3)


def test_found_sizes_go_with_ranges_and_open_sizes():
    model = parsed("""(float[n] x) => (float[] y) <float zero = {0}> {
        mask = Greater(x, zero)
        kept = Compress(x, mask)
        y = Concat<axis = 0>(kept, x)
    }""")
    for compiled in tw.compile(model), tw.compile(model, sizes={"n": (0, 5000)}):
        for x in map(floats, (3, 40, 0, 5000, 1)):
            np.testing.assert_array_equal(compiled(x), np.concatenate([x[x > 0], x]))


def test_an_output_that_is_given_must_have_the_found_shape():
    model = tw.compile(COUNTING)
    assert model(3, out=np.empty(3, np.int64)).tolist() == [0, 1, 2]
    with pytest.raises(tw.Error, match=r"'y' of 'net' is i64\[4\] in this call.*given as i64\[3\]"):
        model(4, out=np.empty(3, np.int64))


def test_a_size_that_no_memory_holds_is_an_error():
    model = tw.compile(parsed("(int64[3] shape) => (float[] y) { y = ConstantOfShape(shape) }"))
    for extent in 2**14, 2**30:
        with pytest.raises(tw.Error, match="ConstantOfShape 'y': out of memory"):
            model(ints(extent, extent, extent))
    with pytest.raises(tw.Error, match=r"shape\[1\] of ConstantOfShape 'y' is -2 in this call"):
        model(ints(1, -2, 1))
    assert model(ints(1, 2, 3)).shape == (1, 2, 3)


def test_found_sizes_that_do_not_fit_are_an_error(target):
    model = parsed("""(bool[4] a, bool[4] b) => (int64[] y) {
        first = NonZero(a)
        second = NonZero(b)
        y = Add(first, second)
    }""")
    compiled = tw.compile(model, target=target)
    assert compiled(np.bool_([1, 1, 0, 0]), np.bool_([0, 1, 0, 1])).tolist() == [[1, 4]]
    with pytest.raises(tw.Error, match=r"Add 'y' needs .*NonZero 'second'' = 3"):
        compiled(np.bool_([1, 1, 0, 0]), np.bool_([0, 1, 1, 1]))


def test_an_index_in_a_branch_that_is_taken_is_checked(target):
    compiled = tw.compile(CASES["a branch that is not taken checks nothing"].model(), target=target)
    with pytest.raises(tw.Error, match=r"Gather 'p': an index .* is out of range"):
        compiled(floats(4), -5)


def test_a_branch_that_cannot_be_compiled_fails_only_its_calls():
    model = parsed("""(float[2, 3] x, bool c) => (float[] y) {
        y = If(c) <
            then_branch = a () => (float[] p) { p = MatMul(x, x) },
            else_branch = b () => (float[] q) { q = Neg(x) }>
    }""")
    compiled, x = tw.compile(model), floats(2, 3)
    np.testing.assert_array_equal(compiled(x, False), -x)
    with pytest.raises(tw.Error, match="MatMul 'p'"):
        compiled(x, True)


def test_a_branch_with_no_form_over_a_range_is_not_left_to_fail():
    model = parsed("""(float[n, 3] x, bool c) => (float[] y) {
        y = If(c) <
            then_branch = a () => (float[] p) { s = Squeeze(x)  p = ReduceSum<keepdims = 0>(s) },
            else_branch = b () => (float[] q) { q = ReduceMax<keepdims = 0>(x) }>
    }""")
    compiled = tw.compile(model)
    assert [compiled(np.ones((n, 3), np.float32), True) for n in (1, 3, 1, 5)] == [3, 9, 3, 15]
    with pytest.raises(tw.Error, match="fix the size 'n'"):
        tw.compile(model, sizes={"n": (1, 8)})(floats(2, 3), True)


def test_a_size_of_1_expands_to_a_shape_from_data():
    model = parsed("(float[n, 1] x, int64[2] shape) => (float[] y) { y = Expand(x, shape) }")
    compiled = tw.compile(model, sizes={"n": (1, 8)})
    for x in floats(1, 1), floats(4, 1):
        np.testing.assert_array_equal(
            compiled(x, ints(4, 2)), np.broadcast_to(x, (4, 2)), strict=True
        )
    with pytest.raises(tw.Error, match="Expand 'y' needs n to be 1 or"):
        compiled(floats(3, 1), ints(4, 2))


@pytest.mark.parametrize(
    "node, amounts",
    [("Reshape(x, a)", (-1, -1)), ('Pad<mode = "edge">(x, a)', (-1, 2))],
    ids=["Reshape", "Pad"],
)
def test_amounts_from_data_that_make_no_sense_are_an_error(node, amounts):
    compiled = tw.compile(parsed(f"(float[1] x, int64[2] a) => (float[] y) {{ y = {node} }}"))
    with pytest.raises(tw.Error, match=r"axis 0 of .* is -1 in this call"):
        compiled(floats(1), ints(*amounts))


def test_an_input_that_chooses_a_rank_is_compiled_for():
    model = parsed("""(float[2, 3] x, bool c) => (float[] y) {
        y = If(c) <
            then_branch = a () => (float[] p) { p = ReduceSum<keepdims = 0>(x) },
            else_branch = b () => (float[] q) { q = Neg(x) }>
    }""")
    compiled = tw.compile(model)
    assert [compiled(floats(2, 3), c).shape for c in (True, False)] == [(), (2, 3)]


def test_a_state_goes_through_a_branch_and_survives_its_failure():
    model = parsed("""(float[3] h, float[3] x, int64 i) => (float[3] h_out, float[] y)
        <int64 zero = {0}> {
        h_out = Add(h, x)
        looks = Greater(i, zero)
        y = If(looks) <
            then_branch = a () => (float[] p) { p = Gather(h, i) },
            else_branch = b () => (float[] q) { q = ReduceSum<keepdims = 0>(h_out) }>
    }""")
    compiled, x = tw.compile(model, state="auto"), np.float32([1, 2, 4])
    state = compiled.new_state()
    assert [compiled(x, i, state=state) for i in (0, 2)] == [7, 4]
    with pytest.raises(tw.Error, match="out of range"):
        compiled(x, 3, state=state)
    assert compiled(x, 0, state=state) == 21


def test_threads_find_sizes_of_their_own():
    model = tw.compile(COUNTING)
    with ThreadPoolExecutor(4) as pool:
        for n, y in enumerate(pool.map(model, range(0, 60_000, 300))):
            np.testing.assert_array_equal(y, np.arange(300 * n))


@pytest.mark.parametrize("is_exported", [False, True])
def test_ctrl_c_stops_an_endless_loop(is_exported, tmp_path):
    model = tw.compile(ENDLESS)
    if is_exported:
        model.export(tmp_path / "libnet.so")
        model = tw.load(tmp_path / "libnet.so")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        model(1.0)


def test_tuning_keeps_the_results():
    case = CASES["rows picked by a mask go through a layer"]
    compiled = tw.compile(case.model(), inputs=case.inputs()[0], trials=8)
    assert compiled.tuning.best_us > 0
    check(compiled, case)


def test_the_command_writes_and_times_a_found_shape(tmp_path):
    onnx.save(COUNTING, tmp_path / "net.onnx")
    np.save(tmp_path / "n.npy", np.int64(5))
    for words in ["run", "--out", "y=y.npy"], ["bench"]:
        subprocess.run(
            ["tilewright", words[0], "net.onnx", "--in", "n=n.npy", *words[1:]],
            cwd=tmp_path,
            check=True,
        )
    assert np.load(tmp_path / "y.npy").tolist() == [0, 1, 2, 3, 4]


C_CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

static int32_t place(void* user, int32_t output, DLTensor* tensor) {
  printf("%d:%d ", output, (int)tensor->shape[0]);
  tensor->data = user;
  return tensor->shape[0] > 8;
}

int main(void) {
  tilewright_kernel* kernel;
  int64_t n = 3, extent = 0, y[8];
  DLTensor input = {&n, {kDLCPU, 0}, 0, {kDLInt, 64, 1}}, output = {0};
  tilewright_call_options options = {.place = place, .user = y};
  if (tw_net_create(1, 0, &kernel) || tw_net_output_shape(&input, 1, 0, &extent)) return 1;
  int status = tw_net_call(kernel, &input, 1, &output, 1, &options);
  printf("%d %d %d ", (int)extent, status, (int)y[2]);
  n = 9;
  printf("%d", tw_net_call(kernel, &input, 1, &output, 1, &options) == TILEWRIGHT_STOPPED);
  tw_net_destroy(kernel);
}
"""


def test_a_c_program_places_an_output(tmp_path):
    tw.compile(COUNTING).export(tmp_path / "libnet.so")
    (tmp_path / "main.c").write_text(C_CALLER)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "./libnet.so"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True) == "0:3 -1 0 2 0:9 1"


def test_a_loop_that_no_output_needs_is_not_run():
    model = onnx.ModelProto.FromString(ENDLESS.SerializeToString())
    model.graph.node.append(onnx.helper.make_node("Neg", ["x"], ["z"]))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("z"))
    assert tw.compile(model, outputs=["z"])(2.0) == -2
