"""What is timed. A row's `kernel` names its folder, and `like` its function in tasks.py."""

from pathlib import Path

from bench.rows import Row

# What espeak-ng makes of three English sentences.
# ruff: noqa: RUF001  # They are in the phonetic alphabet.
SENTENCES = [
    "ɡˈʊd mˈɔːɹnɪŋ.",
    "ðə ɹˈɪvɚ ɹˈaɪzᵻz ɪnðə hˈɪlz nˈɔːɹθ ʌvðə tˈaʊn.",
    (
        "baɪ ðə tˈaɪm ɪt ɹˈiːtʃᵻz ðə mˈɪl ɪɾ ɪz wˈaɪd ɪnˈʌf tə tˈɜːn ɐ wˈiːl ænd fɔːɹ "
        "tˈuː sˈɛntʃɚɹiz ɪt dˈɪd ɡɹˈaɪndɪŋ wˈiːt fɚðə fˈɑːɹmz ɐlˈɔŋ ðə vˈæli."
    ),
]
SWIN_SIDES = {"height": (224, 512), "width": (224, 512)}
# Each sample of a waveform is the end of some forty layers.
WAVE_TOLERANCE = 2e-3


def speech(model: str, task: str, sentence: int, **check: float) -> Row:
    name = f"{model}, {len(SENTENCES[sentence])} phonemes"
    return Row(model, model, {"sentence": sentence}, name=name, like=task, **check)  # type: ignore[arg-type]


ROWS = [
    *(speech("piper", "one_call", i, tolerance=WAVE_TOLERANCE) for i in range(3)),
    *(speech("kokoro", "around_phase", i, least_cosine=0.999) for i in range(2)),
    speech("kokoro_int8", "around_phase", 1, least_cosine=0.95),
    Row("detectors", "ssdlite", {}, name="ssdlite", like="detect", tolerance=1e-3),
    Row("detectors", "mask_rcnn", {}, name="mask_rcnn", like="detect", tolerance=1e-3),
    Row("whisper", "whisper", {}, name="whisper-tiny, a transcription", like="transcribe"),
    *(
        Row(
            "swin",
            "swin",
            {"height": height, "width": width},
            name=f"swin-t, {height} x {width} of 224..512",
            like="one_call",
            ranges=SWIN_SIDES,
        )
        for height, width in ((224, 224), (300, 451))
    ),
    Row("t5", "t5", {"part": 0}, name="t5-small, the encoder", like="encode"),
    Row("t5", "t5", {"part": 1}, name="t5-small, a translation", like="translate"),
]


def folder_of(model: str, cache: Path) -> Path:
    return cache / "whole" / model


def arrays_path(row: Row, cache: Path) -> Path:
    """Of its inputs and, as `expected0` and so on, of ONNX Runtime's results."""
    return folder_of(row.kernel, cache) / "-".join(["row", *map(str, row.sizes.values()), ".npz"])
