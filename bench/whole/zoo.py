"""Fetches and exports the models, and writes ONNX Runtime's results: zoo CACHE MODEL..."""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import skimage.data
import skimage.transform
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

from bench.job import Array
from bench.rows import Row
from bench.whole.encoder_decoder import export_pair
from bench.whole.ort import OnnxRuntime
from bench.whole.rows import ROWS, SENTENCES, arrays_path, folder_of
from bench.whole.tasks import TASKS, Arrays

RUNTIME = OnnxRuntime(0)
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PIPER_RATE = 22050
# Each writes a model's files, and gives what makes a row's inputs.
Inputs = Callable[[Row], Arrays]


def fetch(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def piper(folder: Path) -> Inputs:
    fetch("rhasspy/piper-voices", PIPER, folder / "model.onnx")
    fetch("rhasspy/piper-voices", PIPER + ".json", folder / "model.onnx.json")
    codes = json.loads((folder / "model.onnx.json").read_text())["phoneme_id_map"]

    def inputs(row: Row) -> Arrays:
        text = "^_" + "".join(f"{each}_" for each in SENTENCES[row.sizes["sentence"]]) + "$"
        ids = np.array([[codes[each][0] for each in text]])
        # The first and the last scale are those of the noise.
        scales = np.array([0, 1, 0], np.float32)
        return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}

    return inputs


def kokoro(folder: Path, file: str = "model") -> Inputs:
    fetch("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx", folder / "model.onnx")
    model = onnx.load(folder / "model.onnx")
    phase = next(node for node in model.graph.node if node.op_type == "Atan").output[0]
    while chosen := [n for n in model.graph.node if n.op_type == "Where" and phase in n.input]:
        phase = chosen[0].output[0]
    if file != "model":  # Rounding to bytes moves the pitch, and with it the magnitudes too.
        phase = next(node for node in model.graph.node if phase in node.input).output[0]
    rounding = next(node for node in model.graph.node if node.op_type == "Round")
    unstable = {"phase": phase, "durations": rounding.output[0]}
    shapes = {"phase": [1, "bins", "frames"], "durations": [1, "sequence_length"]}

    def port(name: str, shape: Any = None) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    model.graph.output.extend(map(port, unstable.values()))
    onnx.save(model, folder / "shown.onnx")
    shown = RUNTIME.model(folder / "shown.onnx")
    (folder / "shown.onnx").unlink()
    del model.graph.output[1:]
    model.graph.output.append(port(rounding.input[0]))
    model.graph.input.extend(port(name, shape) for name, shape in shapes.items())
    renamed = {old: new for new, old in unstable.items()}
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    onnx.save(model, folder / "given_phase.onnx")

    def inputs(row: Row) -> Arrays:
        """Its voices and its table of phonemes are not at hand, so both are made up."""
        ids = [0, *(43 + ord(each) % 100 for each in SENTENCES[row.sizes["sentence"]]), 0]
        style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
        own = {"input_ids": np.array([ids]), "style": style, "speed": np.ones(1, np.float32)}
        results = shown(own)
        return own | {name: results[tensor] for name, tensor in unstable.items()}

    return inputs


def photograph(height: int = 300, width: int = 451) -> Array:
    image = skimage.transform.resize(skimage.data.chelsea(), (height, width))
    return np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)


def export_detector(model: Any, folder: Path) -> Inputs:
    image = photograph()
    torch.onnx.export(
        model.eval(),
        ([torch.from_numpy(image)],),
        folder / "model.onnx",
        input_names=["image"],
        dynamo=False,
    )
    return lambda _: {"image": image}


def fit_norms(model: Any, run: Callable[[Any], Any]) -> None:
    """Random weights keep their activations in range once the norms fit them."""
    image = torch.from_numpy(photograph(320, 320))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        run(torch.stack([image, image.flip(1), image.flip(2), 1 - image]) * 2 - 1)


def ssdlite(folder: Path) -> Inputs:
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    fit_norms(model, lambda images: model.head(list(model.backbone(images).values())))
    # As in a trained one, most boxes are surely background.
    for layer in model.head.classification_head.module_list:
        layer[1].weight.data *= 3
        layer[1].bias.data.view(-1, 91)[:, 0] = 11
    return export_detector(model, folder)


def mask_rcnn(folder: Path) -> Inputs:
    torch.manual_seed(0)
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, min_size=400, max_size=640
    )
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):  # Else the rounding errors of each block grow in the next.
            weight.data.fill_(0.1)
    fit_norms(model, model.backbone)
    model.roi_heads.box_predictor.cls_score.weight.data *= 8
    return export_detector(model, folder)


def whisper(folder: Path) -> Inputs:
    """It hears what Piper makes of the longest sentence."""
    voice = folder.with_name("piper")
    voice.mkdir(exist_ok=True)
    said = piper(voice)(ROWS[2])
    samples = RUNTIME.model(voice / "model.onnx")(said)["output"].ravel()
    extractor = transformers.WhisperFeatureExtractor()
    times = np.arange(0, samples.size - 1, PIPER_RATE / extractor.sampling_rate)
    heard = np.interp(times, np.arange(samples.size), samples)
    features = extractor(heard, sampling_rate=extractor.sampling_rate, return_tensors="np")
    inputs = {"input_features": features["input_features"]}
    export_pair(
        transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"),
        inputs,
        folder,
    )
    return lambda _: inputs


def swin(folder: Path) -> Inputs:
    torch.manual_seed(0)
    torch.onnx.export(
        torchvision.models.swin_t().eval(),
        (torch.from_numpy(photograph(300, 451))[None],),
        folder / "model.onnx",
        input_names=["image"],
        dynamic_axes={"image": {2: "height", 3: "width"}},
        dynamo=False,
    )
    return lambda row: {"image": photograph(**row.sizes)[None]}


def t5(folder: Path) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    text = (
        "translate English to German: By the time it reaches the mill it is wide enough to turn a "
        "wheel, and for two centuries it did, grinding wheat for the farms along the valley."
    )
    inputs = {"input_ids": tokenizer(text, return_tensors="np")["input_ids"]}
    export_pair(
        transformers.T5ForConditionalGeneration.from_pretrained(
            "google-t5/t5-small", attn_implementation="eager"
        ),
        inputs,
        folder,
    )
    return lambda _: inputs


MODELS: dict[str, Callable[[Path], Inputs]] = {
    "kokoro_int8": lambda folder: kokoro(folder, "model_quantized"),
    **{make.__name__: make for make in (piper, kokoro, ssdlite, mask_rcnn, whisper, swin, t5)},
}


def write(model: str, cache: Path) -> None:
    folder = folder_of(model, cache)
    folder.mkdir(parents=True, exist_ok=True)
    inputs_of = MODELS[model](folder)
    for row in (row for row in ROWS if row.kernel == model):
        inputs = inputs_of(row)
        timed, checked = TASKS[row.like](RUNTIME, folder, inputs, row.ranges)
        expected = {f"expected{i}": result for i, result in enumerate((checked or timed)())}
        arrays: dict[str, Any] = inputs | expected
        np.savez(arrays_path(row, cache), **arrays)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write(name, Path(sys.argv[1]))
