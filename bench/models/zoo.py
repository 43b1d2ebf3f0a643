"""Fetches and exports real models: python -m bench.models.zoo FOLDER NAME...

Each becomes NAME.onnx. NAME.npz has real inputs and, as `expected`, ONNX Runtime's output. A
model that is timed at several sizes has such a file for each.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image

from bench.job import Array
from bench.models import recurrent
from bench.models.rows import SERVED, inputs_name
from bench.models.unet import UNet

Inputs = dict[str, Array]

TEXT = (
    "The river rises in the hills north of the town, where rain collects in peat and seeps into a "
    "dozen streams. By the time it reaches the mill it is wide enough to turn a wheel, and for two "
    "centuries it did, grinding wheat for the farms along the valley. Barges carried flour down to "
    "the harbour and came back with coal, salt and timber. When the railway arrived the barges "
    "were laid up, the locks silted, and herons took over the towpath. "
)
TOKENS = 128


def export_on_image(model: Any, path: Path, *, dynamo: bool, trained: bool) -> Inputs:
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = prepare(Image.fromarray(skimage.data.chelsea()))[None]
    if not trained:  # Random weights keep their activations in range once the norms fit them.
        torch.optim.swa_utils.update_bn([torch.cat([image, image.flip(3)])], model)
    torch.onnx.export(model.eval(), (image,), path, input_names=["image"], dynamo=dynamo)
    return {"image": image.numpy()}


def vision(name: str, *, dynamo: bool = True, trained: bool = True) -> Callable[[Path], Inputs]:
    def make(path: Path) -> Inputs:
        torch.manual_seed(0)
        model = timm.create_model(name, pretrained=trained)
        return export_on_image(model, path, dynamo=dynamo, trained=trained)

    return make


def unet(path: Path) -> Inputs:
    torch.manual_seed(0)
    return export_on_image(UNet(), path, dynamo=True, trained=False)


def resnet50_int8(path: Path) -> Inputs:
    """By ONNX Runtime's static quantizer, with the types that it advises for x86-64."""

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Inputs | None:
            return next(samples, None)

    source = path.with_suffix(".f32.onnx")
    inputs = vision("resnet50.a1_in1k", dynamo=False)(source)
    samples = iter([inputs])
    quantization.quantize_static(
        source,
        path,
        Calibration(),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    source.unlink()
    return inputs


def tokens(name: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(TEXT * 4, truncation=True, max_length=TOKENS, return_tensors="np"))


def minilm(path: Path, file: str = "model") -> Inputs:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)
    return tokens("sentence-transformers/all-MiniLM-L6-v2")


def minilm_int8(path: Path) -> Inputs:
    source = path.with_suffix(".f32.onnx")
    inputs = minilm(source)
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    source.unlink()
    return inputs


def distilgpt2(*, dynamo: bool) -> Callable[[Path], Inputs]:
    class Logits(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any) -> Any:
            # Without a mask, it looks for packed sequences by an operator that tracing lacks.
            mask = None if dynamo else torch.ones_like(input_ids)
            return self.model(input_ids, attention_mask=mask, use_cache=False).logits

    def make(path: Path) -> Inputs:
        name = "distilbert/distilgpt2"
        model = Logits(transformers.AutoModelForCausalLM.from_pretrained(name)).eval()
        ids = tokens(name)["input_ids"]
        length = {1: torch.export.Dim("length", max=1024)}
        axes: dict[str, Any] = (
            {"dynamic_shapes": (length,)} if dynamo else {"dynamic_axes": {"ids": {1: "length"}}}
        )
        example = (torch.from_numpy(ids),)
        torch.onnx.export(model, example, path, input_names=["ids"], dynamo=dynamo, **axes)
        return {"ids": ids}

    return make


def lstm(layer: recurrent.Layer) -> Callable[[Path], Inputs]:
    class States(torch.nn.LSTM):  # type: ignore[misc]
        def forward(self, x: Any) -> Any:
            return super().forward(x)[0]

    def make(path: Path) -> Inputs:
        torch.manual_seed(0)
        model = States(recurrent.FEATURES, layer.hidden, bidirectional=layer.is_two_way).eval()
        x = torch.randn(recurrent.LENGTH, layer.batch, recurrent.FEATURES)
        axes = {"x": {0: "length"}}
        torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False, dynamic_axes=axes)
        return {"x": x.numpy()}

    return make


MODELS: dict[str, Callable[[Path], Inputs]] = {
    "resnet18": vision("resnet18.a1_in1k"),
    "resnet18_traced": vision("resnet18.a1_in1k", dynamo=False),
    "resnet50": vision("resnet50.a1_in1k"),
    "resnet50_traced": vision("resnet50.a1_in1k", dynamo=False),
    "mobilenetv2": vision("mobilenetv2_100", trained=False),
    "mobilenetv2_traced": vision("mobilenetv2_100", dynamo=False, trained=False),
    "resnet50_int8": resnet50_int8,
    "mobilenetv3": vision("mobilenetv3_large_100", trained=False),
    "efficientnet_b0": vision("efficientnet_b0", trained=False),
    "convnext_tiny": vision("convnext_tiny", trained=False),
    "vit_small": vision("vit_small_patch16_224", trained=False),
    "unet": unet,
    "minilm": minilm,
    "minilm_int8": minilm_int8,
    "minilm_quantized": lambda path: minilm(path, "model_quantized"),
    "distilgpt2": distilgpt2(dynamo=True),
    "distilgpt2_traced": distilgpt2(dynamo=False),
    **{layer.name: lstm(layer) for layer in recurrent.LAYERS},
}


def main() -> None:
    folder = Path(sys.argv[1])
    for name in sys.argv[2:]:
        # The inputs come last, and so mark the model as whole.
        path = folder / f"{name}.onnx"
        inputs = MODELS[name](path)
        files: dict[str, dict[str, Any]] = {f"{name}.npz": inputs}
        for row in (row for row in SERVED if row.kernel == name):
            shape = tuple(row.sizes.values())
            files[inputs_name(row)] = {key: np.resize(x, shape) for key, x in inputs.items()}
        session = onnxruntime.InferenceSession(path)
        for file, arrays in files.items():
            np.savez(folder / file, expected=session.run(None, arrays)[0], **arrays)


if __name__ == "__main__":
    main()
