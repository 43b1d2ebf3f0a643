"""Counts the tasks that the default schedules of the models give to a machine of many cores."""

import argparse
import math
import re

import tilewright as tw
from bench.models.__main__ import fetch
from bench.models.rows import ROWS, model_path
from bench.peers import cache_folder
from bench.record import Entry

# A region is large if each thread would get at least this many cycles of it, about 3 microseconds.
LARGE_SHARE = 10_000


def regions_of(kernel: tw.Kernel) -> list[tuple[int, int]]:
    """The tasks and the cycles of each region of each distinct kernel."""
    found = re.findall(r"region: tasks (\d+), work (\d+)", kernel.source("price"))
    return [(int(tasks), int(work)) for tasks, work in found]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-tasks", description=__doc__)
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--target", default="cpu:znver4")
    args = parser.parse_args()
    threads = args.threads
    rows = [row for row in ROWS if row.group == "models"]
    fetch(rows, cache_folder())
    for row in rows:
        path = model_path(row, cache_folder())
        regions = regions_of(tw.compile(path, sizes=row.sizes, target=args.target, threads=threads))
        large = [(tasks, work) for tasks, work in regions if work >= LARGE_SHARE * threads]
        longest = sum(work / tasks * math.ceil(tasks / threads) for tasks, work in large)
        cells = {
            "large regions": str(len(large)),
            "with fewer tasks than threads": str(sum(tasks < threads for tasks, _ in large)),
            "the fewest tasks": str(min(tasks for tasks, _ in large)),
            "threads busy": f"{sum(work for _, work in large) / threads / longest:.0%}",
        }
        Entry("tasks", row.kernel, cells).report()


if __name__ == "__main__":
    main()
