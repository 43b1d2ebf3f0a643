"""ONNX Runtime. Constants are initializers, so it packs them; inputs and the output are bound."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from bench.job import Array, Form, Forms, Job

VERSION = f"ONNX Runtime {onnxruntime.__version__}"

CONTRIBUTED = {
    "BiasGelu",
    "FusedMatMul",
    "MatMulNBits",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}
# It has no way to reduce a broadcast without storing it, and is not asked to store more than this.
MOST_BROADCAST_BYTES = 1 << 30


class Graph:
    """Collects nodes. A value is its name; any other operand becomes an initializer."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.nodes: list[Any] = []
        self.constants = {name: job.inputs[name] for name in job.row.const}

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = f"value{len(self.nodes)}"
        domain = "com.microsoft" if operator in CONTRIBUTED else ""
        self.nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def form(self, name: str, output: str) -> Form:
        job = self.job
        inputs = {name: array for name, array in job.inputs.items() if name not in job.row.const}

        def declare(name: str, array: Array) -> Any:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, element, array.shape)

        graph = helper.make_graph(
            self.nodes,
            job.row.operator,
            [declare(name, array) for name, array in inputs.items()],
            [declare(output, job.out)],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.settings.threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for input_name, array in inputs.items():
            binding.bind_cpu_input(input_name, array)
        binding.bind_output(
            output, "cpu", 0, job.out.dtype.type, job.out.shape, job.out.ctypes.data
        )
        return Form(
            "ONNX Runtime", name, lambda: session.run_with_iobinding(binding), lambda: job.out
        )


def filtered(g: Graph, x: str, weights: Any) -> str:
    """A 3 x 3 filter over the interior of a matrix, as a convolution."""
    image = g("Conv", g("Unsqueeze", x, [0, 1]), np.reshape(weights, (1, 1, 3, 3)))
    return g("Squeeze", image, [0, 1])


def shifted(g: Graph, x: str, down: int, right: int, shape: tuple[int, ...]) -> str:
    return g("Slice", x, [down, right], [down + shape[0], right + shape[1]])


def outputs(job: Job, g: Graph) -> Iterator[tuple[str, str]]:
    """Yields each form's name and output. The nodes of a form are cleared once it is built."""
    shape = job.out.shape
    match job.row.operator, *job.inputs:
        case "matmul" | "batch_matmul", a, b:
            yield "MatMul", g("MatMul", a, b)
        case "matmul_int8", a, b:
            # Without VNNI, its product of unsigned by signed bytes saturates. This one is exact.
            unsigned = job.inputs[b].view(np.uint8) ^ 128
            yield "MatMulInteger, u8", g("MatMulInteger", a, unsigned, np.uint8(0), np.uint8(128))
            if re.search(r"vnni|asimddp", Path("/proc/cpuinfo").read_text()):
                yield "MatMulInteger, i8", g("MatMulInteger", a, b)
        case "gemv_int4", x, w, scale:
            layout = {"K": 32 * job.size("G"), "N": job.size("N"), "bits": 4, "block_size": 32}
            row = g("MatMulNBits", g("Unsqueeze", x, [0]), w, scale, accuracy_level=1, **layout)
            yield "MatMulNBits", g("Squeeze", row, [0])
        case "dense_gelu", x, w, bias:
            yield "BiasGelu", g("BiasGelu", g("MatMul", x, w), bias)
            yield "Gemm, Gelu", g("Gelu", g("Gemm", x, w, bias))
        case "conv2d" | "depthwise", x, w, bias:
            window = {"pads": [job.size("PAD")] * 4, "strides": [job.size("STRIDE")] * 2}
            weights, groups = job.inputs[w], 1
            if weights.ndim == 3:
                weights, groups = weights[:, None], len(weights)
            yield "Conv, Relu", g("Relu", g("Conv", x, weights, bias, group=groups, **window))
        case "softmax", x:
            yield "Softmax", g("Softmax", x)
        case "add_layernorm", x, skip, gamma, beta:
            yield "fused", g("SkipLayerNormalization", x, skip, gamma, beta, epsilon=1e-5)
            yield "Add, LayerNormalization", g("LayerNormalization", g("Add", x, skip), gamma, beta)
        case "attention", q, k, v:
            scores = g("FusedMatMul", q, k, transB=1, alpha=job.size("D") ** -0.5)
            yield "MatMul, Softmax, MatMul", g("MatMul", g("Softmax", scores), v)
            yield "MultiHeadAttention", g("MultiHeadAttention", q, k, v, num_heads=1)
            yield "Attention", g("Attention", q, k, v, q_num_heads=1, kv_num_heads=1)
        case "total", x:
            yield "ReduceSum", g("ReduceSum", x, keepdims=0)
            # It spreads a reduction over threads only by rows.
            rows = g("Reshape", x, [math.gcd(job.size("N"), 64), -1])
            yield "by rows", g("ReduceSum", g("ReduceSum", rows, [1]), keepdims=0)
        case "transpose", x:
            yield "Transpose", g("Transpose", x)
        case "pairwise_distance" | "min_plus", a, b:
            if job.out.nbytes * job.size("K") > MOST_BROADCAST_BYTES:
                return
            if job.row.operator == "min_plus":
                sums = g("Add", g("Unsqueeze", a, [2]), b)
                yield "broadcast", g("ReduceMin", sums, [1], keepdims=0)
            else:
                differences = g("Sub", g("Unsqueeze", a, [1]), b)
                yield "broadcast", g("ReduceSumSquare", differences, [2], keepdims=0)
        case "stencil", x:
            yield "Conv", filtered(g, x, [0, 0.2, 0, 0.2, 0.2, 0.2, 0, 0.2, 0])
            points = [shifted(g, x, *at, shape) for at in [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]]
            yield "slices", g("Mul", g("Sum", *points), 0.2)
        case "rmsnorm", x, gain:
            yield "RMSNormalization", g("RMSNormalization", x, gain, epsilon=1e-6)
        case "swiglu", x, gate, up:
            h, u = (g("MatMul", x, job.inputs[name].T) for name in (gate, up))
            yield "MatMul, Sigmoid", g("Mul", g("Mul", h, g("Sigmoid", h)), u)
        case "max_pool", x:
            yield "MaxPool", g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        case "blur", x:
            yield "Conv", filtered(g, x, [1 / 9] * 9)
            pooled = g("AveragePool", g("Unsqueeze", x, [0, 1]), kernel_shape=[3, 3])
            yield "AveragePool", g("Squeeze", pooled, [0, 1])
        case "column_sums", x:
            yield "ReduceSum", g("ReduceSum", x, [0], keepdims=0)
            yield "MatMul", g("MatMul", np.ones(job.size("M")), x)


def forms(job: Job) -> Forms:
    graph = Graph(job)
    for name, output in outputs(job, graph):
        yield graph.form(name, output)
        graph.nodes.clear()
