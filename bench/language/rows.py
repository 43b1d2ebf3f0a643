"""What is timed: one call of a model with so many sequences, cached tokens and new ones."""

from pathlib import Path

import numpy as np

from bench.job import Array
from bench.rows import Row

MODELS = ("smollm2_q4", "smollm2_q8", "qwen2_1b_q4", "qwen2_1b_q8")
CAPACITY = 2048
LONGEST_PROMPT = 512
SHORT_PAST = 32
CASES = {
    "decoding": (1, SHORT_PAST, 1),
    "decoding after 1,500 tokens": (1, 1500, 1),
    "a prompt of 256 tokens": (1, 0, 256),
    "8 sequences together": (8, SHORT_PAST, 1),
}
# Each library rounds the activations to bytes in its own way.
ROWS = [
    Row(
        "language",
        model,
        {"batch": batch, "past": past, "new": new},
        name=f"{model}, {case}",
        least_cosine=0.995,
    )
    for model in MODELS
    for case, (batch, past, new) in CASES.items()
    if model.endswith("q4") or case == "decoding"
]


def folder_of(model: str, cache: Path) -> Path:
    return cache / "language" / model


def expected_path(row: Row, cache: Path) -> Path:
    """Of ONNX Runtime's logits for the last token of each sequence."""
    return folder_of(row.kernel, cache) / "{batch}x{past}+{new}.npy".format(**row.sizes)


def tokens_of(row: Row) -> Array:
    shape = row.sizes["batch"], row.sizes["past"] + row.sizes["new"]
    return np.random.default_rng(0).integers(100, 30_000, shape)


def prompts(past: int) -> list[slice]:
    """The calls that fill a cache."""
    return [slice(at, min(at + LONGEST_PROMPT, past)) for at in range(0, past, LONGEST_PROMPT)]
