"""Times Tilewright on a GPU beside PyTorch, on the same tensors and by the same device events."""

import argparse
import functools
import json
import math
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

import tilewright as tw
from bench.gpu.rows import GROUPS, ROWS, shrunk
from bench.harness import OURS, ROUNDS
from bench.report import median_ratio, ratio_cells
from bench.rows import Row
from bench.worker import ROUND_SECONDS

FORMAT_VERSION = 1


@dataclass
class Result:
    group: str
    label: str
    microseconds: dict[str, float] = field(default_factory=dict)
    speedup: dict[str, float] = field(default_factory=dict)
    trials: int = 0
    problems: list[str] = field(default_factory=list)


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


def race(row: Row, args: argparse.Namespace, scratch: Path) -> Result:
    from bench.gpu import pytorch

    place, peer = pytorch.Place(args.target), GROUPS[row.group][0]
    result = Result(row.group, row.label)
    inputs = place.inputs(row)
    expected = pytorch.expected_output(row, list(inputs.values()))
    out = expected.new_empty(expected.shape)

    def is_right(name: str, call: pytorch.Call) -> bool:
        out.fill_(math.nan)
        try:
            fault = pytorch.mismatch(call(), expected)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        if fault:
            result.problems.append(f"{name}: {fault}")
        return not fault

    calls: dict[str, pytorch.Call] = {}
    budgets = {"untuned": (0, scratch / "empty.db")}
    if args.tune or args.db:
        budgets["tuned"] = (args.tune, args.db or scratch / "tuned.db")
    for name, (tune, db) in budgets.items():
        constants = {name: inputs[name] for name in row.const}
        try:
            kernel = tw.compile(
                row.path, sizes=row.sizes, constants=constants, target=args.target, tune=tune, db=db
            )
        except tw.Error as error:
            result.problems.append(f"{name}: {error}")
            continue
        result.trials = kernel.tuning.trials if kernel.tuning else 0
        call = functools.partial(kernel, *(inputs[name] for name in kernel.inputs), out=out)
        if is_right(name, call):
            calls[name] = call

    forms = pytorch.forms(row, peer, list(inputs.values()), out)
    if right := [call for name, call in forms.items() if is_right(f"{peer}, {name}", call)]:
        calls[peer] = min(right, key=lambda call: place.seconds(call, 10))

    counts = {
        name: math.ceil(ROUND_SECONDS / place.seconds(call, 3)) for name, call in calls.items()
    }
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for _ in range(ROUNDS):
        for name in order:
            rounds[name].append(place.seconds(calls[name], counts[name]))
        order = order[1:] + order[:1]
    result.microseconds = {name: statistics.median(times) * 1e6 for name, times in rounds.items()}
    if peer in rounds:
        result.speedup = {n: median_ratio(rounds[peer], rounds[n]) for n in OURS if n in rounds}
    return result


def row_line(result: Result) -> str:
    peer = GROUPS[result.group][0]
    untuned, tuned, theirs = (
        f"{result.microseconds[name]:.1f}" if name in result.microseconds else "-"
        for name in (*OURS, peer)
    )
    line = f"{result.label:<40}{untuned:>10}{tuned:>10}  {peer:<14}{theirs:>10}"
    problems = "".join(f"\n  ! {problem}" for problem in result.problems)
    return f"{line}{ratio_cells(result.speedup)}{result.trials:>8}{problems}"


def floor_lines(results: list[Result], entrant: str) -> dict[str, bool]:
    """Each group's line, and whether it reaches its floor. A row with no ratio fails its group."""
    lines = {}
    for group in dict.fromkeys(result.group for result in results):
        peer, floor = GROUPS[group]
        ratios = [result.speedup.get(entrant, 0) for result in results if result.group == group]
        mean = statistics.geometric_mean(ratios) if all(ratios) else 0
        verdict = "reaches" if mean >= floor else "MISSES"
        lines[f"{group:<12}{mean:.2f}x of {peer}, {entrant}: {verdict} {floor}x"] = mean >= floor
    return lines


def main() -> int:
    args = parse_arguments()
    rows = [shrunk(row, args.shrink) for row in ROWS]
    rows = [row for row in rows if any(text in row.label for text in args.row or [""])]
    if not rows:
        sys.exit(f"bench: no row matches; they are {', '.join(row.kernel for row in ROWS)}")
    try:
        from bench.gpu import pytorch

        tw.DeviceTensor(np.zeros(1), args.target)  # It says why there is no device.
    except (ImportError, tw.Error) as error:
        sys.exit(f"bench: {error}")

    place = pytorch.Place(args.target)
    print(f"{args.target} on {place.name}, Tilewright {tw.__version__}, {pytorch.VERSION}")
    if not place.is_gpu:
        print("PyTorch is not on a GPU, so this only tries the harness. Its ratios mean nothing.")
    print(f"{'microseconds':<40}{'untuned':>10}{'tuned':>10}  {'peer':<14}{'its time':>10}", end="")
    print(f"{'untuned':>9}{'tuned':>8}{'trials':>8}", flush=True)
    results = []
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch:
        for row in rows:
            results.append(race(row, args, Path(scratch)))
            print(row_line(results[-1]), flush=True)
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
