"""Times the forward and backward pass of custom kernels, untuned, beside PyTorch's autograd."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import torch

from bench import report
from bench.gradients.pytorch import spellings
from bench.gradients.rows import ROWS, random_inputs
from bench.gradients.step import step
from bench.harness import ROUNDS, Contender, ContenderError, Race, run_rounds
from bench.job import Settings
from bench.peers import cache_folder
from bench.rows import Row

KERNELS = [row.operator for row in ROWS]


def race(row: Row, settings: Settings, contenders: list[Contender]) -> report.Result:
    """All are first checked against eager autograd in double precision."""
    rng = np.random.default_rng(0)
    inputs = random_inputs(row, rng)
    wide = [torch.from_numpy(array).double().requires_grad_() for array in inputs.values()]
    function = spellings(row, lambda function: function)[0]
    inputs["d_y"] = rng.normal(size=function(*wide).shape).astype(np.float32)
    expected = [x.numpy() for x in step(function, wide, torch.from_numpy(inputs["d_y"]).double())]
    outcome = Race(0, 0)
    run_rounds(outcome, (row, settings, inputs, expected), contenders, ROUNDS)
    result = report.summarize(row, outcome, 0, "")
    report.print_row(result)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-gradients", description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=", ".join(KERNELS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if unknown := set(args.kernels) - set(KERNELS):
        parser.error(f"there is no kernel named {min(unknown)}")
    rows = [row for row in ROWS if row.operator in (args.kernels or KERNELS)]
    settings = Settings(args.threads, cache_folder())
    torch.set_num_threads(1)  # Or this process's threads would spin beside the contenders'.
    try:
        with (
            Contender(Path(sys.executable), "bench.gradients.ours", settings) as ours,
            Contender(Path(sys.executable), "bench.gradients.pytorch", settings) as peer,
        ):
            print(ours.version, peer.version, f"threads: {args.threads}", sep=", ")
            print(report.HEADER.removesuffix("of limit"), flush=True)
            results = [race(row, settings, [ours, peer]) for row in rows]
    except ContenderError as error:
        sys.exit(f"bench: {error}")
    print(report.mean_line(results))
    return 1 if any(result.problems for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
