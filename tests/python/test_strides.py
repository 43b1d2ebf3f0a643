"""Arguments that are transposed, sliced, reversed or broadcast."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_array_equal
from samples import MATMUL, guarded, whole

import tilewright as tw

COPY = "kernel copy(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j]; }"
FILLER = 77


def laid_out(array, rng, side):
    """A copy in a random layout, and the memory from its lowest element to its highest, which
    touches a page that cannot be read."""
    strides, reach = [0] * array.ndim, 1
    for axis in rng.permutation(array.ndim) if rng.random() < 0.6 else range(array.ndim)[::-1]:
        step = reach + rng.choice([0, 0, 0, 1, 3, reach])
        strides[axis] = step * rng.choice([1, 1, 1, -1])
        reach += step * (array.shape[axis] - 1)
    memory = guarded(np.full(reach, FILLER, array.dtype), side)
    first = sum(-s * (n - 1) for s, n in zip(strides, array.shape, strict=True) if s < 0)
    view = as_strided(memory[first:], array.shape, [s * array.itemsize for s in strides])
    view[...] = array
    return view, memory


def positions(*shape, below):
    return np.random.default_rng(shape).integers(0, below, shape).astype(np.int32)


KERNELS = {
    "product": (MATMUL.read_text(), [whole(29, 40), whole(40, 35)]),
    "batches": (
        """kernel k(x: f32[B, M, K], w: f32[K, N]) -> (y: f32[B, M, N]) {
          y[b, i, j] = sum(x[b, i, k] * w[k, j] for k < K); }""",
        [whole(5, 3, 12), whole(12, 17)],
    ),
    "bytes": (
        """kernel k(a: u8[M, K], b: i8[K, N]) -> (c: i32[M, N]) {
          c[i, j] = sum(i32(a[i, k]) * i32(b[k, j]) for k < K); }""",
        [positions(9, 37, below=256).astype("u1"), whole(37, 19, dtype="i1")],
    ),
    "rows": (
        """kernel k(x: f32[B, M, N]) -> (y: f32[B, M, N], top: i64[B, M]) {
          y[b, i, j] = x[b, i, j] - sum(x[b, i, k] for k < N);
          top[b, i] = argmax(x[b, i, k] for k < N); }""",
        [whole(3, 10, 21)],
    ),
    "stencil": (
        """kernel k(x: f16[C, H, W], w: f32[F, C, 3]) -> (y: f32[F, H, W]) {
          y[f, i, j] = sum(x[c, max(i - r, 0), j + r - 1] * w[f, c, r] if 0 <= j + r - 1 < W else 0
                           for c < C, r < 3); }""",
        [whole(3, 6, 27, dtype="f2"), whole(5, 3, 3)],
    ),
    "pixels": (
        """kernel k(x: u8[H, W, 3], at: i32[P]) -> (y: u8[H, P, 3]) {
          y[i, p, c] = x[i, at[p], 2 - c] + 1; }""",
        [positions(4, 20, 3, below=256).astype("u1"), positions(45, below=20)],
    ),
    "scatter": (
        """kernel k(inout t: f32[G, D], at: i32[N], x: f32[N, D]) -> (count: i32[G, 2]) {
          t[at[i], d] += x[i, d] for i < N, d < D;
          count[at[i], i % 2] += 1 for i < N; }""",
        [whole(6, 19), positions(50, below=6), whole(50, 19)],
    ),
    "scan": (
        """kernel k(x: f64[T, D], inout s: f64[T, D]) -> (h: f64[T, D], order: i64[T, 2]) {
          h[t, d] = x[t, d] + (h[t - 1, d] if t > 0 else 0);
          s[t, d] = s[t, d] * 2 - h[t, d];
          order[t, r] = argsort(x[t, d] for d < D)[r]; }""",
        [whole(11, 13, dtype="f8"), whole(11, 13, seed=1, dtype="f8")],
    ),
}


def check_random_layouts(name, seed, **options):
    text, inputs = KERNELS[name]
    kernel = tw.compile(text, **options)
    updated = [array.copy() for array in inputs]
    results = kernel(*updated)
    results = results if isinstance(results, tuple) else (results,)

    rng, side = np.random.default_rng(seed), ("start", "end")[seed % 2]
    given = [laid_out(array, rng, side) for array in [*inputs, *map(np.zeros_like, results)]]
    views = [view for view, _ in given]
    kernel(*views[: len(inputs)], out=views[len(inputs) :])
    for (view, memory), expected in zip(given, [*updated, *results], strict=True):
        assert_array_equal(view, expected)
        view[...] = FILLER
        assert_array_equal(memory, FILLER)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", KERNELS)
def test_random_layouts(name, seed):
    check_random_layouts(name, seed)


@pytest.mark.parametrize("name", ["rows", "scatter"])
def test_other_targets_take_copies(name, device):
    for target in ("interp", device):
        check_random_layouts(name, 0, target=target)


def test_schedules_and_libraries_take_copies(tmp_path):
    x = whole(5, 9)
    tw.compile(COPY, inputs={"x": x}).export(tmp_path / "libcopy.so")
    for kernel in (tw.compile(tw.Schedule(COPY)), tw.load(tmp_path / "libcopy.so")):
        memory = np.zeros((18, 5), np.float32)
        kernel(x[::-1], out=memory[::2].T)
        assert_array_equal(memory[::2].T, x[::-1])
        assert not memory[1::2].any()


def test_a_transposed_operand_gives_the_kernel_with_swapped_subscripts():
    swapped = """kernel matmul(a: f32[M, K], b: f32[N, K]) -> (c: f32[M, N]) {
      c[i, j] = sum(a[i, k] * b[j, k] for k < K); }"""
    a, b = whole(24, 40), whole(32, 40)
    plain, written = tw.compile(MATMUL), tw.compile(swapped)
    assert_array_equal(plain(a, b.T), written(a, b))
    for stage in ("fused", "asm"):
        assert plain.source(stage) == written.source(stage)
    plain(a, b.T.copy())
    assert plain.source("fused") == tw.specialize(MATMUL)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_nothing_is_copied(wrap):
    x, y = whole(300, 400)[:, :200], np.zeros((300, 400), np.float32)[:, 1::2]
    kernel = tw.compile(COPY)
    tracemalloc.start()
    kernel(wrap(x), out=wrap(y))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert "x: f32[119800]" in kernel.source("lowered")
    assert_array_equal(y, x)


@pytest.mark.parametrize(
    "x",
    [
        np.broadcast_to(whole(35), (20, 35)),
        np.broadcast_to(whole(20, 1), (20, 35)),
        np.broadcast_to(np.float32(3), (20, 35)),
        sliding_window_view(whole(54), 35),
        sliding_window_view(whole(54)[::-1], 20).T,
    ],
)
def test_the_elements_of_an_input_may_repeat(x):
    assert_array_equal(tw.compile(MATMUL)(x.T, x), x.T @ x)


def test_constants_fixed_sizes_and_generic_kernels():
    a, b = whole(16, 24), whole(16, 20)
    kernel = tw.compile(MATMUL, sizes={"M": 24}, constants={"b": b})
    assert_array_equal(kernel(a.T), a.T @ b)
    assert "a[k, i]" in kernel.source("fused")
    kernel = tw.compile("kernel k[T: float](x: T[...]) -> (y: T[...]) { y[...] = -x[...]; }")
    assert_array_equal(kernel(a.T), -a.T)
    assert "x[b1, b0]" in kernel.source("fused")


def builds_in(cache):
    return sum(path.is_file() for path in cache.rglob("*"))


def test_one_build_serves_a_layout_over_a_range(cache):
    kernel = tw.compile(COPY, sizes={"M": (1, 40), "N": (1, 40)})
    memory = whole(41, 50)
    kernel(memory[:5, :7].T)
    before = builds_in(cache)
    for m, n in [(2, 40), (40, 2), (17, 33)]:
        assert_array_equal(kernel(memory[1 : m + 1, 3 : n + 3].T), memory[1 : m + 1, 3 : n + 3].T)
    assert builds_in(cache) == before


def test_ever_new_slices_are_not_compiled_for_without_end(cache):
    kernel = tw.compile(COPY, sizes={"M": 2, "N": 3})
    before = builds_in(cache)
    for pitch in range(4, 400):
        x, y = whole(2, pitch), np.zeros((2, pitch), np.float32)
        kernel(x[:, :3], out=y[:, :3])
        assert_array_equal(y, np.where(np.arange(pitch) < 3, x, 0))
    assert builds_in(cache) - before == 16
    for _ in range(20):
        kernel(x[:, :3], out=y[:, :3])
    assert "399" in kernel.source("lowered")


def test_slices_overlap_exactly_when_they_share_an_element():
    kernel = tw.compile(COPY, target="interp")
    rng = np.random.default_rng(0)

    def part(memory):
        memory = memory.T if rng.random() < 0.3 else memory
        for axis, extent in enumerate((3, 4)):
            step, start = rng.choice([1, 2, 3, -1, -2]), rng.integers(3)
            memory = np.moveaxis(np.moveaxis(memory, axis, 0)[::step][start:][:extent], 0, axis)
        return memory

    refused = 0
    for _ in range(400):
        memory = np.arange(18 * 19, dtype=np.float32).reshape(18, 19)
        x, y = part(memory), part(memory)
        if np.shares_memory(x, y):
            refused += 1
            with pytest.raises(tw.Error, match="output 'y' of 'copy' overlaps input 'x'"):
                kernel(x, out=y)
        else:
            assert_array_equal(kernel(x, out=y), x)
    assert 50 < refused < 350


def test_the_columns_of_one_array_may_be_read_and_written():
    memory = whole(5000, 6)
    expected = np.tile(memory[:, :3], 2)
    tw.compile(COPY)(memory[:, :3], out=memory[:, 3:])
    assert_array_equal(memory, expected)
    # It takes too long to show that these are apart.
    memory = whole(40000, 6)
    expected = memory[:20000:2, :3].copy()
    assert_array_equal(tw.compile(COPY)(memory[:20000:2, :3], out=memory[1::4, 3:]), expected)


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 0)])
def test_the_elements_of_an_output_may_not_repeat(strides):
    with pytest.raises(tw.Error, match="output 'y' of 'copy' has strides under which its own"):
        tw.compile(COPY)(whole(2, 3), out=as_strided(whole(9), (2, 3), strides))


def test_checks_and_messages_are_those_of_the_written_kernel():
    kernel = tw.compile("kernel k(x: f32[M, N], at: i64) -> (y: f32[M]) { y[i] = x[i, at]; }")
    for x in (whole(3, 9)[:, :4], whole(4, 3).T):
        with pytest.raises(
            tw.Error, match="'at' is out of range for dimension 1 of 'x', whose extent is 4"
        ):
            kernel(x, 4)
    with pytest.raises(
        tw.Error, match=r"output 'y' of 'copy' has the wrong shape: it is f32\[3, 2\]"
    ):
        tw.compile(COPY)(whole(2, 3), out=whole(2, 3).T)
