"""Times Tilewright beside ONNX Runtime, NumPy, PyTorch, Numba and TVM."""

import argparse
import itertools
import json
import os
import platform
import re
import signal
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import chart, report
from bench.harness import Contender, ContenderError, run_race
from bench.job import Settings
from bench.limits import Limits
from bench.peers import cache_folder, libraries_python, numba_python, tvm_python
from bench.rows import GROUPS, IRREGULAR_GROUPS, SUITE_GROUPS, Row, load_rows

FORMAT_VERSION = 1
PEERS = {
    "tvm": ["metaschedule"],
    "low_precision": ["ort", "widened"],
    "updates": ["numpy_updates", "pytorch_updates"],
    "users": ["numpy_users", "pytorch_users", "numba_users"],
}
PYTHONS = {"metaschedule": tvm_python, "numba_users": numba_python}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("--group", action="append", choices=GROUPS, help="repeatable; default: the first four")
    add("--row", action="append", metavar="TEXT", help="only rows whose label has this; repeatable")
    add("--list", action="store_true", help="print the chosen rows' labels, and time nothing")
    add("--tune", type=float, default=20, metavar="SECONDS", help="for each row; 0 for no tuning")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--strict", action="store_true", help="forbid Winograd and other rewrites of arithmetic")
    add("--approximate", action="store_true", help="allow Winograd's larger tiles")
    add("--db", type=Path, metavar="FILE", help="keep schedules here; with --tune 0, time those")
    add("--seed", type=int, default=0, help="for the shapes of the group 'fresh'")
    add("--tvm", action="store_true", help="run the group 'tvm', against MetaSchedule")
    add("--tvm-seconds", type=float, default=120, metavar="SECONDS", help="TVM's tuning, each row")
    add("--peers-here", action="store_true", help="take this Python's libraries, and install none")
    add("--json", type=Path, metavar="FILE", help="write the results, with every round's time")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the results")
    add("--from-json", type=Path, metavar="FILE", help="print and draw an earlier run's results")
    args = parser.parse_args()
    if args.threads < 1 or args.tune < 0 or args.tvm_seconds <= 0:
        parser.error("--threads and --tvm-seconds must be positive, and --tune not negative")
    for path in (args.json, args.chart, args.db):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return args


def chosen_rows(args: argparse.Namespace) -> list[Row]:
    groups = (args.group or []) + ["tvm"] * args.tvm or SUITE_GROUPS
    rows = [row for row in load_rows(args.seed) if row.group in groups]
    rows = [row for row in rows if any(text in row.label for text in args.row or [""])]
    if not rows:
        sys.exit(f"bench: no row of {', '.join(groups)} matches; --list shows the labels")
    return rows


def processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


def caption(run: dict[str, Any]) -> str:
    tuning = "stored schedules" if run["stored"] else f"{run['tune']:g} s of tuning a row"
    levels = "".join(f", {level}" for level in ("strict", "approximate") if run.get(level))
    return (
        f"{run['processor']}, threads: {run['threads']}, {run['peak_gflops']:.0f} GFLOP/s FMA "
        f"peak, {tuning}{levels}"
    )


def measure(args: argparse.Namespace, rows: list[Row], stack: ExitStack) -> dict[str, Any]:
    cache = cache_folder()
    settings = Settings(
        args.threads, cache, args.tune, args.strict, args.db, args.tvm_seconds, args.approximate
    )
    limits = Limits(args.threads, Path(stack.enter_context(tempfile.TemporaryDirectory())))
    started: dict[str, Contender] = {}

    def contender(name: str) -> Contender:
        if name not in started:
            install = PYTHONS.get(name, libraries_python)
            is_here = args.peers_here or name in ("ours", "widened")
            interpreter = Path(sys.executable) if is_here else install(cache)
            started[name] = Contender(interpreter, f"bench.contenders.{name}", settings)
            stack.enter_context(started[name])
        return started[name]

    run = {
        "format": FORMAT_VERSION,
        "processor": processor_name(),
        "threads": args.threads,
        "peak_gflops": limits.peak_flops / 1e9,
        "tune": args.tune,
        "stored": bool(args.db and not args.tune),
        "strict": args.strict,
        "approximate": args.approximate,
        "rows": [],
    }
    print(caption(run), report.LEGEND, sep="\n")
    for group, members in itertools.groupby(rows, lambda row: row.group):
        peers = PEERS.get(group, ["ort", "openblas", "pytorch"])
        contenders = [contender(name) for name in ["ours", *peers]]
        run["versions"] = [each.version for each in started.values()]
        print(f"\n{group}{report.HEADER[len(group) :]}", flush=True)
        results = []
        for row in members:
            race = run_race(row, settings, contenders)
            has_limit = group not in IRREGULAR_GROUPS
            floor = limits.floor(race.operations, race.bytes) if has_limit else (0, "")
            results.append(report.summarize(row, race, *floor))
            report.print_row(results[-1])
            run["rows"].append(asdict(results[-1]))
            if args.json:  # After each row, so that an interrupted run keeps what it has.
                partial = args.json.with_name(f".{args.json.name}.part")
                partial.write_text(json.dumps(run, indent=1))
                partial.replace(args.json)
        print(report.mean_line(results))
    return run


def reprint(path: Path) -> dict[str, Any]:
    try:
        run: dict[str, Any] = json.loads(path.read_text())
        if run["format"] != FORMAT_VERSION:
            raise ValueError(f"its format is {run['format']}, not {FORMAT_VERSION}")
        results = [report.Result(**row) for row in run["rows"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"bench: cannot read results from {path}: {error}")
    print(caption(run), report.LEGEND, sep="\n")
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        print(f"\n{group}{report.HEADER[len(group) :]}")
        for result in members:
            report.print_row(result)
        print(report.mean_line(members))
    return run


def main() -> int:
    args = parse_arguments()
    if args.list:
        print(*(f"{row.group:<12}{row.label}" for row in chosen_rows(args)), sep="\n")
        return 0
    # Leave by an exception, so that stopped contenders are killed and not left behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        with ExitStack() as stack:
            run = (
                reprint(args.from_json)
                if args.from_json
                else measure(args, chosen_rows(args), stack)
            )
    except ContenderError as error:
        sys.exit(f"bench: {error}")

    print("\n" + ", ".join(run["versions"]))
    results = [report.Result(**row) for row in run["rows"]]
    if args.chart:
        args.chart.write_text(chart.draw(results, caption(run)))
    needed = {"untuned", "tuned"} if run["tune"] or run["stored"] else {"untuned"}
    return 0 if all(result.speedup.keys() == needed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
