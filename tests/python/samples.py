"""Kernels and arrays that many tests use."""

import ctypes
import mmap
import re
import time
from pathlib import Path

import numpy as np

import tilewright as tw

ROOT = Path(__file__).resolve().parents[2]
MATMUL = ROOT / "workloads/matmul.tw"
DOUBLE = "kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i]; }"

_libc = ctypes.CDLL(None, use_errno=True)


def whole(*shape, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def guarded(array, side="end"):
    """A copy that touches, at its start or its end, a page that cannot be read or written."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    start = page + (room - array.nbytes if side == "end" else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check_schedule(s, inputs, expected):
    """Runs the schedule in the interpreter, and compiled with a guard page on each side in turn."""
    for target, sides in (("interp", ["end"]), ("cpu", ["start", "end"])):
        kernel = tw.compile(s, target=target)
        for side in sides:
            outputs = [guarded(np.full_like(right, 77), side) for right in expected]
            kernel(*(guarded(array, side) for array in inputs), out=outputs)
            for output, right in zip(outputs, expected, strict=True):
                np.testing.assert_array_equal(output, right, f"on {target}, under\n{s}")


DOTS = """kernel pairs(a: f32[4, 2], b: f32[4, 2]) -> (c: f32[4]) {
  c[i] = sum(a[i, k] * b[i, k] for k < 2);
}"""
DOTS_LLVM = """define <4 x float> @f(<4 x float> %c, <8 x float> %a, <8 x float> %b) {
  %p = fmul <8 x float> %a, %b
  %even = shufflevector <8 x float> %p, <8 x float> poison, <4 x i32> <i32 0, i32 2, i32 4, i32 6>
  %odd = shufflevector <8 x float> %p, <8 x float> poison, <4 x i32> <i32 1, i32 3, i32 5, i32 7>
  %s = fadd <4 x float> %even, %odd
  %r = fadd <4 x float> %c, %s
  ret <4 x float> %r
}"""


def decisions(kernel, label):
    """The values that its schedule takes for the decisions whose labels end in that word."""
    pattern = rf'categorical\(\[([^]]*)\].*decision=(\d+), label="[^"]*\b{label}"'
    found = re.findall(pattern, kernel.source("schedule"))
    return [int(options.split(",")[int(chosen)]) for options, chosen in found]


def register_dots():
    """An intrinsic that any processor runs, and that is too costly for any rule to choose."""
    return tw.experimental.register_intrinsic(DOTS, DOTS_LLVM, cost=1000)


def eventually(look):
    for _ in range(9000):
        if found := look():
            return found
        time.sleep(0.01)
    raise AssertionError("it never happened")


def children_of(parent):
    def parent_of(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    return [s.parent.name for s in Path("/proc").glob("[0-9]*/stat") if parent_of(s) == parent]
