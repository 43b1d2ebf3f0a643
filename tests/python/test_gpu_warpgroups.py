"""Products by `wgmma`, and by what stands in for it on other devices."""

import ml_dtypes
import numpy as np
import pytest
from gpu_tools import on_mock
from samples import ROOT, whole

import tilewright as tw

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def product(target, left, right, columns, depth, stages, dtype="f16", scope="shared", terms=None):
    """Two warpgroups of 64 rows. `left` and `right` name the axes of the operands in order."""
    sizes = {"M": 150, "N": columns + 8, "K": terms or 4 * depth + 16}
    a, b = (", ".join(axes) for axes in (left, right))
    shapes = [axes.replace("i", "M").replace("j", "N").replace("k", "K") for axes in (a, b)]
    s = tw.Schedule(
        f"""kernel f(a: {dtype}[{shapes[0]}], b: {dtype}[{shapes[1]}]) -> (c: f32[M, N]) {{
          c[i, j] = sum(a[{a}] * b[{b}] for k < K);
        }}""",
        sizes=sizes,
        target=target,
    )
    block = s.block("c")
    out = s.cache_write(block, 0, "warp")
    i, j, k = s.loops(block)
    i0, groups, rows = s.split(i, [None, 2, 64])
    j0, tiles, eight = s.split(j, [None, columns // 8, 8])
    slices, steps, sixteen = s.split(k, [None, depth // 16, 16])
    s.reorder(i0, j0, groups, slices, steps, tiles, rows, eight, sixteen)
    s.reverse_compute_at(out, groups)
    s.bind(s.fuse(i0, j0), "blockIdx.x")
    s.bind(groups, "threadIdx.y")
    for name in "ab":
        if name == "a" and scope == "warp":
            s.compute_at(s.cache_read(block, name, "warp"), slices)
            continue
        copy = s.cache_read(block, name, "shared")
        s.compute_at(copy, slices)
        _, y, x = s.split(s.fuse(*s.loops(copy)[-2:]), [None, 2, 128])
        s.bind(y, "threadIdx.y")
        s.bind(x, "threadIdx.x")
        if stages > 1:
            s.pipeline(copy, stages)
    s.unroll(steps)
    s.unroll(tiles)
    s.tensorize(block, f"wgmma_{dtype}")
    kernel = tw.compile(s)
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-4, 5, [sizes[n] for n in shape.split(", ")]) for shape in shapes)
    expected = np.einsum(f"{left},{right}->ij", x, y)
    np.testing.assert_array_equal(kernel(x.astype(TYPES[dtype]), y.astype(TYPES[dtype])), expected)
    return kernel


# Between them, rows of 32, 64 and 128 bytes and longer ones, along the terms and across them.
LAYOUTS = [
    ("ik", "kj", 16, 16, 1),
    ("ik", "jk", 24, 32, 2),
    ("ki", "kj", 32, 32, 4),
    ("ki", "jk", 16, 128, 1),
    ("ik", "kj", 128, 16, 3),
    ("ik", "kj", 96, 64, 1),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_every_layout_in_shared_memory(layout, cuda):
    assert f"m64n{layout[2]}k16" in product(cuda, *layout).source("cuda")


@pytest.mark.parametrize("left", ["ik", "ki"])
def test_the_first_operand_may_be_in_registers(left, cuda):
    product(cuda, left, "kj", 16, 32, 2, "bf16", "warp")


@on_mock(MOCK_CUDA_CAPABILITY="120")
def test_a_later_device_runs_the_same_code():
    for layout in LAYOUTS[1:3] + LAYOUTS[4:5]:
        product("cuda:sm_90", *layout)


def test_so_does_an_earlier_architecture(cuda):
    product("cuda:sm_80", "ki", "kj", 96, 16, 2)


def test_a_tile_may_cover_a_range_of_columns(cuda):
    sizes = {"M": 8192, "N": (65, 128), "K": 1024}
    path = ROOT / "workloads/matmul_f16.tw"
    trace = tw.compile(path, sizes=sizes | {"N": (1, 128)}, target="cuda:sm_90").source("schedule")
    s = tw.Schedule(path, sizes=sizes | {"M": 64, "K": 128}, target="cuda:sm_90")
    exec(trace[trace.rindex("# Else") :], {"s": s})
    kernel = tw.compile(s)
    assert "wgmma" in kernel.source("cuda")
    a, b = whole(64, 128, dtype=np.float16), whole(128, 77, dtype=np.float16)
    np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_a_last_step_that_is_not_whole_is_refused():
    with pytest.raises(tw.Error, match="takes only whole steps of 16 terms"):
        product("cuda:sm_90", "ik", "kj", 16, 16, 1, terms=40)


def test_rows_that_no_swizzle_suits_are_refused():
    with pytest.raises(tw.Error, match="rows of a multiple of 32 bytes"):
        product("cuda:sm_90", "ik", "kj", 24, 16, 1)
