"""One LSTM layer, as PyTorch exports it, in several shapes."""

from dataclasses import dataclass

from bench.rows import Row

FEATURES = 128
LENGTH = 100
LENGTHS = (1, 500)


@dataclass(frozen=True)
class Layer:
    hidden: int
    batch: int
    is_two_way: bool  # Such a one is compiled for all of `LENGTHS`, and any other for `LENGTH`.

    @property
    def name(self) -> str:
        return f"{'bi' if self.is_two_way else ''}lstm{self.hidden}_batch{self.batch}"

    def row(self) -> Row:
        steps = f"{LENGTH} of {LENGTHS[0]} to {LENGTHS[1]}" if self.is_two_way else LENGTH
        return Row(
            "recurrent",
            self.name,
            {"length": LENGTH},
            name=f"{self.name}, {steps} steps",
            ranges={"length": LENGTHS} if self.is_two_way else {},
        )


LAYERS = [
    Layer(hidden, batch, is_two_way)
    for hidden, is_two_way in [(64, False), (128, True), (256, True), (512, False)]
    for batch in (1, 8)
]
