"""A decoder like Qwen2 with seeded random weights, as ONNX Runtime's builder would write it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bench.job import Array

BLOCK = 32
ROPE_BASE = 1e6
POSITIONS = 4096


@dataclass(frozen=True)
class Shape:
    layers: int = 17
    width: int = 1536
    inner: int = 8960
    heads: int = 12
    groups: int = 2
    vocabulary: int = 151_936

    @property
    def head(self) -> int:
        return self.width // self.heads


class Writer:
    def __init__(self, shape: Shape, bits: int, level: int) -> None:
        self.shape, self.bits, self.level = shape, bits, level
        self.rng = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def node(self, operator: str, *inputs: str, outputs: int | list[str] = 1, **more: Any) -> Any:
        """An operator whose name begins with a dot is ONNX Runtime's."""
        if isinstance(outputs, int):
            outputs = [f"node{len(self.nodes)}_{i}" for i in range(outputs)]
        domain = "com.microsoft" if operator.startswith(".") else ""
        self.nodes.append(
            helper.make_node(operator.lstrip("."), inputs, outputs, domain=domain, **more)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def weights(self, terms: int, columns: int) -> tuple[str, str]:
        """Codes and scales. The scales fit `f16`, as those of llama.cpp must."""
        blocks = terms // BLOCK
        codes = self.rng.integers(0, 256, (columns, blocks, BLOCK * self.bits // 8), np.uint8)
        spread = 2**self.bits / 12**0.5 * terms**0.5
        signs = self.rng.choice(np.array([-1, 1], np.float32), (columns, blocks))
        scales = signs * (0.5 + self.rng.random((columns, blocks), np.float32)) / spread
        return self.constant(codes), self.constant(scales.astype("f2").astype("f4"))

    def dense(self, x: str, terms: int, columns: int, *weights: str, **more: Any) -> Any:
        sizes = {"K": terms, "N": columns, "bits": self.bits, "block_size": BLOCK}
        given = weights or self.weights(terms, columns)
        return self.node(".MatMulNBits", x, *given, accuracy_level=self.level, **sizes, **more)

    def vector(self, length: int, mean: float) -> str:
        return self.constant(mean + 0.1 * self.rng.standard_normal(length, np.float32))

    def norm(self, x: str, skip: str) -> tuple[str, str]:
        """The norm of the sum, and the sum."""
        gamma = self.vector(self.shape.width, 1)
        results = self.node(
            ".SkipSimplifiedLayerNormalization", x, skip, gamma, outputs=4, epsilon=1e-6
        )
        return results[0], results[3]

    def attention(self, x: str, layer: int, shared: list[str]) -> Any:
        s = self.shape
        columns = (s.heads + 2 * s.groups) * s.head
        all_three = self.node("Add", self.dense(x, s.width, columns), self.vector(columns, 0))
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        mixed, _, _ = self.node(
            ".GroupQueryAttention",
            *(all_three, "", "", *past, *shared),
            outputs=[f"mixed{layer}", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=s.heads,
            kv_num_heads=s.groups,
            do_rotary=1,
        )
        return self.dense(mixed, s.width, s.width)

    def feed_forward(self, x: str) -> Any:
        s = self.shape
        gate, up = self.dense(x, s.width, s.inner), self.dense(x, s.width, s.inner)
        inner = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.dense(inner, s.inner, s.width)

    def lengths_and_angles(self) -> list[str]:
        one = self.constant(np.array([1]))
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.node(
            "Gather", self.node("Shape", "attention_mask"), self.constant(np.array(1))
        )
        pairs = self.shape.head // 2
        angles = np.outer(np.arange(POSITIONS), ROPE_BASE ** (-np.arange(pairs) / pairs))
        return [
            *(self.node("Cast", count, to=TensorProto.INT32) for count in (last, total)),
            *(self.constant(turn(angles).astype("f4")) for turn in (np.cos, np.sin)),
        ]

    def decoder(self) -> None:
        s = self.shape
        shared = self.lengths_and_angles()
        codes, scales = self.weights(s.width, s.vocabulary)
        rows = self.node("Reshape", codes, self.constant(np.array([s.vocabulary, -1])))
        total = self.node(
            ".GatherBlockQuantized", rows, "input_ids", scales, bits=self.bits, block_size=BLOCK
        )
        x = self.node("SimplifiedLayerNormalization", total, self.vector(s.width, 1), epsilon=1e-6)
        for layer in range(s.layers):
            x, total = self.norm(total, self.attention(x, layer, shared))
            x, total = self.norm(total, self.feed_forward(x))
        self.dense(x, s.width, s.vocabulary, codes, scales, outputs=["logits"])


def random_decoder(shape: Shape, bits: int, level: int = 4) -> Any:
    """`level` is the `accuracy_level` of its products."""
    writer = Writer(shape, bits, level)
    writer.decoder()

    def caches(name: str, length: str) -> list[Any]:
        extents = ["batch_size", shape.groups, length, "kv_cache_dim"]
        return [
            helper.make_tensor_value_info(f"{name}.{layer}.{kind}", TensorProto.FLOAT, extents)
            for layer in range(shape.layers)
            for kind in ("key", "value")
        ]

    tokens = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length])
        for name, length in (
            ("input_ids", "sequence_length"),
            ("attention_mask", "total_sequence_length"),
        )
    ]
    graph = helper.make_graph(
        writer.nodes,
        "decoder",
        [*tokens, *caches("past_key_values", "past_sequence_length")],
        [
            helper.make_tensor_value_info("logits", TensorProto.FLOAT, None),
            *caches("present", "total_sequence_length"),
        ],
        writer.constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
