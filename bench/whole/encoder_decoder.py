"""Exports a model of transformers as encoder.onnx and decoder.onnx.

The encoder gives the keys and values that the decoder attends to. The decoder takes those, its own
cache and the next tokens.
"""

from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache

from bench.whole.tasks import Arrays


def tensors_of(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cache_of(tensors: list[Any]) -> Any:
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    return cache


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class Encoder(Part):
    def forward(self, source: Any) -> list[Any]:
        states = self.model.get_encoder()(source)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        start = torch.zeros(1, 1, dtype=torch.int64)
        self.model(encoder_outputs=states, decoder_input_ids=start, past_key_values=cache)
        return tensors_of(cache.cross_attention_cache)


class Decoder(Part):
    def forward(self, tokens: Any, own: list[Any], context: list[Any]) -> list[Any]:
        cache = EncoderDecoderCache(cache_of(own), cache_of(context))
        # With its keys and values at hand, only the shape of the encoder's result is used.
        states = torch.zeros(1, context[0].shape[2], self.model.config.d_model)
        outputs = self.model(
            encoder_outputs=(states,), decoder_input_ids=tokens, past_key_values=cache
        )
        return [outputs.logits, *tensors_of(cache.self_attention_cache)]


def export_pair(model: Any, inputs: Arrays, folder: Path) -> None:
    ((name, array),) = inputs.items()
    source = torch.from_numpy(array)
    encoder, decoder = Encoder(model).eval(), Decoder(model).eval()
    with torch.no_grad():
        context = [tensor.contiguous() for tensor in encoder(source)]

    def names(pattern: str) -> list[str]:
        return [pattern.format(i // 2, ("key", "value")[i % 2]) for i in range(len(context))]

    crossed, past = (names(f"past_key_values.{{}}.{side}.{{}}") for side in ("encoder", "decoder"))
    torch.onnx.export(
        encoder,
        (source,),
        folder / "encoder.onnx",
        input_names=[name],
        output_names=crossed,
        dynamic_shapes=({1: "length"} if source.ndim == 2 else None,),
    )
    own = [tensor[:, :, :5].clone() for tensor in context]
    torch.onnx.export(
        decoder,
        (torch.ones(1, 3, dtype=torch.int64), own, context),
        folder / "decoder.onnx",
        input_names=["input_ids", *past, *crossed],
        output_names=["logits", *names("present.{}.decoder.{}")],
        dynamic_shapes=({1: "new"}, [{2: "past"}] * len(own), [{2: "source"}] * len(own)),
    )
