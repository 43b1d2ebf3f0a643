"""ONNX's own node tests: each passes or is refused, and none gives a wrong result."""

import re
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import tilewright as tw

LEAST_PASSED = 2050


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def inverse_transform(case, inputs):
    result = np.fft.ifft(inputs[0].astype(np.float64).view(np.complex128), axis=1)
    return [result.view(np.float64).astype(np.float32)]


def evaluated(case, inputs):
    names = [declared.name for declared in case.model.graph.input]
    return ReferenceEvaluator(case.model).run(None, dict(zip(names, inputs, strict=True)))


# The outputs that come with these are not those of their graphs, so they have another oracle and do
# not count as passed. The first have more rounding error than their tolerance. The others are of
# the operator, and its expansion loses the small terms, also in ONNX's own evaluator.
DISPUTED = {
    "dft_inverse(_opset19)?$": inverse_transform,
    "logsoftmax_small_log_probability_float(32|64)_axis.*expanded(_ver18)?$": evaluated,
}


# Their stored outputs are one draw of NumPy's generator.
RANDOM = "test_bernoulli"


def outcome(case):
    oracles = [oracle for name, oracle in DISPUTED.items() if re.match("test_" + name, case.name)]
    try:
        prepared = tw.onnx_backend.prepare(case.model, threads=1)
        for given, stored in case.data_sets:
            inputs = list(map(as_array, given))
            actual = prepared.run(inputs)
            if case.name.startswith(RANDOM):
                assert (actual[0].dtype, actual[0].shape) == (stored[0].dtype, stored[0].shape)
                assert set(actual[0].flat) <= {0, 1}
                return "random", ""
            expected = oracles[0](case, inputs) if oracles else list(map(as_array, stored))
            Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except tw.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    return "disputed" if oracles else "passed", ""


def test_the_node_tests():
    with warnings.catch_warnings(action="ignore"):  # Some make infinities on purpose.
        cases = collect_testcases(None)
    with ThreadPoolExecutor(2) as pool:
        outcomes = dict(zip((case.name for case in cases), pool.map(outcome, cases), strict=True))
    assert {name: why for name, (kind, why) in outcomes.items() if kind == "wrong"} == {}
    counts = Counter(kind for kind, _ in outcomes.values())
    print(counts)
    assert counts["passed"] >= LEAST_PASSED


def test_a_node_runs_alone():
    x = np.float32([[1, -2], [3, 4]])
    node = helper.make_node("Split", ["x"], ["top", "bottom"], num_outputs=2)
    outputs = tw.onnx_backend.run_node(node, [x])
    np.testing.assert_array_equal(outputs["bottom"], x[1:], strict=True)
    np.testing.assert_array_equal(outputs[0], x[:1], strict=True)
    with pytest.raises(tw.Error, match="takes 1 inputs"):
        tw.onnx_backend.run_node(node, [x, x])


def test_devices_and_models_are_told_apart():
    assert issubclass(tw.onnx_backend.Backend, onnx.backend.base.Backend)
    assert tw.onnx_backend.supports_device("CPU")
    assert not tw.onnx_backend.supports_device("TPU")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    for operator, is_supported in (("Relu", True), ("Det", False)):
        graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", [x], [y])
        assert tw.onnx_backend.is_compatible(helper.make_model(graph)) == is_supported
