"""A row's race, in a process that holds its tensors from `prepare` until `finish`."""

import functools
import math
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tilewright as tw
from bench.gpu import pytorch
from bench.gpu.spellings import spellings_of
from bench.harness import OURS, ROUNDS
from bench.job import numpy_type
from bench.report import median_ratio
from bench.rows import IRREGULAR_GROUPS, Row
from bench.worker import ROUND_SECONDS


@dataclass
class Result:
    label: str
    peer: str = "-"  # The fastest of PyTorch's forms.
    microseconds: dict[str, float] = field(default_factory=dict)
    speedup: dict[str, float] = field(default_factory=dict)
    trials: int = 0
    problems: list[str] = field(default_factory=list)


class Race:
    def __init__(self, row: Row, target: str, place: pytorch.Place, scratch: Path) -> None:
        self.row, self.target, self.place = row, target, place
        self.result = Result(row.label)
        self.inputs = self.place.inputs(row)
        tensors = list(self.inputs.values())
        self.outs = self.empty_outputs()
        spellings = spellings_of(row, tensors, self.outs)
        self.expected = pytorch.expected_outputs(spellings, tensors)
        self.calls: dict[str, pytorch.Call] = {}
        self.enter("untuned", 0, scratch / "empty.db")
        forms = pytorch.forms(spellings, tensors)
        faults = {name: self.fault_of(call) for name, call in forms.items()}
        self.forms = {n: self.place.replayed(row, f) for n, f in forms.items() if not faults[n]}
        # Some of the eager forms are only for some types.
        wrong = [name for name in forms if faults[name] and ("compiled" in name or not self.forms)]
        self.result.problems += [f"{name}: {faults[name]}" for name in wrong]
        torch.cuda.empty_cache()

    def empty_outputs(self) -> list[Any]:
        ports = re.split("->|{", self.row.path.read_text())[1]
        return [
            torch.empty(
                eval(f"[{extents}]", {}, self.row.sizes), dtype=getattr(torch, numpy_type(to).name)
            )
            for to, extents in re.findall(r": (\w+)(?:\[(.*?)\])?", ports)
        ]

    def fault_of(self, call: pytorch.Call) -> str | None:
        for out in self.outs:
            out.fill_(math.nan if out.is_floating_point() else -1)
        try:
            return pytorch.mismatch(self.row, call(), self.expected)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def enter(self, name: str, tune: float, db: Path) -> None:
        """Adds Tilewright's kernel to the entrants, if it is right."""
        row, inputs = self.row, self.inputs
        needs_inputs = tune and row.group in IRREGULAR_GROUPS
        try:
            kernel = tw.compile(
                row.path,
                sizes=row.sizes,
                constants={name: inputs[name] for name in row.const},
                inputs={name: x.cpu() for name, x in inputs.items()} if needs_inputs else None,
                target=self.target,
                tune=tune,
                db=db,
            )
        except tw.Error as error:
            self.result.problems.append(f"{name}: {error}")
            return
        self.result.trials = kernel.tuning.trials if kernel.tuning else 0
        out = tuple(self.outs) if len(self.outs) > 1 else self.outs[0]
        call = functools.partial(kernel, *(inputs[name] for name in kernel.inputs), out=out)
        if fault := self.fault_of(call):
            self.result.problems.append(f"{name}: {fault}")
        else:
            self.calls[name] = call

    def run(self) -> Result:
        result, calls, seconds = self.result, self.calls, self.place.seconds
        if self.forms:
            result.peer = min(self.forms, key=lambda name: seconds(self.forms[name], 5))
            calls["peer"] = self.forms[result.peer]
        counts = {name: math.ceil(ROUND_SECONDS / seconds(call, 2)) for name, call in calls.items()}
        rounds: dict[str, list[float]] = {name: [] for name in calls}
        order = list(calls)
        for _ in range(ROUNDS):
            for name in order:
                rounds[name].append(seconds(calls[name], counts[name]))
            order = order[1:] + order[:1]
        result.microseconds = {n: statistics.median(times) * 1e6 for n, times in rounds.items()}
        if self.forms:
            ours = [name for name in OURS if name in rounds]
            result.speedup = {name: median_ratio(rounds["peer"], rounds[name]) for name in ours}
        return result


prepared: dict[str, Race] = {}


def prepare(row: Row, target: str, scratch: Path) -> None:
    """Compiles and checks the entrants. Other rows may use the device meanwhile."""
    place = pytorch.Place(target)
    with place.device:  # Only here, since it slows every use of a tensor.
        prepared[row.label] = Race(row, target, place, scratch)


def finish(row: Row, tune: float, db: Path | None) -> Result:
    """Tunes into `db`, if there is one, and times. It needs the device to itself."""
    race = prepared.pop(row.label)
    if db:
        race.enter("tuned", tune, db)
    return race.run()
