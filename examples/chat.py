"""A chat with SmolLM2-135M-Instruct. Its first run fetches the model, and converts it to 4 bits.

    pip install onnxruntime-genai onnx-ir "tokenizers<1" torch transformers
    python examples/chat.py

Each line of the input is one turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
END_OF_TURN = "<|im_end|>"
CAPACITY = 4096
LONGEST_PROMPT = 256
# PyTorch goes first, since it may need a newer C++ library than the builder would load.
BUILDER = (
    "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', None, '__main__')"
)


def convert(folder: Path, precision: str = "int4") -> None:
    """Leaves model.onnx in the folder only once all else is there."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made = Path(scratch, "made")
        options = [
            "-m",
            MODEL,
            "-p",
            precision,
            "-e",
            "cpu",
            "-o",
            str(made),
            "-c",
            f"{scratch}/hub",
        ]
        command = [sys.executable, "-c", BUILDER, *options, "--extra_options", "hf_token=false"]
        builder = subprocess.run(command, capture_output=True, text=True, check=False)
        if builder.returncode != 0:
            sys.exit(f"{builder.stderr}\nchat: {MODEL} could not be converted")
        for file in sorted(made.iterdir(), key=lambda file: file.name == "model.onnx"):
            file.replace(folder / file.name)


class Chat:
    def __init__(self, folder: Path, temperature: float) -> None:
        import tilewright as tw  # Converting needs none.

        self.model = tw.compile(
            folder / "model.onnx",
            sizes={
                "batch_size": 1,
                "sequence_length": (1, LONGEST_PROMPT),
                "past_sequence_length": (0, CAPACITY),
            },
            state="auto",
            outputs={"logits": np.s_[0, -1]},
        )
        self.state = self.model.new_state()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.temperature = temperature
        self.rng = np.random.default_rng()

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        """Gives the logits of the token that follows."""
        for start in range(0, len(tokens), LONGEST_PROMPT):
            ids = np.array([tokens[start : start + LONGEST_PROMPT]])
            mask = np.ones((1, self.state.length + ids.size), np.int64)
            logits: NDArray[np.float32] = self.model(ids, mask, state=self.state)
        return logits

    def turn(self, role: str, text: str) -> list[int]:
        """What the user types stays text, even if it spells a special token."""
        start, end = (self.tokenizer.token_to_id(word) for word in ("<|im_start|>", END_OF_TURN))
        self.tokenizer.encode_special_tokens = True
        words, newline = (self.tokenizer.encode(part).ids for part in (f"{role}\n{text}", "\n"))
        return [start, *words, end, *newline] if text else [start, *words]

    def answer(self, question: str, most_tokens: int) -> Iterator[str]:
        tokens = self.turn("user", question) + self.turn("assistant", "")
        ending = self.turn("user", "?")[-2:]
        room = CAPACITY - len(tokens) - most_tokens - len(ending)
        if self.state.length == 0 or self.state.length > room:
            self.state.reset()
            tokens = self.turn("system", SYSTEM) + tokens
        logits = self.feed(tokens)
        stream = DecodeStream(skip_special_tokens=True)
        for _ in range(most_tokens):
            noise = self.temperature * self.rng.gumbel(size=logits.size) if self.temperature else 0
            token = int(np.argmax(logits + noise))
            if token == ending[0]:
                break
            yield stream.step(self.tokenizer, token) or ""
            logits = self.feed([token])
        self.feed(ending)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--folder", type=Path, default=cache / "tilewright/language/smollm2_q4", help="the model's")
    add("--temperature", type=float, default=0, help="0 always takes the likeliest token")
    add("--tokens", type=int, default=400, help="the most in one answer")
    args = parser.parse_args()
    if not (args.folder / "model.onnx").exists():
        print(f"Converting {MODEL} into {args.folder}", file=sys.stderr)
        convert(args.folder)
    chat = Chat(args.folder, args.temperature)
    print("> ", end="", file=sys.stderr, flush=True)
    for line in sys.stdin.buffer:
        if question := line.decode(sys.stdin.encoding, "replace").strip():
            start, count = time.perf_counter(), 0
            for text in chat.answer(question, args.tokens):
                print(text, end="", flush=True)
                count += 1
            print(flush=True)
            print(f"[{count} tokens in {time.perf_counter() - start:.2f} s]", file=sys.stderr)
        print("> ", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
