"""Draws realistic kernels, times each in several spellings, and lists the worst defaults."""

import argparse
import functools
import itertools
import json
import math
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bench.cliffs import report
from bench.cliffs.draws import Draw, draw, family_of
from bench.cliffs.families import FAMILIES
from bench.cliffs.measure import Measurer, Request
from bench.limits import Limits


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev cliffs", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="that of the first draw; the others follow it")
    add("--count", type=int, default=100, help="how many draws")
    add("--family", action="append", choices=FAMILIES, metavar="NAME", help=", ".join(FAMILIES))
    add("--tune", type=float, default=0, metavar="SECONDS", help="also search, for each draw")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--worst", type=int, default=10, metavar="N", help="how many to list by each ratio")
    add("--show", action="store_true", help="print each spelling, and its time")
    add("--save", type=Path, metavar="FOLDER", help="write the kernels and inputs; time nothing")
    add("--json", type=Path, metavar="FILE", help="write a line for each draw, with its times")
    args = parser.parse_args()
    if min(args.count, args.threads) < 1 or min(args.seed, args.tune, args.worst) < 0:
        parser.error("--count and --threads must be positive, and no other number negative")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent}")
    return args


def save(drawn: Draw, folder: Path) -> None:
    """Prints the command that times each spelling. `show` takes the same arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = ""
    for flag, arrays in zip(("const", "in"), drawn.arrays(), strict=True):
        if arrays:
            np.savez(path := folder / f"{drawn.seed}.{flag}.npz", allow_pickle=False, **arrays)
            flags += f" --{flag} {path}"
    for name, text in drawn.spellings.items():
        path = folder / f"{drawn.seed}.{name.replace(',', '').replace(' ', '_')}.tw"
        path.write_text(text)
        print(f"tilewright bench {path}{flags}")


def show(drawn: Draw, seconds: dict[str, float]) -> None:
    constants = ", ".join(name for name, each in drawn.inputs.items() if each.is_constant)
    for name, text in drawn.spellings.items():
        time = f"{seconds[name] * 1e6:.0f} us" if name in seconds else "not timed"
        print(f"\n# {name}: {time}; constants: {constants or 'none'}\n{text}", end="")
    print()


def measure(args: argparse.Namespace, seeds: list[int], folder: str) -> list[report.Result]:
    limits = Limits(args.threads, Path(folder))
    bandwidth = functools.cache(lambda footprint: limits.measure(str(footprint)))
    results = []
    print(report.LEGEND, report.HEADER, sep="\n\n")
    with Measurer(folder) as measurer:
        for seed in seeds:
            drawn = draw(seed)
            outcome = measurer.measure(Request(seed, args.threads, args.tune))
            # Measuring the bandwidth takes a while, so footprints within a factor of 4 share it.
            rate = bandwidth(4 ** round(math.log(drawn.bytes, 4)))
            floor = max(drawn.operations / limits.peak_flops, drawn.bytes / rate)
            first = next(iter(drawn.spellings))
            results.append(
                report.Result(seed, drawn.family, first, outcome.seconds, floor, outcome.problems)
            )
            print(report.line(results[-1]), flush=True)
            if args.show:
                show(drawn, outcome.seconds)
            if args.json:
                with args.json.open("w" if len(results) == 1 else "a") as file:
                    print(json.dumps(asdict(results[-1])), file=file)
    return results


def main() -> int:
    args = parse_arguments()
    wanted = (s for s in itertools.count(args.seed) if family_of(s) in (args.family or FAMILIES))
    seeds = list(itertools.islice(wanted, args.count))
    if args.save:
        for seed in seeds:
            save(draw(seed), args.save)
        return 0
    with tempfile.TemporaryDirectory(prefix="tilewright-cliffs-") as folder:
        results = measure(args, seeds, folder)
    if len(results) > 1:
        print(report.summary(results, args.worst))
    return 1 if any(result.problems for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
