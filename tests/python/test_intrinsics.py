"""Low-precision products on this machine's own instructions, and intrinsics that users register."""

import itertools
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
from model_builder import Builder
from samples import DOTS, DOTS_LLVM, ROOT, register_dots, whole

import tilewright as tw
from tilewright.experimental import register_intrinsic

BYTES = {"u8": np.uint8, "i8": np.int8}
RNG = np.random.default_rng(0)


def full_range(dtype, *shape):
    return RNG.integers(0, 256, shape, np.uint8).view(BYTES[dtype])


def is_tensorized(kernel):
    return "s.tensorize(" in kernel.source("schedule")


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 67, 129), (37, 53, 71), (64, 96, 256)])
def test_product_is_exact_at_the_ends_of_the_range(m, n, k, constant):
    a, b = full_range("u8", m, k), full_range("i8", k, n)
    # Two such products in a row saturate the 16 bits of `vpmaddubsw`.
    a[0], b[:, 0], b[:, 1] = 255, -128, 127
    sizes = {"M": m, "N": n, "K": k}
    kernel = tw.compile(
        ROOT / "workloads/matmul_int8.tw", sizes=sizes, constants={"b": b} if constant else None
    )
    assert is_tensorized(kernel)
    result = kernel(a) if constant else kernel(a, b)
    np.testing.assert_array_equal(result, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_zero_points_and_requantization(left, right):
    text = f"""kernel dense(x: {left}[M, K], zx: {left}, w: {right}[N, K], zw: {right}[N],
                            bias: i32[N]) -> (y: u8[M, N]) {{
      total[i < M, j < N] = sum((i32(x[i, k]) - i32(zx)) * (i32(w[j, k]) - i32(zw[j])) for k < K);
      y[i, j] = u8(clamp(round(f32(total[i, j] + bias[j]) / 2048) + 128, 0, 255));
    }}"""
    x, w = full_range(left, 19, 45), full_range(right, 35, 45)
    zx, zw = full_range(left, 1)[0], full_range(right, 35)
    bias = RNG.integers(-9999, 9999, 35, np.int32)
    kernel = tw.compile(text, sizes={"M": 19}, constants={"w": w, "zw": zw, "bias": bias})
    total = (x.astype(int) - int(zx)) @ (w.astype(int) - zw[:, None]).T + bias
    np.testing.assert_array_equal(kernel(x, zx), np.clip(np.round(total / 2048) + 128, 0, 255))
    assert is_tensorized(kernel)


@pytest.mark.parametrize(
    "term",
    [
        "(i32(a[i, k]) - i32(z[0, k])) * i32(b[k, j])",
        "i32(a[i, k]) * (i32(b[k, j]) - i32(z[k // 32, j]))",
        "i32(a[i, k]) * (i32((u8(b[k // 2, j]) >> u8(k % 2 * 4)) & 15) - 8)",
        "(i32(a[i - 1, k]) if 1 <= i < 41 else 0) * i32(b[k, j])",
        "i32(u8(i16(a[i, k]) * 3)) * i32(b[k, j])",
    ],
)
def test_other_factors_are_tensorized_and_exact(term):
    text = f"""kernel f(a: u8[40, 64], b: i8[64, 48], z: u8[2, 64]) -> (c: i32[40, 48]) {{
      c[i, j] = sum({term} for k < 64);
    }}"""
    a, b, z = full_range("u8", 40, 64), full_range("i8", 64, 48), full_range("u8", 2, 64)
    kernel = tw.compile(text, constants={"b": b})
    np.testing.assert_array_equal(kernel(a, z), tw.compile(text, target="interp")(a, b, z))
    assert is_tensorized(kernel)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("left", "limit"), [("u8", 64), ("i8", 64), ("u8", 65)])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 67, 129), (37, 53, 71)])
def test_bytes_are_multiplied_in_pairs_only_where_they_cannot_saturate(
    m, n, k, left, limit, constant
):
    text = f"""kernel f(a: {left}[{m}, {k}], z: {left}, b: i8[{k}, {n}]) -> (c: i32[{m}, {n}]) {{
      c[i, j] = sum(i32(clamp(b[k, j], -{limit}, {limit})) * (i32(a[i, k]) - i32(z)) for k < {k});
    }}"""
    a, z, b = full_range(left, m, k), full_range(left, 1)[0], full_range("i8", k, n)
    a[0], b[:, 0], b[:, 1] = np.iinfo(a.dtype).max, -128, 127
    constants = {"b": b} if constant else {}
    given = {"a": a, "z": z} | ({} if constant else {"b": b})
    result = tw.compile(text, constants=constants).run(given)["c"]
    np.testing.assert_array_equal(result, (a.astype(int) - int(z)) @ b.clip(-limit, limit))
    if constant:
        schedule = tw.compile(text, constants=constants, target="cpu:haswell").source("schedule")
        assert ("avx2_vpmaddubsw" in schedule) == (limit == 64)


def test_an_instruction_that_could_saturate_is_refused():
    s = tw.Schedule(
        """kernel f(a: u8[4], b: i8[8, 4]) -> (c: i32[8]) {
          c[j] = sum(i32(a[k]) * i32(b[j, k]) for k < 4);
        }""",
        target="cpu:haswell",
    )
    with pytest.raises(tw.ScheduleError, match=r"exact only if `b\[j, k\]` is from -64 to 64"):
        s.tensorize(s.block("c"), "avx2_vpmaddubsw")


def test_convolution_is_tensorized_and_exact():
    x, w = full_range("u8", 2, 19, 13, 21), full_range("i8", 22, 19, 3, 3)
    sizes = {"N": 2, "H": 13, "W": 21, "PAD": 1}
    kernel = tw.compile(ROOT / "workloads/conv2d_int8.tw", sizes=sizes, constants={"w": w})
    padded = np.pad(x.astype(int), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    np.testing.assert_array_equal(kernel(x), np.einsum("ncijrs,fcrs->nfij", windows, w))
    assert is_tensorized(kernel)


def test_tuning_keeps_and_names_the_intrinsic():
    a, b = full_range("u8", 48, 256), full_range("i8", 256, 96)
    path = ROOT / "workloads/matmul_int8.tw"
    kernel = tw.compile(path, sizes={"M": 48}, constants={"b": b}, trials=8, seed=1)
    (name,) = kernel.tuning.intrinsics
    assert repr(name)[1:-1] in kernel.source("schedule")
    assert "wrong result" not in kernel.tuning.rejected
    np.testing.assert_array_equal(kernel(a), a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("weight", ["w[n, k]", "f32((w[n, k // 2] >> (k % 2 * 4)) & 15) - 8"])
def test_narrow_weights_stay_narrow(weight, rows):
    is_packed = ">>" in weight
    text = f"""kernel f(x: f32[M, 64], w: {"u8[48, 32]" if is_packed else "f16[48, 64]"})
        -> (y: f32[M, 48]) {{
      weight[n < 48, k < 64] = {weight};
      y[i, n] = sum(x[i, k] * weight[n, k] for k < 64);
    }}"""
    x = whole(rows, 64)
    w = full_range("u8", 48, 32) if is_packed else whole(48, 64).astype(np.float16)
    wide = np.stack([w & 15, w >> 4], -1).reshape(48, 64) - 8.0 if is_packed else w
    kernel = tw.compile(text, sizes={"M": rows}, constants={"w": w})
    np.testing.assert_array_equal(kernel(x), x @ wide.astype(np.float32).T)
    signature = kernel.source("lowered").partition("\n")[0]
    assert signature.count("f32[") == 2, signature


def tiled(term, shape="f32[8, 6]", order=(0, 1)):
    s = tw.Schedule(
        f"kernel f(x: {shape}, w: f32[8, 6]) -> (y: f32[8]) {{ y[j] = {term} for t < 6); }}"
    )
    j, t = s.loops(s.block("y"))
    j0, j1 = s.split(j, [None, 4])
    t0, t1 = s.split(t, [None, 2])
    s.reorder(j0, t0, *((j1, t1)[i] for i in order))
    return s


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_matching_ignores_names_and_orders(order):
    s = tiled("sum(w[j, t] * (x[7 - j, t] + 1)", order=order)
    s.tensorize(s.block("y"), register_dots())
    x, w = whole(8, 6), whole(8, 6)[::-1].copy()
    kernel = tw.compile(s)
    np.testing.assert_array_equal(kernel(x, w), (w * (x[::-1] + 1)).sum(1))
    assert "pairs(" in kernel.source("lowered")


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("sum(x[j, t] - w[j, t]", r"has `a\[i, k\] \* b\[i, k\]` where the block has `x.* - w"),
        ("max(x[j, t] * w[j, t]", "is a sum in f32, but the block is a max in f32"),
    ],
)
def test_a_mismatch_says_where(term, reason):
    s = tiled(term)
    with pytest.raises(tw.ScheduleError, match=reason):
        s.tensorize(s.block("y"), register_dots())


def test_an_intrinsic_must_be_known_and_present():
    s = tiled("sum(x[j, t] * w[j, t]")
    with pytest.raises(tw.ScheduleError, match="there is no intrinsic 'dots'"):
        s.tensorize(s.block("y"), "dots")
    foreign = "avx2_vpmaddwd" if platform.machine() == "aarch64" else "neon_sdot"
    with pytest.raises(tw.ScheduleError, match=f"this target lacks '{foreign}'"):
        s.tensorize(s.block("y"), foreign)


def test_a_tensorized_nest_cannot_be_broken_up():
    s = tiled("sum(x[j, t] * w[j, t]")
    s.tensorize(s.block("y"), register_dots())
    *_, terms, lanes = s.loops(s.block("y"))
    with pytest.raises(tw.ScheduleError, match="must stay as they are"):
        s.reorder(lanes, terms)


VNNI = """kernel quads(a: u8[8, 4], b: i8[8, 4]) -> (c: i32[8]) {
  c[i] = sum(i32(a[i, k]) * i32(b[i, k]) for k < 4);
}"""
VNNI_LLVM = """define <8 x i32> @f(<8 x i32> %c, <32 x i8> %a, <32 x i8> %b) {
  %x = bitcast <32 x i8> %a to <8 x i32>
  %y = bitcast <32 x i8> %b to <8 x i32>
  %r = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> %c, <8 x i32> %x, <8 x i32> %y)
  ret <8 x i32> %r
}"""


@pytest.mark.parametrize(
    ("description", "llvm", "reason"),
    [
        ("kernel f(", DOTS_LLVM, "<intrinsic>:1:"),
        (DOTS.replace("4", "N"), DOTS_LLVM, "fixed extent"),
        (DOTS.replace("b[i, k]", "b[3 - i, k]"), DOTS_LLVM, "read all of 'b'"),
        (DOTS.replace("b[i, k]", "a[i, k]"), DOTS_LLVM, "read 'a' once"),
        (DOTS.replace("c[i] = ", "c[i] = 1 + "), DOTS_LLVM, "be one reduction"),
        (DOTS, DOTS_LLVM.replace("fmul", "times"), "cannot be read: line 2"),
        (DOTS, "", "must define one function"),
        (VNNI, DOTS_LLVM, "its description needs <8 x i32>"),
        (VNNI, VNNI_LLVM.replace("vpdpbusd", "vpdp"), "LLVM text of the intrinsic 'quads'"),
        (VNNI, VNNI_LLVM, r"with the features \[\]; list all that it needs"),
        (DOTS, DOTS_LLVM, "already a different intrinsic named 'pairs'"),
    ],
)
def test_a_bad_definition_is_an_error(description, llvm, reason):
    register_dots()
    with pytest.raises(tw.Error, match=reason):
        register_intrinsic(description, llvm)


def test_the_search_takes_up_a_registered_intrinsic():
    # In a process of its own, since it would change the default schedules of other tests.
    script = f"""
import tilewright as tw
tw.experimental.register_intrinsic({VNNI!r}, {VNNI_LLVM!r}, features=["avxvnni"], cost=0.5)
sizes = {{"M": 32, "N": 64, "K": 128}}
for cpu in ("alderlake", "haswell"):
    kernel = tw.compile("workloads/matmul_int8.tw", sizes=sizes, target="cpu:" + cpu)
    print("quads" in kernel.source("schedule"), "vpdpbusd" in kernel.source("asm"))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.split() == ["True", "True", "False", "False"]


def test_a_quantized_model_uses_amx_for_many_rows_and_vectors_for_one():
    b = Builder()
    codes, scale, zero = b("DynamicQuantizeLinear", b.input("x", ["rows", 384]), results=3)
    total = b("MatMulInteger", codes, full_range("i8", 384, 512), zero)
    model = b.model(b("Relu", b("Mul", b("Cast", total, to=1), scale)))
    kernel = tw.compile(model, sizes={"rows": (1, 64)}, target="cpu:sapphirerapids")
    used = re.findall(r's\.tensorize\(\w+, "(\w+)"', kernel.source("schedule"))
    assert (used[0], used[-1]) == ("avx512_vpdpbusd", "amx_tdpbusd")
