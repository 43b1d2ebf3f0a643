"""A contender's process. It serves the harness's requests, one line of JSON each."""

import importlib
import json
import math
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from bench.job import Array, Form, Forms, Job, aligned_copy
from bench.reference import mismatch

ROUND_SECONDS = 0.025
WARM_UP_SECONDS = 0.008
BATCH_SECONDS = 0.001
PROCESSORS = os.sched_getaffinity(0)


@contextmanager
def threads_apart() -> Iterator[None]:
    """Gives the calling thread a processor to itself, and the library's threads the others.

    Threads that all resume at once may share a processor for most of a round, spinning for each
    other. That would be a fault of this method, not of the library.
    """
    first = {min(PROCESSORS)}
    for thread in map(int, (task.name for task in Path("/proc/self/task").iterdir())):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(
                thread, first if thread == os.getpid() else PROCESSORS - first or first
            )
    try:
        yield
    finally:
        os.sched_setaffinity(0, PROCESSORS)


@threads_apart()
def time_round(call: Callable[[], Any]) -> float:
    """Seconds for one call: the median of batches, once threads are awake and caches are warm."""

    def batches(count: int, seconds: float) -> list[float]:
        times: list[float] = []
        while count * sum(times) < seconds:
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append((time.perf_counter() - start) / count)
        return times

    estimate = min(batches(1, WARM_UP_SECONDS))
    return statistics.median(batches(math.ceil(BATCH_SECONDS / estimate), ROUND_SECONDS))


def settle() -> None:
    """Waits until the last form's threads have stopped spinning, so they leave the next alone."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def fastest(forms: list[Form]) -> tuple[float, Form]:
    """One round of each, and a second for those that it leaves in doubt."""

    def screen(form: Form) -> float:
        if len(forms) > 1:
            settle()
        return time_round(form.call)

    timed = [(screen(form), form) for form in forms]
    best = min(seconds for seconds, _ in timed)
    timed = [(seconds, form) for seconds, form in timed if seconds < 2 * best]
    if len(timed) > 1:
        timed = [(min(seconds, screen(form)), form) for seconds, form in timed]
    return min(timed, key=lambda pair: pair[0])


def fault_of(form: Form, job: Job, expected: list[Array]) -> str | None:
    for out in job.outs:
        out.fill(np.nan if out.dtype.kind == "f" else -1)
    try:
        returned = form.call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    given = form.result() if form.result else returned
    for actual, right in zip(given if len(expected) > 1 else [given], expected, strict=True):
        if wrong := mismatch(np.asarray(actual), right, job.row.least_cosine, job.row.tolerance):
            return f"wrong result: {wrong}"
    return None


class Worker:
    def __init__(self, forms: Callable[[Job], Forms]) -> None:
        self.forms = forms
        self.best: dict[str, tuple[float, Form]] = {}

    def prepare(self, folder: str) -> dict[str, Any]:
        """Builds and checks each form, and keeps each entrant's fastest."""
        self.best.clear()
        row, settings, inputs, expected = pickle.loads(Path(folder, "problem").read_bytes())
        inputs = {name: aligned_copy(array) for name, array in inputs.items()}
        job = Job(row, settings, inputs, list(map(aligned_copy, expected)), Path(folder))
        right: dict[str, list[Form]] = {}
        problems = []
        try:
            for form in self.forms(job):
                if fault := fault_of(form, job, expected):
                    problems.append(f"{form.entrant} ({form.name}): {fault}")
                else:
                    right.setdefault(form.entrant, []).append(form)
        except Exception as error:
            problems.append(f"{type(error).__name__}: {error}")
        self.best = {entrant: fastest(forms) for entrant, forms in right.items()}
        entrants = {
            entrant: {"form": form.name, "seconds": seconds, "winograd": form.winograd}
            for entrant, (seconds, form) in self.best.items()
        }
        return {"entrants": entrants, "problems": problems}

    def time(self, entrant: str) -> float:
        return time_round(self.best[entrant][1].call)


def main() -> None:
    # Replies get standard output to themselves; what libraries print goes to standard error.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module = importlib.import_module(sys.argv[1])
    worker = Worker(module.forms)
    print(json.dumps(module.VERSION), file=replies, flush=True)
    for line in sys.stdin:
        method, argument = json.loads(line)
        print(json.dumps(getattr(worker, method)(argument)), file=replies, flush=True)


if __name__ == "__main__":
    main()
