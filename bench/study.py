"""What the search is worth: beside random sampling, and beside itself with no learned model."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from bench.harness import ROUNDS
from bench.job import aligned_copy
from bench.reference import random_inputs
from bench.report import median_ratio
from bench.rows import Row, load_rows
from bench.worker import time_round

STRATEGIES = ("full", "no_model", "random")


@dataclass(frozen=True)
class Search:
    trace: str
    # Each trial's predicted and measured time, or 0 where there is none.
    trials: list[tuple[float, ...]]


def search(row: Row, strategy: str, seconds: float, seed: int) -> Search:
    sizes = [f"{name}={value}" for name, value in row.sizes.items()]
    words = [
        "tilewright-study",
        str(row.path),
        strategy,
        str(seconds),
        str(seed),
        *sizes,
        *row.const,
    ]
    trace, *lines = subprocess.check_output(words, text=True).splitlines()
    return Search(trace, [tuple(map(float, line.split())) for line in lines])


def rank_correlation(found: Search) -> float | None:
    """Spearman's, over the trials that the model judged before it had seen them."""
    times = np.array([pair for pair in found.trials if all(pair)])
    if len(times) < 10:
        return None
    below = (times[:, None] > times).sum(1)
    ranks = below + (times[:, None] == times).sum(1) / 2
    return float(np.corrcoef(ranks.T)[0, 1])


def call_of(row: Row, inputs: dict[str, Any], trace: str | None) -> Callable[[], Any]:
    constants = {name: inputs[name] for name in row.const}
    if trace is None:
        with tempfile.TemporaryDirectory() as folder:
            empty = f"{folder}/empty.db"
            kernel = tw.compile(row.path, sizes=row.sizes, constants=constants, db=empty)
    else:
        schedule = tw.Schedule(row.path, sizes=row.sizes, constants=row.const)
        schedule.replay(trace)
        kernel = tw.compile(schedule, constants=constants)
    arrays = [array for name, array in inputs.items() if name not in row.const]
    return partial(kernel, *arrays, out=aligned_copy(np.asarray(kernel(*arrays))))


def study(row: Row, seconds: float, seeds: int) -> str:
    searches = {
        (strategy, seed): search(row, strategy, seconds, seed)
        for seed in range(seeds)
        for strategy in STRATEGIES
    }
    inputs = {name: aligned_copy(array) for name, array in random_inputs(row).items()}
    default = call_of(row, inputs, None)
    calls = {key: call_of(row, inputs, found.trace) for key, found in searches.items()}
    rounds = [[time_round(call) for call in (default, *calls.values())] for _ in range(ROUNDS)]
    baseline, *columns = map(list, zip(*rounds, strict=True))
    gains = {key: median_ratio(baseline, times) for key, times in zip(calls, columns, strict=True)}

    cells = []
    for strategy in STRATEGIES:
        gain = statistics.geometric_mean(gains[strategy, seed] for seed in range(seeds))
        trials = statistics.mean(len(searches[strategy, seed].trials) for seed in range(seeds))
        cells.append(f"{gain:.2f}x ({trials:.0f})")
    judged = [rank_correlation(searches["full", seed]) for seed in range(seeds)]
    known = [value for value in judged if value is not None]
    cells.append(f"{statistics.mean(known):.2f}" if known else "-")
    return f"{row.label:<56}" + "".join(f"{cell:>14}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev study", description=__doc__)
    parser.add_argument("row", nargs="+", help="the start of a label of ./dev bench --list")
    parser.add_argument("--seconds", type=float, default=20, help="for each search")
    parser.add_argument("--seeds", type=int, default=3, help="searches by each strategy")
    args = parser.parse_args()
    if args.seconds <= 0 or args.seeds < 1:
        parser.error("--seconds and --seeds must be positive")
    rows = []
    for text in args.row:
        matching = [row for row in load_rows() if row.label.startswith(text)]
        if not matching:
            sys.exit(f"study: no row's label starts with {text!r}")
        rows.append(matching[0])
    print("Speed against the default schedule, and in brackets the trials of a search.")
    print(" " * 56 + "".join(f"{title:>14}" for title in (*STRATEGIES, "correlation")))
    for row in rows:
        print(study(row, args.seconds, args.seeds), flush=True)


if __name__ == "__main__":
    main()
