"""One cost of a model, from a process of its own: python -m bench.models.costs WHAT FILE...

It prints a number: the seconds to compile, or the most megabytes that loading and running add.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def megabytes(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) / 1024


def peak_of(load: Callable[[], Callable[[dict[str, Any]], Any]], inputs_path: str) -> float:
    inputs = {name: array for name, array in np.load(inputs_path).items() if name != "expected"}
    before = megabytes("VmRSS")
    run = load()
    for _ in range(3):
        run(inputs)
    return megabytes("VmHWM") - before


def compile_seconds(model: str, sizes: str, library: str) -> float:
    import tilewright as tw

    given = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(sizes).items()}
    start = time.perf_counter()
    compiled = tw.compile(model, sizes=given)
    seconds = time.perf_counter() - start
    if not Path(library).exists():
        compiled.export(library)
    return seconds


def export_megabytes(library: str, inputs: str) -> float:
    import tilewright as tw

    return peak_of(lambda: tw.load(library).run, inputs)


def ort_megabytes(model: str, inputs: str) -> float:
    import onnxruntime

    def load() -> Callable[[dict[str, Any]], Any]:
        session = onnxruntime.InferenceSession(model)
        return lambda feed: session.run(None, feed)

    return peak_of(load, inputs)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
