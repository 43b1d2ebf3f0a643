"""Times one artifact for a range of sizes beside a kernel for each size, and beside the peers."""

import argparse
import os
import signal
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import tilewright as tw
from bench.harness import NOT_PEERS, OURS, Contender, ContenderError, run_race
from bench.job import Settings
from bench.peers import cache_folder, libraries_python
from bench.record import Entry, duration
from bench.reference import expected_output, mismatch, random_inputs
from bench.report import median_ratio
from bench.rows import Row

ROWS = [
    Row("ranges", "dense_gelu", {"N": 3072, "K": 768}, ["w", "bias"], ranges={"M": (1, 512)}),
    Row("ranges", "attention", {"H": 12, "D": 64}, ranges={"L": (1, 512)}),
]
TIMED = [1, 7, 64, 197, 384, 512]
HEADER = (
    f"{'':>8}{'untuned':>10}{'tuned':>10}{'fixed':>10}  {'fastest peer':<14}{'its time':>10}"
    f"{'untuned':>12}{'tuned':>7}{'untuned':>12}{'tuned':>7}"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench-ranges", description=__doc__)
    add = parser.add_argument
    add("--kernel", choices=[row.kernel for row in ROWS], help="only this one")
    add("--tune", type=float, default=60, metavar="SECONDS", help="for each range")
    add("--tune-fixed", type=float, default=20, metavar="SECONDS", help="for each timed size")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--db", type=Path, metavar="FILE", help="keep schedules here; with no tuning, time those")
    args = parser.parse_args()
    if args.threads < 1 or args.tune < 0 or args.tune_fixed < 0:
        parser.error("--threads must be positive, and the budgets not negative")
    return args


def at(row: Row, value: int) -> Row:
    return replace(row, sizes=row.sizes | dict.fromkeys(row.ranges, value))


def tune_and_check(row: Row, settings: Settings, seconds: float) -> list[str]:
    """Tunes the range, and gives what is wrong at any size in it."""
    ((name, (lo, hi)),) = row.ranges.items()
    whole = random_inputs(at(row, hi))
    kernel = tw.compile(
        row.path,
        sizes={**row.sizes, **row.ranges},
        constants={constant: whole[constant] for constant in row.const},
        threads=settings.threads,
        tune=seconds,
        db=settings.db,
    )
    problems = []
    for value in range(lo, hi + 1):
        sized = at(row, value)
        inputs = {
            key: whole[key][tuple(map(slice, shape))]
            for key, (_, shape) in sized.input_types().items()
        }
        result = kernel(*(array for key, array in inputs.items() if key not in row.const))
        if wrong := mismatch(result, expected_output(sized, inputs)):
            problems.append(f"{name} = {value}: wrong result: {wrong}")
    trials = kernel.tuning.trials if kernel.tuning else 0
    print(f"\n{row.label}, {name} from {lo} to {hi}: {trials} trials, {len(problems)} sizes wrong")
    return problems


def ratio_cells(ratios: list[float]) -> str:
    return "".join(f"{r:>{6 if i % 2 else 11}.2f}x" for i, r in enumerate(ratios))


def race(row: Row, settings: Settings, contenders: list[Contender]) -> list[str]:
    print(f"{'':>64}{'against fixed':>19}{'against the peer':>19}\n{HEADER}", flush=True)
    problems: list[str] = []
    table = []
    for value in TIMED:
        result = run_race(at(row, value), settings, contenders)
        problems += result.problems
        rounds = {name: e["rounds"] for name, e in result.entrants.items() if "rounds" in e}
        us = {name: statistics.median(times) * 1e6 for name, times in rounds.items()}
        peer = min(us.keys() - NOT_PEERS, key=us.__getitem__, default=None)
        if peer is None or not us.keys() >= set(NOT_PEERS):
            return [*problems, f"size {value} lacks a time"]
        table.append([median_ratio(rounds[a], rounds[b]) for a in ("fixed", peer) for b in OURS])
        cells = {
            "the range, tuned": duration(us["tuned"]),
            "a kernel for the size": duration(us["fixed"]),
        }
        cells |= {"fastest peer": peer, "its time": duration(us[peer])}
        ratios = dict(zip(OURS, table[-1][2:], strict=True))
        Entry("ranges", at(row, value).label, cells, {**ratios}).record()
        times = "".join(f"{us[name]:>10.1f}" for name in NOT_PEERS)
        print(f"{value:>8}{times}  {peer:<14}{us[peer]:>10.1f}{ratio_cells(table[-1])}", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*table, strict=True)]
    print(f"{'geometric mean':<64}{ratio_cells(means)}")
    return problems


def main() -> int:
    args = parse_arguments()
    # Leave by an exception, so that stopped contenders are killed and not left behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print("Times are in microseconds. A ratio over 1 is a win for the range.")
    problems = []
    try:
        with ExitStack() as stack:
            db = args.db or Path(stack.enter_context(tempfile.TemporaryDirectory()), "tuned.db")
            settings = Settings(args.threads, cache_folder(), args.tune_fixed, db=db)
            peers = libraries_python(settings.cache)
            pythons = {"ranged": Path(sys.executable)}
            pythons |= dict.fromkeys(["ort", "openblas", "pytorch"], peers)
            contenders = [
                stack.enter_context(Contender(python, f"bench.contenders.{name}", settings))
                for name, python in pythons.items()
            ]
            for row in ROWS:
                if args.kernel in (None, row.kernel):
                    problems += tune_and_check(row, settings, args.tune)
                    problems += race(row, settings, contenders)
    except ContenderError as error:
        problems.append(str(error))
    for problem in problems:
        print(f"! {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
