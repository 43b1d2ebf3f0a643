"""The modules, with seeded random weights, and what one timed call does with each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

# With the size of a batch of images of 224 x 224.
IMAGE_MODELS = {
    "resnet50": 1,
    "resnet18": 8,
    "mobilenetv3_large_100": 1,
    "efficientnet_b0": 1,
    "regnety_008": 1,
    "convnext_tiny": 1,
    "vit_small_patch16_224": 1,
    "swin_tiny_patch4_window7_224": 1,
}
_SMALL_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 12}
_SMALL_LLAMA |= {"num_attention_heads": 9, "num_key_value_heads": 3}
# With the class, what differs from its default configuration, and the shape of a batch of tokens.
TEXT_MODELS: dict[str, tuple[str, dict[str, Any], tuple[int, int]]] = {
    "bert": ("BertModel", {}, (1, 128)),
    "distilbert": ("DistilBertModel", {}, (4, 64)),
    "gpt2": ("GPT2LMHeadModel", {"use_cache": False}, (1, 64)),
    "t5_encoder": ("T5EncoderModel", {}, (1, 128)),
    "llama": ("LlamaForCausalLM", {**_SMALL_LLAMA, "use_cache": False}, (1, 64)),
}
INFERENCE = [*IMAGE_MODELS, *TEXT_MODELS]
TRAINING = ["train_cnn", "train_transformer"]

Compile = Callable[[Any], Any]


def image_model(name: str) -> tuple[Any, dict[str, Any]]:
    import timm

    model = timm.create_model(name, drop_rate=0.0)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):  # As after training, so that no branch gives 0.
            module.momentum = None
            nn.init.uniform_(module.weight, 0.2, 0.6)
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model, {"x": torch.randn(IMAGE_MODELS[name], 3, 224, 224)}


def text_model(name: str) -> tuple[Any, dict[str, Any]]:
    import transformers

    kind, settings, shape = TEXT_MODELS[name]
    model_class = getattr(transformers, kind)
    ids = torch.randint(1000, shape)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return model_class(model_class.config_class(**settings)), inputs


def small_cnn() -> Any:
    def layer(before: int, after: int) -> list[Any]:
        return [
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
        ]

    return nn.Sequential(
        *layer(3, 32), *layer(32, 32), nn.MaxPool2d(2),
        *layer(32, 64), *layer(64, 64), nn.MaxPool2d(2),
        *layer(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10),
    )  # fmt: skip


def small_transformer() -> Any:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True, norm_first=True)
    layers = nn.TransformerEncoder(layer, 4, nn.LayerNorm(256), enable_nested_tensor=False)
    return nn.Sequential(nn.Embedding(1000, 256), layers, nn.Linear(256, 1000), nn.Flatten(0, 1))


def training_step(name: str, compiled: Compile, is_channels_last: bool) -> Callable[[], Any]:
    """It gives the loss, and the gradient of the last layer."""
    if name == "train_cnn":
        model, x, labels = small_cnn(), torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    else:
        model, x, labels = (
            small_transformer(),
            torch.randint(1000, (8, 128)),
            torch.randint(1000, (1024,)),
        )
    if is_channels_last:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)
    fast = compiled(model)

    def step() -> list[Any]:
        optimizer.zero_grad()
        loss = functional.cross_entropy(fast(x), labels)
        loss.backward()
        optimizer.step()
        return [loss.detach(), parameters[-2].grad]

    return step


def task(name: str, compiled: Compile, is_channels_last: bool = False) -> Callable[[], Any]:
    torch.manual_seed(0)
    if name in TRAINING:
        return training_step(name, compiled, is_channels_last)
    model, inputs = image_model(name) if name in IMAGE_MODELS else text_model(name)
    if is_channels_last:
        model, inputs["x"] = (
            each.to(memory_format=torch.channels_last) for each in (model, inputs["x"])
        )
    fast = compiled(model.eval())

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def infer() -> Any:
        result = fast(**inputs)
        return result if name in IMAGE_MODELS else result[0]

    return infer  # type: ignore[no-any-return]


def has_images(name: str) -> bool:
    return name in IMAGE_MODELS or name == "train_cnn"
