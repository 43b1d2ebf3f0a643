"""ONNX Runtime's outputs, for the operators that only it defines."""

import numpy as np
import onnxruntime
from model_builder import Builder

import tilewright as tw


def ort_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    plain = type(model).FromString(model.SerializeToString())
    plain.ir_version = min(plain.ir_version, 11)
    for output in plain.graph.output:
        output.ClearField("type")
    return onnxruntime.InferenceSession(plain.SerializeToString(), options).run(None, inputs)


def assert_close(actual, right, tolerance):
    """For floats, relative to the largest element. Bytes may be rounded the other way."""
    assert (actual.dtype, actual.shape) == (right.dtype, right.shape)
    if right.dtype.kind == "f":
        np.testing.assert_allclose(actual, right, rtol=0, atol=tolerance * np.abs(right).max())
    else:
        gaps = np.abs(actual.astype(np.int64) - right)
        assert gaps.max() <= (right.itemsize == 1)
        assert gaps.mean() < 0.02


class Fed(Builder):
    """Its inputs come with their values."""

    def __init__(self):
        super().__init__()
        self.values = {}

    def given(self, array):
        name = self.input(f"x{len(self.values)}", array.shape, array.dtype)
        self.values[name] = array
        return name

    def floats_in(self, *shape):
        return self.given(self.random(*shape))

    def bytes(self, *shape, dtype=np.uint8):
        return self.rng.integers(0, 256, shape).astype(dtype)

    def untyped_model(self, outputs, opset=21):
        model = self.model(*([outputs] if isinstance(outputs, str) else outputs), opset=opset)
        for output in model.graph.output:
            output.ClearField("type")
        return model

    def check(self, outputs, tolerance=2e-5, **options):
        model = self.untyped_model(outputs)
        compiled = tw.compile(model, **options)
        results = compiled.run(self.values).values()
        for actual, right in zip(results, ort_outputs(model, self.values), strict=True):
            assert_close(actual, right, tolerance)
        return compiled
