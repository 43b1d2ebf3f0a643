"""Times language models beside llama.cpp on the same weights, once both agree with ONNX Runtime."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

from bench import report
from bench.harness import Contender, ContenderError, Race, run_rounds
from bench.job import Array, Settings
from bench.language.ours import compiled
from bench.language.rows import MODELS, ROWS, expected_path, folder_of, tokens_of
from bench.peers import cache_folder, converters_python, install, llama_python
from bench.record import Entry
from bench.rows import Row

ROUNDS = 15
PROMPT_ROUNDS = 3  # Each takes seconds.
HEADER = f"{'tokens a second':<44}{'Tilewright':>11}{'llama.cpp':>11}{'ratio':>8}  its best form"


def race(row: Row, settings: Settings, contenders: list[Contender]) -> bool:
    """Returns whether both ran, and were right."""
    expected = np.load(expected_path(row, settings.cache))
    outcome = Race(0, 0)
    rounds = PROMPT_ROUNDS if row.sizes["new"] > 1 else ROUNDS
    run_rounds(outcome, (row, settings, {"tokens": tokens_of(row)}, [expected]), contenders, rounds)
    result = report.summarize(row, outcome, 0, "")
    cells = {}
    if result.peer and result.speedup:
        tokens = row.sizes["batch"] * row.sizes["new"]
        ours, theirs = (1e6 * tokens / result.microseconds[n] for n in ("untuned", result.peer))
        cells = {"tokens a second": f"{ours:.1f}", "llama.cpp's": f"{theirs:.1f}"}
        print(
            f"{row.label:<44}{ours:>11.1f}{theirs:>11.1f}{result.speedup['untuned']:>7.2f}x  "
            f"{result.entrants[result.peer]['form']}",
            flush=True,
        )
    Entry("language", row.label, cells, {"untuned": result.speedup.get("untuned")}).record()
    for problem in result.problems:
        print(f"  ! {row.label}: {problem}", flush=True)
    return not result.problems


def perplexity(logits: Array, tokens: Array) -> float:
    scores = logits[0, :-1].astype(np.float64)
    chosen = np.take_along_axis(scores, tokens[0, 1:, None], 1)[:, 0]
    return float(np.exp(np.mean(np.logaddexp.reduce(scores, 1) - chosen)))


def print_perplexity(folder: Path, threads: int) -> None:
    text = np.load(folder / "text.npz")
    tokens = text["tokens"]
    model = compiled(folder, 1, threads, only_last=False)
    logits = model(tokens, np.ones_like(tokens), state=model.new_state())
    print(
        f"{folder.name}: perplexity {perplexity(logits, tokens):.3f} on {tokens.size} tokens; "
        f"ONNX Runtime {perplexity(text['logits'], tokens):.3f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-language", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"the start of a label: {', '.join(MODELS)}")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    rows = [row for row in ROWS if row.label.startswith(tuple(args.rows) or "")]
    if not rows:
        parser.error("no row's label starts so")
    cache = cache_folder()
    if missing := {row.kernel for row in rows if not expected_path(row, cache).exists()}:
        install([str(converters_python(cache)), "-m", "bench.language.zoo", str(cache), *missing])
    settings = Settings(args.threads, cache)
    try:
        with (
            Contender(Path(sys.executable), "bench.language.ours", settings) as ours,
            Contender(llama_python(cache), "bench.language.llama", settings) as llama,
        ):
            print(ours.version, llama.version, f"threads: {args.threads}", sep=", ")
            print(HEADER, flush=True)
            agreed = [race(row, settings, [ours, llama]) for row in rows]
    except ContenderError as error:
        sys.exit(f"bench: {error}")
    for folder in dict.fromkeys(folder_of(row.kernel, cache) for row in rows):
        if (folder / "text.npz").exists():
            print_perplexity(folder, args.threads)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
