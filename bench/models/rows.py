"""The models to time. Those that are not in the mean check the other exporter."""

from pathlib import Path

from bench.rows import Row

TOKENS = {"batch_size": 1, "sequence_length": 128}
ROWS = [
    Row("models", "resnet18", {}),
    Row("models", "resnet50", {}),
    Row("models", "mobilenetv2", {}),
    Row("models", "minilm", TOKENS, name="minilm, 128 of 1 to 256 tokens"),
    Row("models", "minilm_int8", TOKENS, name="minilm_int8, 128 tokens", least_cosine=0.999),
    Row("models", "distilgpt2", {"length": 128}, name="distilgpt2, 128 tokens"),
    Row("traced", "resnet18_traced", {}),
    Row("traced", "resnet50_traced", {}),
    Row("traced", "mobilenetv2_traced", {}),
    Row("traced", "distilgpt2_traced", {"length": 128}, name="distilgpt2_traced, 128 tokens"),
]
# What Tilewright compiles for, where that is more than the row's sizes.
RANGES = {"minilm": {"sequence_length": (1, 256)}}


def model_path(row: Row, cache: Path) -> Path:
    return cache / "models" / f"{row.kernel}.onnx"


def sizes_to_compile(row: Row) -> dict[str, int | tuple[int, int]]:
    return {**row.sizes, **RANGES.get(row.kernel, {})}
