"""For each primitive, a use that keeps the numbers and a use that is refused."""

import numpy as np
import pytest
from samples import check_schedule, register_dots, whole

import tilewright as tw
from tilewright._primitives import Primitives

# A stage to inline, a window to slide, a contraction and an epilogue, with no round extent.
KERNEL = """
kernel chain(x: f32[13, 7], w: f32[7, 10]) -> (y: f32[11, 10], z: f32[11, 10]) {
  p[i < 13, k < 7] = x[i, k] + 1;
  q[i < 11, k < 7] = p[i, k] - p[i + 2, k];
  c[i < 11, j < 10] = sum(q[i, k] * w[k, j] for k < 7);
  d[i < 11, j < 10] = c[i, j] * 2;
  y[i, j] = relu(d[i, j]);
  z[i, j] = x[i, 0] + (w[0, j - 1] if j >= 1 else 5);
}
"""
X, W = whole(13, 7), whole(7, 10)
EXPECTED = [
    np.maximum(2 * (X[:-2] - X[2:]) @ W, 0),
    X[:11, :1] + np.append(np.float32(5), W[0, :-1]),
]


def loop(s, block, position):
    return s.loops(s.block(block))[position]


def names(handles):
    return [handle.name for handle in handles]


def extents(s, block):
    return [loop.extent for loop in s.loops(s.block(block))]


class Block:
    def use(s):
        assert s.block("q", "chain").name == "q"

    def misuse(s):
        return lambda: s.block("x"), "no block 'x'"


class Loops:
    def use(s):
        assert names(s.loops(s.block("c"))) == ["i", "j", "k"]

    def misuse(s):
        p = s.block("p")
        s.compute_inline(p)
        return lambda: s.loops(p), "compute_inline"


class Children:
    def use(s):
        s.compute_at(s.block("q"), loop(s, "c", 0))
        assert names(s.children(loop(s, "c", 0))) == ["q", "c"]

    def misuse(s):
        return lambda: s.children("c"), "'parent' must be"


class Producers:
    def use(s):
        assert names(s.producers(s.block("c"))) == ["q"]

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.producers(i), "'block' must be"


class Consumers:
    def use(s):
        assert names(s.consumers(s.block("c"))) == ["d"]

    def misuse(s):
        return lambda: s.consumers(None), "'block' must be"


class SampleCategorical:
    def use(s):
        factor = s.sample_categorical([2, 3, 4], [0, 1, 0])
        s.split(loop(s, "c", 0), [None, factor])
        assert extents(s, "c") == [4, 3, 10, 7]

    def misuse(s):
        return lambda: s.sample_categorical([2, 3], [1.0]), "2 candidates but 1 weights"


class SamplePerfectTile:
    def use(s):
        j = loop(s, "c", 1)
        outer, inner = s.sample_perfect_tile(j, 2, max_innermost_factor=5)
        assert outer.value * inner.value == 10
        assert inner.value <= 5
        s.split(j, [outer, inner])

    def misuse(s):
        j = loop(s, "c", 1)
        return lambda: s.sample_perfect_tile(j, 2, 16, [3, 4]), "not 2 factors of 10"


class SampleTile:
    def use(s):
        i = loop(s, "c", 0)
        s.split(i, [None, *s.sample_tile(i, 2, decision=[2, 3])])
        assert extents(s, "c")[:3] == [2, 2, 3]

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.sample_tile(i, 1, decision=[0]), "positive"


class SampleComputeLocation:
    def use(s):
        for name, decision in (("q", 0), ("p", -2), ("d", -1)):
            s.compute_at(s.block(name), s.sample_compute_location(s.block(name), decision))
        assert names(s.children(loop(s, "c", 0))) == ["q", "c"]
        assert s.producers(s.block("q")) == []

    def misuse(s):
        q = s.block("q")
        return lambda: s.sample_compute_location(q, 3), "decision 3"


class Split:
    def use(s):
        s.split(loop(s, "c", 2), [None, 3])
        s.split(loop(s, "c", 0), [2, None, 2])
        assert extents(s, "c") == [2, 3, 2, 10, 3, 3]

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.split(i, [2, 5]), "11"


class Fuse:
    def use(s):
        assert s.fuse(*s.loops(s.block("c"))[:2]).extent == 110

    def misuse(s):
        loops = loop(s, "q", 0), loop(s, "c", 1)
        return lambda: s.fuse(*loops), "not inside"


class Reorder:
    def use(s):
        i, _, k = s.loops(s.block("c"))
        s.reorder(k, i)
        assert extents(s, "c") == [7, 10, 11]

    def misuse(s):
        i, j, _ = s.loops(s.block("c"))
        s.compute_at(s.block("q"), i)
        return lambda: s.reorder(j, i), "holds more"


class Merge:
    def use(s):
        merged = s.merge(loop(s, "y", 0), loop(s, "z", 0))
        assert names(s.children(merged)) == ["y", "z"]

    def misuse(s):
        loops = loop(s, "p", 0), loop(s, "q", 0)
        return lambda: s.merge(*loops), "extent"


class LoopPartition:
    def use(s):
        assert [part.extent for part in s.loop_partition(loop(s, "c", 1), [8, None])] == [8, 2]

    def misuse(s):
        j = loop(s, "c", 1)
        return lambda: s.loop_partition(j, [8, 8]), "more than its 10"


class AddUnitLoop:
    def use(s):
        s.add_unit_loop(s.block("y"))
        assert extents(s, "y") == [11, 10, 1]

    def misuse(s):
        return lambda: s.add_unit_loop(0), "must be"


class TransformBlockLayout:
    def use(s):
        s.transform_block_layout(s.block("y"), lambda i, j: (j // 4, i, j % 4))
        assert extents(s, "y") == [3, 11, 4]

    def misuse(s):
        y = s.block("y")
        return lambda: s.transform_block_layout(y, lambda i, j: i + j), "map"


class Parallel:
    def use(s):
        s.parallel(loop(s, "c", 0))
        assert "parallel" in str(s)

    def misuse(s):
        k = loop(s, "c", 2)
        return lambda: s.parallel(k), "reduction"


class Vectorize:
    def use(s):
        s.vectorize(s.split(loop(s, "y", 1), [None, 8])[1])
        s.vectorize(s.split(loop(s, "c", 2), [None, 4])[1])
        assert "vectorized" in str(s)

    def misuse(s):
        j = loop(s, "y", 1)
        s.parallel(j)
        return lambda: s.vectorize(j), "already parallel"


class Unroll:
    def use(s):
        s.unroll(s.split(loop(s, "c", 2), [None, 4])[1])
        assert "unrolled" in str(s)

    def misuse(s):
        _, long = s.split(loop(s, "y", 0), [None, 5000])
        return lambda: s.unroll(long), "split it first"


class Prefetch:
    def use(s):
        s.prefetch(loop(s, "c", 2), "w", 4)
        assert "prefetch" in tw.compile(s).source("llvm")

    def misuse(s):
        k = loop(s, "c", 2)
        return lambda: s.prefetch(k, "x"), "does not touch 'x'"


class PrefetchFollowing:
    def use(s):
        s.prefetch_following(loop(s, "c", 0), "w")
        assert "prefetch w[" in tw.compile(s).source("lowered")

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.prefetch_following(i, "y"), "does not touch 'y'"


class ComputeAt:
    def use(s):
        s.compute_at(s.block("p"), s.split(loop(s, "q", 0), [None, 4])[0])
        assert extents(s, "p") == [3, 6, 7]

    def misuse(s):
        p, i = s.block("p"), loop(s, "z", 0)
        return lambda: s.compute_at(p, i), "read"


class ReverseComputeAt:
    def use(s):
        s.reverse_compute_at(s.block("d"), s.split(loop(s, "c", 0), [None, 4])[0])
        assert extents(s, "d") == [3, 4, 10]

    def misuse(s):
        d, k = s.block("d"), loop(s, "c", 2)
        return lambda: s.reverse_compute_at(d, k), "'c'"


class ComputeInline:
    def use(s):
        s.compute_inline(s.block("p"))
        s.compute_inline(s.block("q"))
        assert s.producers(s.block("c")) == []

    def misuse(s):
        c = s.block("c")
        return lambda: s.compute_inline(c), "reduction"


class ReverseComputeInline:
    def use(s):
        s.reverse_compute_inline(s.block("y"))
        assert s.consumers(s.block("d")) == []

    def misuse(s):
        q = s.block("q")
        return lambda: s.reverse_compute_inline(q), "one element to one"


class CacheRead:
    def use(s):
        copy = s.cache_read(s.block("c"), 1, "local")
        s.compute_at(copy, loop(s, "c", 1))
        assert names(s.consumers(copy)) == ["c"]

    def misuse(s):
        c = s.block("c")
        return lambda: s.cache_read(c, 2, "local"), "no such tensor"


class CacheWrite:
    def use(s):
        copy = s.cache_write(s.block("c"), 0, "local")
        s.reverse_compute_at(copy, loop(s, "c", 0))
        assert names(s.consumers(copy)) == ["d"]

    def misuse(s):
        c = s.block("c")
        return lambda: s.cache_write(c, 0, "shared"), "no scope 'shared'"


class Reindex:
    def use(s):
        assert extents(s, s.reindex(s.block("z"), ("read", 0)).name) == [11]

    def misuse(s):
        q = s.block("q")
        return lambda: s.reindex(q, "p"), "several subscripts"


class CachePadded:
    def use(s):
        assert extents(s, s.cache_padded(s.block("z"), "w").name) == [1, 10]

    def misuse(s):
        z = s.block("z")
        return lambda: s.cache_padded(z, "x"), "use cache_read"


class CacheTerms:
    def use(s):
        assert extents(s, s.cache_terms(s.block("c")).name) == [11, 10, 7]

    def misuse(s):
        d = s.block("d")
        return lambda: s.cache_terms(d), "not a reduction"


class CacheFields:
    """It needs integers, so its use has a test of its own."""

    def misuse(s):
        c = s.block("c")
        return lambda: s.cache_fields(c, "w"), "no integer from 0 to 15"


class SetScope:
    def use(s):
        s.set_scope(s.block("q"), 0, "local")
        assert "local" in str(s)

    def misuse(s):
        y = s.block("y")
        return lambda: s.set_scope(y, 0, "local"), "'y'"


class StorageAlign:
    def use(s):
        before = tw.compile(s).source("lowered")
        s.storage_align(s.block("q"), 0, 0, 16, 1)
        assert tw.compile(s).source("lowered") != before

    def misuse(s):
        q = s.block("q")
        return lambda: s.storage_align(q, 0, 1, 16, 0), "but the last"


class TransformLayout:
    def use(s):
        s.transform_layout(s.block("c"), "q", lambda i, k: (i // 4, k, i % 4), float("nan"))
        assert "% 4" in str(s)

    def misuse(s):
        c = s.block("c")
        return lambda: s.transform_layout(c, "q", lambda i, k: (i // 2, k)), "in one place"


class RollingBuffer:
    def use(s):
        s.compute_at(s.block("p"), loop(s, "q", 0))
        before = str(s)
        s.rolling_buffer(s.block("p"), 0)
        assert str(s) != before

    def misuse(s):
        p = s.block("p")
        return lambda: s.rolling_buffer(p, 0), "'p'"


class StreamStores:
    def use(s):
        s.vectorize(s.split(loop(s, "z", 1), [None, 8])[1])
        s.stream_stores(s.block("z"))
        assert "stream" in str(s)

    def misuse(s):
        c = s.block("c")
        return lambda: s.stream_stores(c), "cache_write it first"


class DecomposeReduction:
    def use(s):
        init = s.decompose_reduction(s.block("c"), loop(s, "c", 1))
        assert extents(s, init.name) == [11, 10]

    def misuse(s):
        d, i = s.block("d"), loop(s, "d", 0)
        return lambda: s.decompose_reduction(d, i), "not a reduction"


class Rfactor:
    def use(s):
        outer, _ = s.split(loop(s, "c", 2), [None, 3])
        s.parallel(s.loops(s.rfactor(outer, -1))[2])

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.rfactor(i, 0), "reduction loop"


class ExpandReduction:
    def use(s):
        s.expand_reduction(s.block("c"))
        assert extents(s, "c") == [11, 10]
        s.compute_inline(s.block("c"))

    def misuse(s):
        d = s.block("d")
        return lambda: s.expand_reduction(d), "not a reduction"


class PadEinsum:
    def use(s):
        s.pad_einsum(s.block("c"), [4, 8, 4])
        assert extents(s, "c") == [12, 16, 8]

    def misuse(s):
        q = s.block("q")
        return lambda: s.pad_einsum(q, [4, 4]), "bare axes"


class Blockize:
    def use(s):
        assert names(s.children(s.blockize(loop(s, "c", 1)))) == ["c"]

    def misuse(s):
        j = loop(s, "c", 1)
        s.blockize(j)
        return lambda: s.blockize(j), "already in the tile"


class Annotate:
    def use(s):
        note = 'a "quoted"\nline \\ ü'
        s.annotate(s.block("c"), "note", note)
        s.annotate(loop(s, "c", 0), "depth", 3)
        assert "depth" in str(s)

    def misuse(s):
        c = s.block("c")
        return lambda: s.annotate(c, "note", [1]), "'ann_val' must be"


class Unannotate:
    def use(s):
        s.annotate(s.block("c"), "note", 1)
        s.unannotate(s.block("c"), "note")
        assert "note" not in str(s)

    def misuse(s):
        c = s.block("c")
        return lambda: s.unannotate(c, "note"), "no annotation"


class CastOperands:
    def use(s):
        s.compute_inline(s.block("p"))
        s.cast_operands(s.block("c"), ["f32", "f32"])

    def misuse(s):
        c = s.block("c")
        return lambda: s.cast_operands(c, ["f32", "bf16"]), r"`w\[k, j\]` may not fit bf16"


class Tensorize:
    def use(s):
        _, j, k = s.loops(s.block("c"))
        j0, j1 = s.split(j, [None, 4])
        k0, k1 = s.split(k, [None, 2])
        s.reorder(j0, k0, j1, k1)
        s.tensorize(j1, register_dots())
        assert "tensorized(pairs)" in str(s)

    def misuse(s):
        c = s.block("c")
        return lambda: s.tensorize(c, register_dots()), "takes loops of 4 .* but these are of 10"


class EnterPostproc:
    def use(s):
        before = str(s)
        s.enter_postproc()
        assert str(s) == before


def launch_all(s):
    """A row to a block and an element to a thread. Returns the block that fetches `w` for `c`."""
    for name in "pqcdyz":
        s.bind(loop(s, name, 0), "blockIdx.x")
        s.bind(loop(s, name, 1), "threadIdx.x")
    copy = s.cache_read(s.block("c"), "w", "shared")
    s.compute_at(copy, s.split(loop(s, "c", 2), [None, 2])[0])
    s.bind(s.loops(copy)[-1], "threadIdx.x")
    return copy


class Bind:
    def use_on_gpu(s):
        assert [each.extent for each in s.loops(launch_all(s))] == [11, 10, 4, 2, 10]

    def misuse(s):
        i = loop(s, "c", 0)
        return lambda: s.bind(i, "blockIdx.x"), "the target is a CPU"


class Pipeline:
    def use_on_gpu(s):
        s.pipeline(launch_all(s), 3)
        assert "pipeline(3)" in str(s)

    def misuse(s):
        q = s.block("q")
        return lambda: s.pipeline(q), "not in the shared memory of a GPU"


class Swizzle:
    def use_on_gpu(s):
        copy = launch_all(s)
        s.storage_align(copy, 0, 0, 16, 0)
        s.swizzle(copy)
        assert " ^ " in tw.compile(s).source("lowered")

    def misuse(s):
        q = s.block("q")
        return lambda: s.swizzle(q), "not in the shared memory of a GPU"


class Distribute:
    def use(s):
        rows, _ = s.split(loop(s, "c", 0), [None, 4])
        s.fuse(*s.loops(s.block("c"))[1:3])
        s.distribute(rows)
        assert extents(s, "c") == [3, 4, 10, 7]

    def misuse(s):
        k = loop(s, "c", 2)
        return lambda: s.distribute(k), "does not finish a box"


class CacheSteps:
    """Its use is in test_scans.py."""

    def misuse(s):
        c = s.block("c")
        return lambda: s.cache_steps(c), "not a tensor of a scan"


class OnlineSoftmax:
    """It rounds differently, so its use has tests of its own."""

    def misuse(s):
        c = s.block("c")
        return lambda: s.online_softmax(c, 4), "not the extreme"


class RunningSoftmax(OnlineSoftmax):
    def misuse(s):
        c = s.block("c")
        return lambda: s.running_softmax(c, 4, 1, "wide"), "not the extreme"


class Rewrite:
    """Its uses are in test_rewrites.py."""

    def misuse(s):
        return lambda: s.rewrite("use_symmetry"), "no definition of this kernel suits"


class Winograd:
    """It rounds differently, so its use has a test of its own."""

    def misuse(s):
        c = s.block("c")
        return lambda: s.winograd(c), "3 x 3"


# A primitive with no class of its name above fails its tests.
PRIMITIVES = [name for name in vars(Primitives) if not name.startswith("_")]


def cases_of(name):
    return globals()[name.title().replace("_", "")]


def apply_and_replay(s, name, use):
    by_json, by_python = s.copy(), s.copy()
    use(s)
    assert f"s.{name}(" in str(s.trace)
    by_json.replay(s.trace.to_json())
    exec(str(s.trace), {"s": by_python})
    assert str(by_json) == str(by_python) == str(s)


WITH_OWN_TESTS = [
    "cache_fields",
    "cache_steps",
    "online_softmax",
    "rewrite",
    "running_softmax",
    "winograd",
]
FOR_GPUS = ["bind", "pipeline", "swizzle"]


@pytest.mark.parametrize(
    "name",
    sorted(set(PRIMITIVES) - {*WITH_OWN_TESTS, *FOR_GPUS}),
)
def test_use(name):
    s = tw.Schedule(KERNEL, threads=2)
    apply_and_replay(s, name, cases_of(name).use)
    check_schedule(s, [X, W], EXPECTED)


@pytest.mark.parametrize("name", FOR_GPUS)
def test_use_on_a_gpu(name, gpu):
    s = tw.Schedule(KERNEL, target=gpu)
    apply_and_replay(s, name, cases_of(name).use_on_gpu)
    for target in ("interp", gpu):
        np.testing.assert_array_equal(tw.compile(s, target=target)(X, W), EXPECTED)


@pytest.mark.parametrize("run", [1, 2, 4])
def test_cache_fields(run):
    s = tw.Schedule("""kernel f(x: i8[8], w: u16[5, 2]) -> (y: i32[5]) {
      y[j] = sum(i32(x[k]) * i32(w[j, k // 4] >> k % 4 * 4 & 15) for k < 8);
    }""")
    apply_and_replay(s, "cache_fields", lambda s: s.cache_fields(s.block("y"), "w", run))
    assert extents(s, "w_fields") == [5, 4]
    x, w = np.arange(-3, 5, dtype=np.int8), np.arange(10, dtype=np.uint16).reshape(5, 2) * 7001
    fields = (w[..., None] >> np.arange(0, 16, 4) & 15).reshape(5, 8)
    check_schedule(s, [x, w], [(fields @ x).astype(np.int32)])


def test_cache_read_can_serve_one_access_of_several():
    s = tw.Schedule(KERNEL)
    q = s.block("q")
    with pytest.raises(tw.ScheduleError, match="at 2 subscripts, so there is no access 2"):
        s.cache_read(q, "p", "local", access=2)
    copy = s.cache_read(q, "p", "local", access=1)
    s.compute_at(copy, loop(s, "q", 0), preserve_unit_loops=True)
    assert extents(s, copy.name) == [11, 1, 7]
    check_schedule(s, [X, W], EXPECTED)


# Nothing can be wrong with a step that has no arguments and changes nothing.
@pytest.mark.parametrize("name", [name for name in PRIMITIVES if name != "enter_postproc"])
def test_misuse(name):
    s = tw.Schedule(KERNEL)
    step, reason = cases_of(name).misuse(s)
    before = str(s), s.trace.to_json()
    with pytest.raises(tw.ScheduleError, match=f"^{name} refused: .*{reason}"):
        step()
    assert (str(s), s.trace.to_json()) == before


@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(tile, target):
    text = """kernel conv(x: f32[3, 9, 11], w: f32[5, 3, 3, 3]) -> (y: f32[5, 7, 9]) {
      y[f, i, j] = sum(x[c, i + r, j + s] * w[f, c, r, s] for c < 3, r < 3, s < 3);
    }"""
    x, w = whole(3, 9, 11), whole(5, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    expected = np.einsum("cijrs,fcrs->fij", windows, w)
    s = tw.Schedule(text, target=target)
    s.winograd(s.block("y"), tile)
    np.testing.assert_allclose(tw.compile(s)(x, w), expected, atol=1e-5 * np.abs(expected).max())
    with pytest.raises(tw.ScheduleError, match="strict"):
        tw.compile(s, strict=True)
