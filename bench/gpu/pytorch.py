"""PyTorch: the peer, the reference, and the owner of the tensors and the clock."""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch

from bench.contenders.pytorch import COMPILED, into
from bench.reference import random_inputs
from bench.rows import Row

VERSION = f"PyTorch {torch.__version__}"
# As a share of the largest output. The second is a few times the rounding of an f16.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3}
# The most elements that the reference's broadcast may have at a time.
BAND_ELEMENTS = 1 << 27

Call = Callable[[], Any]


class Place:
    """A GPU, or else the host, where this only tries the harness."""

    def __init__(self, target: str) -> None:
        self.is_gpu: bool = target.startswith("cuda") and torch.cuda.is_available()
        self.device = torch.device("cuda" if self.is_gpu else "cpu")
        self.name = torch.cuda.get_device_name() if self.is_gpu else "host arrays"
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")  # Which is to say, no TF32.

    def inputs(self, row: Row) -> dict[str, Any]:
        arrays = random_inputs(row)
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}

    def seconds(self, call: Call, count: int) -> float:
        """Of one call among `count`."""
        if not self.is_gpu:
            begun = time.perf_counter()
            for _ in range(count):
                call()
            return (time.perf_counter() - begun) / count
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # The device is busy when the clock starts.
        start.record()
        for _ in range(count):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3 / count


def spellings(row: Row) -> list[Callable[..., Any]]:
    return [torch.matmul] if row.kernel.startswith("matmul") else COMPILED[row.kernel]


def expected_output(row: Row, tensors: list[Any]) -> Any:
    """In double precision, then rounded to the inputs' type."""
    first, *rest = (tensor.double() for tensor in tensors)
    function = spellings(row)[0]
    broadcasts = row.kernel in ("min_plus", "pairwise_distance")
    bands = first.split(max(1, BAND_ELEMENTS // rest[0].numel())) if broadcasts else [first]
    return torch.cat([function(band, *rest) for band in bands]).to(tensors[0].dtype)


def mismatch(actual: Any, expected: Any) -> str | None:
    error = float((actual.float() - expected.float()).abs().max() / expected.abs().max().float())
    return None if error <= TOLERANCE[expected.dtype] else f"it errs by {error:.2g} of the largest"


def forms(row: Row, peer: str, tensors: list[Any], out: Any) -> dict[str, Call]:
    """Each returns its result. The fastest right one races."""
    if peer == "PyTorch":
        function = spellings(row)[0]
        options = {"out": out} if function is torch.matmul else {}
        return {"eager": functools.partial(function, *tensors, **options)}
    torch.compiler.reset()
    build = functools.partial(torch.compile, dynamic=False, fullgraph=True)
    ways: dict[str, Call] = {}
    for number, function in enumerate(spellings(row), 1):
        ways[f"spelling {number}"] = functools.partial(build(function), *tensors)
        ways[f"spelling {number}, into its output"] = functools.partial(
            build(into(function)), out, *tensors
        )
    return ways
