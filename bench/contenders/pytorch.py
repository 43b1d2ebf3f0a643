"""PyTorch: eager, with its MKL and oneDNN operators on packed weights, and `torch.compile`."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional

from bench.job import Form, Forms, Job

VERSION = f"PyTorch {torch.__version__}"

Ways = dict[str, Callable[[], Any]]


def stencil(x: Any) -> Any:
    return 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def blur(x: Any) -> Any:
    across = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return (across[:-2] + across[1:-1] + across[2:]) / 9


def add_layernorm(x: Any, skip: Any, gamma: Any, beta: Any) -> Any:
    return functional.layer_norm(x + skip, gamma.shape, gamma, beta)


# What `torch.compile` is given: the fused and custom kernels, and the unseen ones of those kinds.
COMPILED: dict[str, list[Callable[..., Any]]] = {
    "softmax": [lambda x: x.softmax(1)],
    "add_layernorm": [add_layernorm],
    "attention": [lambda q, k, v: (q @ k.mT * q.shape[2] ** -0.5).softmax(2) @ v],
    "total": [lambda x: x.sum()],
    "transpose": [lambda x: x.T.contiguous()],
    "pairwise_distance": [
        lambda x, y: ((x[:, None] - y) ** 2).sum(2),
        lambda x, y: ((x[:, :, None] - y.T.contiguous()) ** 2).sum(1),
    ],
    "min_plus": [lambda a, b: (a[:, :, None] + b).amin(1)],
    "stencil": [stencil],
    "rmsnorm": [lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-6)],
    "swiglu": [lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T)],
    "max_pool": [lambda x: functional.max_pool2d(x, 3, 2, 1)],
    "blur": [blur],
    "column_sums": [lambda x: x.sum(0)],
}


def packed_linear(x: Any, weight: Any, bias: Any = None, then: str = "none") -> Ways:
    """`x @ weight.T + bias` and an activation, by each library that can pack the weight."""
    mkl, onednn, rows = torch.ops.mkl, torch.ops.mkldnn, len(x)
    weight = weight.contiguous()
    for_onednn = onednn._reorder_linear_weight(weight, rows)
    algorithm = "none" if then == "gelu" else ""
    ways: Ways = {
        "oneDNN": lambda: onednn._linear_pointwise(x, for_onednn, bias, then, [], algorithm)
    }
    if torch.backends.mkl.is_available():
        for_mkl = mkl._mkl_reorder_linear_weight(weight, rows)
        finish = {"none": lambda y: y, "gelu": torch.ops.aten.gelu_, "swish": torch.ops.aten.silu_}
        ways["MKL"] = lambda: finish[then](mkl._mkl_linear(x, for_mkl, weight, bias, rows))
    return ways


def convolution(job: Job, x: Any, w: Any, bias: Any) -> Ways:
    w, groups = (w[:, None], len(w)) if w.dim() == 3 else (w, 1)
    pad, stride, onednn = [job.size("PAD")] * 2, [job.size("STRIDE")] * 2, torch.ops.mkldnn
    window = (pad, stride, [1, 1], groups)
    packed = onednn._reorder_convolution_weight(w, *window, x.shape)

    def fused() -> Any:
        return onednn._convolution_pointwise(x, packed, bias, *window, "relu", [], "").contiguous()

    return {
        "conv2d": lambda: functional.conv2d(x, w, bias, stride, pad, 1, groups).relu_(),
        "oneDNN": fused,
    }


def by_bands(out: Any, rows: Any, compute: Callable[[Any, Any], Any]) -> Any:
    """A broadcast and its reduction, a few rows at a time so that they stay in the cache."""
    for band, results in zip(rows.split(4), out.split(4), strict=True):
        compute(band, results)
    return out


def eager(job: Job, tensors: list[Any], out: Any) -> Ways:
    call: list[Any] = [job.row.operator, *tensors]
    match call:
        case "matmul" | "batch_matmul", a, b:
            packed = packed_linear(a, b.T) if job.row.const else {}
            return {"matmul": lambda: torch.matmul(a, b, out=out)} | packed
        case "dense_gelu", x, w, bias:
            plain = {"addmm": lambda: torch.ops.aten.gelu_(torch.addmm(bias, x, w, out=out))}
            return plain | packed_linear(x, w.T, bias, "gelu")
        case "conv2d" | "depthwise", x, w, bias:
            return convolution(job, x, w, bias)
        case "softmax", x:
            return {"softmax": lambda: torch.softmax(x, 1, out=out)}
        case "attention", q, k, v:
            batch = q[None], k[None], v[None]
            return {"flash": lambda: functional.scaled_dot_product_attention(*batch)[0]}
        case "transpose", x:
            return {"copy": lambda: out.copy_(x.T)}
        case "pairwise_distance", x, y:
            exact = "donot_use_mm_for_euclid_dist"
            return {"cdist": lambda: torch.cdist(x, y, compute_mode=exact).square_()}
        case "min_plus", a, b:
            return {
                "by bands": lambda: by_bands(
                    out, a, lambda band, least: torch.amin(band[:, :, None] + b, 1, out=least)
                )
            }
        case "swiglu", x, gate, up:
            gated, linear = packed_linear(x, gate, then="swish"), packed_linear(x, up)

            def product(library: str) -> Any:
                return torch.mul(gated[library](), linear[library](), out=out)

            return {library: functools.partial(product, library) for library in gated}
        case _:
            return {"eager": functools.partial(COMPILED[job.row.operator][0], *tensors)}


def into(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda out, *inputs: out.copy_(function(*inputs))


@functools.cache
def enable_vector_code() -> None:
    """Conda's PyTorch keeps SLEEF in a library that compiled kernels are not linked against.

    Its test of vector instructions then fails to load, and it silently generates scalar code.
    """
    sleef = Path(sys.prefix, "lib/libsleef.so")
    if sleef.exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = str(sleef)  # That test runs in a child process.
    if not pick_vec_isa():
        raise RuntimeError("torch.compile finds no vector instructions, and would be no fair peer")


def forms(job: Job) -> Forms:
    torch.set_num_threads(job.settings.threads)
    torch.set_grad_enabled(False)
    tensors, out = [torch.from_numpy(array) for array in job.arrays], torch.from_numpy(job.out)
    for name, call in eager(job, tensors, out).items():
        yield Form("PyTorch", name, call)

    torch.compiler.reset()  # Or it would stop compiling a function after a few shapes.
    build = functools.partial(torch.compile, dynamic=False, fullgraph=True)
    for number, function in enumerate(COMPILED.get(job.row.operator, []), 1):
        enable_vector_code()
        returning = functools.partial(build(function), *tensors)
        storing = functools.partial(build(into(function)), out, *tensors)
        yield Form("torch.compile", f"spelling {number}", returning)
        yield Form("torch.compile", f"spelling {number}, into its output", storing)
