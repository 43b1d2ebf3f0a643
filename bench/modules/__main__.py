"""Times PyTorch's modules under the back end, beside eager PyTorch and Inductor."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from bench import report
from bench.harness import ROUNDS, Contender, ContenderError, Race, run_rounds
from bench.job import Settings
from bench.modules.zoo import INFERENCE, TRAINING, task
from bench.rows import Row


def race(name: str, threads: int) -> tuple[report.Result, float]:
    """In new processes, with empty caches. Also gives how much sooner our first result came."""
    given = task(name, lambda model: model)()
    expected = [each.numpy() for each in (given if name in TRAINING else [given])]
    row, outcome = Row("training" if name in TRAINING else "inference", name, {}), Race(0, 0)
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ["TILEWRIGHT_CACHE"] = folder
        settings = Settings(threads, Path(folder))
        with (
            Contender(Path(sys.executable), "bench.modules.ours", settings) as ours,
            Contender(Path(sys.executable), "bench.modules.pytorch", settings) as peer,
        ):
            run_rounds(outcome, (row, settings, {}, expected), [ours, peer], ROUNDS)
        result = report.summarize(row, outcome, 0, "")
        if result.problems:
            report.print_row(result)
            sys.exit(1)
        own, other = (float(Path(folder, file).read_text()) for file in ("ours", "peer"))
    report.print_row(result, {"first result": f"{own:.1f} s", "Inductor's": f"{other:.1f} s"})
    return result, other / own


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-modules", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(INFERENCE + TRAINING))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if unknown := set(args.models) - {*INFERENCE, *TRAINING}:
        parser.error(f"there is no model named {min(unknown)}")
    torch.set_num_threads(1)  # Or this process's threads would spin beside the contenders'.
    print(f"PyTorch {torch.__version__}, threads: {args.threads}")
    print(report.HEADER.removesuffix("of limit"), flush=True)
    for group in (INFERENCE, TRAINING):
        try:
            raced = [race(name, args.threads) for name in group if name in (args.models or group)]
        except ContenderError as error:
            sys.exit(f"bench: {error}")
        if raced:
            print(report.mean_line([result for result, _ in raced]))
            sooner = statistics.geometric_mean(ratio for _, ratio in raced)
            print(f"  first result {sooner:.1f}x sooner")


if __name__ == "__main__":
    main()
