"""Hands each measured row to the performance page, if the benchmark is run for that."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

VARIABLE = "TILEWRIGHT_BENCH_RECORD"


@dataclass(frozen=True)
class Entry:
    """A row of a table. Both dicts go by the titles of the columns."""

    group: str
    label: str
    cells: dict[str, str]
    # Over 1 is a win. One that could not be measured is None.
    ratios: dict[str, float | None] = field(default_factory=dict)

    def record(self) -> None:
        if path := os.environ.get(VARIABLE):
            with Path(path).open("a") as file:
                print(json.dumps(asdict(self)), file=file)

    def report(self) -> None:
        """Records it and prints it."""
        self.record()
        cells = [f"{title}: {text}" for title, text in self.cells.items()]
        cells += [f"{title}: {ratio:.2f}x" for title, ratio in self.ratios.items()]
        print(f"{self.label:<32}{'; '.join(cells)}", flush=True)


def read(path: Path) -> list[Entry]:
    return [Entry(**json.loads(line)) for line in path.read_text().splitlines()]


def duration(microseconds: float) -> str:
    """To three digits."""
    rounded = float(f"{microseconds:.3g}")
    unit, scale = ("s", 1e6) if rounded >= 1e6 else ("ms", 1e3) if rounded >= 1e3 else ("µs", 1)
    return f"{f'{rounded / scale:#.3g}'.rstrip('.')} {unit}"
