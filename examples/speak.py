"""Turns English text into a WAV file, with a Piper voice that has been exported as a library.

    apt install espeak-ng && pip install huggingface_hub
    python examples/speak.py "Good morning." morning.wav

Its first run fetches the voice and exports it. Later runs only load the library.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MOST_SYMBOLS = 1024
PAUSE_SECONDS = 0.2


def export(folder: Path) -> None:
    """Leaves the library in the folder only once the settings are there."""
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, VOICE + ".json"), folder / "voice.json")
    sizes = {"batch_size": 1, "phonemes": (1, MOST_SYMBOLS)}
    tw.compile(hf_hub_download(REPOSITORY, VOICE), sizes=sizes).export(folder / "libvoice.so")  # type: ignore[arg-type]


def clauses(text: str, settings: Any) -> list[list[int]]:
    """Each as the voice's symbols, with a blank after every phoneme."""
    command = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", settings["espeak"]["voice"]]
    lines = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    codes = settings["phoneme_id_map"]
    longest = MOST_SYMBOLS // 2 - 3
    known = ("".join(each for each in line if each in codes) for line in lines.splitlines())
    parts = (line[at : at + longest] for line in known for at in range(0, len(line), longest))
    return [[codes[each][0] for each in "^_" + "_".join(part + ".") + "_$"] for part in parts]


def speak(voice: tw.Kernel, symbols: list[int], settings: Any, seed: int | None) -> NDArray[Any]:
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = np.array([symbols]), np.array([len(symbols)]), np.array(scales, np.float32)
    samples: NDArray[Any] = voice(*inputs, seed=seed).ravel()
    return samples


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("text")
    add("file", type=Path, help="the WAV file to write")
    add("--folder", type=Path, default=cache / "tilewright/voice", help="the library's")
    add("--seed", type=int, help="makes the speech repeatable")
    args = parser.parse_args()
    if not shutil.which("espeak-ng"):
        sys.exit("speak: espeak-ng, which gives the phonemes, is not installed")
    if not (args.folder / "libvoice.so").exists():
        print(f"Exporting the voice into {args.folder}", file=sys.stderr)
        export(args.folder)
    settings = json.loads((args.folder / "voice.json").read_text(encoding="utf-8"))
    voice, rate = tw.load(args.folder / "libvoice.so"), settings["audio"]["sample_rate"]
    pause = np.zeros(int(PAUSE_SECONDS * rate))
    parts = [pause]
    for symbols in clauses(args.text, settings):
        parts += [speak(voice, symbols, settings, args.seed), pause]
    samples = np.clip(np.concatenate(parts), -1, 1) * np.iinfo(np.int16).max
    with wave.open(str(args.file), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


if __name__ == "__main__":
    main()
