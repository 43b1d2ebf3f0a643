"""Times speech models, detectors and decoders beside ONNX Runtime, once they agree with it."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench import report
from bench.harness import Contender, ContenderError, Race, run_rounds
from bench.job import Settings
from bench.peers import cache_folder, exporters_python, install, libraries_python
from bench.rows import Row
from bench.whole.rows import ROWS, arrays_path

MODELS = list(dict.fromkeys(row.kernel for row in ROWS))


def race(row: Row, settings: Settings, contenders: list[Contender], rounds: int) -> bool:
    """Returns whether both ran, and were right."""
    inputs = dict(np.load(arrays_path(row, settings.cache)))
    expected = [inputs.pop(name) for name in sorted(inputs) if name.startswith("expected")]
    outcome = Race(0, 0)
    run_rounds(outcome, (row, settings, inputs, expected), contenders, rounds)
    result = report.summarize(row, outcome, 0, "")
    report.print_row(result)
    return not result.problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-whole", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model named {min(unknown)}")
    rows = [row for row in ROWS if row.kernel in (args.models or MODELS)]
    cache = cache_folder()
    if missing := {row.kernel for row in rows if not arrays_path(row, cache).exists()}:
        install([str(exporters_python(cache)), "-m", "bench.whole.zoo", str(cache), *missing])
    settings = Settings(args.threads, cache)
    try:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as empty:
            os.environ["TILEWRIGHT_CACHE"] = empty
            with (
                Contender(Path(sys.executable), "bench.whole.ours", settings) as ours,
                Contender(libraries_python(cache), "bench.whole.ort", settings) as ort,
            ):
                print(ours.version, ort.version, f"threads: {args.threads}", sep=", ")
                print(report.HEADER.removesuffix("of limit"), flush=True)
                agreed = [race(row, settings, [ours, ort], args.rounds) for row in rows]
    except ContenderError as error:
        sys.exit(f"bench: {error}")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
