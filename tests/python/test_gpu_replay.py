"""A model's launches start as one CUDA graph, and its state stays on the device."""

from itertools import pairwise

import foreign_tensors
import numpy as np
import onnx.parser
import pytest
from foreign_tensors import driver
from gpu_tools import on_mock
from numpy.testing import assert_array_equal

import tilewright as tw


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 24]> net {text}')


def powers(count):
    """Each product is a launch."""
    names = ["x", *(f"t{i}" for i in range(count - 1)), "y"]
    nodes = " ".join(f"{b} = MatMul({a}, w)" for a, b in pairwise(names))
    return parse(f"(float[N, 8] x, float[8, 8] w) => (y) {{{nodes}}}")


SHIFT = np.roll(np.eye(8, dtype=np.float32), 1, 1)


def test_a_replay_follows_new_tensors_and_sizes(cuda):
    model = tw.compile(powers(6), sizes={"N": (1, 40)}, target=cuda)
    w = tw.DeviceTensor(SHIFT, cuda)
    inputs = [np.arange(8.0 * n, dtype=np.float32).reshape(n, 8) + n for n in (5, 5, 5, 40, 1, 5)]
    results = [model(tw.DeviceTensor(x, cuda), w) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_array_equal(np.asarray(y), np.roll(x, 6, 1))


@on_mock()
def test_a_steady_call_is_one_launch():
    model = tw.compile(powers(6), sizes={"N": 4}, target="cuda")
    x, w, y = (tw.DeviceTensor(a, "cuda") for a in (SHIFT[:4], SHIFT, SHIFT[4:]))
    counts = []
    for _ in range(4):
        before = driver("mockLaunches")
        model(x, w, out=y)
        assert_array_equal(np.asarray(y), np.roll(SHIFT[:4], 6, 1))
        counts.append(driver("mockLaunches") - before)
    assert counts[0] == 6
    assert counts[2:] == [1, 1]
    # The runs of one graph would wait for one another.
    before = driver("mockLaunches")
    model(x, w, out=y, stream=foreign_tensors.new_stream())
    assert_array_equal(np.asarray(y), np.roll(SHIFT[:4], 6, 1))
    assert driver("mockLaunches") - before == 6


COUNTER = parse("(float[3] x, float[3] h) => (y, h_out) {h_out = Add(h, x)  y = Neg(h)}")


def test_a_state_is_handed_on_copied_and_reset(gpu):
    model = tw.compile(COUNTER, state="auto", target=gpu)
    state, x = model.new_state(), np.float32([1, 2, 3])
    assert_array_equal([model(x, state=state) for _ in range(3)], [0 * x, -x, -2 * x])
    branch = state.copy()
    assert_array_equal([model(x, state=state), model(x, state=state)], [-3 * x, -4 * x])
    state.reset()
    assert_array_equal([model(x, state=branch), model(x, state=state)], [-3 * x, 0 * x])


@on_mock()
def test_a_state_never_leaves_the_device():
    model = tw.compile(COUNTER, state="auto", target="cuda")
    state, x = model.new_state(), tw.DeviceTensor(np.float32([1, 2, 3]), "cuda")
    streams = [foreign_tensors.new_stream() for _ in range(2)]
    copied = driver("mockCopiedBytes")
    results = [model(x, state=state, stream=streams[turn % 2]) for turn in range(4)]
    assert driver("mockCopiedBytes") == copied
    assert_array_equal(np.asarray(results[3]), [-3, -6, -9])
    with foreign_tensors.captured(streams[1]), pytest.raises(tw.Error, match="with a state"):
        model(x, state=state, stream=streams[1], out=results[3])
