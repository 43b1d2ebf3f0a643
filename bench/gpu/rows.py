"""The problems to time. Each fills an H100, and the memory-bound ones outgrow its cache."""

from dataclasses import replace

from bench.rows import Row

# For each group: its peer, and the least geometric mean of the ratios to it that passes.
GROUPS = {
    "f32 matmul": ("PyTorch", 0.8),
    "f16 matmul": ("PyTorch", 0.5),
    "softmax": ("PyTorch", 1.0),
    "layer norm": ("PyTorch", 1.0),
    "custom": ("torch.compile", 1.0),
}

ROWS = [
    Row("f32 matmul", "matmul", {"M": 4096, "N": 4096, "K": 4096}),
    Row("f16 matmul", "matmul_f16", {"M": 4096, "N": 4096, "K": 4096}),
    Row("softmax", "softmax", {"M": 32768, "N": 1024}),
    Row("layer norm", "add_layernorm", {"M": 32768, "N": 768}, ["gamma", "beta"]),
    Row("custom", "transpose", {"M": 8192, "N": 8192}),
    Row("custom", "pairwise_distance", {"M": 8192, "N": 8192, "K": 64}),
    Row("custom", "min_plus", {"M": 2048, "N": 2048, "K": 2048}),
    Row("custom", "stencil", {"H": 8192, "W": 8192}),
]


def shrunk(row: Row, factor: int) -> Row:
    return replace(row, sizes={name: max(size // factor, 3) for name, size in row.sizes.items()})
