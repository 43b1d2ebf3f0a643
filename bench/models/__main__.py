"""Times whole ONNX models beside ONNX Runtime and OpenVINO, after checking that they agree."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench import report
from bench.harness import Contender, ContenderError, Race, run_rounds
from bench.job import Settings
from bench.models.rows import ROWS, SERVED, inputs_path, model_path, sizes_to_compile
from bench.peers import cache_folder, exporters_python, install, libraries_python, openvino_python
from bench.record import Entry
from bench.rows import Row

ROUNDS = 31
SERVED_ROUNDS = 11  # Its rows are many, and some are long.
MODELS = list(dict.fromkeys(row.kernel for row in ROWS))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench-models", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    add("--tune", type=float, default=120, metavar="SECONDS", help="for each; 0 for no tuning")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--db", type=Path, metavar="FILE", help="keep schedules here; with --tune 0, time those")
    add("--approximate", action="store_true", help="compile at that level of arithmetic")
    add("--costs", action="store_true", help="measure compile time and memory in place of speed")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model named {min(unknown)}")
    return args


def fetch(rows: list[Row], cache: Path) -> None:
    missing = dict.fromkeys(row.kernel for row in rows if not inputs_path(row, cache).exists())
    if missing:
        folder = model_path(rows[0], cache).parent
        folder.mkdir(parents=True, exist_ok=True)
        install([str(exporters_python(cache)), "-m", "bench.models.zoo", str(folder), *missing])


def race(row: Row, settings: Settings, contenders: list[Contender]) -> report.Result:
    inputs = dict(np.load(inputs_path(row, settings.cache)))
    expected = [inputs.pop("expected")]
    outcome = Race(0, 0)
    rounds = SERVED_ROUNDS if row in SERVED else ROUNDS
    run_rounds(outcome, (row, settings, inputs, expected), contenders, rounds)
    return report.summarize(row, outcome, 0, "")


def print_speeds(rows: list[Row], settings: Settings) -> bool:
    """Returns whether every entrant ran, and was right."""
    problems = []
    with (
        Contender(Path(sys.executable), "bench.models.ours", settings) as ours,
        Contender(libraries_python(settings.cache), "bench.models.ort", settings) as ort,
        Contender(openvino_python(settings.cache), "bench.models.intel", settings) as intel,
    ):
        contenders = [ours, ort, intel]
        print(*(each.version for each in contenders), f"threads: {settings.threads}", sep=", ")
        print(report.LEGEND)
        for group, members in itertools.groupby(rows, lambda row: row.group):
            print(f"\n{group}{report.HEADER[len(group) :].removesuffix('of limit')}", flush=True)
            results = []
            for row in members:
                results.append(race(row, settings, contenders))
                report.print_row(results[-1])
                problems += results[-1].problems
            print(report.mean_line(results))
    return not problems


def print_costs(row: Row, cache: Path) -> None:
    model = model_path(row, cache)
    inputs = inputs_path(row, cache)
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        library = Path(folder, "libmodel.so")
        fresh = os.environ | {"TILEWRIGHT_CACHE": folder, "TILEWRIGHT_DB": f"{folder}/empty.db"}

        def cost(*arguments: object, python: object = sys.executable) -> float:
            command = map(str, [python, "-m", "bench.models.costs", *arguments])
            return float(subprocess.check_output(list(command), env=fresh))

        sizes = json.dumps(sizes_to_compile(row))
        cold, cached = (cost("compile_seconds", model, sizes, library) for _ in range(2))
        ours = cost("export_megabytes", library, inputs)
        peer = cost("ort_megabytes", model, inputs, python=libraries_python(cache))
    cells = {"compile": f"{cold:.2f} s", "from the cache": f"{cached:.2f} s"}
    cells |= {"an export's memory": f"{ours:.0f} MB", "ONNX Runtime's": f"{peer:.0f} MB"}
    Entry("costs", row.label, cells).report()


def main() -> int:
    args = parse_arguments()
    rows = [r for r in ROWS if r.kernel in args.models or (not args.models and r.group != "traced")]
    cache = cache_folder()
    fetch(rows, cache)
    if args.costs:
        # Rows that share one compiled model count as the last of them.
        for row in {(row.group, row.kernel): row for row in rows}.values():
            print_costs(row, cache)
        return 0
    settings = Settings(args.threads, cache, args.tune, db=args.db, approximate=args.approximate)
    try:
        return 0 if print_speeds(rows, settings) else 1
    except ContenderError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    sys.exit(main())
