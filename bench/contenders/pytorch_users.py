"""PyTorch and `torch.compile` on the users' kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.contenders.pytorch import enable_vector_code
from bench.job import Form, Forms, Job
from bench.rows import Row
from bench.users import formulas

VERSION = f"PyTorch {torch.__version__}"

Way = Callable[..., Any]
aten = torch.ops.aten
attend = functional.scaled_dot_product_attention


def mamba(u: Any, dt: Any, a: Any, b: Any, c: Any, skip: Any) -> Any:
    """Sixteen steps at a time, so that only the recurrence itself goes step by step."""
    a, scaled, y = a.T.contiguous(), dt * u, u * skip
    h = torch.zeros_like(a)
    for t in range(0, len(u), 16):
        steps = slice(t, t + 16)
        decays, states = (dt[steps, None] * a).exp_(), scaled[steps, None] * b[steps, :, None]
        for state, decay in zip(states, decays, strict=True):
            h = state.addcmul_(decay, h)
        y[steps] += torch.bmm(c[steps, None], states)[:, 0]
    return y


def moe(x: Any, expert: Any, gate: Any, up: Any, down: Any) -> Any:
    y = torch.zeros_like(x)
    for e in range(len(up)):
        token, slot = torch.where(expert == e)
        hidden = functional.silu(functional.linear(x[token], up[e]))
        y.index_add_(0, token, gate[token, slot, None] * functional.linear(hidden, down[e]))
    return y


def embedding_bag(table: Any, ids: Any) -> Any:
    weights = (ids >= 0).to(table.dtype)
    return functional.embedding_bag(ids.clamp(min=0), table, mode="sum", per_sample_weights=weights)


def window_attention(width: int, rows: int = 64) -> Way:
    back = torch.arange(rows)[:, None] + width - torch.arange(rows + width)
    mask = torch.where((back >= 0) & (back < width), 0.0, -math.inf)

    def by_blocks(q: Any, k: Any, v: Any) -> Any:
        parts = []
        for first in range(0, q.shape[1], rows):
            start, end = max(0, first - width), first + rows
            seen = k[None, :, start:end], v[None, :, start:end]
            parts.append(
                attend(q[None, :, first:end], *seen, mask[:, start - end :].to(q.dtype))[0]
            )
        return torch.cat(parts, 1)

    return by_blocks


def paged_attention(q: Any, keys: Any, values: Any, table: Any, length: Any) -> Any:
    _, heads, page, width = keys.shape
    results = []
    for b, n in enumerate(length.tolist()):
        pages = table[b, : math.ceil(n / page)]
        k, v = (
            x.index_select(0, pages).transpose(0, 1).reshape(1, heads, -1, width)[:, :, :n]
            for x in (keys, values)
        )
        results.append(attend(q[b, None], k, v))
    return torch.cat(results)


def attention_bwd(*arguments: Any) -> Any:
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return [gradient[0] for gradient in backward(*(x[None] for x in arguments), 0.0, False)]


def layernorm_bwd(dy: Any, x: Any, gamma: Any, mean: Any, rstd: Any) -> Any:
    statistics = mean[:, None], rstd[:, None]
    return aten.native_layer_norm_backward(
        dy, x, x.shape[1:], *statistics, gamma, gamma, [True] * 3
    )


def conv_backward(dy: Any, x: Any, w: Any, stride: int, which: int) -> Any:
    """The gradient of `x` if `which` is 0, and that of `w` if it is 1."""
    shape = [stride] * 2, [1, 1], [1, 1], False, [0, 0], 1
    wanted = [which == 0, which == 1, False]
    return aten.convolution_backward(dy, x, w, None, *shape, wanted)[which]


def image(img: Any, taps: Any, mean: Any, std: Any, size: tuple[int, int]) -> Any:
    x = functional.interpolate(img.permute(2, 0, 1)[None].to(taps.dtype), size, mode="bilinear")
    window = torch.outer(taps, taps).expand(3, 1, 5, 5)
    x = functional.conv2d(functional.pad(x, [2] * 4, "replicate"), window, groups=3)
    return (x[0].permute(1, 2, 0) / 255 - mean) / std


def gaussian_blur(x: Any, sigma: Any, radius: int) -> Any:
    taps = (-0.5 * (torch.arange(-radius, radius + 1, device=x.device) / sigma) ** 2).softmax(0)
    height, width = x.shape
    padded = functional.pad(x[None], [radius] * 4, "replicate")[0]
    rows: Any = sum(taps[t] * padded[:, t : t + width] for t in range(2 * radius + 1))
    return sum(taps[t] * rows[t : t + height] for t in range(2 * radius + 1))


def eager(row: Row, out: Any) -> Way | None:
    """It takes the kernel's arguments. `out` is like the first output."""
    match row.operator:
        case "conv_dw":
            return lambda x, dy: conv_backward(dy, x, out.to(x.dtype), 1, 1)
        case "conv_dx":
            return lambda dy, w: conv_backward(dy, out.to(w.dtype), w, 1, 0)
        case "conv_dx_stride2":
            return lambda dy, w: conv_backward(dy, out.to(w.dtype), w, 2, 0)
        case "gram":
            return lambda a: torch.mm(a.T, a, out=out.to(a.dtype))
        case "long_attention":
            return lambda q, k, v: attend(q[None, None], k[None, None], v[None, None])[0, 0]
        case "lora":
            return lambda x, a, b: torch.mm(x @ a, b, out=out.to(a.dtype))
        case "small_products":
            return lambda a, b: torch.bmm(a, b, out=out.to(a.dtype))
        case "window_attention":
            return window_attention(row.sizes["W"])
    named: list[Way] = [attention_bwd, embedding_bag, layernorm_bwd, mamba, moe, paged_attention]
    return {way.__name__: way for way in named}.get(row.operator) or fusible(row)


def fusible(row: Row) -> Way | None:
    """A spelling whose steps `torch.compile` can fuse."""
    partial = functools.partial
    match row.operator:
        case "black_scholes":
            return partial(formulas.black_scholes, library=torch, erf=torch.erf)
        case "embedding_bag":
            return lambda table, ids: (table[ids.clamp(min=0)] * (ids >= 0)[..., None]).sum(1)
        case "gaussian_blur":
            return partial(gaussian_blur, radius=row.sizes["R"])
        case "heat":
            return formulas.heat
        case "image":
            return partial(image, size=(row.sizes["OH"], row.sizes["OW"]))
        case "layernorm_bwd":
            return formulas.layernorm_bwd
        case "lennard_jones":
            return partial(formulas.lennard_jones, library=torch)
        case "small_products":
            return lambda a, b: (a[..., None] * b[:, None]).sum(2)
    return None


def forms(job: Job) -> Forms:
    torch.set_num_threads(job.settings.threads)
    torch.set_grad_enabled(False)
    tensors = list(map(torch.from_numpy, job.arrays))
    if way := eager(job.row, torch.from_numpy(job.outs[0])):
        yield Form.of("PyTorch", "eager", way, tensors, job.row)
    if way := fusible(job.row):
        torch.compiler.reset()
        enable_vector_code()
        compiled = torch.compile(way, dynamic=False, fullgraph=True)
        yield Form.of("torch.compile", "fused", compiled, tensors, job.row)
