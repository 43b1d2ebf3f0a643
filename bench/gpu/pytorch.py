"""PyTorch: the peer, the reference, and the owner of the tensors and the clock."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bench.gpu.spellings import Spellings
from bench.job import numpy_type
from bench.reference import random_inputs
from bench.rows import Row

VERSION = f"PyTorch {torch.__version__}"
# As a share of the largest output: a few times the rounding of an f16.
HALF_TOLERANCE = 2e-3
BANDS = 64
# These ask the device for sizes as they go, so no graph can hold them.
UNCAPTURED = ("moe",)

Call = Callable[[], Any]


class Place:
    """A GPU, or else the host, where this only tries the harness."""

    def __init__(self, target: str) -> None:
        self.is_gpu: bool = target.startswith("cuda") and torch.cuda.is_available()
        self.name = torch.cuda.get_device_name() if self.is_gpu else "host arrays"
        self.device = torch.device("cuda" if self.is_gpu else "cpu")
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")  # Which is to say, no TF32.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def inputs(self, row: Row) -> dict[str, Any]:
        types = {name: numpy_type(dtype) for name, (dtype, _) in row.input_types().items()}
        arrays = random_inputs(row)
        return {name: torch.tensor(np.asarray(x, types.get(name))) for name, x in arrays.items()}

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

    def replayed(self, row: Row, call: Call) -> Call:
        """As a CUDA graph, which spares the peer the time of its Python."""
        if not self.is_gpu or row.operator in UNCAPTURED:
            return call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = call()

        def replay(_: Call = call) -> Any:  # It keeps alive what the graph reads.
            graph.replay()
            return result

        return replay


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def expected_outputs(spellings: Spellings, tensors: list[Any]) -> list[Any]:
    """In double precision."""
    way, count = (spellings.eager + spellings.compiled)[0], spellings.banded
    wide = [x.double() if x.is_floating_point() else x for x in tensors]
    torch.set_default_dtype(torch.float64)
    try:
        if not count:
            return as_list(way(*wide))
        bands = zip(*(x.chunk(BANDS) for x in wide[:count]), strict=True)
        return [torch.cat([way(*band, *wide[count:]) for band in bands])]
    finally:
        torch.set_default_dtype(torch.float32)


def mismatch(row: Row, results: Any, expected: list[Any]) -> str | None:
    for actual, right in zip(as_list(results), expected, strict=True):
        error = float((actual.double() - right).abs().max() / right.abs().max())
        if not error <= (HALF_TOLERANCE if actual.dtype == torch.float16 else row.tolerance):
            return f"it errs by {error:.2g} of the largest"
    return None


def forms(spellings: Spellings, tensors: list[Any]) -> dict[str, Call]:
    """Each returns its results. The fastest right one races."""
    compiled = [torch.compile(way, dynamic=False, fullgraph=True) for way in spellings.compiled]
    return {
        f"{kind} {number}": functools.partial(way, *tensors)
        for kind, ways in (("eager", spellings.eager), ("compiled", compiled))
        for number, way in enumerate(ways, 1)
    }
