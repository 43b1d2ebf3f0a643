"""The problems to time: those of workloads/suite.toml, and seeded random ones."""

import math
import random
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
SUITE_GROUPS = ("dense", "convolution", "fused", "custom")
GROUPS = (*SUITE_GROUPS, "low_precision", "fresh", "unseen", "updates", "users", "tvm")
# The groups whose inputs are no plain random numbers, and which may read only a part of them.
IRREGULAR_GROUPS = ("updates", "users")
# As a share of the largest output. Winograd convolutions err by about 1e-5.
TOLERANCE = 1e-4

# Operations for each output element: a factor, and the sizes that multiply it. A convolution
# counts as its direct form does. Kernels that are left out are measured against bandwidth alone.
OPERATIONS = {
    "matmul": (2, "K"),
    "matmul_int8": (2, "K"),
    "conv2d_int8": (2, "CRS"),
    "batch_matmul": (2, "K"),
    "dense_gelu": (2, "K"),
    "conv2d": (2, "CRS"),
    "depthwise": (2, "RS"),
    "attention": (4, "L"),
    "causal_attention": (2, "L"),
    "pairwise_distance": (3, "K"),
    "min_plus": (2, "K"),
    "swiglu": (4, "K"),
    "conv1d_nwc": (2, "CS"),
    "conv2d_nhwc": (2, "CRS"),
    "conv3d_ndhwc": (2, "CQRS"),
    "grouped_nhwc": (2, "GRS"),
    "depthwise_nhwc": (2, "RS"),
    "transposed_nhwc": (0.5, "CRS"),  # At a stride of 2, a quarter of the taps meet an input.
    "capsule_nhwc": (2, "CRSP"),
    "conv_bn_relu_nhwc": (2, "CRS"),
    "head_scores": (2, "D"),
}


@dataclass(frozen=True)
class Row:
    group: str
    kernel: str
    sizes: dict[str, int]
    const: list[str] = field(default_factory=list)
    name: str = ""
    like: str = ""
    tvm_trials: int = 0
    against_f32: bool = False  # Its peer is Tilewright itself, in single precision.
    tolerance: float = TOLERANCE
    # For a quantized model, where one rounding the other way moves all that follows a little.
    least_cosine: float | None = None
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # What it is compiled for.

    @property
    def path(self) -> Path:
        return WORKLOADS / f"{self.kernel}.tw"

    @property
    def operator(self) -> str:
        """The name of the function that computes it, in each peer's module."""
        return self.like or self.path.stem

    @property
    def label(self) -> str:
        sizes = " ".join(f"{name}{value}" for name, value in self.sizes.items())
        return self.name or f"{self.path.stem} {sizes}"

    def input_types(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Each input's type and shape. In the kernel's signature, an extent must be a product."""

        def value(extent: str) -> int:
            return math.prod(int(self.sizes.get(word, word)) for word in extent.split(" * "))

        inputs = self.path.read_text().partition("->")[0]
        return {
            name: (dtype, tuple(map(value, extents.split(", "))))
            for name, dtype, extents in re.findall(r"(\w+): (\w+)\[(.*?)\]", inputs)
        }

    def inouts(self) -> list[str]:
        """The inputs that the kernel changes. It then has no output, and the first is checked."""
        return re.findall(r"inout (\w+):", self.path.read_text())

    def operations_per_output(self) -> float:
        factor, names = OPERATIONS.get(self.operator, (0, ""))
        return factor * math.prod(self.sizes[name] for name in names)


def load_rows(seed: int = 0) -> list[Row]:
    table = tomllib.loads((WORKLOADS / "suite.toml").read_text())
    rows = [Row(group, **entry) for group, entries in table.items() for entry in entries]
    rows += fresh_rows([row for row in rows if row.group in SUITE_GROUPS], seed)
    return sorted(rows, key=lambda row: GROUPS.index(row.group))


def fresh_rows(suite: list[Row], seed: int, count: int = 30) -> list[Row]:
    """Takes the suite's kernels in turn, each time resizing one of that kernel's rows."""
    rng = random.Random(seed)
    kernels = list(dict.fromkeys(row.kernel for row in suite))
    kernels += ["matmul", "conv2d"]  # They have the most rows in the suite, so twice the turns.
    return [
        resized(rng.choice([row for row in suite if row.kernel == kernels[i % len(kernels)]]), rng)
        for i in range(count)
    ]


def resized(row: Row, rng: random.Random) -> Row:
    """The same kernel with odd, prime or arbitrary extents, and about 0.3 to 10 times the work."""
    sizes = dict(row.sizes)
    growth = 10 ** rng.uniform(-0.5, 1)
    window = {"R", "S", "STRIDE", "PAD"}
    free = [name for name, value in sizes.items() if name not in window and value > 3]
    if row.kernel in ("conv2d", "depthwise"):
        sizes["N"] = rng.choice([1, 2, 3, 4])
        growth /= sizes["N"]
    # Attention's work grows with the square of its length.
    powers = {name: 2 if name == "L" else 1 for name in free}
    skew = {name: 2 ** rng.uniform(-0.7, 0.7) for name in free}
    skewed = math.prod(skew[name] ** powers[name] for name in free)
    scale = (growth / skewed) ** (1 / sum(powers.values()))
    for name in free:
        extent = max(3, round(sizes[name] * skew[name] * scale))
        sizes[name] = rng.choice([extent, extent | 1, next_prime(extent)])
    return replace(row, group="fresh", sizes=sizes)


def next_prime(number: int) -> int:
    while any(number % divisor == 0 for divisor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number
