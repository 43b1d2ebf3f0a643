"""ONNX's own node tests: each passes or is refused, and none gives a wrong result."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.backend.test.runner
import pytest
from onnx import helper
from onnx.backend.test.case.node import collect_testcases

import tilewright as tw

LEAST_PASSED = 1200


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case):
    try:
        prepared = tw.onnx_backend.prepare(case.model, threads=1)
        results = [prepared.run(list(map(as_array, inputs))) for inputs, _ in case.data_sets]
    except tw.Error as error:
        return "refused", str(error)
    try:
        for actual, (_, expected) in zip(results, case.data_sets, strict=True):
            onnx.backend.test.runner.Runner.assert_similar_outputs(
                list(map(as_array, expected)), actual, case.rtol, case.atol
            )
    except AssertionError as error:
        return "wrong", str(error)
    return "passed", ""


def test_the_node_tests():
    with warnings.catch_warnings(action="ignore"):  # Some make infinities on purpose.
        cases = collect_testcases(None)
    with ThreadPoolExecutor(2) as pool:
        outcomes = dict(zip((case.name for case in cases), pool.map(outcome, cases), strict=True))
    assert {name: why for name, (kind, why) in outcomes.items() if kind == "wrong"} == {}
    passed = sum(kind == "passed" for kind, _ in outcomes.values())
    print(f"{passed} of {len(cases)} passed")
    assert passed >= LEAST_PASSED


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
    for operator, is_supported in (("Relu", True), ("Unique", False)):
        graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", [x], [y])
        assert tw.onnx_backend.is_compatible(helper.make_model(graph)) == is_supported
