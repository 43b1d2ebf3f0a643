"""PyTorch on the kernels that update, scatter and scan."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.job import Form, Forms, Job

VERSION = f"PyTorch {torch.__version__}"


def adamw(p: Any, m: Any, v: Any, g: Any, step: Any, rate: float) -> None:
    torch._fused_adamw_(
        [p],
        [g],
        [m],
        [v],
        [],
        [step],
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.01,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )


def ways(job: Job) -> dict[str, Callable[..., Any]]:
    """Each takes the kernel's arguments."""
    out = torch.from_numpy(job.out)

    def recurrence(a: Any, b: Any) -> Any:
        out[0] = b[0]
        for factor, term, last, now in zip(a[1:], b[1:], out, out[1:], strict=False):
            torch.addcmul(term, factor, last, out=now)
        return out

    call: list[Any] = [job.row.operator, *map(torch.from_numpy, job.arrays)]
    match call:
        case "adamw", *_, rate, _:
            lr = float(rate)
            return {"fused": lambda p, m, v, g, _, step: adamw(p, m, v, g, step, lr)}
        case "append", *_, at:
            position = int(at)

            def append(keys: Any, values: Any, k: Any, v: Any, _: Any) -> None:
                keys.select(1, position).copy_(k)
                values.select(1, position).copy_(v)

            return {"copy": append}
        case "decode_attention", q, keys, values, live:
            q, k, v = q[:, None], keys[:, : int(live)], values[:, : int(live)]
            batch = q[None], k[None], v[None]
            return {
                "flash": lambda *_: functional.scaled_dot_product_attention(*batch)[0, :, 0],
                "bmm": lambda *_: ((q @ k.mT * q.shape[2] ** -0.5).softmax(2) @ v)[:, 0],
            }
        case "causal_attention", q, k, v:
            batch = q[None], k[None], v[None]
            return {
                "flash": lambda *_: functional.scaled_dot_product_attention(*batch, is_causal=True)[
                    0
                ]
            }
        case "histogram", _:
            return {"bincount": lambda x: torch.bincount(x, minlength=256)}
        case "embedding_gradient", *_:
            return {
                "index_add": lambda table, token, g: table.index_add_(0, token, g),
                "scatter_add": lambda table, token, g: table.scatter_add_(
                    0, token[:, None].expand_as(g), g
                ),
            }
        case "sparse_matvec", start, column, v, x:
            with warnings.catch_warnings(action="ignore"):  # It says that the format is in beta.
                matrix = torch.sparse_csr_tensor(start, column, v, (len(out), len(x)))
            return {"csr": lambda *_: torch.mv(matrix, x, out=out)}
        case "cumsum", _:
            return {"cumsum": lambda x: torch.cumsum(x, 1, out=out)}
        case "recurrence", *_:
            return {"row by row": recurrence}
        case "top_k", _:
            return {"topk": lambda x: torch.topk(x, job.size("K")).indices}
    raise ValueError(f"PyTorch has no form of {job.row.operator}")


def forms(job: Job) -> Forms:
    torch.set_num_threads(job.settings.threads)
    torch.set_grad_enabled(False)
    for name, way in ways(job).items():
        yield Form.of("PyTorch", name, way, list(map(torch.from_numpy, job.own_arrays())), job.row)
