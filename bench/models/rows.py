"""The models to time. The group "traced" checks the other exporter, and runs only by name."""

from pathlib import Path

from bench.models.recurrent import LAYERS
from bench.rows import Row

TOKENS = {"batch_size": 1, "sequence_length": 128}
LENGTHS = {"sequence_length": (1, 256)}
# As a service compiles them: once, for whatever batches it is sent.
SERVED = [
    Row(
        "ranges",
        model,
        {"batch_size": batch, "sequence_length": length},
        name=f"{model}, {batch} x {length} of 1..32 x 1..256 tokens",
        least_cosine=least_cosine,
        ranges={"batch_size": (1, 32), **LENGTHS},
    )
    # ONNX Runtime's own two forms of the second agree only to 0.996.
    for model, least_cosine in (("minilm", None), ("minilm_quantized", 0.99))
    for batch, length in ((1, 12), (1, 128), (8, 33), (32, 16), (16, 256))
]
ROWS = [
    Row("models", "resnet18", {}),
    Row("models", "resnet50", {}),
    Row("models", "resnet50_int8", {}, least_cosine=0.999),
    Row("models", "mobilenetv2", {}),
    Row("models", "mobilenetv3", {}),
    Row("models", "efficientnet_b0", {}),
    Row("models", "convnext_tiny", {}),
    Row("models", "vit_small", {}),
    Row("models", "unet", {}),
    Row("models", "minilm", TOKENS, name="minilm, 128 of 1 to 256 tokens", ranges=LENGTHS),
    Row("models", "minilm_int8", TOKENS, name="minilm_int8, 128 tokens", least_cosine=0.999),
    Row("models", "distilgpt2", {"length": 128}, name="distilgpt2, 128 tokens"),
    *SERVED,
    *(layer.row() for layer in LAYERS),
    Row("traced", "resnet18_traced", {}),
    Row("traced", "resnet50_traced", {}),
    Row("traced", "mobilenetv2_traced", {}),
    Row("traced", "distilgpt2_traced", {"length": 128}, name="distilgpt2_traced, 128 tokens"),
]


def model_path(row: Row, cache: Path) -> Path:
    return cache / "models" / f"{row.kernel}.onnx"


def inputs_name(row: Row) -> str:
    """Of the file beside the model that has the row's inputs, and its right output."""
    shape = "x".join(map(str, row.sizes.values()))
    return f"{row.kernel}.{shape}.npz" if row in SERVED else f"{row.kernel}.npz"


def inputs_path(row: Row, cache: Path) -> Path:
    return model_path(row, cache).with_name(inputs_name(row))


def sizes_to_compile(row: Row) -> dict[str, int | tuple[int, int]]:
    return {**row.sizes, **row.ranges}
