"""Small ONNX models, written as calls, and the reference's outputs for them."""

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Builder:
    """A value is its name. Any other operand becomes an initializer."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []
        self.floats = np.float32  # What constants of f32 are stored as.

    def input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        if array.dtype == np.float32:
            array = array.astype(self.floats)
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def __call__(self, operator, *operands, results=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        node = f"n{len(self.nodes)}"
        outputs = [f"{node}_{i}" for i in range(results)]
        domain, _, kind = operator.rpartition(".")
        self.nodes.append(helper.make_node(kind, names, outputs, node, domain=domain, **attributes))
        return outputs[0] if results == 1 else outputs

    def model(self, *outputs, dtype=np.float32, opset=21):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        declared = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, declared, self.initializers)
        domains = sorted({node.domain for node in self.nodes} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else opset) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets)

    def conv(self, x, channels, filters, size, stride=1, group=1):
        fan_in = channels // group * size * size
        weights = self.random(filters, channels // group, size, size, scale=fan_in**-0.5)
        return self("Conv", x, weights, pads=[size // 2] * 4, strides=[stride] * 2, group=group)

    def batch_norm(self, x, channels):
        scale, shift, mean = self.random(3, channels, scale=0.5)
        return self("BatchNormalization", x, scale + 1, shift, mean, self.random(channels) ** 2 + 1)

    def dense(self, x, width, features):
        product = self("MatMul", x, self.random(width, features, scale=width**-0.5))
        return self("Add", self.random(features), product)

    def layer_norm(self, x, width):
        """In pieces, as exporters wrote it before there was an operator."""
        centred = self("Sub", x, self("ReduceMean", x, [-1]))
        variance = self("ReduceMean", self("Pow", centred, 2.0), [-1])
        normal = self("Div", centred, self("Sqrt", self("Add", variance, 1e-5)))
        return self("Add", self("Mul", normal, self.random(width)), self.random(width))

    def gelu(self, x):
        gate = self("Add", self("Erf", self("Div", x, 2**0.5)), 1.0)
        return self("Mul", self("Mul", x, gate), 0.5)


def vision_model():
    """A stem, a residual block, an inverted one with a depthwise convolution, and a classifier."""
    b = Builder()
    x = b.input("image", [1, 3, 30, 30])
    x = b("Relu", b.batch_norm(b.conv(x, 3, 16, 5, stride=2), 16))
    x = b("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = b("Relu", b.batch_norm(b.conv(x, 16, 16, 3), 16))
    x = b("Relu", b("Add", b.batch_norm(b.conv(inner, 16, 16, 3), 16), x))
    wide = b("Clip", b.conv(x, 16, 48, 1), 0.0, 6.0)
    wide = b("Clip", b.conv(wide, 48, 48, 3, group=48), 0.0, 6.0)
    x = b("Add", b.conv(wide, 48, 16, 1), x)
    x = b("Flatten", b("GlobalAveragePool", x))
    return b.model(b("Gemm", x, b.random(10, 16), b.random(10), transB=1))


def text_model(layers=1, width=32, heads=4):
    """An encoder whose reshapes take their shapes from the input's, as exported ones do."""
    b = Builder()
    ids = b.input("ids", ["batch", "length"], np.int64)
    mask = b.input("mask", ["batch", "length"], np.int64)
    both = b("Shape", ids)
    positions = b("Slice", b.random(64, width), [0], b("Slice", both, [1], [2]), [0])
    x = b("Add", b("Gather", b.random(50, width), ids), positions)
    hidden = b("Mul", b("Sub", 1.0, b("Cast", b("Unsqueeze", mask, [1, 2]), to=1)), -1e4)
    for _ in range(layers):
        by_head = b("Concat", both, [heads, width // heads], axis=0)
        q, k, v = (
            b("Transpose", b("Reshape", b.dense(x, width, width), by_head), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = b("Add", b("Div", b("MatMul", q, k), (width / heads) ** 0.5), hidden)
        mixed = b("Transpose", b("MatMul", b("Softmax", scores), v), perm=[0, 2, 1, 3])
        mixed = b("Reshape", mixed, b("Concat", both, [width], axis=0))
        x = b.layer_norm(b("Add", b.dense(mixed, width, width), x), width)
        inner = b.gelu(b.dense(x, width, 2 * width))
        x = b.layer_norm(b("Add", b.dense(inner, 2 * width, width), x), width)
    return b.model(x)


def image():
    return {"image": Builder(1).random(1, 3, 30, 30)}


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(0, 50, (batch, length))
    return {"ids": ids, "mask": (np.arange(length) % 5 != 3) * np.ones_like(ids)}


def assert_agrees(results, model, inputs, tolerance=1e-4):
    """The error is relative to each output's largest element."""
    expected = ReferenceEvaluator(model).run(None, inputs)
    for output, right in zip(model.graph.output, expected, strict=True):
        actual = results[output.name]
        assert (actual.dtype, actual.shape) == (right.dtype, right.shape)
        limit = tolerance * np.abs(right).max(initial=0) if right.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, right, rtol=0, atol=limit)
