"""Writes models for Tilewright and llama.cpp, and ONNX Runtime's results: zoo CACHE MODEL..."""

import runpy
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import torch  # noqa: F401  # It needs a newer C++ library than the next would load first.
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

from bench.job import Array
from bench.language.random_model import Shape, random_decoder
from bench.language.rows import LONGEST_PROMPT, ROWS, expected_path, folder_of, prompts, tokens_of
from bench.language.to_gguf import write_gguf

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/chat.py"


def logits_of(session: Any, size: int, tokens: Array, last: int) -> Array:
    """Those of the `last` tokens, from a model whose heads have that `size`."""
    caches = {
        port.name: np.zeros((len(tokens), port.shape[1], 0, size), np.float32)
        for port in session.get_inputs()[2:]
    }
    count = tokens.shape[1]
    for call in [*prompts(count - last), slice(count - last, count)]:
        mask = np.ones_like(tokens[:, : call.stop])
        logits, *present = session.run(
            None, {"input_ids": tokens[:, call], "attention_mask": mask, **caches}
        )
        caches = dict(zip(caches, present, strict=True))
    return np.asarray(logits)


def write(model: str, cache: Path) -> None:
    folder, bits = folder_of(model, cache), int(model[-1])
    path = folder / "model.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if model.startswith("smollm2"):
        runpy.run_path(str(EXAMPLE))["convert"](folder, f"int{bits}")
    else:
        (folder / "model.onnx.data").unlink(missing_ok=True)
        decoder = random_decoder(Shape(), bits)
        onnx.save(decoder, path, save_as_external_data=True, location="model.onnx.data")
    size = write_gguf(onnx.load(path), folder / "model.gguf")
    session = InferenceSession(path)
    if model.startswith("smollm2"):
        # Any English text will do, and every Python has this one.
        ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(topics["objects"]).ids
        tokens = np.array([ids[:LONGEST_PROMPT]])
        np.savez(
            folder / "text.npz", tokens=tokens, logits=logits_of(session, size, tokens, tokens.size)
        )
    for row in ROWS:
        if row.kernel == model:
            logits = logits_of(session, size, tokens_of(row), row.sizes["new"])
            np.save(expected_path(row, cache), logits[:, -1])


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write(name, Path(sys.argv[1]))
