"""Tilewright with no options, but that a decoder keeps its cache as a state."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from bench.job import Forms, Job
from bench.whole.tasks import MOST_TOKENS, Arrays, Model, Step, forms_on

VERSION = f"Tilewright {tw.__version__}"
NOTABLE_SECONDS = 0.5


def with_compile_times(name: str, compile_model: Callable[[], tw.Kernel]) -> Callable[..., Arrays]:
    """A call with new sizes may compile. It is made twice, and the difference is printed."""
    start = time.perf_counter()
    model = compile_model()
    seen: set[tuple[tuple[int, ...], ...]] = set()
    unreported = time.perf_counter() - start

    def run(given: Arrays, state: Any = None) -> Arrays:
        nonlocal unreported
        inputs = {key: given[key] for key in model.inputs}
        if state is None and (shapes := tuple(x.shape for x in inputs.values())) not in seen:
            seen.add(shapes)
            times = []
            for _ in range(2):
                start = time.perf_counter()
                model.run(inputs)
                times.append(time.perf_counter() - start)
            unreported += times[0] - times[1]
        if unreported > NOTABLE_SECONDS:
            print(f"  {name} compiled in {unreported:.1f} s", file=sys.stderr)
        unreported = 0
        return model.run(inputs, state=state)

    run.new_state = model.new_state  # type: ignore[attr-defined]
    return run


@functools.lru_cache(maxsize=3)
def compiled(
    path: Path, threads: int, state: str | None = None, **sizes: int | tuple[int, int]
) -> Any:
    options: dict[str, Any] = {
        "threads": threads,
        "db": path.with_name("empty.db"),
        "sizes": sizes,
        "state": state,
    }
    return with_compile_times(
        f"{path.parent.name}/{path.name}", lambda: tw.compile(path, **options)
    )


class Tilewright:
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def model(self, path: Path, ranges: dict[str, tuple[int, int]] | None = None) -> Model:
        return compiled(path, self.threads, **ranges or {})  # type: ignore[no-any-return]

    def decoder(self, path: Path, context: Arrays) -> Step:
        source = next(iter(context.values())).shape[2]
        model = compiled(
            path, self.threads, "auto", new=(1, 4), past=(0, 4 + MOST_TOKENS), source=source
        )
        state = model.new_state()
        return lambda tokens: model(context | {"input_ids": np.array([tokens])}, state)["logits"][
            0, -1
        ]


def forms(job: Job) -> Forms:
    return forms_on(Tilewright(job.settings.threads), "untuned", job)
