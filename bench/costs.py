"""Measures how time and memory grow with calls, compiles, graphs and the tuning database."""

import argparse
import multiprocessing
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw
from bench.models.costs import megabytes
from bench.record import Entry

WORKLOADS = Path(__file__).parents[1] / "workloads"
MATMUL = WORKLOADS / "matmul.tw"
CUBE = dict.fromkeys("MNK", 128)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def repetition() -> str:
    a = np.ones((8, 8), np.float32)
    kernel = tw.compile(MATMUL, sizes=dict.fromkeys("MNK", 8))

    def growth(step: Callable[[int], object], count: int) -> str:
        marks = []
        for number in range(count + count // 10):
            if number == count // 10:  # By now the allocator has settled.
                marks.append(megabytes("VmRSS"))
            step(number)
        return f"{marks[0]:.1f} MB before and {megabytes('VmRSS'):.1f} MB after"

    def compile_and_call(number: int) -> None:
        rows = np.ones((1 + number, 8), np.float32)
        tw.compile(MATMUL, inputs={"a": rows}, constants={"b": a})(rows)

    calls = growth(lambda _: kernel(a, a), 1_000_000)
    return f"a million calls: {calls}\na thousand compiles: {growth(compile_and_call, 1000)}"


def following_the_work() -> str:
    def race(*entrants: tuple[str, list[Any]]) -> list[float]:
        calls = []
        for name, inputs in entrants:
            kernel = tw.compile(WORKLOADS / f"{name}.tw")
            calls.append(partial(kernel, *inputs, out=kernel(*inputs)))
        times = [[timed(call) for call in calls] for _ in range(101)]
        return [float(seconds) for seconds in np.median(times, axis=0)]

    def ones(*shape: int) -> Any:
        return np.ones(shape, np.float32)

    def append(capacity: int) -> tuple[str, list[Any]]:
        caches = [ones(8, capacity, 128) for _ in range(2)]
        return "updates/append", [*caches, ones(8, 128), ones(8, 128), 5]

    small, large = race(append(64), append(65536))
    heads = [ones(12, 1024, 64)] * 3
    causal, full = race(("updates/causal_attention", heads), ("attention", heads))
    return (
        f"an append: {small * 1e6:.1f} us at a capacity of 64, and {large * 1e6:.1f} us at 65536\n"
        f"causal attention: {causal / full:.2f} of the time of the full one"
    )


def chain(layers: int) -> Any:
    """Dense layers with a norm, in many shapes."""
    nodes, weights = [], []
    for i in range(layers):
        shape = [64 + n % 20 + 3 * (n // 20) for n in (i, i + 1)]
        weights.append(numpy_helper.from_array(np.ones(shape, np.float32), f"w{i}"))
        weights.append(numpy_helper.from_array(np.ones(shape[1], np.float32), f"g{i}"))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("LeakyRelu", [f"p{i}"], [f"r{i}"]),
            helper.make_node("LayerNormalization", [f"r{i}", f"g{i}"], [f"x{i + 1}"]),
        ]
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [32, 64])
    y = helper.make_tensor_value_info(f"x{layers}", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def graph(layers: int) -> str:
    model = chain(layers)
    before = megabytes("VmRSS")
    seconds = timed(lambda: tw.compile(model))
    grown = megabytes("VmHWM") - before
    tuning = timed(lambda: tw.compile(model, trials=1))
    return (
        f"{3 * layers} nodes: {seconds:.2f} s and {grown:.0f} MB to compile, "
        f"and {tuning:.2f} s more for a search of one trial"
    )


def command(output: Path, *words: object) -> None:
    with output.open("w") as file:
        subprocess.run(["tilewright", *map(str, words)], stdout=file, check=True)


def database(count: int) -> str:
    """All the records are of one kernel, which is the worst case for a search's warm start."""
    db = Path(os.environ["TILEWRIGHT_DB"])
    tw.compile(MATMUL, sizes=CUBE, trials=1)
    with closing(sqlite3.connect(db)) as connection, connection:
        columns = [row[1] for row in connection.execute("PRAGMA table_info(records)")]
        copied = ", ".join("?" if name == "sizes" else name for name in columns)
        sizes = ([f'{{"K":128,"M":{m},"N":128}}'] for m in range(200, 199 + count))
        connection.executemany(
            f"INSERT INTO records SELECT {copied} FROM records WHERE rowid = 1", sizes
        )
    before = megabytes("VmRSS")
    steps: dict[str, Callable[[], object]] = {
        "a compile": lambda: tw.compile(MATMUL, sizes=CUBE),
        "a search of one trial": lambda: tw.compile(MATMUL, sizes=CUBE, trials=1),
    }
    parts = [f"{name} {timed(step):.3f} s" for name, step in steps.items()]
    parts.append(f"{megabytes('VmHWM') - before:.0f} MB more")
    lines, other = db.with_suffix(".jsonl"), db.with_name("other.jsonl")
    for words in (["db", "list"], ["report", "-o", db.with_suffix(".html")], ["db", "export"]):
        seconds = timed(partial(command, lines, *words))
        parts.append(f"{' '.join(map(str, words[:2]))} {seconds:.2f} s")
    with lines.open() as own, other.open("w") as file:
        file.writelines(line.replace('"target":"cpu:', '"target":"cpu:other-') for line in own)
    seconds = timed(partial(command, lines, "db", "import", other))
    parts.append(f"db import for another machine {seconds:.2f} s")
    return f"{count} records: {', '.join(parts)}"


def driver(address: str, threads: int | None) -> str:
    """The difference of two searches leaves out what connecting costs."""
    # Or else the longer search alone would fit the hardware model.
    command(Path(os.devnull), "doctor", "--fit", *([f"--threads={threads}"] if threads else []))
    costs = []
    for budget in (1, 5, 35):  # The first also imports Ray.
        start = time.process_time()
        sizes = CUBE | {"M": 500 + budget}
        tuning = tw.compile(
            MATMUL, sizes=sizes, tune=budget, threads=threads, cluster=address
        ).tuning
        assert tuning
        costs.append(np.array([time.process_time() - start, tuning.seconds, tuning.trials]))
    busy, seconds, trials = costs[2] - costs[1]
    return (
        f"the driver: {1e3 * busy / trials:.1f} ms on a candidate, "
        f"and the cluster finishes one every {1e3 * seconds / trials:.1f} ms"
    )


def report(measure: Callable[..., str], *arguments: object) -> None:
    """Each has a process, a database and a compile cache of its own."""
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ.update(TILEWRIGHT_DB=f"{folder}/tuning.db", TILEWRIGHT_CACHE=f"{folder}/code")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for line in pool.submit(measure, *arguments).result().splitlines():
                print(line, flush=True)
                what, _, figure = line.partition(": ")
                Entry("costs", what, {"measured": figure}).record()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-costs", description=__doc__)
    parser.add_argument("--cluster", metavar="ADDRESS", help="measure only a cluster's driver")
    parser.add_argument("--threads", type=int, help="of the kernel that the cluster tunes")
    args = parser.parse_args()
    if args.cluster:
        report(driver, args.cluster, args.threads)
        return
    report(repetition)
    report(following_the_work)
    for layers in (40, 400):
        report(graph, layers)
    for count in (10_000, 100_000):
        report(database, count)


if __name__ == "__main__":
    main()
