"""The kernels that update, scatter and scan: inputs that suit them, and their right results."""

from typing import Any

import numpy as np

from bench.job import Array
from bench.rows import Row


def inputs_of(row: Row) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    sizes = row.sizes

    def normal(*extents: str) -> Array:
        return rng.standard_normal([sizes[name] for name in extents], np.float32)

    def caches() -> dict[str, Array]:
        return {"keys": normal(*"HTD"), "values": normal(*"HTD")}

    quarter = np.array(sizes.get("T", 0) // 4, np.int32)
    match row.operator:
        case "adamw":
            state = {"p": normal("N"), "m": normal("N"), "v": normal("N") ** 2, "g": normal("N")}
            return state | {"rate": np.array(0.01, np.float32), "step": np.array(10, np.float32)}
        case "append":
            return caches() | {"k": normal(*"HD"), "v": normal(*"HD"), "at": quarter}
        case "decode_attention":
            return {"q": normal(*"HD")} | caches() | {"live": quarter}
        case "causal_attention":
            return {name: normal(*"HLD") for name in "qkv"}
        case "histogram":
            return {"x": (normal("N") * 40 + 128).clip(0, 255).astype(np.uint8)}
        case "embedding_gradient":
            # As with words, a few tokens are far more common than the rest.
            ranks = sizes["V"] ** rng.random(sizes["N"])
            token = rng.permutation(sizes["V"])[ranks.astype(np.int64) - 1]
            return {"table": normal(*"VD"), "token": token, "g": normal(*"ND")}
        case "sparse_matvec":
            shares = rng.lognormal(size=sizes["M"])
            lengths = rng.multinomial(sizes["P"], shares / shares.sum())
            start = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
            column = rng.integers(0, sizes["N"], sizes["P"], np.int32)
            column = column[np.lexsort((column, np.repeat(np.arange(sizes["M"]), lengths)))]
            return {"start": start, "column": column, "v": normal("P"), "x": normal("N")}
        case "cumsum" | "top_k":
            return {"x": normal(*"MN")}
        case "recurrence":
            return {"a": np.tanh(normal(*"TD")), "b": normal(*"TD")}
    raise ValueError(f"there are no inputs for {row.operator}")


def attend(q: Array, k: Array, v: Array, mask: Any = 0) -> Array:
    score = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]) + mask
    e = np.exp(score - score.max(2, keepdims=True))
    return np.asarray(e @ v / e.sum(2, keepdims=True))


def results_of(row: Row, inputs: dict[str, Array]) -> list[Array]:
    """The new values of the `inout` tensors, or else the output."""
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs.values()]
    results: list[Array]
    call: list[Any] = [row.operator, *wide]
    match call:
        case "adamw", p, m, v, g, rate, step:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            change = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
            results = [p - rate * (0.01 * p + change), m, v]
        case "append", keys, values, k, v, at:
            keys[:, at], values[:, at] = k, v
            results = [keys, values]
        case "decode_attention", q, keys, values, live:
            results = [attend(q[:, None], keys[:, :live], values[:, :live])[:, 0]]
        case "causal_attention", q, k, v:
            results = [attend(q, k, v, np.triu(np.full([q.shape[1]] * 2, -np.inf), 1))]
        case "histogram", x:
            return [np.bincount(x, minlength=256).astype(np.int32)]
        case "embedding_gradient", table, token, g:
            np.add.at(table, token, g)
            results = [table]
        case "sparse_matvec", start, column, v, x:
            rows = np.repeat(np.arange(len(start) - 1), np.diff(start))
            results = [np.bincount(rows, v * x[column], len(start) - 1)]
        case "cumsum", x:
            results = [np.cumsum(x, 1)]
        case "recurrence", a, h:
            for t in range(1, len(h)):
                h[t] += a[t] * h[t - 1]
            results = [h]
        case "top_k", x:
            return [np.ascontiguousarray(np.argsort(-x, 1, kind="stable")[:, : row.sizes["K"]])]
        case _:
            raise ValueError(f"there is no reference for {row.operator}")
    return [np.asarray(result, np.float32, order="C") for result in results]
