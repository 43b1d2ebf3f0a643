"""What is timed: a kernel's result, and its gradient by every input."""

import numpy as np

from bench.job import Array
from bench.rows import Row

ROWS = [
    Row("gradients", "gradients/selective_scan", {"B": 2, "T": 256, "D": 256, "N": 16}),
    Row("gradients", "users/window_attention", {"H": 8, "L": 1024, "D": 64, "W": 128}),
    Row("gradients", "gradients/layer_norm", {"M": 2048, "N": 768}),
    Row(
        "gradients",
        "gradients/bilinear_sampler",
        {"B": 4, "C": 16, "H": 64, "W": 64, "P": 64, "Q": 64},
    ),
    Row("gradients", "gradients/causal_conv", {"B": 4, "D": 512, "T": 512, "R": 4}),
    Row("gradients", "gradients/gaussian_sum", {"M": 2048, "N": 2048, "D": 3}),
]


def random_inputs(row: Row, rng: np.random.Generator) -> dict[str, Array]:
    inputs = {name: rng.normal(size=shape) for name, (_, shape) in row.input_types().items()}
    if row.operator == "selective_scan":
        inputs["dt"] = rng.uniform(0.001, 0.1, inputs["dt"].shape)
        inputs["a"] = -np.exp(inputs["a"])
    if row.operator == "bilinear_sampler":
        # A flow of a few pixels. No point is so near a pixel's edge that rounding decides its side.
        sides = np.array([row.sizes["W"], row.sizes["H"]])
        pixels = np.moveaxis(np.indices(inputs["grid"].shape[1:3])[::-1], 0, -1)
        moved = np.round(pixels + 2 * inputs["grid"]) + rng.uniform(
            0.01, 0.99, inputs["grid"].shape
        )
        inputs["grid"] = 2 * moved / (sides - 1) - 1
    return {name: array.astype(np.float32) for name, array in inputs.items()}
