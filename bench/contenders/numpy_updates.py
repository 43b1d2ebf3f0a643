"""NumPy and SciPy on the kernels that update, scatter and scan."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from bench.job import Array, Form, Forms, Job

VERSION = f"NumPy {np.__version__}, SciPy {scipy.__version__}"

Way = Callable[..., Any]


def adamw(p: Array, m: Array, v: Array, g: Array, rate: Array, step: Array) -> None:
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    v += 0.001 * g * g
    p *= 1 - 0.01 * rate
    p -= rate / (1 - 0.9**step) * m / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)


def attend(q: Array, k: Array, v: Array, mask: Array | None = None) -> Any:
    score = (q * np.float32(q.shape[2] ** -0.5)) @ k.swapaxes(1, 2)
    if mask is not None:
        score += mask
    score -= score.max(2, keepdims=True)
    np.exp(score, out=score)
    return score @ v / score.sum(2, keepdims=True)


def add_rows(table: Array, token: Array, g: Array) -> None:
    """Sums the rows of each token by a sparse product, and adds the sums."""
    rows, place = np.unique(token, return_inverse=True)
    ones = np.ones(len(token), np.float32)
    table[rows] += sparse.csr_array((ones, (place, np.arange(len(token))))) @ g


def top_k(x: Array, k: int) -> Any:
    best = np.argpartition(x, -k, 1)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, 1), 1), 1)


def ways(job: Job) -> dict[tuple[str, str], Way]:
    """By library and name. Each takes the kernel's arguments."""
    out = job.out

    def recurrence(a: Array, b: Array) -> Array:
        out[0] = b[0]
        for factor, term, last, now in zip(a[1:], b[1:], out, out[1:], strict=False):
            np.add(np.multiply(factor, last, now), term, now)
        return out

    call: list[Any] = [job.row.operator, *job.arrays]
    match call:
        case "adamw", *_:
            return {("NumPy", "in place"): adamw}
        case "append", *_, at:
            position = int(at)

            def append(keys: Array, values: Array, k: Array, v: Array, _: Array) -> None:
                keys[:, position] = k
                values[:, position] = v

            return {("NumPy", "assignment"): append}
        case "decode_attention", *_, live:
            n = int(live)
            return {
                ("NumPy", "matmul"): lambda q, k, v, _: attend(q[:, None], k[:, :n], v[:, :n])[:, 0]
            }
        case "causal_attention", q, *_:
            mask = np.triu(np.full([q.shape[1]] * 2, -np.inf, np.float32), 1)
            return {("NumPy", "matmul"): lambda q, k, v: attend(q, k, v, mask)}
        case "histogram", _:
            return {("NumPy", "bincount"): lambda x: np.bincount(x, minlength=256)}
        case "embedding_gradient", *_:
            return {("NumPy", "add.at"): np.add.at, ("SciPy", "sparse product"): add_rows}
        case "sparse_matvec", start, column, v, x:
            matrix = sparse.csr_array((v, column, start), (len(out), len(x)))
            return {("SciPy", "csr"): lambda *_: matrix @ x}
        case "cumsum", _:
            return {("NumPy", "cumsum"): lambda x: np.cumsum(x, 1, out=out)}
        case "recurrence", *_:
            return {("NumPy", "row by row"): recurrence}
        case "top_k", _:
            return {("NumPy", "argpartition"): lambda x: top_k(x, job.size("K"))}
    raise ValueError(f"NumPy has no form of {job.row.operator}")


def forms(job: Job) -> Forms:
    for (library, name), way in ways(job).items():
        yield Form.of(library, name, way, job.own_arrays(), job.row)
