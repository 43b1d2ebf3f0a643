"""Kernels that are scheduled by hand for a GPU, so that their launches are known."""

from samples import DOUBLE

import tilewright as tw

# It packs its constant, passes two tensors through scratch memory, and takes a number.
CHAIN = """
kernel chain(x: f32[N], w: f32[K], alpha: f32) -> (y: f32[N], z: f32[N]) {
  squares[k < K] = w[k] * w[k];
  first[i < N] = alpha * x[i];
  second[i < N] = first[N - 1 - i] + squares[i % K];
  y[i] = second[i] + first[i];
  z[i] = second[N - 1 - i];
}
"""
LOOKUP = "kernel lookup(x: f32[N], at: i32[M]) -> (y: f32[M]) { y[i] = x[at[i]]; }"


def chain(x, w, alpha):
    first = alpha * x
    second = first[::-1] + (w * w).take(range(len(x)), mode="wrap")
    return second + first, second[::-1]


def one_thread_each(text, blocks, target, **options):
    """Gives each of the blocks a launch, with a thread for each element."""
    s = tw.Schedule(text, target=target, **options)
    for name in blocks:
        outer, inner = s.split(s.loops(s.block(name))[0], [None, 32])
        s.bind(outer, "blockIdx.x")
        s.bind(inner, "threadIdx.x")
    return s


def compile_double(target):
    """One piece of code for every size."""
    return tw.compile(one_thread_each(DOUBLE, ["y"], target))


def compile_chain(target, w):
    blocks = ["squares", "first", "second", "y", "z"]
    s = one_thread_each(CHAIN, blocks, target, sizes={"K": len(w)}, constants=["w"])
    return tw.compile(s, constants={"w": w})


def compile_lookup(target):
    return tw.compile(one_thread_each(LOOKUP, ["y"], target))
