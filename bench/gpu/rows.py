"""The problems to time. Each fills an H100, and the memory-bound ones outgrow its cache."""

from dataclasses import dataclass, replace

from bench.rows import Row

# A size up to this is a window or a feature of the problem, and is not shrunk.
SMALL = 16


@dataclass(frozen=True)
class Group:
    floor: float  # The least geometric mean of the ratios to the peer that passes.
    rows: list[Row]


def row(kernel: str, const: str = "", tolerance: float = 1e-4, **sizes: int) -> Row:
    # The benchmark for processors knows what inputs suit the kernels of these groups.
    inputs = "updates" if "decode" in kernel else kernel.partition("/")[0]
    like = {"users/dtw_flat": "dtw", "users/hamming_by_shifts": "hamming"}.get(kernel, "")
    name = " ".join([kernel.removeprefix("users/"), *(f"{k}{n}" for k, n in sizes.items())])
    return Row(inputs, kernel, sizes, const.split(), name, like, tolerance=tolerance)


GROUPS = {
    "f32 matmul": Group(0.85, [row("matmul", M=4096, N=4096, K=4096)]),
    "f16 matmul": Group(
        0.7,
        [row("matmul_f16", M=4096, N=4096, K=4096), row("matmul_f16", M=8192, N=3072, K=768)],
    ),
    "attention": Group(
        0.7,
        [
            row("half/attention", H=48, L=2048, D=64),
            row("half/attention", H=32, L=4096, D=128),
            row("half/causal_attention", H=32, L=4096, D=128),
            row("half/decode_attention", H=32, T=65536, D=128),
            row("attention", H=12, L=2048, D=64),
        ],
    ),
    "narrow": Group(
        0,
        [
            row("half/conv2d_nhwc", "w", N=64, H=56, W=56, C=128, F=128),
            row("half/matmul_int4", "w scale", M=1, N=16384, G=256),
            row("half/matmul_int4", "w scale", M=2048, N=4096, G=128),
        ],
    ),
    "fused": Group(
        1.0,
        [
            row("softmax", M=32768, N=1024),
            row("add_layernorm", "gamma beta", M=32768, N=768),
            row("total", N=1 << 26),
        ],
    ),
    "custom": Group(
        1.0,
        [
            row("transpose", M=8192, N=8192),
            row("pairwise_distance", M=8192, N=8192, K=64),
            row("min_plus", M=2048, N=2048, K=2048),
            row("stencil", H=8192, W=8192),
        ],
    ),
    "users": Group(
        1.0,
        [
            row("users/mamba", T=512, D=16384, N=16),
            row("users/moe", T=1024, D=512, H=1024, E=8, S=2),
            row("users/lora", T=8192, I=2048, R=16, O=2048),
            row("users/embedding_bag", V=1000000, D=64, B=32768, L=32),
            row("users/window_attention", H=16, L=4096, D=64, W=256),
            row("users/paged_attention", B=16, KV=8, G=4, D=128, P=2048, S=16, M=128),
            row("users/long_attention", L=16384, D=64),
            row("users/attention_bwd", H=16, L=1024, D=64),
            row("users/layernorm_bwd", M=32768, N=768),
            row("users/conv_dw", N=32, C=128, F=128, H=28, W=28),
            row("users/conv_dx", N=32, C=128, F=128, H=28, W=28),
            row("users/conv_dx_stride2", N=32, C=64, F=128, H=28, W=28),
            row("users/image", tolerance=1e-3, H=4320, W=7680, OH=2160, OW=3840),
            row("users/gaussian_blur", H=4320, W=7680, R=3),
            row("users/fir", N=1 << 24, K=127),
            row("users/heat", tolerance=1e-14, X=258, Y=258, Z=258),
            row("users/black_scholes", tolerance=1e-13, N=1 << 23),
            row("users/lennard_jones", tolerance=5e-4, N=2197),
            row("users/small_products", B=1 << 20, N=4),
            row("users/small_products", B=100000, N=12),
            row("users/gram", M=16384, N=1024),
            row("users/dtw_flat", B=4096, N=128, M=128),
            row("users/hamming", M=2048, N=16384, W=4),
        ],
    ),
}


def shrunk(row: Row, factor: int) -> Row:
    sizes = {name: max(size // factor, min(size, SMALL)) for name, size in row.sizes.items()}
    return replace(row, sizes=sizes)
