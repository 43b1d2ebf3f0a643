"""What the GPU rules make of the workloads and the hard cases, run on a GPU or else on PoCL."""

import re

import numpy as np
import pytest
from gpu_schedules import CASES, RANDOM, WORKLOADS, check_case, check_kernel, workload
from samples import ROOT

import tilewright as tw

ROWS = "kernel f(x: f32[M, N]) -> "
# Each takes a path through the rules that no workload does.
OTHERS = {
    "columns": (workload("unseen/column_sums"), {"M": 300, "N": 37}),
    "columns_in_parts": (workload("unseen/column_sums"), {"M": 9001, "N": 5}),
    "long_rows": (workload("unseen/softmax_terse"), {"M": 2, "N": 20004}),
    "product_in_parts": (workload("matmul"), {"M": 5, "N": 6, "K": 1024}),
    "two_stencils": (workload("unseen/blur"), {"H": 19, "W": 34}),
    "pool": (workload("unseen/max_pool"), {"N": 2, "C": 3, "H": 9, "W": 20}),
    "channels_last": (
        workload("tvm/conv2d_nhwc"),
        {"H": 7, "W": 9, "C": 4, "F": 8, "R": 3, "S": 3, "STRIDE": 2, "PAD": 1},
    ),
    "one_tensor_twice": (
        ROWS + "(y: f32[M, M]) { y[i, j] = sum(x[i, k] * x[j, k] for k < N); }",
        {"M": 21, "N": 20},
    ),
    "several_outputs": (
        ROWS
        + """(mean: f32[M], y: f32[M, N], best: i64[M]) {
          mean[i] = sum(x[i, j] for j < N) / N;
          y[i, j] = x[i, j] - mean[i];
          best[i] = argmax(y[i, j] for j < N);
        }""",
        {"M": 7, "N": 132},
    ),
    "softmax_of_columns": (
        ROWS
        + """(y: f32[M, N]) {
          top[j < N] = max(x[i, j] for i < M);
          y[i, j] = exp(x[i, j] - top[j]) / sum(exp(x[k, j] - top[j]) for k < M);
        }""",
        {"M": 50, "N": 35},
    ),
}


def test_every_workload_has_sizes():
    assert {path.stem for path in (ROOT / "workloads").glob("*.tw")} == set(WORKLOADS)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, device):
    check_kernel(workload(name), WORKLOADS[name], device)


@pytest.mark.parametrize("name", OTHERS)
def test_other_kernel(name, device):
    check_kernel(*OTHERS[name], device, default=False, multiprocessors=4, random=RANDOM - 1)


@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    check_case(name, device)


INTEGER_FORMULAS = [
    *(f"a[i] {op} b[j]" for op in ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"]),
    *("min(a[i], b[j])", "max(a[i], b[j])", "-a[i]", "~a[i]", "abs(a[i])", "a[i] ** 5"),
    "popcount(a[i])",
    "a[i] if a[i] < b[j] and not a[i] == 1 else b[j]",
    "a[(i - 3) % N] + a[min(max((j - 5) // 3, 0), N - 1)]",
]
FLOAT_FORMULAS = [
    *(f"a[i] {op} b[j]" for op in ["-", "*", "/", "//", "%", "**"]),
    *("min(a[i], b[j])", "max(a[i], b[j])", "a[i] ** 3", "a[i] if a[i] != b[j] else -inf"),
    *(f"{f}(a[i])" for f in ["abs", "relu", "sqrt", "rsqrt", "exp", "log", "sin", "cos"]),
    *(f"{f}(a[i])" for f in ["tanh", "erf", "sigmoid", "gelu", "floor", "ceil", "round"]),
    *("expm1(a[i])", "log1p(a[i])", "erfc(a[i])", "atan2(a[i], b[j])"),
]
INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]


def edge_values(name):
    dtype = np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    if dtype.kind == "f":
        values = [0, -0.0, 0.1, 1, -1, 2.5, -3.5, 7, -20, 300, 6e4, np.inf, -np.inf, np.nan]
        return np.array(values, dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, -1, -2, 7, -7, 8, 31, 32, 63, 64, limits.min, limits.max, limits.max // 3]
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def in_one_launch(formulas):
    """An expression that picks one of the formulas by the index `f`."""
    return " else ".join(
        [f"({e}) if f == {n}" for n, e in enumerate(formulas[:-1])] + formulas[-1:]
    )


def compare_with_interpreter(text, inputs, target, rtol):
    result = tw.compile(text, target=target)(*inputs)
    expected = tw.compile(text, target="interp")(*inputs)
    if rtol:
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=np.finfo(result.dtype).tiny)
    else:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", ["i8", "u16", "i32", "i64", "u64", "f16", "f32", "f64"])
def test_operators_at_their_edges(name, gpu):
    formulas = FLOAT_FORMULAS if name[0] == "f" else INTEGER_FORMULAS
    result = "f32" if name == "f16" else name
    text = f"""kernel f(a: {name}[N], b: {name}[N]) -> (y: {result}[{len(formulas)}, N, N]) {{
      y[f, i, j] = {in_one_launch(formulas)};
    }}"""
    values = edge_values(name)
    rtol = {"f32": 4e-6, "f64": 1e-13}.get(result)
    compare_with_interpreter(text, [values, values], gpu, rtol)


def test_casts_saturate_and_round_once(gpu):
    # Just above a tie of a narrow float, by less than an f32 can show.
    floats = np.append(edge_values("f64"), [2.0**31, -(2.0**63), 2.0**64, 1 + 2.0**-11 + 2.0**-40])
    integers = np.append(edge_values("i64"), [2**24 + 2**16 + 1, -(2**62) - 2**54 - 1, 2049])
    formulas = [f"f64({to}({x}))" for to in INTEGERS for x in ["a[i]", "f32(a[i])", "b[i]"]]
    formulas += [
        f"f64({to}({x}))"
        for to in ["f16", "bf16", "f32", "bool"]
        for x in ["a[i]", "f32(a[i])", "b[i]", "u64(b[i])", "i32(b[i])"]
    ]
    text = f"""kernel f(a: f64[N], b: i64[N]) -> (y: f64[{len(formulas)}, N]) {{
      y[f, i] = {in_one_launch(formulas)};
    }}"""
    compare_with_interpreter(text, [floats, integers], gpu, None)


def test_bitcasts(gpu):
    widths = {"f16": "u16", "bf16": "i16", "f32": "i32", "f64": "u64"}
    formulas = [f"f64(bitcast({real}(a[i]), {bits}))" for real, bits in widths.items()]
    formulas += [f"f64(bitcast({bits}(b[i]), {real}))" for real, bits in widths.items()]
    text = f"""kernel f(a: f64[N], b: i64[N]) -> (y: f64[{len(formulas)}, N]) {{
      y[f, i] = {in_one_launch(formulas)};
    }}"""
    floats = edge_values("f64")[:-1]
    compare_with_interpreter(text, [floats, edge_values("i64")[-len(floats) :]], gpu, None)


def test_names_stay_text(gpu):
    text = """kernel kernel_(int: f32[M_PI], __global: f32[M_PI]) -> (barrier: f32[M_PI]) {
      barrier[threadIdx] = int[threadIdx] + __global[threadIdx];
    }"""
    x = np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(tw.compile(text, target=gpu)(x, x), 2 * x)


def test_a_long_formula_is_not_too_deep_for_the_compiler(device):
    formula = " + ".join(f"x[i + {n}]" for n in range(150))
    text = f"kernel f(x: i32[N]) -> (y: i32[N - 149]) {{ y[i] = {formula}; }}"
    x = np.arange(160, dtype=np.int32)
    np.testing.assert_array_equal(
        tw.compile(text, target=device)(x), np.convolve(x, [1] * 150, "valid")
    )


def test_tuning_finds_no_wrong_candidate_in_the_built_in_space(device):
    sizes = {"M": 100, "N": 300}
    kernel = tw.compile(workload("softmax"), sizes=sizes, target=device, trials=4, seed=0)
    assert (kernel.tuning.trials, kernel.tuning.rejected) == (4, {})
    assert kernel.tuning.best_us <= kernel.tuning.default_us


def test_threads_past_an_edge_read_no_undefined_register():
    """Only some compilers of OpenCL take advantage of one, and then they crash."""
    kernel = tw.compile(workload("softmax"), sizes=WORKLOADS["softmax"], target="opencl")
    arrays = re.findall(r"(?m)^ *__attribute__\S+ f32 \w+\[\d+\](.*);", kernel.source("opencl"))
    assert set(arrays) == {" = {0}"}
