"""Measures the calls a second of several threads that call at once, against those of one."""

import argparse
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from bench import report
from bench.job import Array
from bench.models.__main__ import fetch
from bench.models.rows import ROWS, inputs_path, model_path, sizes_to_compile
from bench.peers import cache_folder
from bench.record import Entry

WORKLOADS = Path(__file__).parents[1] / "workloads"
CALLERS = (1, 2, 8)
ROUNDS = 5

# Makes what one caller repeats, with outputs of its own.
Caller = Callable[[], Callable[[], object]]


def caller_of(kernel: tw.Kernel, inputs: list[Array]) -> Caller:
    return lambda: partial(kernel, *inputs, out=kernel(*inputs))


def product(side: int) -> Caller:
    a = np.ones((side, side), np.float32)
    return caller_of(tw.compile(WORKLOADS / "matmul.tw", inputs={"a": a}, constants={"b": a}), [a])


def model(name: str) -> Caller:
    row = next(row for row in ROWS if row.kernel == name)
    fetch([row], cache_folder())
    arrays = np.load(inputs_path(row, cache_folder()))
    kernel = tw.compile(model_path(row, cache_folder()), sizes=sizes_to_compile(row))
    return caller_of(kernel, [arrays[name] for name in kernel.inputs])


WORKS: dict[str, Callable[[], Caller]] = {
    **{f"matmul, {side} cubed": partial(product, side) for side in (128, 256, 1024)},
    **{name: partial(model, name) for name in ("mobilenetv2", "resnet18", "minilm")},
}


def calls_a_second(calls: list[Callable[[], object]], seconds: float) -> float:
    """Until the last caller has ended, so that no call is counted in part."""
    counts = [0] * len(calls)
    start = threading.Barrier(len(calls) + 1)

    def repeat(number: int) -> None:
        start.wait()
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            calls[number]()
            counts[number] += 1

    threads = [threading.Thread(target=repeat, args=[number]) for number in range(len(calls))]
    for thread in threads:
        thread.start()
    began = time.perf_counter()
    start.wait()
    for thread in threads:
        thread.join()
    return sum(counts) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-callers", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each round")
    seconds = parser.parse_args().seconds
    for label, make in WORKS.items():
        caller = make()
        calls = [caller() for _ in range(max(CALLERS))]
        calls_a_second(calls, seconds / 2)  # Each gets its scratch memory.
        rounds = [[calls_a_second(calls[:n], seconds) for n in CALLERS] for _ in range(ROUNDS)]
        one, *several = (list(rates) for rates in zip(*rounds, strict=True))
        cells = {"one caller, calls a second": f"{statistics.median(one):,.0f}"}
        ratios: dict[str, float | None] = {
            f"{count} callers": report.median_ratio(rates, one)
            for count, rates in zip(CALLERS[1:], several, strict=True)
        }
        Entry("callers", label, cells, ratios).report()


if __name__ == "__main__":
    main()
