"""What the search is worth: each part on models, and all of it under a wrong hardware model.

Every search is a process of its own. What they found is then timed side by side in this one.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from bench.job import aligned_copy
from bench.models.__main__ import fetch
from bench.models.rows import ROWS, inputs_path, model_path
from bench.peers import cache_folder
from bench.reference import random_inputs
from bench.report import median_ratio
from bench.rows import Row, load_rows
from bench.worker import time_round

ROUNDS = 15
VARIANTS = ("full", "no_graph", "no_evolution")
WRONG_MACHINES = ("larger", "smaller")
WIDTH = 18

Call = Callable[[], Any]
Study = Callable[[Row, float, int, Path], list[float]]


def search(path: Path, row: Row, variant: str, seconds: float, seed: int, db: Path) -> str:
    """For a kernel, the best trace."""
    sizes = [f"{name}={value}" for name, value in row.sizes.items()]
    words = ["tilewright-study", path, variant, seconds, seed, db, *sizes, *row.const]
    return subprocess.check_output(list(map(str, words)), text=True)


def bound(kernel: tw.Kernel, inputs: dict[str, Any]) -> Call:
    arrays = [aligned_copy(inputs[name]) for name in kernel.inputs]
    return partial(kernel, *arrays, out=aligned_copy(np.asarray(kernel(*arrays))))


def speeds(baseline: Call, calls: list[Call]) -> list[float]:
    rounds = [[time_round(call) for call in (baseline, *calls)] for _ in range(ROUNDS)]
    first, *others = map(list, zip(*rounds, strict=True))
    return [median_ratio(first, times) for times in others]


def study_parts(row: Row, seconds: float, seed: int, folder: Path) -> list[float]:
    fetch([row], cache_folder())
    path = model_path(row, cache_folder())
    inputs = dict(np.load(inputs_path(row, cache_folder())))
    for variant in VARIANTS:
        search(path, row, variant, seconds, seed, folder / variant)
    default, *tuned = (
        bound(tw.compile(path, sizes=row.sizes, db=folder / name), inputs)
        for name in ("default", *VARIANTS)
    )
    return speeds(default, tuned)


def study_wrong_hardware(row: Row, seconds: float, seed: int, folder: Path) -> list[float]:
    inputs = random_inputs(row)
    constants = {name: inputs[name] for name in row.const}

    def after(machine: str, budget: float) -> Call:
        trace = search(row.path, row, machine, budget, seed, folder / f"{machine}{budget}")
        schedule = tw.Schedule(row.path, sizes=row.sizes, constants=row.const)
        schedule.replay(trace)
        return bound(tw.compile(schedule, constants=constants), inputs)

    right = tw.compile(row.path, sizes=row.sizes, constants=constants, db=folder / "default")
    wrong = [after(machine, budget) for machine in WRONG_MACHINES for budget in (0, seconds)]
    return speeds(bound(right, inputs), wrong)


def print_line(label: str, cells: list[str]) -> None:
    print(f"{label:<56}" + "".join(f"{cell:>{WIDTH}}" for cell in cells), flush=True)


def print_table(
    rows: list[Row], titles: list[str], study: Study, seconds: float, seeds: int
) -> list[list[float]]:
    print_line("speed against the default", titles)
    table = []
    for row, seed in itertools.product(rows, range(seeds)):
        with tempfile.TemporaryDirectory(prefix="tilewright-study-") as folder:
            table.append(study(row, seconds, seed, Path(folder)))
        print_line(f"{row.label}, seed {seed}", [f"{speed:.3f}x" for speed in table[-1]])
    means = map(statistics.geometric_mean, zip(*table, strict=True))
    print_line("geometric mean", [f"{mean:.3f}x" for mean in means])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev study", description=__doc__)
    add = parser.add_argument
    add("row", nargs="+", help="a model of bench-models, or the start of a label of bench --list")
    add("--seconds", type=float, default=20, help="for each search")
    add("--seeds", type=int, default=2, help="how many times each search is made")
    args = parser.parse_args()
    if args.seconds <= 0 or args.seeds <= 0:
        parser.error("--seconds and --seeds must be positive")
    models, kernels = [], []
    for text in args.row:
        if matching := [row for row in ROWS if row.group == "models" and row.kernel == text]:
            models.append(matching[0])
        elif matching := [row for row in load_rows() if row.label.startswith(text)]:
            kernels.append(matching[0])
        else:
            sys.exit(f"study: there is no model {text!r}, and no row's label starts so")
    if models:
        print_table(models, list(VARIANTS), study_parts, args.seconds, args.seeds)
    if kernels:
        titles = [f"{machine}{state}" for machine in WRONG_MACHINES for state in ("", ", tuned")]
        table = print_table(kernels, titles, study_wrong_hardware, args.seconds, args.seeds)
        # A kernel that ends faster than the right default makes up for no other.
        losses = np.maximum(1 / np.array(table) - 1, 0)
        lost, left = losses[:, 0::2].sum(), losses[:, 1::2].sum()
        if lost > 0:
            print(f"Of the time that was lost, the searches got back {1 - left / lost:.0%}.")


if __name__ == "__main__":
    main()
