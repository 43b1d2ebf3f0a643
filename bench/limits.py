"""The machine's measured limits, by which a time is judged."""

import os
import subprocess
from pathlib import Path


class Limits:
    def __init__(self, threads: int, folder: Path) -> None:
        self.command = [str(folder / "limits"), str(threads)]
        self.environment = os.environ | {"OMP_PROC_BIND": "spread"}
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["gcc", *flags, source, "-o", self.command[0]], check=True)
        self.peak_flops = self.measure()

    def measure(self, *arguments: str) -> float:
        return float(subprocess.check_output([*self.command, *arguments], env=self.environment))

    def floor(self, operations: float, footprint: int) -> tuple[float, str]:
        """The least time for a row, and the limit that sets it.

        Bandwidth is measured at the row's own footprint, since that decides which cache serves it.
        """
        bandwidth = self.measure(str(footprint))
        return max((operations / self.peak_flops, "FMA"), (footprint / bandwidth, "bandwidth"))
