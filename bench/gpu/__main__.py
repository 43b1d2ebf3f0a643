"""Times Tilewright on a GPU beside PyTorch, on the same tensors and by the same device events."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

import tilewright as tw
from bench.gpu import pytorch, race
from bench.gpu.race import Result
from bench.gpu.rows import GROUPS, shrunk
from bench.harness import OURS
from bench.report import ratio_cells
from bench.rows import Row

FORMAT_VERSION = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run bench", description=__doc__)
    add = parser.add_argument
    add("--row", action="append", metavar="TEXT", help="only rows whose label has this; repeatable")
    add("--tune", type=float, default=60, metavar="SECONDS", help="for each row; 0 for no tuning")
    add("--db", type=Path, metavar="FILE", help="keep schedules here; with --tune 0, time those")
    add("--json", type=Path, metavar="FILE", help="write the results, after each row")
    add("--target", default="cuda", help="any other only tries the harness, on host arrays")
    add("--shrink", type=int, default=1, metavar="N", help="divide every size by this")
    args = parser.parse_args()
    if args.tune < 0 or args.shrink < 1:
        parser.error("--tune must not be negative, and --shrink must be positive")
    for path in (args.json, args.db):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return args


def results_of(rows: list[Row], args: argparse.Namespace, stack: ExitStack) -> Iterator[Result]:
    """Rows are compiled side by side, a process for each core, and are then timed one by one."""
    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewright-bench-")))
    spawn = multiprocessing.get_context("spawn")
    pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in os.sched_getaffinity(0)]
    homes = [(row, pools[number % len(pools)]) for number, row in enumerate(rows)]
    ready = [pool.submit(race.prepare, row, args.target, scratch) for row, pool in homes]
    wait(ready)
    db = args.db or (scratch / "tuned.db" if args.tune else None)
    for (row, pool), preparing in zip(homes, ready, strict=True):
        try:
            preparing.result()
            yield pool.submit(race.finish, row, args.tune, db).result()
        except Exception as error:
            yield Result(row.label, problems=[f"{type(error).__name__}: {error}"])


def row_line(result: Result) -> str:
    untuned, tuned, theirs = (
        f"{result.microseconds[name]:.1f}" if name in result.microseconds else "-"
        for name in (*OURS, "peer")
    )
    line = f"{result.label:<52}{untuned:>10}{tuned:>10}  {result.peer:<11}{theirs:>10}"
    problems = "".join(f"\n  ! {problem}" for problem in result.problems)
    return f"{line}{ratio_cells(result.speedup)}{result.trials:>8}{problems}"


def floor_lines(results: list[Result], entrant: str) -> dict[str, bool]:
    """Each group's line, and whether it reaches its floor. A row with no ratio fails its group."""
    lines = {}
    for name, group in GROUPS.items():
        labels = [row.label for row in group.rows]
        if ratios := [each.speedup.get(entrant, 0) for each in results if each.label in labels]:
            mean = statistics.geometric_mean(ratios) if all(ratios) else 0
            verdict = f": {'reaches' if mean >= group.floor else 'MISSES'} {group.floor}x"
            line = f"{name:<12}{mean:.2f}x, {entrant}{verdict if group.floor else ''}"
            lines[line] = mean >= group.floor
    return lines


def main() -> int:
    args = parse_arguments()
    every = [shrunk(row, args.shrink) for group in GROUPS.values() for row in group.rows]
    rows = [row for row in every if any(text in row.label for text in args.row or [""])]
    if not rows:
        sys.exit(f"bench: no row matches; they are {', '.join(row.label for row in every)}")
    try:
        if args.target != "cpu":
            tw.DeviceTensor(np.zeros(1), args.target)  # It says why there is no device.
    except tw.Error as error:
        sys.exit(f"bench: {error}")

    place = pytorch.Place(args.target)
    print(f"{args.target} on {place.name}, Tilewright {tw.__version__}, {pytorch.VERSION}")
    if not place.is_gpu:
        print("PyTorch is not on a GPU, so this only tries the harness. Its ratios mean nothing.")
    print(f"{'microseconds':<52}{'untuned':>10}{'tuned':>10}  {'peer':<11}{'its time':>10}", end="")
    print(f"{'untuned':>9}{'tuned':>8}{'trials':>8}", flush=True)
    results = []
    with ExitStack() as stack:
        for result in results_of(rows, args, stack):
            results.append(result)
            print(row_line(result), flush=True)
            if args.json:
                run = {"format": FORMAT_VERSION, "device": place.name, "peer": pytorch.VERSION}
                rest = {"tune": args.tune, "rows": [asdict(result) for result in results]}
                args.json.write_text(json.dumps(run | rest, indent=1))

    lines = floor_lines(results, "tuned" if args.tune or args.db else "untuned")
    print("", *lines, sep="\n")
    is_measurement = place.is_gpu and args.shrink == 1
    sound = not any(result.problems for result in results)
    return 0 if sound and (all(lines.values()) or not is_measurement) else 1


if __name__ == "__main__":
    sys.exit(main())
