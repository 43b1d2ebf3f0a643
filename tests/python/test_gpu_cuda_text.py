"""The CUDA text: what NVRTC makes of it at full size, and what it computes at a small one."""

import ctypes
import re
import tomllib

import gpu_tools
import numpy as np
import pytest
from gpu_schedules import RANDOM, WORKLOADS, check_kernel, primitives, schedules, workload
from samples import ROOT, whole

import tilewright as tw
from bench.gpu.rows import GROUPS

PRODUCT = {"M": 4096, "N": 4096, "K": 4096}
ROWS = {"M": 16384, "N": 4096}
IMAGE = {"N": 32, "C": 128, "H": 56, "W": 56, "R": 3, "S": 3, "PAD": 1}
# Enough to fill the device.
FULL_SIZES = {
    "add_layernorm": ROWS,
    "attention": {"H": 32, "L": 1024, "D": 64},
    "batch_matmul": {"B": 64, "M": 512, "N": 512, "K": 64},
    "conv2d": IMAGE | {"F": 128},
    "conv2d_int8": IMAGE | {"F": 128},
    "dense_gelu": PRODUCT,
    "depthwise": IMAGE,
    "gemv_int4": {"N": 16384, "G": 128},
    "matmul": PRODUCT,
    "matmul_f16": PRODUCT,
    "matmul_int8": PRODUCT,
    "min_plus": PRODUCT,
    "pairwise_distance": PRODUCT | {"K": 64},
    "softmax": ROWS,
    "stencil": {"H": 8192, "W": 8192},
    "total": {"N": 2**27},
    "transpose": {"M": 8192, "N": 8192},
}
INSTRUCTIONS = {
    "matmul": ["LDGSTS", "LDS.128", "STG.E.128"],
    "matmul_f16": ["HMMA", "LDSM", "LDGSTS"],
    "matmul_int8": ["IMMA"],
    "softmax": ["SHFL", "LDG.E.128", "STG.E.128"],
}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_default_compiles_with_no_spills(name, architecture, nvrtc, disassemble):
    kernel = tw.compile(workload(name), sizes=FULL_SIZES[name], target=f"cuda:{architecture}")
    compiled = nvrtc(kernel.source("cuda"), architecture)
    frames = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", compiled.log)
    assert set(frames) == {"0"}, compiled.log
    if name in INSTRUCTIONS:
        code = disassemble(compiled.cubin)
        words = ["HGMMA"] if (name, architecture) == ("matmul_f16", "sm_90") else INSTRUCTIONS[name]
        assert [word for word in words if word not in code] == []


UPDATES = tomllib.loads((ROOT / "workloads/suite.toml").read_text())["updates"]


@pytest.mark.parametrize("row", UPDATES, ids=lambda row: row["kernel"])
def test_updates_scatters_and_scans_have_no_spills(row, nvrtc):
    kernel = tw.compile(workload(row["kernel"]), sizes=row["sizes"], target="cuda:sm_90")
    log = nvrtc(kernel.source("cuda"), "sm_90").log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


NARROW = [row for group in GROUPS.values() for row in group.rows if row.kernel.startswith("half/")]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("row", NARROW, ids=lambda row: row.label)
def test_attention_and_other_narrow_kernels_have_no_spills(row, architecture, nvrtc):
    kernel = tw.compile(row.path, sizes=row.sizes, target=f"cuda:{architecture}")
    log = nvrtc(kernel.source("cuda"), architecture).log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
    # The assembler says so when it has to add a fence, or to run the products one at a time.
    assert not re.search("wgmma|GMMA", log), log


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, cuda):
    check_kernel(workload(name), WORKLOADS[name], cuda, default=False, random=RANDOM - 1)


@pytest.mark.parametrize("rows", ["max(M - 2, 0)", "M // 2"])
def test_a_window_with_a_check_is_fetched_in_tiles(rows, device):
    text = f"""kernel f(x: f32[M, 6], w: f32[4, 3]) -> (y: f32[{rows}, 4]) {{
      y[i, j] = sum(x[i + r, c] * w[j, r] for r < 3, c < 6);
    }}"""
    kernel = tw.compile(text, sizes={"M": (1, 100000)}, target=device)
    assert (kernel(np.ones((70, 6), np.float32), np.ones((4, 3), np.float32)) == 18).all()


def test_a_read_that_wraps_around_is_not_fetched_whole(device):
    text = """kernel f(x: f32[N]) -> (y: f32[N // 2, 4]) {
      y[i, j] = sum(x[2 * i + k] if i - j < 1 else (x[(j - k) % N] if N > 0 else 1) for k < 2);
    }"""
    kernel = tw.compile(text, sizes={"N": (0, 1 << 20)}, target=device)
    assert (kernel(np.ones(70, np.float32)) == 2).all()


def test_constant_weights_of_four_bits_are_not_stored_as_bytes():
    text = """kernel f(x: f32[M, 64, 32], w: u8[2048, 1024]) -> (y: f32[M, 2048]) {
      y[i, j] = sum(x[i, g, k] * f32(w[j, g * 16 + k // 2] >> k % 2 * 4 & 15) for g < 64, k < 32);
    }"""
    weights = {"w": np.ones((2048, 1024), np.uint8)}
    kernel = tw.compile(text, sizes={"M": (1, 512)}, constants=weights, target="cuda:sm_90")
    assert "w_reindex" not in kernel.source("lowered")


PRODUCTS = {
    "both_along_the_terms": (
        """kernel f(a: f16[M, K], b: f16[N, K], bias: f32[N]) -> (y: f32[M, N]) {
          y[i, j] = relu(bias[j] + sum(a[i, k] * b[j, k] for k < K));
        }""",
        {"M": 70, "N": 33, "K": 101},
    ),
    "bf16": (
        """kernel f(a: f32[K, M], b: f32[K, N]) -> (y: f32[M, N]) {
          left[k < K, i < M] = bf16(a[k, i]);
          right[k < K, j < N] = bf16(b[k, j]);
          y[i, j] = sum(left[k, i] * right[k, j] for k < K);
        }""",
        {"M": 32, "N": 24, "K": 40},
    ),
    "convolution": (
        workload("tvm/conv2d_nhwc").replace("f32", "f16"),
        {"H": 3, "W": 37, "C": 16, "F": 16, "R": 3, "S": 3, "STRIDE": 2, "PAD": 1},
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_tensor_cores(name, cuda):
    text, sizes = PRODUCTS[name]
    assert "tensorize" in primitives(next(schedules(text, sizes, cuda)))
    check_kernel(text, sizes, cuda, default=False)


@gpu_tools.on_mock()
def test_fragments_are_loaded_without_bank_conflicts():
    check_kernel(
        workload("matmul_f16"), {"M": 128, "N": 128, "K": 128}, "cuda", default=False, random=0
    )
    assert ctypes.CDLL(gpu_tools.MOCK).mockBankConflicts() == 0


def test_indices_are_wide_only_where_they_must_be():
    text = "kernel f(x: u8[M, N]) -> (y: u8[M, N]) { y[i, j] = ~x[i, j]; }"

    def body(rows):
        kernel = tw.compile(text, sizes={"M": rows, "N": 32768}, target="cuda:sm_90")
        return kernel.source("cuda").split("__global__")[1]

    assert "i64" not in body(65535)
    assert "i64" in body(70000)


def blocks_on_y_and_z(sizes, target):
    text = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] + f32(i - j); }"
    s = tw.Schedule(text, sizes=sizes, target=target)
    rows, columns = s.loops(s.block("y"))
    s.bind(rows, "blockIdx.y")
    s.bind(columns, "blockIdx.z")
    return tw.compile(s)


def check_grid(kernel, rows, columns):
    x = whole(rows, columns)
    np.testing.assert_array_equal(kernel(x), x + np.arange(rows)[:, None] - np.arange(columns))


def test_more_blocks_on_y_than_a_grid_has(gpu):
    check_grid(blocks_on_y_and_z({"M": 70001, "N": 2}, gpu), 70001, 2)


def test_two_axes_that_may_each_be_too_long_are_folded(gpu):
    kernel = blocks_on_y_and_z({}, gpu)
    check_grid(kernel, 70001, 1)
    check_grid(kernel, 1, 70001)
    check_grid(kernel, 13, 7)


@gpu_tools.on_mock(MOCK_CUDA_MAX_GRID="50")
def test_two_axes_that_are_both_too_long_are_folded():
    """At the true limit there would be over four billion blocks to run."""
    check_grid(blocks_on_y_and_z({"M": 53, "N": 61}, "cuda"), 53, 61)
