"""Checks and times the spellings of a draw, in a process that a hopeless one may end."""

import functools
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np

import tilewright as tw
from bench.cliffs.draws import Draw, draw
from bench.job import Array

ROUNDS = 3
ROUND_SECONDS = 0.003
# A call this long is timed once, and one that reaches the second is ended.
SLOW_CALL = 0.05
LONGEST_CALL = 1.0
LONGEST_COMPILE = 60
# As a share of the largest output. Spellings add their terms in different orders.
TOLERANCE = 1e-3
SEARCH = "search"


@dataclass(frozen=True)
class Request:
    seed: int
    threads: int
    tune: float = 0


@dataclass
class Outcome:
    seconds: dict[str, float] = field(default_factory=dict)  # By spelling, and for the search.
    problems: dict[str, str] = field(default_factory=dict)


def difference(results: Mapping[str, Array], expected: Mapping[str, Array]) -> str | None:
    for name, right in expected.items():
        if np.array_equal(results[name], right):
            continue
        if right.dtype.kind != "f":
            return f"'{name}' differs"
        is_finite = np.isfinite(right)
        allowed = TOLERANCE * np.abs(right[is_finite]).max(initial=0)
        if not np.allclose(results[name], right, rtol=0, atol=allowed):
            return f"'{name}' differs by over {TOLERANCE:g} of its largest element"
    return None


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Nothing can interrupt a kernel, so the signal ends the process."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """They take turns. A round's first call warms the caches, so its least time counts."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            times = [seconds_of(call)]
            while sum(times[1:]) < ROUND_SECONDS and times[0] < 5 * ROUND_SECONDS:
                times.append(seconds_of(call))
            rounds[name].append(min(times))
    return {name: statistics.median(times) for name, times in rounds.items()}


class Trial:
    """One draw. `announce` is told which spelling runs, before it might end the process."""

    def __init__(self, request: Request, announce: Callable[[str], None], folder: Path) -> None:
        self.request, self.announce, self.folder = request, announce, folder
        self.draw: Draw = draw(request.seed)
        self.constants, self.arguments = self.draw.arrays()

    def compiled(self, text: str, tune: float = 0) -> Any:
        """The kernel, or what was raised in its place."""
        try:
            return tw.compile(
                text,
                constants=self.constants,
                inputs=self.arguments if tune else None,
                threads=self.request.threads,
                tune=tune,
                db=self.folder / ("tuned.db" if tune else "empty.db"),
            )
        except tw.Error as error:
            return error

    def kernels(self, ended: Outcome) -> dict[str, Any]:
        left = {
            name: text
            for name, text in self.draw.spellings.items()
            if name not in ended.seconds and name not in ended.problems
        }
        with time_limit(LONGEST_COMPILE), ThreadPoolExecutor(self.request.threads) as pool:
            kernels = dict(zip(left, pool.map(self.compiled, left.values()), strict=True))
        if self.request.tune and SEARCH not in ended.seconds and SEARCH not in ended.problems:
            self.announce(SEARCH)
            with time_limit(self.request.tune + LONGEST_COMPILE):
                first = next(iter(self.draw.spellings.values()))
                kernels[SEARCH] = self.compiled(first, self.request.tune)
        return kernels

    def run(self, outcome: Outcome) -> Outcome:
        """`outcome` has the spellings that ended an earlier process."""
        expected: tuple[str, dict[str, Array]] | None = None
        calls: dict[str, Callable[[], object]] = {}
        for name, kernel in self.kernels(outcome).items():
            self.announce(name)
            start = time.perf_counter()
            try:
                if isinstance(kernel, tw.Error):
                    raise kernel
                with time_limit(LONGEST_CALL):
                    results = kernel.run(self.arguments)
            except tw.Error as error:
                outcome.problems[name] = str(error)
                continue
            outcome.seconds[name] = time.perf_counter() - start
            if expected is None:
                expected = name, results
                # All write to the same memory, so that none is luckier in where it lies.
                outputs = tuple(np.empty_like(array) for array in results.values())
            elif wrong := difference(results, expected[1]):
                outcome.problems[name] = f"against '{expected[0]}', {wrong}"
            if outcome.seconds[name] < SLOW_CALL:
                out = outputs if len(outputs) > 1 else outputs[0]
                calls[name] = functools.partial(kernel, *self.arguments.values(), out=out)
        outcome.seconds |= race(calls)
        return outcome


def serve(connection: Connection, cache: str) -> None:
    os.environ["TILEWRIGHT_CACHE"] = cache  # No draw is compiled twice.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        request, ended = connection.recv()
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            connection.send(Trial(request, connection.send, Path(folder)).run(ended))


class Measurer:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, self.folder), daemon=True)
        self.process.start()
        theirs.close()

    def measure(self, request: Request) -> Outcome:
        ended = Outcome()
        while True:
            self.connection.send((request, ended))
            running = None
            with suppress(EOFError):
                while isinstance(reply := self.connection.recv(), str):
                    running = reply
                assert isinstance(reply, Outcome)
                return reply
            self.process.join()
            status = self.process.exitcode
            self.start()
            if status == -signal.SIGALRM and running and running != SEARCH:
                ended.seconds[running] = LONGEST_CALL
                continue
            cause = "it took too long" if status == -signal.SIGALRM else f"status {status}"
            ended.problems[running or "compiling"] = f"the process ended: {cause}"
            if running is None:
                return ended
