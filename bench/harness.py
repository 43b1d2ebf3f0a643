"""Races contenders on a row. Each has a process, which is stopped whenever it is not its turn.

So a library may spin as it likes within its own rounds, and takes nothing from the others'.
"""

import json
import os
import pickle
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from bench.job import Array, Settings
from bench.reference import expected_outputs, random_inputs
from bench.rows import Row

ROUNDS = 9
OURS = ("untuned", "tuned")
NOT_PEERS = (*OURS, "fixed")  # Beside a range, there is also a kernel for the one size.
# A peer this many times slower than another cannot be the fastest, and sits the rounds out.
HOPELESS = 2.5

# With the inputs by name, and the right outputs.
Problem = tuple[Row, Settings, dict[str, Array], list[Array]]


class ContenderError(Exception):
    """A contender's process has died."""


def environment(settings: Settings) -> dict[str, str]:
    variables = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "TVM_NUM_THREADS"):
        variables[name] = str(settings.threads)
    return variables | {
        # Where a library cannot be handed its output or temporaries, these make it reuse freed
        # memory, on huge pages, instead of faulting new pages in at each call.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(4 << 30),
        "THP_MEM_ALLOC_ENABLE": "1",
        "NUMBA_CACHE_DIR": str(settings.cache / "numba"),
        "TORCHINDUCTOR_CACHE_DIR": str(settings.cache / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TVM_BIND_THREADS": "0",  # The worker places every library's threads in the same way.
    }


class Contender:
    def __init__(self, python: Path, module: str, settings: Settings) -> None:
        self.module = module
        self.command = [str(python), "-m", "bench.worker", module]
        self.environment = environment(settings)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        # In a process group of its own, so that its children stop and die with it.
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
            start_new_session=True,
        )
        self.version: str = self.take_reply()

    def kill(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def ask(self, method: str, argument: str) -> Any:
        if self.process.returncode is not None:
            self.start()
        os.killpg(self.process.pid, signal.SIGCONT)
        print(json.dumps([method, argument]), file=self.process.stdin, flush=True)
        return self.take_reply()

    def take_reply(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            self.kill()
            raise ContenderError(f"{self.module} ended with status {self.process.returncode}")
        os.killpg(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return json.loads(line)


@dataclass
class Race:
    operations: float
    bytes: int
    # Each has its `form`, `winograd`, its `seconds` when screened, and the seconds of its `rounds`.
    entrants: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def run_race(row: Row, settings: Settings, contenders: list[Contender]) -> Race:
    inputs = random_inputs(row)
    expected = expected_outputs(row, inputs)
    footprint = sum(array.nbytes for array in (*inputs.values(), *expected))
    race = Race(row.operations_per_output() * expected[0].size, footprint)
    run_rounds(race, (row, settings, inputs, expected), contenders, ROUNDS)
    return race


def run_rounds(race: Race, problem: Problem, contenders: list[Contender], rounds: int) -> None:
    homes: dict[str, Contender] = {}
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        Path(folder, "problem").write_bytes(pickle.dumps(problem))
        for contender in contenders:
            try:
                reply = contender.ask("prepare", folder)
            except ContenderError as error:
                race.problems.append(str(error))
                continue
            race.entrants |= reply["entrants"]
            race.problems += [f"{contender.module}: {problem}" for problem in reply["problems"]]
            homes |= dict.fromkeys(reply["entrants"], contender)

        peers = {name: race.entrants[name]["seconds"] for name in homes if name not in NOT_PEERS}
        order = [n for n in homes if n in NOT_PEERS or peers[n] < HOPELESS * min(peers.values())]
        for _ in range(rounds):
            for name in order:
                race.entrants[name].setdefault("rounds", []).append(homes[name].ask("time", name))
            order = order[1:] + order[:1]
