"""Gives llama.cpp the weights of a quantized ONNX decoder, as Q4_0 or Q8_0 blocks."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from onnx import helper, numpy_helper

from bench.job import Array
from bench.language.rows import CAPACITY

LAYER_PRODUCTS = ("attn_qkv", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def blocks_of(codes: Array, scales: Array) -> Array:
    """[rows, bytes], in which each block of 32 codes follows its scale."""
    if codes.shape[-1] == 16:
        nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], 32)
        codes = nibbles[..., :16] | nibbles[..., 16:] << 4
    else:
        codes = codes ^ 128
    halves = scales.astype("f2").reshape(*codes.shape[:2], 1).view(np.uint8)
    return np.concatenate([halves, codes], -1).reshape(len(codes), -1)


def with_neighbours_paired(rows: Array, size: int) -> Array:
    """llama.cpp turns neighbours in the heads of this family, where the model turns halves."""
    return rows.reshape(-1, 2, size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def write_gguf(model: Any, path: Path) -> int:
    """Returns the size of a head."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}

    def nodes(kind: str) -> list[Any]:
        return [node for node in model.graph.node if node.op_type.endswith(kind)]

    def stored(node: Any) -> list[Array]:
        return [numpy_helper.to_array(constants[name]) for name in node.input if name in constants]

    def attribute(node: Any, name: str) -> Any:
        return helper.get_node_attr_value(node, name)

    *products, head = nodes("MatMulNBits")
    norms, biases, attention = nodes("LayerNormalization"), nodes("Add"), nodes("Attention")[0]
    heads, groups = attribute(attention, "num_heads"), attribute(attention, "kv_num_heads")
    cosines, sines = stored(attention)
    size = 2 * cosines.shape[1]
    writer = gguf.GGUFWriter(path, "qwen2" if biases else "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(attribute(head, "N"))
    writer.add_context_length(CAPACITY)
    writer.add_embedding_length(attribute(head, "K"))
    writer.add_block_count(len(products) // len(LAYER_PRODUCTS))
    writer.add_feed_forward_length(attribute(products[-1], "K"))
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(attribute(norms[0], "epsilon"))
    writer.add_rope_freq_base(
        float(np.arctan2(sines[1, -1], cosines[1, -1])) ** (size / (2 - size))
    )
    quantized = gguf.GGMLQuantizationType[f"Q{attribute(head, 'bits')}_0"]

    def add(name: str, blocks: Array) -> None:
        writer.add_tensor(f"{name}.weight", np.ascontiguousarray(blocks), raw_dtype=quantized)

    # As a tensor of its own, the head gets llama.cpp's fastest layout.
    for name in ("token_embd", "output"):
        add(name, blocks_of(*stored(head)))
    writer.add_tensor("output_norm.weight", stored(norms.pop())[0])
    for number, norm in enumerate(norms):
        name = f"blk.{number // 2}.{'ffn' if number % 2 else 'attn'}_norm.weight"
        writer.add_tensor(name, stored(norm)[0])
    cuts = [heads * size, (heads + groups) * size]
    for number, product in enumerate(products):
        layer, which = divmod(number, len(LAYER_PRODUCTS))
        blocks = blocks_of(*stored(product))
        if which > 0:
            add(f"blk.{layer}.{LAYER_PRODUCTS[which]}", blocks)
            continue
        for part, rows in zip("qkv", np.split(blocks, cuts), strict=True):
            is_paired = part != "v" and not biases
            add(
                f"blk.{layer}.attn_{part}",
                with_neighbours_paired(rows, size) if is_paired else rows,
            )
    for layer, node in enumerate(biases):
        for part, bias in zip("qkv", np.split(stored(node)[0], cuts), strict=True):
            writer.add_tensor(f"blk.{layer}.attn_{part}.bias", bias)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return int(size)
