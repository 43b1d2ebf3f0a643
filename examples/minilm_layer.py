"""Tunes the first feed-forward layer of a real sentence-embedding model, and checks it.

It downloads the model (90 MB) from the Hugging Face hub, and needs two more packages:

    ./dev python -m pip install huggingface_hub safetensors
    ./dev python examples/minilm_layer.py
"""

import math
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import tilewright as tw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYER = "encoder.layer.0.intermediate.dense"
KERNEL = Path(__file__).parents[1] / "workloads/dense_gelu.tw"
TOKENS = 128


def main() -> None:
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        w = weights.get_tensor(f"{LAYER}.weight").T  # The file has one row for each output.
        bias = weights.get_tensor(f"{LAYER}.bias")
    # The layer follows a normalisation, so its inputs have about this spread.
    x = np.random.default_rng(0).standard_normal((TOKENS, len(w)), np.float32)

    kernel = tw.compile(KERNEL, sizes={"M": TOKENS}, constants={"w": w, "bias": bias}, tune=20)
    y = kernel(x)

    h = x.astype(np.float64) @ w + bias
    expected = h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2
    np.testing.assert_allclose(y, expected, atol=1e-4)
    print(f"{LAYER}: {x.shape} to {y.shape}, within {np.abs(y - expected).max():.1e} of NumPy")
    if tuning := kernel.tuning:
        print(f"{tuning.default_us:.0f} us untuned, {tuning.best_us:.0f} us tuned")


if __name__ == "__main__":
    main()
