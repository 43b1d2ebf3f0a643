"""Each row in PyTorch. A spelling takes the kernel's arguments; the first is also the reference."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

from bench.contenders import pytorch_users as users
from bench.contenders.pytorch import COMPILED
from bench.contenders.pytorch_users import Way, attend
from bench.rows import Row


@dataclass
class Spellings:
    eager: list[Way] = field(default_factory=list)
    compiled: list[Way] = field(default_factory=list)  # For `torch.compile`.
    # The reference takes this many of the first arguments a few rows at a time.
    banded: int = 0


def attention(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    return attend(q[None], k[None], v[None], is_causal=is_causal)[0]


def by_each_backend(way: Way) -> list[Way]:
    """PyTorch's own choice of a fused attention, and then each one that it has."""

    def by(backend: Any, *tensors: Any) -> Any:
        with torch.nn.attention.sdpa_kernel(backend):
            return way(*tensors)

    kinds = torch.nn.attention.SDPBackend
    fused = kinds.FLASH_ATTENTION, kinds.CUDNN_ATTENTION, kinds.EFFICIENT_ATTENTION
    return [way, *(functools.partial(by, backend) for backend in fused)]


def decode(length: int, q: Any, keys: Any, values: Any, _: Any) -> Any:
    return attention(q[:, None], keys[:, :length], values[:, :length])[:, 0]


def decoded(w: Any, scale: Any) -> Any:
    codes = torch.stack([w & 15, w >> 4], -1).flatten(2).float() - 8
    return (codes * scale.float()[..., None]).half().flatten(1).to(scale.dtype)


def conv2d_nhwc(x: Any, w: Any) -> Any:
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1)
    return y.permute(0, 2, 3, 1)


def paged_attention(q: Any, keys: Any, values: Any, table: Any, length: Any) -> Any:
    k, v = (x[table].transpose(1, 2).flatten(2, 3) for x in (keys, values))
    is_seen = torch.arange(k.shape[2], device=k.device) < length[:, None, None, None]
    return torch.where(is_seen, q @ k.mT * q.shape[3] ** -0.5, -math.inf).softmax(3) @ v


def attention_bwd(do: Any, q: Any, k: Any, v: Any, o: Any, lse: Any) -> Any:
    scale = q.shape[2] ** -0.5
    p = (q @ k.mT * scale - lse[..., None]).exp()
    ds = p * (do @ v.mT - (do * o).sum(2, keepdim=True)) * scale
    return ds @ k, ds.mT @ q, p.mT @ do


def fir(x: Any, taps: Any) -> Any:
    padded = functional.pad(x, [len(taps) - 1, 0])
    return functional.conv1d(padded[None, None], taps.flip(0)[None, None])[0, 0]


def dtw(a: Any, b: Any) -> Any:
    """One antidiagonal at a time. Each is indexed by `i + 1`."""
    (_, n), (_, m), a, b = a.shape, b.shape, a.T.contiguous(), b.T.flip(0).contiguous()
    older, last = a.new_full((2, n + 1, a.shape[1]), math.inf)
    older[0].zero_()
    for diagonal in range(n + m - 1):
        start, end = max(0, diagonal - m + 1), min(diagonal + 1, n)
        cost = (a[start:end] - b[m - 1 - diagonal + start :][: end - start]).abs_()
        best = last[start:end].minimum(last[start + 1 : end + 1]).minimum(older[start:end])
        older, last = last, torch.full_like(last, math.inf)
        torch.add(cost, best, out=last[start + 1 : end + 1])
    return last[n]


def hamming(a: Any, b: Any) -> Any:
    x = a.view(torch.int64)[:, None] ^ b.view(torch.int64)
    x = x - (x >> 1 & 0x5555555555555555)
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333)
    return ((x + (x >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56).sum(2).int()


def spellings_of(row: Row, tensors: list[Any], outs: list[Any]) -> Spellings:
    partial, name = functools.partial, row.operator
    match name:
        case "matmul" | "matmul_f16":
            return Spellings([torch.matmul])
        case "attention" | "causal_attention":
            way = partial(attention, is_causal=name == "causal_attention")
            return Spellings(by_each_backend(way), banded=3)
        case "decode_attention":
            return Spellings(by_each_backend(partial(decode, int(tensors[3]))), banded=3)
        case "conv2d_nhwc":
            return Spellings([conv2d_nhwc], banded=1)
        case "matmul_int4":
            # Weights that were decoded beforehand take four times the memory.
            ahead = decoded(*tensors[1:])
            return Spellings(
                [lambda x, *_: x @ ahead.T.to(x.dtype)], [lambda x, *w: x @ decoded(*w).T]
            )
        case "min_plus" | "pairwise_distance":
            return Spellings(compiled=COMPILED[name], banded=1)
        case "hamming":
            return Spellings(compiled=[hamming], banded=1)
        case "attention_bwd" | "paged_attention":
            return Spellings(compiled=[attention_bwd if "bwd" in name else paged_attention])
        case "dtw" | "fir":
            return Spellings([dtw if name == "dtw" else fir])
    if name in COMPILED:
        return Spellings(COMPILED[name][:1], COMPILED[name])
    eager, fusible = users.eager(row, outs[0]), users.fusible(row)
    return Spellings([eager] if eager else [], [fusible] if fusible else [])
